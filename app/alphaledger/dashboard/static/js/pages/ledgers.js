// Every ledger that the token reaches.

import { choosePreset } from "../actions/presets.js";
import { everything } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { button, figures, heading, ledgerLink } from "../parts.js";
import { may } from "../session.js";

export const found = (ledger) => (ledger.controls === "fcr" ? "Reported" : "Discoveries");
export const nextLevel = (ledger) =>
  ledger.teams ? "By team" : ledger.next_alpha === null ? "None left" : number(ledger.next_alpha);

export function ledgersPage(screen) {
  let ledgers;
  const tile = (ledger) =>
    h(
      "section.card.tile",
      { key: ledger.name },
      h("div", h("h2", ledgerLink(ledger.name)), h("p.muted", ledger.promise)),
      figures(
        ["Experiments", count(ledger.registered)],
        [found(ledger), count(ledger.discoveries)],
        ["Wealth", number(ledger.wealth)],
        ["Next level", nextLevel(ledger)],
      ),
    );
  return {
    title: "Ledgers",
    every: 10_000,
    refresh: async (signal) => (ledgers = await everything("ledgers", signal)),
    view: () => [
      heading(
        "Ledgers",
        "A ledger is an error budget. Each experiment draws its level from it, and discoveries pay some back.",
        may("admin") && button("New ledger", () => choosePreset(screen)),
      ),
      ledgers.map(tile),
    ],
  };
}
