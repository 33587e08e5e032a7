// Tokens: all of them for an admin's Settings, and a person's own on their account page.

import { chosenLedgers, ledgerChoice, reach, remove } from "../actions/settings.js";
import { everything } from "../api.js";
import { ask, offerText } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { ago, date, quoted, words } from "../format.js";
import { badge, button, card, facts, heading, row, table, toolbar } from "../parts.js";
import { access, may } from "../session.js";
import { blankFault } from "../typed.js";

export const SCOPES = {
  read: "Read: sees everything, changes nothing",
  write: "Write: runs experiments",
  admin: "Admin: also tokens, webhooks and ledgers",
  gate: "Gate: a pipeline that asks whether to ship",
  events: "Events: an app that sends events",
};
export const PERSONAL = ["read", "write", "admin"];
const DAY_MS = 86_400_000;
const LIVES = [
  ["7", "In a week"],
  ["30", "In 30 days"],
  ["365", "In a year"],
];
const COMPANY = { path: "tokens", usualLife: "Never", offers: () => true };
const OWN = { path: "me/tokens", usualLife: "In 90 days", offers: (scope) => PERSONAL.includes(scope) && may(scope) };

export function issueToken(screen, ledgers, scope = "read", kind = COMPANY) {
  // Every experiment shares the events, so a token that is tied to a ledger could send none.
  const canBeTied = (values) => ledgers.length > 1 && values.scope !== "events";
  const scopes = Object.entries(SCOPES).filter(([name]) => kind.offers(name));
  ask(screen, {
    title: "New token",
    values: { name: "", scope, ledger: "", expires: "" },
    faults: ({ name }) => ({ name: blankFault(name, "Say who or what it is for.") }),
    body: (form) =>
      fields(
        form.text("name", "Name", { wide: true }),
        form.choice("scope", "It may", scopes, { wide: true }),
        canBeTied(form.values) && ledgerChoice(form, ledgers),
        form.choice("expires", "It expires", [["", kind.usualLife], ...LIVES], { wide: true }),
      ),
    confirm: "Create it",
    async act(form) {
      const { name, scope, expires } = form.values;
      // Whole days, so that a retry is the same request.
      const end = expires ? new Date(DAY_MS * (Math.ceil(Date.now() / DAY_MS) + Number(expires))) : null;
      const only = canBeTied(form.values) ? chosenLedgers(form.values) : null;
      const { token } = await form.write("POST", kind.path, { name, scope, ledgers: only, expires: end });
      offerText(screen, `The token for ${name}`, "Copy it now: it is shown this once.", token);
      return "";
    },
  });
}

function life({ expires, last_used_at }) {
  const hasExpired = expires && new Date(expires) <= Date.now();
  return [
    hasExpired ? badge({ tone: "warn", label: "Expired" }) : last_used_at ? `Used ${ago(last_used_at)}` : "Not used",
    h("small", expires ? `${hasExpired ? "on" : "expires"} ${date(expires)}` : "never expires"),
  ];
}

function tokenTable(screen, tokens, { path }) {
  function revoke({ id, name }) {
    const consequence =
      id === access().token
        ? "You are signed in with this token, so you will be signed out at once."
        : "Whoever uses it is locked out at once.";
    remove(screen, `${path}/${id}`, `Revoke ${quoted(name)}`, consequence, "Revoke it");
  }
  const line = (token) =>
    row(token.id, [
      [h("strong", token.name), h("small", `${token.owner ?? "The company"}, since ${date(token.created_at)}`)],
      [words(token.scope), h("small", reach(token.ledgers))],
      life(token),
      toolbar(button("Revoke", () => revoke(token), { "aria-label": `Revoke ${token.name}` })),
    ]);
  if (!tokens.length) return h("p.muted", "There are none yet.");
  return table("managed", ["Name", "Scope", "Use", h("span.unseen", "Actions")], tokens.map(line));
}

export const tokensCard = (screen, tokens, ledgers) =>
  card(
    {
      title: "Tokens",
      about: "One that is made here belongs to the company. Give each program its own, to revoke it alone.",
      tools: button("New token", () => issueToken(screen, ledgers)),
    },
    tokenTable(screen, tokens, COMPANY),
  );

export function accountPage(screen) {
  let tokens, ledgers;
  return {
    title: "Your account",
    every: 10_000,
    async refresh(signal) {
      [tokens, ledgers] = await Promise.all([OWN.path, "ledgers"].map((path) => everything(path, signal)));
    },
    view() {
      const me = access();
      return [
        heading(me.name),
        card(
          { title: "Your rights", about: "They come from your groups, or from an admin." },
          facts({ Scope: SCOPES[me.scope], For: reach(me.ledgers), Teams: me.teams.join(", ") }),
        ),
        card(
          {
            title: "Your tokens",
            about: "For the command line and notebooks. They act as you, and stop when your access does.",
            tools: button("New token", () => issueToken(screen, ledgers, may("write") ? "write" : "read", OWN)),
          },
          tokenTable(screen, tokens, OWN),
        ),
      ];
    },
  };
}
