// The cards under the charts: progress, health and design.

import { splitStart, splitText } from "../actions/split.js";
import { h } from "../dom.js";
import {
  count,
  date,
  day,
  moment,
  number,
  percent,
  plural,
  quoted,
  sentence,
  total,
  words,
} from "../format.js";
import { button, card, experimentLink, facts, ledgerLink, meter, note, row, table } from "../parts.js";
import { isRollout } from "../verdict.js";

export const CHECKS = {
  sample_ratio_mismatch: "The split is not as planned",
  missing_values: "Values are missing unevenly",
  multiple_exposure: "Some units saw two variants",
  coverage: "A metric lags behind",
  stale_source: "Events have stopped",
  unmatched_ids: "Ids don't match",
  repeated_events: "Events came twice",
  invalid_values: "Some values can't be used",
  refused_rows: "Some events or exposures were refused",
  uneven_links: "Signing in reveals events",
  placeholder_id: "Many visitors share one id",
  repeated_batch: "A batch came twice",
  covariate_imbalance: "The arms differed beforehand",
  fading: "The effect is fading",
  interaction: "Another experiment changes the effect",
  segment_harm: "One segment is harmed",
  drift: "The effect has changed",
  voided: "A batch was taken back",
  reused_data: "This data was tried before",
  harm_stopped: "A treatment was switched off for harm",
  dropped: "A treatment was dropped",
  override: "An admin's override",
};
const FEEDS = {
  batches: "Batches of new units",
  snapshots: "Snapshots of everything so far",
  events: "Events",
  external: "Analysed elsewhere",
};
const METHODS = {
  mixture: "Mixture (stop at any time)",
  planned: "Planned (may run on)",
  spending: "Spending (fixed maximum)",
  exact: "Exact (no approximation)",
};
const LATEST_PHASES = 6;

/** Rounded down, so that 100% means that the plan is reached. */
export const share = (progress) => `${count(Math.floor(100 * progress.fraction))}%`;

function goal({ status, progress, max_units, units }) {
  const noun = units === 1 ? "unit" : "units";
  if (status === "draft") return "units, since it has not started";
  if (!progress) return `${noun}, with no planned end`;
  if (progress.ends) return `${noun}; ${share(progress)} of the time to ${day(progress.ends)}`;
  return `of ${max_units ? "at most " : ""}${count(progress.target)} units (${share(progress)})`;
}

export function progressCard(e, showBatches) {
  const { progress } = e;
  const units = e.variants.map((_, arm) => total(e.phases.map((phase) => phase.units[arm] ?? 0)));
  // Each phase's split counts for as many units as it has, so that the two columns should agree.
  const counted = e.units ? e.phases : e.phases.slice(-1);
  const size = (phase) => (e.units ? total(phase.units) / e.units : 1);
  const planned = (arm) =>
    total(counted.map((each) => (size(each) * each.weights[arm]) / total(each.weights)));
  const arm = (variant, index) =>
    row(variant, [
      [variant, !e.phases.at(-1).weights[index] && h("small", "dropped")],
      count(units[index]),
      percent(e.units ? units[index] / e.units : null),
      percent(planned(index)),
    ]);
  const phase = (each) =>
    row(`phase ${each.phase}`, [
      splitStart(each.started_at),
      count(total(each.units)),
      splitText(each.weights),
    ]);
  const asOf = e.phases.findLast((each) => each.as_of)?.as_of;
  return card(
    { title: "Progress", tools: showBatches && button("Data received", showBatches, { class: "link" }) },
    h("p", h("span.figure", count(e.units)), " ", h("span.muted", goal(e))),
    progress && meter(progress.fraction, "Progress toward the plan"),
    h("p.muted", plural(e.looks, "look"), asOf && `; the data runs up to ${moment(asOf)}`),
    h(
      "div.scroll",
      { tabindex: e.variants.length > 7 && 0 },
      table("numbers", ["Variant", "Units", "Actual", "Planned"], e.variants.map(arm)),
    ),
    e.phases.length > 1 &&
      table("numbers", ["From", "Units", "Split"], e.phases.slice(-LATEST_PHASES).map(phase)),
  );
}

export function healthCard(e) {
  const flag = ({ check, detail, blocks, variant }) =>
    note(
      blocks ? "warn" : "info",
      h("strong", CHECKS[check] ?? words(check)),
      h("p", sentence(detail)),
      h(
        "small",
        blocks
          ? `${variant ? quoted(variant) : "It"} can't pass while this holds.`
          : "This does not stop a launch.",
      ),
    );
  const flags = e.health.toSorted((a, b) => b.blocks - a.blocks).map(flag);
  const calm = e.units
    ? note(
        "good",
        h("strong", "No warnings"),
        h("p", "None of the checks on the split and the data found a fault."),
      )
    : note("info", h("strong", "Nothing to check yet"), h("p", "The checks start with the first data."));
  return card({ title: "Health" }, h("div.stack", flags.length ? flags : calm));
}

export function designCard(e) {
  const tag = (name) => h("a.tag", { href: `#/experiments?${new URLSearchParams({ tag: name })}` }, name);
  return card(
    { title: "Design" },
    facts({
      Ledger: e.ledger === null ? "None (a rehearsal)" : ledgerLink(e.ledger),
      Level: isRollout(e)
        ? "None (a safe rollout)"
        : e.status === "draft"
          ? "Drawn at the start"
          : number(e.alpha),
      "Longest run": e.duration,
      "Shortest run": e.min_duration,
      "Finalizes itself": e.auto_finalize && "Yes",
      "Runs again": e.follows && experimentLink(e.follows),
      "Run again as":
        e.followed_by.length > 0 && e.followed_by.map((id) => h("span.tag", experimentLink(id))),
      "Judged at": e.final_alpha !== null && number(e.final_alpha),
      "p-value": e.p_value !== null && number(e.p_value),
      "e-value": e.e_value !== null && number(e.e_value),
      Method: METHODS[e.method],
      Data: FEEDS[e.feed],
      Segments: e.segments?.join(", "),
      Stake: e.stake > 1 && number(e.stake),
      Importance: e.importance !== 1 && number(e.importance),
      Owner: e.owner,
      Team: e.team,
      Tags: e.tags.length > 0 && e.tags.map(tag),
      Registered: date(e.created_at),
    }),
    e.alpha_reason && h("small", sentence(e.alpha_reason)),
  );
}
