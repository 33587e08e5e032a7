// What tokens and webhooks share: a choice of ledgers, and a question before one is removed.

import { ask } from "../dialog.js";
import { h } from "../dom.js";

export const reach = (ledgers) => (ledgers ? ledgers.join(", ") : "All ledgers");
export const ledgerChoice = (form, ledgers) =>
  form.choice("ledger", "For", [["", "All ledgers"], ...ledgers.map(({ name }) => [name, `Only ${name}`])], {
    wide: true,
  });
export const chosenLedgers = ({ ledger }) => (ledger ? [ledger] : null);

export function remove(screen, path, title, consequence, confirm) {
  ask(screen, {
    title,
    body: () => h("p", consequence),
    confirm,
    danger: true,
    act: (form) => form.write("DELETE", path).then(() => "Done."),
  });
}
