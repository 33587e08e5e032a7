// The library: metrics that are defined once, and that every design can use.

import { everything, get, query } from "../api.js";
import { definitionFaults, definitionFields, definitionOf, statedOf, valuesOf } from "../design/definition.js";
import { isFromEvents } from "../design/metric.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { plural, quoted } from "../format.js";
import { button, empty, heading, more, note, row, table, toolbar } from "../parts.js";
import { may } from "../session.js";

const MOST_SHOWN = 200;
const TAKEN = {
  sum: "the sum",
  mean: "the average",
  max: "the highest",
  min: "the lowest",
  count_distinct: "the different values",
};

const filtered = (where) =>
  Object.entries(where).map(([property, held]) =>
    typeof held[0] === "object" ? [...new Set(held.flatMap(Object.keys))].join(" or ") : property,
  );

function counted({ steps, event, aggregate, value, where, column, name, at_least, once_per }) {
  if (steps) return steps.map((step) => step.event).join(" → ");
  if (!event) return `the column ${quoted(column ?? name)}`;
  const taken =
    { any: `whether ${quoted(event)} happened`, count: `how often ${quoted(event)} happened` }[aggregate] ??
    `${TAKEN[aggregate]} of ${quoted(value)} in ${quoted(event)}`;
  const reached = value ? `${taken} are at least ${at_least}` : `${quoted(event)} happened ${at_least} or more times`;
  const terms = [
    at_least ? `whether ${reached}` : taken,
    once_per && `once per ${quoted(once_per)}`,
    filtered(where).length > 0 && `with a condition on ${filtered(where).join(" and ")}`,
  ];
  return terms.filter(Boolean).join(", ");
}

function meaning(entry) {
  const { denominator, minus, window, delay, better } = entry;
  const part = (words, other) =>
    other ? `, ${words} ${typeof other === "string" ? quoted(other) : counted(other)}` : "";
  const opens = delay?.startsWith("-") ? `from ${delay.slice(1)} before exposure` : delay && `after ${delay}`;
  const terms = [window && `within ${window}`, opens, `${better} is better`];
  return [
    counted(entry) + part("less", minus) + part("divided by", denominator),
    h("small", terms.filter(Boolean).join(" · ")),
  ];
}

const labels = ({ owner, tags }) => [owner, ...tags].filter(Boolean).join(" · ");

/** The header that has a write refused if somebody else has stored a version since. */
const unchanged = (entry) => ({ "If-Match": `"${entry.version}"` });

export function libraryPage(screen) {
  let entries, archived;

  function edit(entry) {
    const seen = [];
    const others = entries.filter(
      (each) => each.name !== entry?.name && isFromEvents(each) && !each.denominator && !each.minus,
    );
    // Only suggestions, so the form neither waits for them nor misses them.
    get("events", screen.signal).then(
      ({ events }) => seen.push(...events.map((each) => each.event)),
      () => {},
    );
    ask(screen, {
      title: entry ? `Edit ${entry.name}` : "New metric",
      values: valuesOf(entry),
      faults: (values) => definitionFaults(values, entry ? [] : [...entries, ...archived].map((each) => each.name)),
      body: (form) => [
        entry?.experiment_count > 0 &&
          note("info", "A change makes a new version. Running experiments keep theirs, and drafts take it when they start."),
        definitionFields(form, !entry, others, seen),
      ],
      confirm: "Save",
      async act(form) {
        const { name, version } = await form.write(
          "PUT",
          `library/${form.values.name.trim()}`,
          definitionOf(form.values, entry),
          entry && unchanged(entry),
        );
        return version === entry?.version
          ? "Nothing changed."
          : `${quoted(name)} is saved as version ${version}.`;
      },
    });
  }

  function toggleArchived(entry) {
    const [verb, outcome] = entry.archived
      ? ["Restore", "New experiments can use it again."]
      : ["Archive", "New experiments and drafts can't use it. Running experiments keep it."];
    const open = () =>
      ask(screen, {
        title: `${verb} ${entry.name}`,
        body: () => h("p", outcome),
        confirm: verb,
        async act(form) {
          const definition = { ...statedOf(entry), archived: !entry.archived };
          await form.write("PUT", `library/${entry.name}`, definition, unchanged(entry));
          return `${quoted(entry.name)} is ${verb.toLowerCase()}d.`;
        },
      });
    return button(verb, open, { "aria-label": `${verb} ${entry.name}` });
  }

  const line = (entry) =>
    row(entry.name, [
      [h("strong", entry.name), h("small", entry.description), h("small", labels(entry))],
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
      may("write") &&
        toolbar(
          !entry.archived && button("Edit", () => edit(entry), { "aria-label": `Edit ${entry.name}` }),
          toggleArchived(entry),
        ),
    ]);

  function view() {
    const searched = (screen.params.q ?? "").trim().toLowerCase();
    const matches = (entry) =>
      `${entry.name} ${entry.description ?? ""} ${labels(entry)}`.toLowerCase().includes(searched);
    const [found, foundArchived] = [entries.filter(matches), archived.filter(matches)];
    const columns = ["Metric", "For each user", "Used by", h("span.unseen", "Actions")];
    const search = {
      type: "search",
      "aria-label": "Search",
      placeholder: "Search by name, description, owner or tag",
      value: screen.params.q,
    };
    return [
      heading(
        "Library",
        "Define a metric once, and every experiment means the same by it.",
        may("write") && button("New metric", () => edit(), { class: "primary" }),
      ),
      (entries.length > 8 || searched) &&
        h(
          "div.filters",
          h("input", { ...search, oninput: (event) => screen.choose({ q: event.target.value }) }),
        ),
      h(
        "div.card.flush",
        found.length
          ? table("library", columns, found.slice(0, MOST_SHOWN).map(line))
          : empty(
              entries.length ? "No metric matches" : "No metrics yet",
              !entries.length &&
                h("p.muted", "Start with the one that most of your experiments try to move, such as orders."),
            ),
      ),
      found.length > MOST_SHOWN &&
        h("p.muted", `These are the first ${MOST_SHOWN}. Search to find the others.`),
      foundArchived.length > 0 &&
        more(
          `Archived (${foundArchived.length})`,
          h("div.card.flush", table("library", columns, foundArchived.slice(0, MOST_SHOWN).map(line))),
        ),
    ];
  }

  return {
    title: "Library",
    every: 10_000,
    async refresh(signal) {
      [entries, archived] = await Promise.all([
        everything("library", signal),
        everything("library", signal, { archived: true }),
      ]);
    },
    view,
  };
}
