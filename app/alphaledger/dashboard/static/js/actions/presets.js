// Creating a ledger from a preset, or giving one another before its first draw.

import { get } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { capitalized, quoted } from "../format.js";
import { attempt } from "./amend.js";

/** Without a `ledger`, it creates one. */
export const choosePreset = (screen, ledger) =>
  attempt(screen, async () => {
    const presets = await get("presets", screen.signal);
    function body(form) {
      const { purpose, promise, measured } = presets.find((each) => each.name === form.get("preset"));
      const options = presets.map(({ name }) => [name, capitalized(name)]);
      return [
        fields(!ledger && form.text("name", "Name"), form.choice("preset", "Preset", options)),
        h("p", purpose, " ", h("strong", promise)),
        h("p.muted", measured),
        h("p.muted", "The rules can't change once an experiment has started on the ledger."),
      ];
    }
    ask(screen, {
      title: ledger ? `Choose the preset of ${ledger.name}` : "New ledger",
      values: { name: "", preset: ledger?.preset ?? "standard" },
      faults: ({ name }) => ({ name: !ledger && !name.trim() && "Give it a name." }),
      body,
      confirm: ledger ? "Use it" : "Create it",
      async act(form) {
        const { name, preset } = form.values;
        const saved = await (ledger
          ? form.write("PATCH", `ledgers/${ledger.name}`, { preset })
          : form.write("POST", "ledgers", { name: name.trim(), preset }));
        return `${quoted(saved.name)} has the preset ${quoted(preset)}.`;
      },
    });
  });
