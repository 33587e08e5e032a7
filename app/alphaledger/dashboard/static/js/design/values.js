// The design form's values, and the design and the plan that they ask for. The server knows a design's rules.

import { total } from "../format.js";
import { amount, amountFault, fromLocal, fromPercent, items, orNull, toLocal } from "../typed.js";
import { assignmentFaults, assignmentOf, assignmentValues, variantValues } from "./assignment.js";
import {
  definitionOf,
  heldMetric,
  isFromEvents,
  metricOf,
  nameOf,
  newMetric,
  sourceField,
} from "./metric.js";

const DAY_SECONDS = { w: 604_800, d: 86_400, h: 3600, m: 60, s: 1 };
const WEEK = 7;
const ASSUMED = { rate: "10", mean: "40", deviation: "60" };

const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);
export const differing = (after, before) =>
  Object.fromEntries(Object.entries(after).filter(([field, value]) => !same(value, before[field])));

export function newValues(ledger, library) {
  return {
    id: "",
    variants: [
      { name: "control", share: "50" },
      { name: "treatment", share: "50" },
    ],
    metrics: [{ ...newMetric("primary", library), ...ASSUMED }],
    daily: "10,000",
    effect: "5",
    days: "14",
    feed: library.length && isFromEvents(library[0]) ? "events" : "batches",
    unit: "unit",
    variant: "variant",
    assignment: assignmentValues(null),
    ledger,
    stake: "1",
    power: "80",
  };
}

function days(duration) {
  const parts = [...duration.matchAll(/(\d+)([wdhms])/g)];
  return String(total(parts.map(([, size, unit]) => size * DAY_SECONDS[unit])) / DAY_SECONDS.d);
}

export function draftValues(e) {
  const weights = e.weights ?? e.variants.map(() => 100 / e.variants.length);
  return {
    ...newValues(e.ledger ?? "", []),
    ...{
      id: e.id,
      hypothesis: e.hypothesis,
      owner: e.owner,
      team: e.team,
      feed: e.feed,
      auto_finalize: e.auto_finalize,
    },
    // The planner's figures are no part of a design, and a new form's are only examples.
    daily: "",
    effect: "",
    tags: e.tags.join(", "),
    segments: e.segments.join(", "),
    variants: e.variants.map((name, arm) => ({
      name,
      share: String(Number(weights[arm].toPrecision(6))),
      ...variantValues(e.assignment, name),
    })),
    assignment: assignmentValues(e.assignment),
    metrics: e.metrics.map(heldMetric),
    days: e.duration ? days(e.duration) : "",
    starts: e.starts && toLocal(e.starts),
    unit: e.columns.unit ?? "",
    variant: e.columns.variant,
    stake: String(e.stake),
  };
}

/**
 * An experiment's whole design, without the fields that were left to their defaults.
 * `schema` is the API's own description of a design, so a field that the form lacks is kept too.
 */
export function statedDesign(e, schema) {
  const stated = Object.fromEntries(
    Object.entries(schema.properties)
      .filter(([field, { default: usual = null }]) => !same(e[field] ?? null, usual))
      .map(([field]) => [field, e[field]]),
  );
  // An experiment also shows the method and the minimum duration that follow from its plan.
  const planned = e.duration || e.max_units || e.planned_units;
  if (!(e.method === "exact" || (e.method === "mixture" && planned))) delete stated.method;
  const usualDays = e.duration && Number(days(e.duration)) > WEEK ? WEEK : null;
  stated.min_duration = e.min_duration;
  if ((e.min_duration && Number(days(e.min_duration))) === usualDays) delete stated.min_duration;
  return stated;
}

/** The fields in which the form's design differs from what it was `before`, and those that this displaces. */
export function changesOf(design, before, stored) {
  const changed = differing(design, before);
  if (changed.duration) Object.assign(changed, { max_units: null, planned_units: null });
  if (changed.feed && stored.feed === "events") Object.assign(changed, { lateness: null, trusted: null });
  if (changed.columns) changed.columns = { ...stored.columns, ...changed.columns };
  if (changed.assignment && before.assignment)
    changed.assignment = { ...stored.assignment, ...differing(design.assignment, before.assignment) };
  return changed;
}

/** The metric that the plan is sized for: the first primary, or else the first margin. */
export function leadOf({ metrics }) {
  const primary = metrics.findIndex((metric) => metric.role === "primary");
  return primary < 0 ? metrics.findIndex((metric) => metricOf(metric).margin) : primary;
}

/** The event at which users would enter. With one, the service measures the plan's figures. */
export const entryOf = (values) => (values.feed === "events" && values.entry?.trim()) || undefined;

/** Whether the form asks how this metric stands today. */
export const isSized = (values, index) =>
  !entryOf(values) && (index === leadOf(values) || Boolean(metricOf(values.metrics[index]).margin));

/** The two quantiles that describe today's values around a quantile metric's own. */
export const quantilesOf = ({ quantile }) =>
  quantile > 0.5 ? [Number((2 * quantile - 1).toPrecision(6)), quantile] : [quantile, 0.75];

/** `[field, limits]` for each figure that says how a metric stands today, and what can be converted. */
export function baselineFields({ type }) {
  if (type === "proportion") return [["rate", { above: 0, below: 100 }]];
  if (type === "quantile") return ["low", "high"].map((field) => [field, {}]);
  return [
    ["mean", {}],
    ["deviation", { above: 0 }],
  ];
}

