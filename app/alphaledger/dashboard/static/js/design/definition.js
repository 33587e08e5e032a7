// The form for one definition of the library. What the form can't say is kept as it stands.

import { h } from "../dom.js";
import { fields } from "../form.js";
import { button, more, plain } from "../parts.js";
import { amount, amountFault, blankFault, fromPercent, idFault, items, orNull, toPercent } from "../typed.js";
import { BETTER, isFromEvents } from "./metric.js";

const SOURCES = { event: "An event", steps: "A funnel of events", column: "A column in my data" };
export const AGGREGATES = {
  any: "Whether it happened",
  count: "How often it happened",
  sum: "The sum of a property",
  mean: "The average of a property",
  max: "The highest of a property",
  min: "The lowest of a property",
  count_distinct: "The different values of a property",
};
const TYPES = {
  proportion: "Yes or no",
  mean: "A number",
  quantile: "A number, judged at a percentile",
  ratio: "A number, divided by another column",
};
export const TESTS = {
  is: "is",
  not: "is not",
  contains: "contains",
  gt: "is above",
  gte: "is at least",
  lt: "is below",
  lte: "is at most",
};
const FORMATS = [
  "number",
  "percent",
  "USD",
  "EUR",
  "GBP",
  "currency",
  "milliseconds",
  "seconds",
  "minutes",
  "bytes",
];
const ABOUT_A_VERSION = [
  "name",
  "version",
  "latest",
  "denominator_version",
  "minus_version",
  "created_at",
  "by",
  "experiments",
  "experiment_count",
];
const NO_EVENTS = {
  event: null,
  steps: null,
  where: {},
  value: null,
  aggregate: null,
  delay: null,
  once_per: null,
  at_least: null,
  minus: null,
  cuped: null,
};

const needsValue = (aggregate) => !["any", "count"].includes(aggregate);
const compares = (test) => !["is", "not", "contains"].includes(test);
const isCount = (aggregate) => ["count", "count_distinct"].includes(aggregate);
const isTotal = ({ aggregate, at_least }) => aggregate === "sum" || (isCount(aggregate) && !at_least);
const isAlternatives = ([, held]) => Array.isArray(held) && typeof held[0] === "object";
const nameOf = (part) => (typeof part === "string" ? part : "");

/** A definition as it is sent, without what the service says about its version. */
export const statedOf = (entry) =>
  Object.fromEntries(Object.entries(entry ?? {}).filter(([field]) => !ABOUT_A_VERSION.includes(field)));

export function conditions(where) {
  return Object.entries(where ?? {})
    .filter((condition) => !isAlternatives(condition))
    .flatMap(([property, held]) =>
      Object.entries(Array.isArray(held) ? { is: held } : held)
        .filter(([, value]) => value !== null)
        .map(([test, value]) => ({ property, test, value: [value].flat().join(", ") })),
    );
}

/** The form has no rows for `any_of`, so that is carried over from the `stored` filter. */
export function whereOf(rows, stored) {
  const where = new Map(Object.entries(stored ?? {}).filter(isAlternatives));
  for (const { property, test, value } of rows) {
    const read = compares(test) ? amount(value) : items(value);
    where.set(property.trim(), test === "is" ? read : { ...where.get(property.trim()), [test]: read });
  }
  return Object.fromEntries(where);
}

export function valuesOf(entry) {
  const given = entry ?? { better: "higher", type: "proportion", window: "7d", event: "" };
  return {
    ...{ name: given.name, description: given.description, better: given.better, format: given.format ?? "" },
    source: given.steps ? "steps" : !entry || isFromEvents(given) ? "event" : "column",
    ...{
      event: given.event,
      aggregate: given.aggregate ?? "any",
      value: given.value,
      where: conditions(given.where),
    },
    steps: given.steps?.map((step) => step.event).join(", "),
    ...{
      window: given.window,
      delay: given.delay,
      cuped: given.cuped,
      column: given.column,
      type: given.type,
    },
    percentile: given.quantile ? toPercent(given.quantile) : "95",
    denominator: nameOf(given.denominator),
    minus: nameOf(given.minus),
    once_per: given.once_per,
    at_least: given.at_least ? String(given.at_least) : "",
    owner: given.owner,
    tags: given.tags?.join(", "),
    cap: typeof given.cap === "number" ? String(given.cap) : "",
  };
}

