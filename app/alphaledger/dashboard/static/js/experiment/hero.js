// The verdict, which leads an experiment's page: the server's headline, and each gate with its outlook.

import { h } from "../dom.js";
import { ago, chance, count, date, lift, names, plural, sentence } from "../format.js";
import { badge, bullets, facts, icon, more } from "../parts.js";
import { entry, gateBadge, stepOf, treatments } from "../verdict.js";

const MOST_GROUPS = 3;
const MOST_REASONS = 4;

const frame = (tone, title, ...body) =>
  h(
    "section.hero",
    { class: tone, "aria-label": "Verdict" },
    h("header", h("span.emblem", icon(tone)), h("h2", { "aria-live": "polite" }, title)),
    body,
  );

export function highlight(e, { variant, metric, change, detail, tone }) {
  const name = treatments(e).length > 1 ? `${metric} in ${variant}` : metric;
  return h("li.highlight", { class: tone }, h("strong", change), " ", h("span", name), h("small", detail));
}

/** Treatments of which the same is said stand together. */
function groups(e) {
  const found = new Map();
  for (const variant of e.variants.length ? e.headline.variants : [""]) {
    const [gate, outlook] = [entry(e.gates, variant), entry(e.outlook, variant)];
    const step = stepOf(e, variant);
    const key = JSON.stringify([gate, outlook, step?.advice, step?.action]);
    if (!found.has(key)) found.set(key, { gate, outlook, step, variants: [] });
    found.get(key).variants.push(variant);
  }
  return [...found.values()].filter(({ gate, outlook }) => gate || outlook);
}

/** What the winner is likely to be worth after launch. */
function expectation(e, [variant, ...others]) {
  const primaries = e.results.filter((result) => result.variant === variant && result.expected);
  const result = primaries.find((each) => each.verdict === "better");
  if (!result || others.length) return {};
  const { relative, interval, reason } = result.expected;
  const which = primaries.length > 1 ? ` on ${result.metric}` : "";
  return {
    [`Expected lift${which}`]: [
      lift(relative),
      h("small", `likely ${interval.map(lift).join(" to ")}`),
      reason && h("small", reason),
    ],
  };
}

function outlookFacts(outlook, step) {
  if (!outlook) return {};
  const { advice, chance_to_win, units_left } = outlook;
  const open = advice === "continue";
  return {
    Advice: step && h("strong", step.advice),
    "Chance to win": open && chance_to_win !== null && chance(chance_to_win),
    "Earliest end": step?.earliest_end,
    "Latest end": step?.latest_end,
    "Units to go": open && units_left > 0 && count(units_left),
  };
}

function group(e, { gate, outlook, step, variants }) {
  // A gate that waits repeats the outlook, which stands beside it here.
  const repeats = (reason, at) => at > 0 && outlook?.advice === "continue" && reason.endsWith(outlook.reason);
  const reasons = (gate?.reasons ?? [outlook.reason])
    .filter((reason, at) => !repeats(reason, at))
    .map(sentence);
  const forecast = { ...outlookFacts(outlook, step), ...(gate?.launch && expectation(e, variants)) };
  return h(
    "div.gate",
    { key: variants[0] },
    h(
      "div.stack",
      treatments(e).length > 1
        ? h("h3", names(variants), " ", gate && badge(gateBadge(e, variants[0])))
        : h("h3", "Why"),
      step?.action && !e.headline.next_step.includes(step.action) && h("p", step.action),
      bullets(reasons.slice(0, MOST_REASONS)),
      reasons.length > MOST_REASONS &&
        more(plural(reasons.length - MOST_REASONS, "more reason"), bullets(reasons.slice(MOST_REASONS))),
    ),
    Object.keys(forecast).length > 0 &&
      h("div.outlook", { role: "group", "aria-label": "Outlook" }, facts(forecast)),
  );
}

function state(e) {
  if (e.status === "draft") return `Last changed ${ago(e.updated_at)}.`;
  if (!e.finalized_at) return `Running, last changed ${ago(e.updated_at)}.`;
  const outcome = e.reported === null ? e.headline.badges[0].label : e.reported ? "reported" : "not reported";
  return `Finalized on ${date(e.finalized_at)}: ${outcome.toLowerCase()}.`;
}

/** `chosen` is a treatment whose reasons are shown, however many come before it. */
export function hero(e, stale, chosen) {
  // The last verdict is left out altogether: whoever glances at the page must not read "Ship".
  if (stale)
    return frame("flat", "Verdict unavailable", h("p", "It will be back as soon as the server confirms it."));
  const { tone, title, highlights, more_highlights, cautions, remarks, next_step, who } = e.headline;
  const all = e.status === "draft" || (!e.units && e.variants.length) ? [] : groups(e);
  const shown = all.filter((each, at) => at < MOST_GROUPS || each.variants.includes(chosen));
  const harm = tone === "good" && e.headline.badges[0].name === "harm";
  return frame(
    harm ? "warn" : tone,
    title,
    next_step && h("p.explanation", next_step, who && h("small", `Who: ${who}.`)),
    e.invalid && !all.length && h("p.explanation", sentence(e.invalid)),
    highlights.length > 0 &&
      h(
        "ul.highlights",
        highlights.map((each) => highlight(e, each)),
        more_highlights > 0 && h("li.muted", `and ${count(more_highlights)} more below`),
      ),
    h(
      "div.cautions",
      cautions.map((text) => h("p.caution", icon("warn"), h("span", text))),
    ),
    all.length > 0 &&
      h(
        "div.gates",
        shown.map((each) => group(e, each)),
        all.length > shown.length &&
          h("p.gate.muted", "Choose another treatment below to see its reasons here."),
      ),
    e.note && h("blockquote", e.note),
    h("p.footnote", [...remarks, state(e)].join(" ")),
  );
}
