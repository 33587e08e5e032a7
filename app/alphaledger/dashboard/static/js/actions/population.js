// Forms for who counts: a design's `exclude`, and the company's exclusions and closed days.

import { conditions, TESTS, whereOf } from "../design/definition.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { plural, words } from "../format.js";
import { button, card, facts, note } from "../parts.js";
import { saveChanges } from "./amend.js";
import { blankFault, items, orNull } from "../typed.js";

const WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MOST_SHOWN = 20;

const entries = (text) => items(text.replaceAll("\n", ","));
const some = (all) =>
  all.slice(0, MOST_SHOWN).join(", ") +
  (all.length > MOST_SHOWN ? ` and ${all.length - MOST_SHOWN} more` : "");

/** A field separates values by commas, so it can't hold an empty value or one with a comma. */
function canBeTyped(value) {
  if (typeof value === "string") return value !== "" && !value.includes(",");
  return Object.values(value ?? {}).every(canBeTyped);
}

/** A filter as rows, of which any one excludes a unit. Null if such rows can't say the same. */
function rowsOf(where) {
  const { any_of: listed, ...others } = where ?? {};
  if (listed && Object.keys(others).length) return null;
  const filters = (listed ?? [others]).filter((filter) => Object.keys(filter).length);
  const fitsRow = (filter) => conditions(filter).length === 1 && canBeTyped(filter);
  return filters.every(fitsRow) ? filters.flatMap(conditions) : null;
}

const filterOf = (rows) => (rows.length > 1 ? { any_of: rows.map((row) => whereOf([row])) } : whereOf(rows));
const filterText = (where) =>
  rowsOf(where)
    ?.map(({ property, test, value }) => `${property} ${TESTS[test]} ${value}`)
    .join("; or ") ?? JSON.stringify(where);

const filterFaults = ({ rows }) =>
  Object.fromEntries(
    (rows ?? []).flatMap((row, index) =>
      ["property", "value"].map((name) => [`rows.${index}.${name}`, blankFault(row[name])]),
    ),
  );

function filterFields(form) {
  if (!form.values.rows)
    return h("div.wide", note("info", "Its filter is kept. It is too detailed to edit here: use the API."));
  const line = (_, index) =>
    h(
      "div.line.wide",
      form.text(`rows.${index}.property`, index ? "Or if" : "Exclude if", { placeholder: "is_bot" }),
      form.choice(`rows.${index}.test`, "Test", Object.entries(TESTS)),
      form.text(`rows.${index}.value`, "Value"),
      button("Remove", () => form.remove("rows", index)),
    );
  const add = () => form.append("rows", { property: "", test: "is", value: "" });
  return [
    form.values.rows.map(line),
    h("div.wide", { key: "add" }, button("Add a condition", add, { class: "link" })),
  ];
}

const reasonField = (form, hint) => form.text("reason", "Reason", { wide: true, hint });

export function excludeUnits(screen, e) {
  ask(screen, {
    title: "Exclude units",
    values: { rows: rowsOf(e.exclude), reason: "" },
    faults: filterFaults,
    body: (form) => [
      h("p.muted", "Use only what was known when a unit first met the test, such as a crawler's mark."),
      fields(filterFields(form), reasonField(form, "Once results were visible, an admin has to say why.")),
    ],
    confirm: "Save",
    async act(form) {
      const { rows, reason } = form.values;
      const exclude = rows ? (rows.length ? filterOf(rows) : null) : e.exclude;
      await saveChanges(form, e, { exclude, reason: orNull(reason) });
      return "The filter is saved.";
    },
  });
}

function editExclusions(screen, { where, units }, etag) {
  const listed = units.join("\n");
  ask(screen, {
    title: "Exclusions",
    values: { rows: rowsOf(where), units: listed, reason: "" },
    faults: filterFaults,
    body: (form) =>
      fields(
        filterFields(form),
        form.text("units", "Ids", { lines: 5, hint: "One on each line, such as those of your staff." }),
        reasonField(form, "It stays on the record of each running experiment that has shown results."),
      ),
    confirm: "Save",
    async act(form) {
      const { rows, reason } = form.values;
      const ids = form.values.units === listed ? units : entries(form.values.units);
      const body = { where: rows ? filterOf(rows) : where, units: ids, reason: orNull(reason) };
      await form.write("PUT", "exclusions", body, { "If-Match": etag });
      return "The exclusions are saved.";
    },
  });
}

function editClosedDays(screen, { days, weekdays, time_zone }, etag) {
  ask(screen, {
    title: "Closed days",
    values: { days: days.join("\n"), weekdays: WEEKDAYS.map((day) => weekdays.includes(day)), time_zone },
    body: (form) =>
      fields(
        form.text("days", "Dates", { lines: 5, hint: "One on each line, written as 2026-12-25." }),
        WEEKDAYS.map((day, index) => form.check(`weekdays.${index}`, `Every ${words(day)}`)),
        form.text("time_zone", "Time zone", { wide: true, hint: "Such as Europe/London." }),
      ),
    confirm: "Save",
    async act(form) {
      const body = {
        days: entries(form.values.days),
        weekdays: WEEKDAYS.filter((_, index) => form.values.weekdays[index]),
        time_zone: orNull(form.values.time_zone) ?? "UTC",
      };
      await form.write("PUT", "closed-days", body, { "If-Match": etag });
      return "The closed days are saved.";
    },
  });
}

const stated = (pairs) =>
  Object.values(pairs).some(Boolean) ? facts(pairs) : h("p.muted", "There are none yet.");

export const exclusionsCard = (screen, { data: exclusions, etag }) =>
  card(
    {
      title: "Exclusions",
      about: "Crawlers, staff and others who count in no experiment. Finalized ones don't change.",
      tools: button("Edit exclusions", () => editExclusions(screen, exclusions, etag)),
    },
    stated({
      Filter: filterText(exclusions.where),
      [plural(exclusions.units.length, "id")]: some(exclusions.units),
    }),
  );

export const closedDaysCard = (screen, { data: closed, etag }) =>
  card(
    {
      title: "Closed days",
      about: `On these days (${closed.time_zone}), an absence of events is no fault in any experiment.`,
      tools: button("Edit closed days", () => editClosedDays(screen, closed, etag)),
    },
    stated({ "Every week": closed.weekdays.map(words).join(", "), Dates: some(closed.days.toReversed()) }),
  );