/** Each part of a definition, with the fields of the form that it follows from. */
function parts(values, entry) {
  const { source, aggregate, type } = values;
  const denominator = orNull(values.denominator);
  const always = [
    [["description"], { description: orNull(values.description) }],
    [["owner", "tags"], { owner: orNull(values.owner), tags: items(values.tags) }],
    [["better", "format"], { better: values.better, format: orNull(values.format) }],
    [["window"], { window: orNull(values.window) }],
    [["cap"], { cap: amount(values.cap) ?? null }],
  ];
  if (source === "column") {
    const kind = {
      type,
      quantile: type === "quantile" ? fromPercent(values.percentile) : null,
      denominator: type === "ratio" ? denominator : null,
    };
    return [
      ...always,
      [[], NO_EVENTS],
      [["column"], { column: orNull(values.column) }],
      [["type", "percentile", "denominator"], kind],
    ];
  }
  const spans = [["delay", "cuped"], { delay: orNull(values.delay), cuped: orNull(values.cuped) }];
  // Left out, the type and the rule for units without events follow from the rest.
  const derived = { type: undefined, missing: undefined };
  if (source === "steps")
    return [
      ...always,
      [[], { ...NO_EVENTS, ...derived, quantile: null, denominator: null }],
      spans,
      [["steps"], { steps: items(values.steps) }],
    ];
  return [
    ...always,
    spans,
    [["event"], { event: values.event?.trim(), steps: null }],
    [["where"], { where: whereOf(values.where, entry?.where) }],
    [["once_per"], { once_per: orNull(values.once_per) }],
    [
      ["aggregate", "at_least"],
      { at_least: isCount(aggregate) ? (amount(values.at_least) ?? null) : null, type: undefined },
    ],
    [isTotal(values) ? ["minus"] : ["aggregate", "at_least"], { minus: isTotal(values) ? orNull(values.minus) : null }],
    [
      ["aggregate", "value"],
      { aggregate, value: needsValue(aggregate) ? values.value?.trim() : null, ...derived },
    ],
    [["denominator"], { denominator, type: undefined }],
  ];
}

export function definitionOf(values, entry) {
  const before = valuesOf(entry);
  const changed = (name) => JSON.stringify(values[name]) !== JSON.stringify(before[name]);
  const anew = !entry || changed("source");
  return Object.assign(
    statedOf(entry),
    ...parts(values, entry).map(([names, part]) => (anew || names.some(changed)) && part),
  );
}

/** `taken` are the names that a new definition may not have. */
export function definitionFaults(values, taken) {
  const { source, where } = values;
  const span = (text) =>
    text?.trim() && !/^(\d+[smhdw])+$/.test(text.trim()) && "Write it as 7d for 7 days, or 12h for 12 hours.";
  const faults = {
    name:
      idFault(values.name) || (taken.includes(values.name.trim()) && "The library has this name already."),
    event: source === "event" && blankFault(values.event, "Name the event as your product sends it."),
    value:
      source === "event" && needsValue(values.aggregate) && blankFault(values.value, "Name the property."),
    steps:
      source === "steps" &&
      items(values.steps).length < 2 &&
      "Name at least two events, with commas between them.",
    percentile:
      source === "column" &&
      values.type === "quantile" &&
      amountFault(values.percentile, { above: 0, below: 100 }),
    denominator: source === "column" && values.type === "ratio" && blankFault(values.denominator),
    window: span(values.window),
    delay: source !== "column" && span(values.delay?.trim().replace(/^-/, "")),
    cuped: source !== "column" && span(values.cuped),
    cap: amountFault(values.cap, { optional: true }),
    at_least:
      source === "event" &&
      isCount(values.aggregate) &&
      amountFault(values.at_least, { optional: true, whole: true, least: 1 }),
  };
  (source === "event" ? where : []).forEach(({ property, test, value }, index) => {
    const clashes = (other) =>
      other.property.trim() === property.trim() &&
      [other.test, test].some((each) => each === "is" || other.test === test);
    faults[`where.${index}.property`] =
      blankFault(property) || (where.slice(0, index).some(clashes) && "It has a condition already.");
    faults[`where.${index}.value`] = compares(test) ? amountFault(value) : blankFault(value);
  });
  return faults;
}

