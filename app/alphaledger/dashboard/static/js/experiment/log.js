// Who changed what.

import { splitText } from "../actions/split.js";
import { h } from "../dom.js";
import { followed } from "../follower.js";
import { moment, percent, plural, quoted } from "../format.js";
import { card, row, table } from "../parts.js";

const LONGEST = 120;
const MOST_FIELDS = 6;
const ACTIONS = {
  register: "Created it",
  start: "Started it",
  amend: "Changed it",
  phase: "Changed the split",
  void: "Took back a batch",
  override: "Made an override",
  exclusions: "Changed the company's exclusions",
  closed_days: "Changed the company's closed days",
  finalize: "Finalized it",
  invalidate: "Declared it invalid",
  plan: "Stated the plan's assumptions",
  approve: "Approved it",
  discard: "Discarded an upload",
  pause: "Paused it",
  resume: "Resumed it",
  stop: "Stopped serving a harmful treatment",
  rollback: "Rolled the launch back",
};

const FIELDS = {
  weights: "split",
  started_at: "from",
  starts: "first users",
  duration: "longest run",
  min_duration: "shortest run",
  min_effect: "minimum effect",
  auto_finalize: "finalizes itself",
  missing: "empty cells",
};
const WORDS = {
  type: { proportion: "yes or no", mean: "a number" },
  missing: { zero: "count as 0", skip: "are left out" },
};
const TIME = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+(Z|[+-]\d\d:\d\d)$/;
const named = (field) => (Object.hasOwn(FIELDS, field) ? FIELDS[field] : field.replaceAll("_", " "));

function told(value, field) {
  if (value === null || value === undefined || value === "") return "none";
  if (typeof value === "object" && Object.keys(value).length === 0) return "none";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value))
    return field === "weights" ? splitText(value) : value.map((each) => told(each)).join(", ");
  if (typeof value.relative === "number") return percent(value.relative);
  if (typeof value.absolute === "number") return told(value.absolute);
  if (typeof value === "object")
    return Object.entries(value)
      .map(([name, each]) => `${named(name)} ${told(each, name)}`)
      .join(", ");
  if (TIME.test(value) && Date.parse(value)) return moment(value);
  if (/^\d+d$/.test(value)) return plural(parseInt(value), "day");
  if (Object.hasOwn(WORDS, field) && Object.hasOwn(WORDS[field], value)) return WORDS[field][value];
  return typeof value === "number" && !Number.isInteger(value)
    ? String(Number(value.toPrecision(3)))
    : String(value);
}

const short = (text) => (text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text);

export function differences({ before, after }, most = MOST_FIELDS) {
  const line = (field) => {
    const [, metric] = /^metrics\.(.*)$/s.exec(field) ?? [];
    if (metric && !(before[field] && after[field]))
      return `${after[field] ? "added" : "removed"} the metric ${quoted(metric)}`;
    const shown = (side) =>
      field === "ledgers" && side[field] === null ? "all" : short(told(side[field], field));
    const from = shown(before) === "none" ? "" : `${shown(before)} → `;
    return `${metric ? quoted(metric) : named(field)}: ${from}${shown(after)}`;
  };
  return Object.keys({ ...before, ...after })
    .filter((field) => field !== "phase")
    .filter((field) => told(before[field]) !== "none" || told(after[field]) !== "none")
    .slice(0, most)
    .map((field) => h("small", line(field)));
}

export function logCard(found) {
  // An experiment from before there was a log has none.
  if (found?.data?.length === 0) return null;
  const line = (entry) =>
    row(`entry ${entry.number}`, [
      [
        ACTIONS[entry.action] ?? entry.action,
        !["register", "start"].includes(entry.action) && differences(entry),
      ],
      [entry.by, h("small", moment(entry.at))],
    ]);
  return card(
    { title: "Changes" },
    followed(found, (entries) =>
      h(
        "div.scroll",
        { tabindex: entries.length > 3 && 0 },
        table("log", ["What", "Who"], entries.toReversed().map(line)),
      ),
    ),
  );
}
