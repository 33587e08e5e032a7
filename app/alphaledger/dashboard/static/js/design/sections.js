// The fields of the design form, a card for each question that a design answers.

import { h } from "../dom.js";
import { fields } from "../form.js";
import { percent, total } from "../format.js";
import { button, card, more, plain } from "../parts.js";
import { amount } from "../typed.js";
import { definitionOf, metricFields, newMetric } from "./metric.js";
import { baselineFields, entryOf, isSized, leadOf, quantilesOf } from "./values.js";

const ROLES = [
  ["primary", "Primary: it decides"],
  ["guardrail", "Guardrail: it must not suffer"],
  ["secondary", "Secondary: it informs"],
];
const FEEDS = [
  ["batches", "Files of new users, each user once"],
  ["snapshots", "Files of all users so far"],
  ["events", "Events from the product"],
];

export const idea = (form, isNew) =>
  card(
    { title: "The idea" },
    fields(
      form.text("id", "Name", {
        placeholder: "one-page-checkout",
        readonly: !isNew,
        hint: "It can't be changed later.",
      }),
      form.text("owner", "Owner"),
      form.text("hypothesis", "Hypothesis", {
        lines: 2,
        placeholder: "With fewer steps, more people will finish their order.",
      }),
    ),
  );

export function variants(form) {
  const all = form.values.variants;
  const shares = all.map((variant) => amount(variant.share) || 0);
  // An even split stays even.
  const change = (changed) => {
    const even = String(Number((100 / changed.length).toPrecision(3)));
    form.set(
      "variants",
      new Set(shares).size > 1 ? changed : changed.map((each) => ({ ...each, share: even })),
    );
  };
  const line = (_, arm) =>
    h(
      "div.line",
      form.text(`variants.${arm}.name`, arm ? `Treatment ${arm}` : "Control"),
      form.number(`variants.${arm}.share`, "Share", {
        hint: shares[arm] > 0 && `${percent(shares[arm] / total(shares))} of the traffic`,
      }),
      all.length > 2 &&
        button("Remove", () => change(all.toSpliced(arm, 1)), {
          "aria-label": `Remove variant ${arm + 1}`,
          disabled: !arm,
        }),
    );
  const add = () => change([...all, { name: `treatment_${all.length}`, share: all.at(-1).share }]);
  return card(
    { title: "Variants", about: "Name them as your data does." },
    all.map(line),
    h("div", button("Add a treatment", add)),
  );
}

function baseline(form, path, definition, lead) {
  const [low, high] =
    definition.type === "quantile" ? quantilesOf(definition).map((share) => percent(share, 6)) : [];
  const labels = {
    rate: "Rate today (%)",
    mean: "Average today",
    deviation: "Standard deviation",
    low: `Today, ${low} are below`,
    high: `Today, ${high} are below`,
  };
  const hints = { deviation: "How much one user typically differs from it." };
  const hint = lead ? "Only for the plan." : "So that the plan allows for it.";
  return baselineFields(definition).map(([field]) =>
    form.number(`${path}.${field}`, labels[field], { hint: hints[field] ?? hint }),
  );
}

export function metrics(form, library) {
  const { values } = form;
  const one = (metric, index) => {
    const path = `metrics.${index}`;
    return h(
      "fieldset.metric",
      { "aria-label": `Metric ${index + 1}` },
      fields(
        form.choice(`${path}.role`, "Role", ROLES),
        metricFields(form, path, library),
        isSized(values, index) &&
          baseline(form, path, definitionOf(metric, library), index === leadOf(values)),
      ),
      values.metrics.length > 1 && button("Remove", () => form.remove("metrics", index), { class: "link" }),
    );
  };
  const unused = library.filter(({ name }) => !values.metrics.some((metric) => metric.use === name));
  const add = (label, role) => button(label, () => form.append("metrics", newMetric(role, unused)));
  return card(
    {
      title: "Metrics",
      about: "Choose them now, before any result can sway you.",
      tools: h("a", { href: "#/library", target: "_blank" }, "Open the library"),
    },
    values.metrics.map(one),
    h("div.tools", add("Add a guardrail", "guardrail"), add("Add a secondary metric", "secondary")),
  );
}

export const size = (form) =>
  card(
    { title: "Traffic and time" },
    fields(
      form.values.feed === "events" &&
        form.text("entry", "Event at which users would enter", {
          wide: true,
          placeholder: "checkout_viewed",
          hint: "Name one, and the plan measures the traffic and the metrics on your events.",
        }),
      !entryOf(form.values) && form.number("daily", "New users a day", { hint: "Over all variants." }),
      form.number("days", "Longest run (days)", { hint: "It stops sooner once the answer is clear." }),
      form.values.metrics.some((metric) => metric.role === "primary") &&
        form.number("effect", "Improvement to look for (%)", {
          wide: true,
          hint: "5 means from 10% to 10.5%. Leave it empty to learn what this run can find.",
        }),
    ),
  );

export function data(form, ledgers, ledger, rehearses) {
  const teams = Object.keys(ledger?.teams ?? {});
  const options = [
    ...plain(ledgers.map((each) => each.name)),
    ...(rehearses ? [["", "None: a rehearsal"]] : []),
  ];
  return card(
    { title: "Data" },
    fields(
      form.choice("feed", "How the data comes", FEEDS, { wide: true }),
      form.values.feed !== "events" && [
        form.text("unit", "Column with the user's id", { hint: "Leave it empty if rows have no ids." }),
        form.text("variant", "Column with the variant"),
      ],
      form.text("segments", "Segments", {
        placeholder: "country, device",
        hint: "Columns to break the results down by.",
      }),
      form.time("starts", "First users", { hint: "Only if it began earlier, or begins later." }),
      ledgers.length > 1 && form.choice("ledger", "Ledger", options),
      teams.length > 0 && form.choice("team", "Team", plain(teams)),
    ),
    more(
      "More settings",
      fields(
        ledgers.length < 2 && form.choice("ledger", "Ledger", options),
        !teams.length && form.text("team", "Team"),
        form.text("tags", "Tags", { hint: "With commas between them." }),
        form.number("power", "Chance of finding it (%)", {
          hint: "What the plan aims for, if the improvement is real.",
        }),
        form.number("stake", "Stake", { hint: "More makes this test quicker, and later ones slower." }),
        form.check("auto_finalize", "Finalize it by itself once the answer is clear"),
      ),
    ),
  );
}