function baselineOf(metric, definition) {
  if (baselineFields(definition).some(([field]) => amount(metric[field]) === undefined)) return undefined;
  if (definition.type === "proportion") return { mean: fromPercent(metric.rate) };
  if (definition.type !== "quantile")
    return { mean: amount(metric.mean), variance: amount(metric.deviation) ** 2 };
  const [low, high] = quantilesOf(definition);
  return { quantiles: { [low]: amount(metric.low), [high]: amount(metric.high) } };
}

/** Messages for the numbers that can't be read, since such values can't be put to the server. */
export function unreadableNumbers(values, library) {
  const faults = { power: amountFault(values.power), stake: amountFault(values.stake) };
  for (const name of [...(entryOf(values) ? [] : ["daily"]), "effect", "days"])
    faults[name] = amountFault(values[name], { optional: true });
  values.variants.forEach(({ share }, arm) => (faults[`variants.${arm}.share`] = amountFault(share)));
  values.metrics.forEach((metric, index) => {
    const figures = isSized(values, index) ? baselineFields(definitionOf(metric, library)) : [];
    if (metric.role === "guardrail") figures.push(["margin", {}]);
    for (const [name, limits] of figures)
      faults[`metrics.${index}.${name}`] = amountFault(metric[name], { ...limits, optional: true });
  });
  return { ...faults, ...assignmentFaults(values) };
}

/** The form's field for a `path` in a design or a plan's question, such as "metrics.1.margin.relative". */
export function fieldFor(path, values, library) {
  const [name, item, part] = path.split(".");
  const { variants, metrics } = values;
  const baseline = (index) =>
    metrics[index] && `metrics.${index}.${baselineFields(definitionOf(metrics[index], library))[0][0]}`;
  switch (name) {
    case "variants":
      return `variants.${item ?? 0}.name`;
    case "weights":
      return `variants.${
        item ??
        Math.max(
          0,
          variants.findIndex(({ share }) => !amount(share)),
        )
      }.share`;
    case "metrics":
      if (!metrics[item]) return "metrics.0.role";
      return `metrics.${item}.${part === "margin" ? part : sourceField(metrics[item])}`;
    case "baseline":
      return baseline(leadOf(values));
    case "guardrails":
      return baseline(metrics.findIndex((metric) => nameOf(metric) === item));
    case "columns":
      return item ?? "variant";
    default:
      return { duration: "days", units_per_day: "daily", assignment: path }[name] ?? name;
  }
}

export function designOf(values, ledger) {
  const teams = Object.keys(ledger?.teams ?? {});
  return {
    id: values.id.trim(),
    hypothesis: orNull(values.hypothesis),
    owner: orNull(values.owner),
    tags: items(values.tags),
    ledger: ledger?.name ?? null,
    team: teams.length && !teams.includes(values.team) ? teams[0] : orNull(values.team),
    stake: amount(values.stake),
    variants: values.variants.map((variant) => variant.name.trim()),
    weights: values.variants.map((variant) => amount(variant.share)),
    duration: amount(values.days) === undefined ? null : `${amount(values.days)}d`,
    starts: fromLocal(values.starts) ?? null,
    auto_finalize: Boolean(values.auto_finalize),
    feed: values.feed,
    assignment: assignmentOf(values),
    columns:
      values.feed === "events"
        ? { unit: "unit", variant: "variant" }
        : { unit: orNull(values.unit), variant: values.variant.trim() },
    segments: items(values.segments),
    metrics: values.metrics.map(metricOf),
  };
}

/**
 * The `question` for `POST /plan`, which checks the design first. If it can't be planned yet, `lacking` says
 * what to fill in, and `empty` names those fields. `whole` adds to the form's design the fields that the form does not show.
 */
export function planOf(values, library, ledger, whole) {
  // A name that is missing holds up saving, but not planning.
  const metrics = values.metrics.map((metric, at) => ({
    ...metric,
    name: nameOf(metric) || `metric ${at + 1}`,
  }));
  const { hypothesis, owner, tags, id, ...design } = whole(designOf({ ...values, metrics }, ledger));
  const baselines = metrics.map(
    (metric, at) => isSized(values, at) && baselineOf(metric, definitionOf(metric, library)),
  );
  const [lead, entry] = [leadOf(values), entryOf(values)];
  const daily = entry ? undefined : amount(values.daily);
  const claims = metrics[lead]?.role === "primary";
  const effect = claims && amount(values.effect) !== undefined && { relative: fromPercent(values.effect) };
  let [lacking, empty] = [undefined, []];
  if (lead >= 0 && !entry && !baselines[lead]) {
    lacking = `Say how “${metrics[lead].name}” stands today.`;
    empty = baselineFields(definitionOf(metrics[lead], library))
      .filter(([field]) => amount(metrics[lead][field]) === undefined)
      .map(([field]) => `metrics.${lead}.${field}`);
  } else if (claims && !effect && !((daily || entry) && design.duration)) {
    lacking =
      "Give the improvement to look for. Or give the users a day and the longest run, to learn what can be found.";
    empty = ["effect"];
  }
  const others = baselines.flatMap((baseline, at) =>
    baseline && at !== lead ? [[metrics[at].name, baseline]] : [],
  );
  return {
    lacking,
    empty,
    unsized: design.metrics
      .filter((metric, at) => metric.margin && !baselines[at])
      .map((metric) => metric.name),
    question: {
      ...design,
      id: id || undefined,
      entry,
      baseline: baselines[lead] || {},
      guardrails: Object.fromEntries(others),
      effect: effect || undefined,
      power: fromPercent(values.power),
      units_per_day: daily,
    },
  };
}
