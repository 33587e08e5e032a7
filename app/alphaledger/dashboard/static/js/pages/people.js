// People and groups, and the rights that an admin gives them.

import { reach, remove } from "../actions/settings.js";
import { everything, query } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { ago, quoted, words } from "../format.js";
import { badge, button, card, heading, note, row, table, toolbar } from "../parts.js";
import { hasSignOn } from "../sign-on.js";
import { blankFault, items } from "../typed.js";
import { PERSONAL, SCOPES } from "./tokens.js";

const PEOPLE = {
  path: "people",
  add: "Invite somebody",
  label: "Email address",
  hint: "It counts once they sign in with it, if the provider has verified it.",
  noScope: "Whatever their groups may",
  removal: "They are signed out at once, their tokens stop, and their groups no longer let them in.",
};
const GROUPS = {
  path: "groups",
  add: "Add a group",
  label: "Group",
  hint: "Exactly as the provider names it.",
  noScope: "Nothing: it only puts them in teams",
  removal: "Its members lose at once the rights that it gave them.",
};
const pathOf = (kind, name) => `${kind.path}/${encodeURIComponent(name)}`;

function editRights(screen, ledgers, kind, name, rights) {
  const scopes = [["", kind.noScope], ...PERSONAL.map((scope) => [scope, SCOPES[scope]])];
  ask(screen, {
    title: name ? `The rights of ${name}` : kind.add,
    values: {
      name: name ?? "",
      scope: name ? (rights?.scope ?? "") : "read",
      only: ledgers.map((ledger) => rights?.ledgers?.includes(ledger.name)),
      teams: rights?.teams.join(", ") ?? "",
    },
    faults: (values) => ({ name: blankFault(values.name) }),
    body: (form) =>
      fields(
        !name && form.text("name", kind.label, { wide: true, hint: kind.hint }),
        form.choice("scope", "They may", scopes, { wide: true, hint: "On every ledger, unless some are ticked." }),
        form.values.scope && ledgers.map((ledger, at) => form.check(`only.${at}`, `Only on ${ledger.name}`)),
        form.text("teams", "Teams", { wide: true, hint: "Besides those named like their groups. Use commas." }),
      ),
    confirm: "Save",
    async act(form) {
      const { name, scope, only, teams } = form.values;
      const ticked = ledgers.filter((_, at) => scope && only[at]).map((ledger) => ledger.name);
      const body = { scope: scope || null, ledgers: ticked.length ? ticked : null, teams: items(teams) };
      await form.write("PUT", pathOf(kind, name.trim()), body);
      return "Saved.";
    },
  });
}

export function peoplePage(screen) {
  let people, groups, ledgers, signOn;

  const tools = (kind, name, rights, isRemoved) =>
    toolbar(
      button(isRemoved ? "Restore" : "Edit", () => editRights(screen, ledgers, kind, name, rights), {
        "aria-label": `${isRemoved ? "Restore" : "Edit"} ${name}`,
      }),
      !isRemoved &&
        button("Remove", () => remove(screen, pathOf(kind, name), `Remove ${quoted(name)}`, kind.removal, "Remove"), {
          "aria-label": `Remove ${name}`,
        }),
    );

  function person(each) {
    const seen = each.signed_in_at ? `signed in ${ago(each.signed_in_at)}` : "invited";
    const source = each.granted?.scope ? "from an admin" : "from groups";
    return row(each.name, [
      [
        h("a", { href: `#/audit${query({ by: each.name })}` }, each.name),
        h("small", [each.full_name, seen].filter(Boolean).join(" · ")),
      ],
      each.scope
        ? [words(each.scope), h("small", `${reach(each.ledgers)}, ${source}`)]
        : badge({ tone: each.removed ? "flat" : "warn", label: each.removed ? "Removed" : "No access" }),
      h("small", each.teams.join(", ")),
      tools(PEOPLE, each.name, each.granted, each.removed),
    ]);
  }

  const group = (each) =>
    row(each.name, [
      h("strong", each.name),
      each.scope ? [words(each.scope), h("small", reach(each.ledgers))] : "None",
      h("small", each.teams.join(", ")),
      tools(GROUPS, each.name, each),
    ]);

  const list = (title, about, kind, rows) =>
    card(
      { title, about, tools: button(kind.add, () => editRights(screen, ledgers, kind)) },
      rows.length
        ? table("managed", ["Name", "Scope", "Teams", h("span.unseen", "Actions")], rows)
        : h("p.muted", "There are none yet."),
    );

  return {
    title: "People",
    every: 10_000,
    async refresh(signal) {
      const lists = ["people", "groups", "ledgers"].map((path) => everything(path, signal));
      [signOn, people, groups, ledgers] = await Promise.all([hasSignOn(signal), ...lists]);
    },
    view: () => [
      heading("People and groups"),
      !signOn && note("info", "Nobody can sign in until ALPHALEDGER_OIDC_ISSUER names your identity provider."),
      list("Groups", "Everybody in one of these groups of your provider gets its rights.", GROUPS, groups.map(group)),
      list("People", "Somebody who is in none of the groups gets nothing by signing in.", PEOPLE, people.map(person)),
    ],
  };
}
