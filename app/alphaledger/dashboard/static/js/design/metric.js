// One metric of a design, as a form has it: from the library, or a column of the user's own.

import { amount, fromPercent, toPercent } from "../typed.js";

// No name in the library has a space.
const OWN = "a column";
const TYPES = { proportion: "Yes or no, such as bought", mean: "A number, such as revenue" };
const SCALES = [
  ["relative", "Percent of the control"],
  ["absolute", "The metric's own units"],
];
export const BETTER = [
  ["higher", "Higher"],
  ["lower", "Lower"],
];

export function newMetric(role, library) {
  const use = library[0]?.name ?? OWN;
  return {
    use,
    role,
    name: "",
    type: "proportion",
    better: role === "guardrail" ? "lower" : "higher",
    margin: "2",
    scale: "relative",
  };
}

/** A stored metric. It is kept whole, since a design may say more than the form can. */
export function heldMetric(stored) {
  const { use, role, name, type, better, margin } = stored;
  const scale = margin?.absolute ? "absolute" : "relative";
  const size = !margin ? "" : margin.absolute ? String(margin.absolute) : toPercent(margin.relative);
  return { stored, use: use ?? OWN, role, name, type, better, margin: size, scale };
}

const isStored = (metric) => metric.stored && metric.use === (metric.stored.use ?? OWN);
export const nameOf = (metric) => (metric.use === OWN || isStored(metric) ? metric.name.trim() : metric.use);

/** What says its type: its definition, or itself. */
export const definitionOf = (metric, library) =>
  metric.use === OWN
    ? { ...metric.stored, type: metric.type }
    : isStored(metric)
      ? metric.stored
      : (library.find((each) => each.name === metric.use) ?? {});

export const isFromEvents = ({ event, steps, events }) => Boolean(event || steps || events);

/** As the API takes it. */
export function metricOf(metric) {
  const { use, role, type, better, scale, stored } = metric;
  const [name, size] = [
    nameOf(metric),
    scale === "relative" ? fromPercent(metric.margin) : amount(metric.margin),
  ];
  const margin = role === "guardrail" && amount(metric.margin) !== undefined ? { [scale]: size } : null;
  const kept = isStored(metric) && { ...stored, min_effect: role === "primary" ? stored.min_effect : null };
  if (use !== OWN) return { ...kept, use, name, role, margin };
  return {
    ...kept,
    name,
    type,
    better,
    role,
    margin,
    column: kept && kept.column !== kept.name ? kept.column : name,
  };
}

/** The field that says which metric it is. */
export const sourceField = (metric) => (metric.use === OWN ? "name" : "use");

export function metricFields(form, path, library) {
  const metric = form.get(path);
  const known = [...new Set([...library.map((each) => each.name), metric.use])].filter(
    (name) => name !== OWN,
  );
  const sources = [...known.map((name) => [name, name]), [OWN, "A column in my data"]];
  const types = Object.entries({
    ...TYPES,
    [metric.type]: TYPES[metric.type] ?? (metric.type ? `A ${metric.type}` : "Choose…"),
  });
  return [
    known.length > 0 &&
      form.choice(`${path}.use`, "Metric", sources, {
        hint: metric.use !== OWN && definitionOf(metric, library).description,
      }),
    metric.use === OWN && [
      form.text(`${path}.name`, "Column", { placeholder: "purchased" }),
      form.choice(`${path}.type`, "It holds", types),
      form.choice(`${path}.better`, "Better is", BETTER),
    ],
    metric.role === "guardrail" &&
      form.number(`${path}.margin`, "Harm you can accept", {
        hint: "A launch waits until more than this is ruled out. If empty, only proven harm stops it.",
      }),
    metric.role === "guardrail" && form.choice(`${path}.scale`, "Measured in", SCALES),
  ];
}
