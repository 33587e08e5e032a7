// The plan, beside the design that it is for.

import { plot } from "../charts/plot.js";
import { linear } from "../charts/scale.js";
import { h } from "../dom.js";
import { chance, compact, count, date, names, number, percent, plural, quoted, sentence, total } from "../format.js";
import { bullets, button, facts, figures, more, note } from "../parts.js";

const length = ({ days, units }) =>
  days === null ? `${count(units)} users` : plural(Math.max(1, Math.round(days)), "day");

function curve(plan, power) {
  const xs = plan.curve.map((point) => point.units);
  const powers = plan.curve.map((point) => point.power);
  return plot({
    id: "power",
    label: "Chance at each size",
    xs,
    x: linear([0, xs.at(-1)], compact, 4),
    y: linear([0, 1], percent),
    line: powers,
    rest: Math.max(0, xs.indexOf(plan.units)),
    rules: [{ at: power, kind: "margin", label: percent(power) }],
    describe: (index) => `${count(xs[index])} users · ${percent(powers[index])} chance`,
  });
}

function capNotes({ metrics }) {
  return Object.entries(metrics).map(
    ([name, { cap }]) =>
      cap &&
      note(
        "info",
        `A few huge values of ${quoted(name)} cost much of the traffic. With a cap of ${number(cap.cap)}`,
        cap.floor && ` and a floor of ${number(cap.floor)}`,
        `, the same improvement takes ${percent(cap.saves, 2)} fewer users.`,
      ),
  );
}

function measuredFacts({ since, until, new_units: daily, metrics }) {
  const today = ([name, { baseline, history_saves: saves }]) => [
    [`Average of ${quoted(name)}`, baseline.mean !== null && number(baseline.mean)],
    [`Traffic that history saves on ${quoted(name)}`, saves > 0.01 && percent(saves, 2)],
  ];
  return more(
    "What your events show",
    facts({
      "Measured on": `${date(since)} to ${date(until)}`,
      "Users on the first day": count(daily[0]),
      [`Users in ${plural(daily.length, "day")}`]: count(total(daily)),
      ...Object.fromEntries(Object.entries(metrics).flatMap(today)),
    }),
  );
}

/** `useDays` makes a number of days the design's longest run. */
export function answer({ plan, question, unsized }, useDays) {
  const { stated, recommended, effect, measured } = plan;
  const [tooLong, ...alternatives] = plan.instead;
  const leftOut = unsized.filter((name) => !measured?.metrics[name]);
  const suggested = !tooLong && recommended.duration && parseInt(recommended.duration);
  const short = stated && stated.power < question.power - 0.005;
  // A run that is too short ends early for lack of time, which says nothing of how long an answer takes.
  const { expected } = stated && !short ? stated : plan;
  const found = !question.effect && effect?.relative;
  const claims = plan.alpha !== null;
  return [
    figures(
      found
        ? ["It can find", percent(found), "or more"]
        : plan.days !== null && [
            "Time needed",
            plural(plan.days, "day"),
            `for a chance of ${percent(question.power)}`,
          ],
      ["Users needed", count(plan.units), "over all variants"],
    ),
    h("p", plan.advice[0]),
    tooLong && note("warn", h("strong", tooLong), bullets(alternatives)),
    stated &&
      !found &&
      note(
        short ? "warn" : "good",
        `A run of ${plural(parseInt(question.duration), "day")} gives a chance of ${chance(stated.power)}.`,
        short && " That is too short.",
      ),
    !question.duration &&
      plan.saving > 0 &&
      note("info", `With a longest run, it would need ${percent(plan.saving, 2)} fewer users.`),
    suggested > 0 &&
      (short || !stated) &&
      h(
        "div.stack",
        button(`Allow up to ${plural(suggested, "day")}`, () => useDays(suggested)),
        h("small", `That gives a chance of ${chance(recommended.power)}, and it seldom runs that long.`),
      ),
    plan.advice.filter((text) => text.includes("windows")).map((text) => h("p.muted", text)),
    measured && capNotes(measured),
    leftOut.length > 0 &&
      note(
        "warn",
        `This leaves out ${names(leftOut)}, which may take longer. `,
        measured ? "It has no window, or too few events to measure." : "Say how it stands today.",
      ),
    facts({
      [claims ? "Usual run, if it works" : "Usual run, if it is harmless"]: length(expected.with_effect),
      "Usual run, if not": length(expected.without_effect),
      "Level, if started now": claims && number(plan.alpha),
    }),
    plan.alpha_reason && h("small", sentence(plan.alpha_reason)),
    measured && measuredFacts(measured),
    more("The chance at other sizes", curve(plan, question.power)),
  ];
}
