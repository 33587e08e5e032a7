// Ends an experiment. It first shows what will be recorded, and the server refuses if that has moved.

import { ApiError, get, request } from "../api.js";
import { dialogForm, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { highlight } from "../experiment/hero.js";
import { fields, Form } from "../form.js";
import { count, quoted, sentence } from "../format.js";
import { badge, bullets, button, note, plain } from "../parts.js";
import { amount, amountFault, blankFault, orNull } from "../typed.js";
import { treatments } from "../verdict.js";

const TYPING_MS = 250;
const NOTHING = "-";
const MOVED =
  "New data came in, so nothing was recorded. This is how it stands now: check it, and finalize again";

const decided = (preview) => JSON.stringify([preview.decision, preview.passing]);

// A treatment may have any name, so a form holds its place in the design.
const shippable = (e) => (e.feed === "external" ? [""] : treatments(e));
export const shippedChoice = (e, variant) =>
  variant == null ? NOTHING : String(shippable(e).indexOf(variant));
export const shippedOf = (e, choice) => (choice === NOTHING ? null : shippable(e)[choice]);
export const shippedOptions = (e) => [
  [NOTHING, "Nothing"],
  ...shippable(e).map((name, at) => [String(at), name || "This change"]),
];

export function finalize(screen, e) {
  const path = `experiments/${e.id}/finalize`;
  const external = e.feed === "external";

  openDialog(screen, `Finalize ${e.id}`, (dialog) => {
    let ledger, preview, failure, asking, typing, moved, chosen;
    const form = new Form(dialog, { report: "", direction: "" }, { faults, onChange });
    const reports = () => ledger?.controls === "fcr" && e.alpha !== null;
    const evidence = () => (/e_lond$/.test(ledger?.policy) ? "e_value" : "p_value");

    function faults({ broken, invalid, result, report }) {
      if (broken) return { invalid: blankFault(invalid, "Say what went wrong.") };
      const limits = { least: 0, most: evidence() === "p_value" ? 1 : undefined, optional: reports() };
      return {
        result: external && amountFault(result, limits),
        report: reports() && blankFault(report, "Choose one."),
      };
    }

    /** The part of the request that the decision rests on. */
    function grounds() {
      const { broken, invalid, result, report, direction } = form.values;
      if (broken) return { invalid: invalid.trim() };
      return {
        [evidence()]: amount(result),
        report: reports() ? report === "yes" : undefined,
        direction: direction || undefined,
      };
    }

    function onChange(name) {
      chosen ||= name === "shipped";
      if (["note", "shipped"].includes(name)) return;
      asking?.abort();
      preview = undefined;
      clearTimeout(typing);
      typing = setTimeout(look, TYPING_MS);
    }

    async function look() {
      asking?.abort();
      const signal = AbortSignal.any([dialog.signal, (asking = new AbortController()).signal]);
      failure = undefined;
      try {
        ledger ??= e.ledger === null ? {} : await get(`ledgers/${e.ledger}`, signal);
        const ready = !Object.keys(form.faults).length;
        preview = ready ? (await request(`${path}/preview`, { body: grounds(), signal })).data : undefined;
        if (!chosen)
          form.values.shipped = preview?.passing.length > 1 ? "" : shippedChoice(e, preview?.passing[0]);
      } catch (error) {
        if (signal.aborted) return;
        [preview, failure] = [undefined, error];
      }
      dialog.draw();
    }

    async function act() {
      if (!preview) throw new ApiError(422, "wait until what will be recorded is shown");
      if (!form.values.shipped)
        throw new ApiError(422, "several have won, so choose the one that you ship", { field: "shipped" });
      // Where data never stops coming, no reader could keep up. After one refusal, only the decision must hold.
      if (moved) {
        const shown = decided(preview);
        await look();
        if (!preview || decided(preview) !== shown) throw new ApiError(412, MOVED);
      }
      const { note: text, shipped } = form.values;
      const body = {
        ...grounds(),
        note: orNull(text),
        shipped: shippedOf(e, shipped),
      };
      try {
        // No new data could make an experiment valid again.
        const view = await form.write("POST", path, body, body.invalid ? {} : { "If-Match": preview.etag });
        return `${quoted(e.id)} is finalized: ${view.headline.badges[0].label.toLowerCase()}.`;
      } catch (error) {
        if (error.status !== 412) throw error;
        moved = true;
        await look();
        throw new ApiError(412, MOVED);
      }
    }

    function record() {
      if (failure)
        return note("warn", sentence(failure.message), " ", button("Try again", look, { class: "link" }));
      if (!preview)
        return h(
          "p.muted",
          Object.keys(form.faults).length ? "Fill in the fields below to see it." : "Loading…",
        );
      const { badges, title, highlights } = preview.headline;
      return [
        h("p", badge(badges[0]), " ", h("strong", title)),
        h(
          "ul.results",
          highlights.map((each) => highlight(e, each)),
        ),
        bullets([
          ...(external ? [] : [`It rests on ${count(preview.units)} units.`]),
          ...preview.consequences,
        ]),
      ];
    }

    function questions() {
      const { broken, shipped } = form.values;
      const unproven =
        preview && shipped && shipped !== NOTHING && !preview.passing.includes(shippedOf(e, shipped));
      const signs = [["", "Not known"], ...plain(["better", "worse"])];
      return fields(
        external &&
          !broken &&
          form.number("result", evidence().replace("_", "-"), { hint: "From your own analysis." }),
        external && !broken && ledger?.controls === "fsr" && form.choice("direction", "The change is", signs),
        reports() &&
          !broken &&
          form.choice("report", "Will you report the estimate?", [
            ["", "Choose…"],
            ["yes", "Yes"],
            ["no", "No"],
          ]),
        form.choice(
          "shipped",
          "What do you ship?",
          shipped === "" ? [["", "Choose…"], ...shippedOptions(e)] : shippedOptions(e),
          {
            wide: true,
            hint: unproven && "It has not passed the gate. It is recorded as shipped without a win.",
          },
        ),
        form.text("note", "Note", {
          lines: 3,
          hint: "What you decided and what you learned, for whoever reads this later.",
        }),
        form.check("broken", "Its results can't be trusted"),
        broken && form.text("invalid", "What went wrong?", { wide: true }),
      );
    }

    look();
    return () =>
      dialogForm(
        screen,
        form,
        { confirm: "Finalize", act },
        h(
          "section.record.stack",
          { "aria-label": "What will be recorded", "aria-live": "polite" },
          h("h3", "What will be recorded"),
          record(),
        ),
        questions(),
      );
  });
}
