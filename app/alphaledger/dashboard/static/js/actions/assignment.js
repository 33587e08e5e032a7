// Controls for an experiment that the service assigns: pause, roll back, ramp, and look a user up.

import { get, query } from "../api.js";
import * as assignment from "../design/assignment.js";
import { differing } from "../design/values.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { quoted } from "../format.js";
import { code, note, plain } from "../parts.js";
import { blankFault } from "../typed.js";
import { saveChanges } from "./amend.js";

const DELAY = "Apps follow when they next fetch the payload, which usually takes about a minute.";

/** Asks before a POST that has no body, and then says what is served. */
function confirmed(screen, e, action, { title, about, confirm, danger }) {
  ask(screen, {
    title: `${title} ${e.id}`,
    body: () => [h("p", about), h("p.muted", DELAY)],
    confirm,
    danger,
    async act(form) {
      await form.write("POST", `experiments/${e.id}/${action}`);
      return (await get(`experiments/${e.id}/assignment`, screen.signal)).serves;
    },
  });
}

export const pause = (screen, e) =>
  confirmed(screen, e, "pause", {
    title: "Pause",
    about: e.holdout_of
      ? "Nobody is held back until you resume it."
      : `Users get ${quoted(e.variants[0])} until you resume it. The results so far are kept.`,
    confirm: "Pause it",
    danger: true,
  });

export const resume = (screen, e) =>
  confirmed(screen, e, "resume", {
    title: "Resume",
    about: e.finalized_at ? "What was shipped is rolled out." : "Every user gets the variant that they had.",
    confirm: "Resume it",
  });

export const rollBack = (screen, e) =>
  confirmed(screen, e, "rollback", {
    title: "Roll back",
    about: `Everybody gets ${quoted(e.variants[0])} again. The decision stands, but no longer counts as a launch.`,
    confirm: "Roll it back",
    danger: true,
  });

/** The parts of an assignment that may change at any time. Only what was edited is sent. */
export function ramp(screen, e) {
  const variants = e.variants.map((name) => ({ name, ...assignment.variantValues(e.assignment, name) }));
  const values = { feed: e.feed, assignment: assignment.assignmentValues(e.assignment), variants };
  const before = assignment.assignmentOf(values);
  ask(screen, {
    title: "Traffic and forced users",
    values,
    faults: assignment.assignmentFaults,
    body: (form) => [
      fields(
        assignment.trafficField(form),
        assignment.harmField(form),
        variants.map((_, arm) => assignment.forcedField(form, arm)),
      ),
      note("info", assignment.PUBLIC),
    ],
    confirm: "Save",
    async act(form) {
      await saveChanges(form, e, { assignment: differing(assignment.assignmentOf(form.values), before) });
      return "Saved.";
    },
  });
}

export const servedTreatments = (e) =>
  e.variants.slice(1).filter((name) => !e.serving.stops.some((stop) => stop.variant === name));

export function dropTreatment(screen, e) {
  const served = servedTreatments(e);
  ask(screen, {
    title: "Drop a treatment",
    values: { variant: served[0] },
    body: (form) => [
      h("p", "It is no longer served, can't pass, and can't come back. The others go on."),
      fields(form.choice("variant", "Treatment", plain(served), { wide: true })),
    ],
    confirm: "Drop it",
    danger: true,
    async act(form) {
      const weights = e.phases.at(-1).weights.with(e.variants.indexOf(form.values.variant), 0);
      await form.write("POST", `experiments/${e.id}/phases`, { weights });
      return `Dropped ${quoted(form.values.variant)}.`;
    },
  });
}

export function lookUp(screen, e) {
  let found;
  const answer = ({ unit, variant, value, reason }) => [
    h("p", h("strong", `${quoted(unit)} gets ${quoted(variant)}.`), " ", reason),
    value !== variant && code(JSON.stringify(value, null, 2)),
  ];
  ask(screen, {
    title: "Look up a user",
    values: { unit: "" },
    faults: ({ unit }) => ({ unit: blankFault(unit) }),
    body: (form) => [
      fields(form.text("unit", `The user's ${quoted(e.assignment.by)}`, { wide: true })),
      h("div.stack", { role: "status" }, found && answer(found)),
    ],
    confirm: "Look up",
    // It resolves to nothing, so the dialog stays open.
    async act(form) {
      const unit = form.values.unit.trim();
      found = await get(`experiments/${e.id}/assignment${query({ unit })}`, screen.signal);
    },
  });
}
