// Closer looks at one treatment: by segment, beside other experiments and treatments, and over all quantiles.

import { forest } from "../charts/forest.js";
import { legend, plot } from "../charts/plot.js";
import { extent, linear, padded } from "../charts/scale.js";
import { h } from "../dom.js";
import { means, outcome } from "../effect.js";
import { followed } from "../follower.js";
import { count, lift, names, number, percent, quoted } from "../format.js";
import { badge, card, chooser, experimentLink, note, plain, row, table } from "../parts.js";

const DAYS = "days_since_exposure";
const HEADINGS = new Map([
  ["week", "Week"],
  [DAYS, "Days since exposure"],
]);

/** A margin or a minimum is about the whole treatment, so it is not drawn here. */
function item(key, label, result, metric) {
  return {
    key,
    result,
    metric: { ...metric, margin: null, min_effect: null },
    name: [
      h("strong", label),
      h("small", `${means(result, metric)} · ${count(result.control_units + result.units)} units`),
    ],
    status: badge(outcome(result)),
  };
}

function label({ by, value }) {
  if (by === DAYS) return `Days ${value}`;
  return by === "week" && /^\d+$/.test(value) ? `Week ${value}` : value || "(empty)";
}

export function segmentsCard(e, metric, variant, found, screen) {
  const columns = [...new Set(found?.data?.items.map((result) => result.by))];
  // Weeks come unasked, and are worth a card only once there are some.
  if (!e.segments.length && !(found?.data?.items.length > 1)) return null;
  const differing = found?.data?.differences.find((each) => each.differs)?.by;
  const by = columns.includes(screen.params.by) ? screen.params.by : (differing ?? columns[0]);
  const view = ({ items, differences, columns: about }) => {
    if (!by) return h("p.muted", "No data has come with its segments yet.");
    const differs = differences.some((each) => each.by === by && each.differs);
    const { mismatched = [], units = e.units } = about.find((each) => each.by === by) ?? {};
    return [
      differs
        ? note(
            "warn",
            h("strong", `The effect differs by ${quoted(by)}.`),
            by === DAYS
              ? " The later days say best what a launch will bring."
              : " Confirm it with a test of its own before acting.",
          )
        : note("info", `No difference by ${quoted(by)} is proven. Rows can look different by chance alone.`),
      mismatched.length > 0 &&
        note("warn", `The split is not as planned in ${names(mismatched)}, so there is no result there.`),
      forest(
        HEADINGS.get(by) ?? "Segment",
        items
          .filter((each) => each.by === by)
          .map((each) => item(`=${each.value}`, label(each), each, metric)),
      ),
      by !== DAYS &&
        units < e.units &&
        h("small", `This covers ${count(units)} of the ${count(e.units)} units.`),
    ];
  };
  return card(
    {
      title: "Segments",
      about: `${quoted(metric.name)} in ${quoted(variant)}, for each kind of user. No segment opens the gate.`,
      tools:
        columns.length > 1 &&
        chooser("Segment by", plain(columns), by, (name) => screen.choose({ by: name })),
    },
    followed(found, view),
  );
}

export function interactionsCard(variant, found) {
  const items = found?.data?.items.filter((each) => each.variant === variant) ?? [];
  if (!items.length) return null;
  const effect = (group) => (group.relative === null ? number(group.estimate) : lift(group.relative));
  const finding = ({ undoes, differs }) =>
    differs
      ? { tone: "warn", label: undoes ? "They undo each other" : "Stronger together" }
      : { tone: "flat", label: "None proven" };
  return card(
    {
      title: "Beside other experiments",
      about: `Whether ${quoted(variant)} works differently for users who were in another experiment too.`,
    },
    table(
      "numbers",
      ["Experiment", "Effect of", "Alone", "Together", "Interaction"],
      items.map((each) =>
        row(JSON.stringify([each.metric, each.experiment, each.other_variant]), [
          [experimentLink(each.experiment), h("small", `${each.other_variant} · ${count(each.units)} units`)],
          `${quoted(each.effect_of)} on ${quoted(each.metric)}`,
          effect(each.alone),
          effect(each.together),
          badge(finding(each)),
        ]),
      ),
    ),
  );
}

export function comparisonsCard(metric, variant, found) {
  return card(
    {
      title: "Against the other treatments",
      about: `How ${quoted(variant)} does on ${quoted(metric.name)}, measured against each of them.`,
    },
    followed(found, ({ items }) =>
      forest(
        "Comparison",
        items.map((each) => ({
          ...item(each.against, `${variant} against ${each.against}`, each, metric),
          status: [
            badge(outcome(each)),
            ["better", "worse"].includes(each.verdict) &&
              h("small", `${variant} is ${each.verdict} than ${each.against}`),
          ],
        })),
      ),
    ),
  );
}

function bandsChart(e, metric, variant, { bands }) {
  const [control, treatment] = [e.variants[0], variant].map(
    (name) => bands.find((band) => band.variant === name).quantiles,
  );
  const estimates = [...control, ...treatment]
    .map((point) => point.estimate)
    .filter((value) => value !== null);
  if (!estimates.length) return h("p.muted", "There is too little data for it yet.");
  const xs = treatment.map((point) => point.quantile);
  const series = (points) => ({
    line: points.map((point) => point.estimate),
    band: points.map((point) => (point.estimate === null ? null : point.interval)),
  });
  const rest = xs.findIndex((quantile) => quantile >= metric.quantile - 1e-9);
  return [
    plot({
      id: `${e.id} quantiles`,
      label: `Quantiles of ${metric.name}`,
      xs,
      x: linear([0, 1], percent),
      y: linear(padded(extent(estimates)), number),
      ...series(treatment),
      behind: series(control),
      rest: rest < 0 ? xs.length - 1 : rest,
      describe: (at) =>
        `${percent(xs[at])} of the units are at or below ${number(treatment[at].estimate)} in ${variant}, ` +
        `and ${number(control[at].estimate)} in ${e.variants[0]}`,
    }),
    legend(["line", variant], ["behind", e.variants[0]], ["band", "Where the truth lies"]),
  ];
}

export function quantilesCard(e, metrics, metric, variant, found, screen) {
  const named = plain(metrics.map((each) => each.name));
  return card(
    {
      title: "From lowest to highest",
      about: `The whole spread of ${quoted(metric.name)}. The bands hold at every point at once, however often you look.`,
      tools:
        metrics.length > 1 &&
        chooser("Quantile metric", named, metric.name, (spread) => screen.choose({ spread })),
    },
    followed(found, (data) => bandsChart(e, metric, variant, data)),
  );
}
