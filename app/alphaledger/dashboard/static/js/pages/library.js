// The library: metrics that are defined once, and that every design can use.

import { everything, get, query } from "../api.js";
import { definitionFaults, definitionFields, definitionOf, valuesOf } from "../design/definition.js";
import { isFromEvents } from "../design/metric.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { plural, quoted } from "../format.js";
import { button, empty, heading, note, row, table, toolbar } from "../parts.js";
import { may } from "../session.js";

const MOST_SHOWN = 200;
const TAKEN = {
  sum: "the sum",
  mean: "the average",
  max: "the highest",
  min: "the lowest",
  count_distinct: "the different values",
};

function counted({ steps, event, aggregate, value, where, column, name }) {
  if (steps) return steps.map((step) => step.event).join(" → ");
  if (!event) return `the column ${quoted(column ?? name)}`;
  const only = Object.keys(where).length ? `, with a condition on ${Object.keys(where).join(" and ")}` : "";
  return (
    ({ any: `whether ${quoted(event)} happened`, count: `how often ${quoted(event)} happened` }[aggregate] ??
      `${TAKEN[aggregate]} of ${quoted(value)} in ${quoted(event)}`) + only
  );
}

function meaning(entry) {
  const { denominator, window, delay, better } = entry;
  const divided = denominator
    ? `, divided by ${typeof denominator === "string" ? quoted(denominator) : counted(denominator)}`
    : "";
  const terms = [window && `within ${window}`, delay && `after ${delay}`, `${better} is better`];
  return [counted(entry) + divided, h("small", terms.filter(Boolean).join(" · "))];
}

export function libraryPage(screen) {
  let entries;

  function edit(entry) {
    const seen = [];
    const others = entries
      .filter((each) => each.name !== entry?.name && isFromEvents(each) && !each.denominator)
      .map((each) => each.name);
    // Only suggestions, so the form neither waits for them nor misses them.
    get("events", screen.signal).then(
      ({ events }) => seen.push(...events.map((each) => each.event)),
      () => {},
    );
    ask(screen, {
      title: entry ? `Edit ${entry.name}` : "New metric",
      values: valuesOf(entry),
      faults: (values) => definitionFaults(values, entry ? [] : entries.map((each) => each.name)),
      body: (form) => [
        entry?.experiment_count > 0 &&
          note("info", "A change makes a new version. Experiments that use this one keep it."),
        definitionFields(form, !entry, others, seen),
      ],
      confirm: "Save",
      async act(form) {
        const { name, version } = await form.write(
          "PUT",
          `library/${form.values.name.trim()}`,
          definitionOf(form.values, entry),
        );
        return version === entry?.version
          ? "Nothing changed."
          : `${quoted(name)} is saved as version ${version}.`;
      },
    });
  }

  const line = (entry) =>
    row(entry.name, [
      [h("strong", entry.name), h("small", entry.description)],
      meaning(entry),
      [
        entry.experiment_count
          ? h(
              "a",
              { href: `#/experiments${query({ metric: entry.name })}` },
              plural(entry.experiment_count, "experiment"),
            )
          : "Not used yet",
        h("small", `version ${entry.version}`),
      ],
      may("write") && toolbar(button("Edit", () => edit(entry), { "aria-label": `Edit ${entry.name}` })),
    ]);

  function view() {
    const sought = (screen.params.q ?? "").trim().toLowerCase();
    const found = entries.filter(({ name, description }) =>
      `${name} ${description ?? ""}`.toLowerCase().includes(sought),
    );
    const search = {
      type: "search",
      "aria-label": "Search",
      placeholder: "Search by name or description",
      value: screen.params.q,
    };
    return [
      heading(
        "Library",
        "Define a metric once, and every experiment means the same by it.",
        may("write") && button("New metric", () => edit(), { class: "primary" }),
      ),
      (entries.length > 8 || sought) &&
        h(
          "div.filters",
          h("input", { ...search, oninput: (event) => screen.choose({ q: event.target.value }) }),
        ),
      h(
        "div.card.flush",
        found.length
          ? table(
              "library",
              ["Metric", "For each user", "Used by", h("span.unseen", "Actions")],
              found.slice(0, MOST_SHOWN).map(line),
            )
          : empty(
              entries.length ? "No metric matches" : "No metrics yet",
              !entries.length &&
                h("p.muted", "Start with the one that most of your experiments try to move, such as orders."),
            ),
      ),
      found.length > MOST_SHOWN &&
        h("p.muted", `These are the first ${MOST_SHOWN}. Search to find the others.`),
    ];
  }

  return {
    title: "Library",
    every: 10_000,
    refresh: async (signal) => (entries = await everything("library", signal)),
    view,
  };
}
