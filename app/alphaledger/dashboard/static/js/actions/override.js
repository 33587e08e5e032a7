// An admin lifts a block, with a reason that stays on the record.

import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { CHECKS } from "../experiment/state.js";
import { fields } from "../form.js";
import { words } from "../format.js";
import { note } from "../parts.js";
import { blankFault } from "../typed.js";

/** The checks that block now. The service says so if one of them can't be overridden. */
export function overrideChoices(e) {
  const checks = new Set(e.health.filter((flag) => flag.blocks).map((flag) => flag.check));
  return [...checks].map((check) => [check, CHECKS[check] ?? words(check)]);
}

export function override(screen, e) {
  const choices = overrideChoices(e);
  ask(screen, {
    title: "Override a block",
    values: { check: choices[0][0], reason: "" },
    faults: ({ reason }) => ({ reason: blankFault(reason, "Say why the results can be trusted.") }),
    body: (form) => [
      note(
        "warn",
        h("p", "Do this only if you know the cause, and it does not favour a variant."),
        h("p", "Your name and your reason stay in the gate, the readout and the report for good."),
      ),
      fields(
        form.choice("check", "Which block?", choices, { wide: true }),
        form.text("reason", "Why can the results be trusted?", { lines: 3 }),
      ),
    ],
    confirm: "Lift the block",
    danger: true,
    async act(form) {
      await form.write("POST", `experiments/${e.id}/overrides`, form.values);
      return "The block is lifted.";
    },
  });
}
