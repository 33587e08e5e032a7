// Tokens, webhooks, exclusions and closed days, for an admin.

import { closedDaysCard, exclusionsCard } from "../actions/population.js";
import { chosenLedgers, ledgerChoice, reach, remove } from "../actions/settings.js";
import { everything, get } from "../api.js";
import { ask, offerText } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { date, quoted, words } from "../format.js";
import { button, card, heading, row, table, toolbar } from "../parts.js";
import { blankFault } from "../typed.js";
import { webhooksCard } from "./webhooks.js";

const SCOPES = {
  read: "Read: sees everything, changes nothing",
  write: "Write: runs experiments",
  admin: "Admin: also tokens, webhooks and ledgers",
  gate: "Gate: a pipeline that asks whether to ship",
  events: "Events: an app that sends events",
};

export function issueToken(screen, ledgers, scope = "read") {
  ask(screen, {
    title: "New token",
    values: { name: "", scope, ledger: "" },
    faults: ({ name }) => ({ name: blankFault(name, "Say who or what it is for.") }),
    body: (form) =>
      fields(
        form.text("name", "Name", { wide: true }),
        form.choice("scope", "It may", Object.entries(SCOPES), { wide: true }),
        ledgers.length > 1 && ledgerChoice(form, ledgers),
      ),
    confirm: "Create it",
    async act(form) {
      const { name, scope } = form.values;
      const { token } = await form.write("POST", "tokens", {
        name,
        scope,
        ledgers: chosenLedgers(form.values),
      });
      offerText(screen, `The token for ${name}`, "Copy it now: it is shown this once.", token);
      return "";
    },
  });
}

export function settingsPage(screen) {
  let tokens, webhooks, ledgers, exclusions, closedDays;

  const token = ({ id, name, scope, ledgers: only, created_at }) =>
    row(id, [
      [h("strong", name), h("small", `since ${date(created_at)}`)],
      words(scope),
      reach(only),
      toolbar(
        button(
          "Revoke",
          () =>
            remove(
              screen,
              `tokens/${id}`,
              `Revoke ${quoted(name)}`,
              "Whoever uses it is locked out at once.",
              "Revoke it",
            ),
          {
            "aria-label": `Revoke ${name}`,
          },
        ),
      ),
    ]);

  return {
    title: "Settings",
    every: 10_000,
    async refresh(signal) {
      [tokens, webhooks, ledgers, exclusions, closedDays] = await Promise.all([
        ...["tokens", "webhooks", "ledgers"].map((path) => everything(path, signal)),
        ...["exclusions", "closed-days"].map((path) => get(path, signal)),
      ]);
    },
    view: () => [
      heading("Settings"),
      card(
        {
          title: "Tokens",
          about: "Give each person and each program its own, so that one can be revoked alone.",
          tools: button("New token", () => issueToken(screen, ledgers)),
        },
        table("managed", ["Name", "Scope", "For", h("span.unseen", "Actions")], tokens.map(token)),
      ),
      webhooksCard(screen, webhooks, ledgers),
      exclusionsCard(screen, exclusions),
      closedDaysCard(screen, closedDays),
    ],
  };
}