function eventFields(form, others, seen) {
  const totals = others.filter(isTotal);
  const namesOf = (entries) => entries.map((entry) => entry.name);
  const condition = (_, index) =>
    h(
      "div.line.wide",
      form.text(`where.${index}.property`, "Only if"),
      form.choice(`where.${index}.test`, "Test", Object.entries(TESTS)),
      form.text(`where.${index}.value`, "Value"),
      button("Remove", () => form.remove("where", index)),
    );
  return [
    form.text("event", "Event", { list: "seen-events", placeholder: "order" }),
    h(
      "datalist",
      { id: "seen-events" },
      seen.map((name) => h("option", { value: name })),
    ),
    form.choice("aggregate", "For each user, take", Object.entries(AGGREGATES)),
    needsValue(form.values.aggregate) && form.text("value", "Property", { placeholder: "total" }),
    isCount(form.values.aggregate) &&
      form.number("at_least", "At least", { hint: "With 3, it is the share of users who reach three." }),
    form.text("once_per", "Count once per", { hint: "A property such as order_id, if an event can be sent twice." }),
    isTotal(form.values) &&
      totals.length > 0 &&
      form.choice("minus", "Less", [["", "Nothing"], ...plain(namesOf(totals))]),
    others.length > 0 &&
      form.choice("denominator", "Divided by", [["", "The number of users"], ...plain(namesOf(others))]),
    form.values.where.map(condition),
    h(
      "div.wide",
      { key: "add" },
      button("Add a condition", () => form.append("where", { property: "", test: "is", value: "" }), {
        class: "link",
      }),
    ),
  ];
}

/** `others` are the definitions that it could divide by or subtract, and `seen` the events that have arrived. */
export function definitionFields(form, isNew, others, seen) {
  const { source, type, format } = form.values;
  return [
    fields(
      isNew && form.text("name", "Name", { placeholder: "revenue", wide: true }),
      form.text("description", "Description", { wide: true }),
      form.choice("source", "It comes from", Object.entries(SOURCES)),
      source === "event" && eventFields(form, others, seen),
      source === "steps" && form.text("steps", "Events, in order", { placeholder: "cart, checkout, order" }),
      source === "column" && [
        form.text("column", "Column", { hint: "If empty, the same as its name." }),
        form.choice("type", "It holds", Object.entries(TYPES)),
        type === "quantile" && form.number("percentile", "Percentile"),
        type === "ratio" && form.text("denominator", "Divided by the column"),
      ],
      form.text("window", "Window", {
        hint: "How long after a user first sees the variant it counts, such as 7d.",
      }),
      form.choice("better", "Better is", BETTER),
    ),
    more(
      "More settings",
      fields(
        form.choice("format", "Shown as", [
          ["", "As it is"],
          ...plain([...new Set([...FORMATS, format].filter(Boolean))]),
        ]),
        form.number("cap", "Cap", { hint: "Higher values count as this, so that no outlier decides." }),
        form.text("owner", "Owner"),
        form.text("tags", "Tags", { hint: "With commas between them." }),
        source !== "column" && [
          form.text("delay", "Delay", {
            hint: "Day 7 is a delay of 7d and a window of 1d. With -5m, it opens 5 minutes early.",
          }),
          form.text("cuped", "Look back", {
            hint: "Users' own past over this span makes tests quicker. On events, the default is 91d.",
          }),
        ],
      ),
    ),
  ];
}
