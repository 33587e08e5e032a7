// The design form's values: what is wrong with them, and the design and the plan that they ask for.

import { total } from "../format.js";
import {
  amount,
  amountFault,
  blankFault,
  fromLocal,
  fromPercent,
  idFault,
  items,
  orNull,
  toLocal,
} from "../typed.js";
import {
  definitionOf,
  heldMetric,
  isFromEvents,
  metricFaults,
  metricOf,
  nameOf,
  newMetric,
} from "./metric.js";

const DAY_SECONDS = { w: 604_800, d: 86_400, h: 3600, m: 60, s: 1 };
const WEEK = 7;
const ASSUMED = { rate: "10", mean: "40", deviation: "60" };

const same = (first, second) => JSON.stringify(first) === JSON.stringify(second);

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
    tags: e.tags.join(", "),
    segments: e.segments.join(", "),
    variants: e.variants.map((name, arm) => ({ name, share: String(Number(weights[arm].toPrecision(6))) })),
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
  const changed = Object.fromEntries(
    Object.entries(design).filter(([field, value]) => !same(value, before[field])),
  );
  if (changed.duration) Object.assign(changed, { max_units: null, planned_units: null });
  if (changed.feed && stored.feed === "events") Object.assign(changed, { lateness: null, trusted: null });
  if (changed.columns) changed.columns = { ...stored.columns, ...changed.columns };
  return changed;
}

/** The metric that the plan is sized for: the first primary, or else the first margin. */
export function leadOf({ metrics }) {
  const primary = metrics.findIndex((metric) => metric.role === "primary");
  return primary < 0 ? metrics.findIndex((metric) => metricOf(metric).margin) : primary;
}

export const isSized = (values, index) =>
  index === leadOf(values) || Boolean(metricOf(values.metrics[index]).margin);

/** The two quantiles that describe today's values around a quantile metric's own. */
export const quantilesOf = ({ quantile }) =>
  quantile > 0.5 ? [Number((2 * quantile - 1).toPrecision(6)), quantile] : [quantile, 0.75];

/** `[field, limits]` for each figure that says how a metric stands today. */
export function baselineFields({ type }) {
  if (type === "proportion") return [["rate", { above: 0, below: 100 }]];
  if (type === "quantile") return ["low", "high"].map((field) => [field, { above: 0 }]);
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

function baselineFaults(path, metric, definition) {
  const faults = Object.fromEntries(
    baselineFields(definition).map(([field, limits]) => [
      `${path}.${field}`,
      amountFault(metric[field], { ...limits, optional: true }),
    ]),
  );
  if (`${path}.mean` in faults && amount(metric.mean) === 0)
    faults[`${path}.mean`] = "A change in percent needs an average that isn't 0.";
  if (`${path}.high` in faults && amount(metric.high) <= amount(metric.low))
    faults[`${path}.high`] = "It has to be above the one before.";
  return faults;
}

/** A name that is missing holds up saving, but not planning. */
export const holdsUpPlan = (field, values) => {
  const [, index] = /^metrics\.(\d+)\.name$/.exec(field) ?? [];
  return !["id", "feed"].includes(field) && !(index && !nameOf(values.metrics[index]));
};

export function faultsOf(values, library, ledger) {
  const { variants, metrics } = values;
  const eventless = metrics.find((metric) => !isFromEvents(definitionOf(metric, library)));
  const faults = {
    id: idFault(values.id),
    daily: amountFault(values.daily, { above: 0, optional: true }),
    effect: amountFault(values.effect, { above: 0, optional: true }),
    days: amountFault(values.days, { least: 1, most: 3650, whole: true, optional: true }),
    power: amountFault(values.power, { least: 10, most: 99 }),
    stake: amountFault(values.stake, { least: 1, most: ledger?.max_stake, whole: true }),
    variant: values.feed !== "events" && blankFault(values.variant),
    feed:
      values.feed === "events" &&
      eventless &&
      "For this, every metric has to be one that the library defines from events.",
  };
  variants.forEach(({ name, share }, arm) => {
    const twice = variants.slice(0, arm).some((other) => other.name.trim() === name.trim());
    faults[`variants.${arm}.name`] =
      blankFault(name, "Name it as your data does.") || (twice && "This name is there already.");
    faults[`variants.${arm}.share`] = amountFault(share, { above: 0 });
  });
  metrics.forEach((metric, index) => {
    const path = `metrics.${index}`;
    Object.assign(faults, metricFaults(path, metric, metrics.slice(0, index).map(nameOf)));
    if (isSized(values, index))
      Object.assign(faults, baselineFaults(path, metric, definitionOf(metric, library)));
  });
  if (leadOf(values) < 0)
    faults["metrics.0.role"] = "One metric has to decide, or to be a guardrail with a limit.";
  return faults;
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
    duration: amount(values.days) ? `${amount(values.days)}d` : null,
    starts: fromLocal(values.starts) ?? null,
    auto_finalize: Boolean(values.auto_finalize),
    feed: values.feed,
    columns:
      values.feed === "events"
        ? { unit: "unit", variant: "variant" }
        : { unit: orNull(values.unit), variant: values.variant.trim() },
    segments: items(values.segments),
    metrics: values.metrics.map(metricOf),
  };
}

/**
 * `{question}` for `POST /plan`, or `{lacking}`, which says what to fill in first.
 * `whole` adds to the form's design the fields that the form does not show.
 */
export function planOf(values, library, ledger, whole) {
  const named = {
    ...values,
    metrics: values.metrics.map((metric, at) => ({ ...metric, name: nameOf(metric) || `metric ${at + 1}` })),
  };
  const { hypothesis, owner, tags, ...design } = whole(designOf(named, ledger));
  const baselines = named.metrics.map(
    (metric, at) => isSized(values, at) && baselineOf(metric, definitionOf(metric, library)),
  );
  const [lead, daily] = [leadOf(values), amount(values.daily)];
  const claims = design.metrics[lead].role === "primary";
  const effect = claims && amount(values.effect) ? { relative: fromPercent(values.effect) } : undefined;
  if (!baselines[lead]) return { lacking: `Say how “${design.metrics[lead].name}” stands today.` };
  if (claims && !effect && !(daily && design.duration))
    return {
      lacking:
        "Give the improvement to look for. Or give the users a day and the longest run, to learn what can be found.",
    };
  const others = baselines.flatMap((baseline, at) =>
    baseline && at !== lead ? [[design.metrics[at].name, baseline]] : [],
  );
  const fromEvents = named.metrics.every((metric) => isFromEvents(definitionOf(metric, library)));
  return {
    unsized: design.metrics
      .filter((metric, at) => metric.margin && !baselines[at])
      .map((metric) => metric.name),
    question: {
      ...design,
      id: "plan",
      feed: design.feed === "events" && !fromEvents ? "snapshots" : design.feed,
      baseline: baselines[lead],
      guardrails: Object.fromEntries(others),
      effect,
      power: fromPercent(values.power),
      units_per_day: daily,
    },
  };
}
