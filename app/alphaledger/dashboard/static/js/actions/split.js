// Changes the split of the traffic, drops a treatment, or corrects a split that has no data yet.

import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { followed } from "../follower.js";
import { fields } from "../form.js";
import { clock, date, names, number, percent, total } from "../format.js";
import { button, card, note, row, table } from "../parts.js";
import { may } from "../session.js";
import { amount, amountFault, fromLocal, orNull, toLocal } from "../typed.js";

const MOST_SHOWN = 6;

/** In percent, with enough digits that no count of units could tell it from the weights. */
const shares = (weights) =>
  weights.map((weight) => String(Number(((100 * weight) / total(weights)).toPrecision(6))));

export const splitText = (weights) =>
  weights.map((weight) => number((100 * weight) / total(weights), 2)).join(" / ");

/** With its year, since that may be what was mistyped. */
export const splitStart = (time) => `${date(time)}, ${clock(time).slice(0, 5)}`;

function faults({ weights }) {
  const found = weights.map((text, arm) => [
    `weights.${arm}`,
    amountFault(text, arm ? { least: 0 } : { above: 0 }),
  ]);
  const none =
    !weights.slice(1).some(amount) &&
    "One treatment has to keep traffic. To end the experiment, finalize it.";
  return { ...Object.fromEntries(found), form: none };
}

function splitsSoFar(screen, e) {
  const line = (each) =>
    row(`split ${each.phase}`, [
      [splitText(each.weights), h("small", `from ${splitStart(each.started_at)}`)],
      total(each.units)
        ? h("small", "To correct it, an admin first takes its files back.")
        : button("Correct", () => changeSplit(screen, e, each.weights, each), {
            "aria-label": `Correct split ${each.phase}`,
          }),
    ]);
  return table(
    "managed",
    ["Splits so far", h("span.unseen", "Actions")],
    e.phases.slice(-MOST_SHOWN).map(line),
  );
}

/** Records a new split, or corrects the phase that is given. */
export function changeSplit(screen, e, proposed = e.phases.at(-1).weights, phase = null) {
  // Before any data, the API takes a split that has no later date as a correction of the first.
  const mayReplace = !phase && !e.units && e.phases.length === 1;
  // A change that has no data yet may be what the reader came to correct, so the list then comes first.
  const awaitsData = e.phases.length > 1 && !total(e.phases.at(-1).units);
  const began = e.starts ?? e.phases[0].started_at;
  const startFault = ({ starts }) =>
    mayReplace &&
    new Date(starts || Date.now()) <= new Date(began) &&
    `The experiment begins at ${splitStart(began)}. Give a later time, or correct its first split below. If it began earlier, edit the design.`;
  const starts = phase ? toLocal(phase.started_at) : "";
  const arm = (form, variant, index) => {
    const weights = form.values.weights.map((text) => amount(text) || 0);
    const hint = weights[index] ? `${percent(weights[index] / total(weights))} of the traffic` : "Dropped";
    const drop = () => form.set("weights", shares(weights.with(index, 0)));
    return h(
      "div.line",
      { key: variant },
      form.number(`weights.${index}`, variant, { hint }),
      index > 0 && button("Drop", drop, { "aria-label": `Drop ${variant}` }),
    );
  };
  ask(screen, {
    title: phase ? "Correct the split" : "Change the split",
    values: { weights: shares(proposed), starts, reason: "" },
    faults: (values) => ({ ...faults(values), starts: startFault(values) }),
    body: (form) => [
      note(
        "info",
        "This records the change. Make the same change in your product, which is what assigns the users.",
      ),
      !phase && awaitsData && splitsSoFar(screen, e),
      e.variants.map((variant, index) => arm(form, variant, index)),
      fields(
        phase?.phase !== 1 &&
          form.time("starts", "From", { hint: !phase && "If empty, from this moment.", wide: true }),
        may("admin") &&
          e.units > 0 &&
          form.text("reason", "Reason", {
            hint: "Needed only if this could lift a block. It then stays on the record as an override.",
            wide: true,
          }),
      ),
      !phase && !awaitsData && splitsSoFar(screen, e),
    ],
    confirm: "Save the split",
    async act(form) {
      const weights = form.values.weights.map(amount);
      const typed = form.values.starts !== starts ? fromLocal(form.values.starts) : undefined;
      const body = { weights, starts: typed, reason: orNull(form.values.reason) };
      if (phase) {
        await form.write("PATCH", `experiments/${e.id}/phases/${phase.phase}`, body);
        return "The split is corrected.";
      }
      // It is kept, so that a retry is the same request.
      if (mayReplace) body.starts ??= form.values.firstTry ??= new Date().toISOString();
      await form.write("POST", `experiments/${e.id}/phases`, body);
      const dropped = e.variants.filter((_, index) => !weights[index] && e.phases.at(-1).weights[index]);
      return dropped.length ? `Dropped ${names(dropped)}.` : "The new split is saved.";
    },
  });
}

export function allocationCard(e, found, screen) {
  if (found?.error?.status === 409) return null;
  const now = e.phases.at(-1).weights;
  const view = ({ weights, dropped, summary }) => [
    h("p", summary),
    h(
      "div.scroll",
      { tabindex: e.variants.length > 7 && 0 },
      table(
        "numbers",
        ["Variant", "Now", "Suggested"],
        e.variants.map((variant, arm) =>
          row(variant, [
            variant,
            percent(now[arm] / total(now)),
            dropped.includes(variant) ? "Drop" : percent(weights[arm]),
          ]),
        ),
      ),
    ),
    may("write") &&
      weights.slice(1).some(Boolean) &&
      h(
        "div",
        button("Use this split", () => changeSplit(screen, e, weights)),
      ),
  ];
  return card(
    {
      title: "Suggested split",
      about: "It sends the traffic where it helps most to find the best treatment.",
    },
    followed(screen.stale ? undefined : found, view),
  );
}
