// The forest plots of an experiment: its treatments on one metric, and one treatment on every metric.

import { forest } from "../charts/forest.js";
import { legend } from "../charts/plot.js";
import { h } from "../dom.js";
import { means, outcome } from "../effect.js";
import { chance, count, day, lift, percent, plural, quoted } from "../format.js";
import { badge, card, chooser, plain } from "../parts.js";
import { gateBadge, isFault, isGated, treatments, UNCONFIRMED } from "../verdict.js";

const ROLES = ["primary", "guardrail", "secondary"];

export function treatmentsCard(e, metric, variant, screen) {
  // What holds a treatment back on another metric, so that a good-looking row explains its verdict.
  const deciding = e.results.filter((r) => r.role !== "secondary" && r.metric !== metric.name);
  const blocking = [
    ...deciding.filter((r) => r.cleared === false),
    ...deciding.filter((r) => r.verdict === "worse"),
  ];
  const others = new Map(blocking.map((result) => [result.variant, result]));
  const item = (result) => {
    const current = result.variant === variant;
    const choose = () => screen.choose({ variant: result.variant });
    const name = h(
      "button.link",
      { type: "button", "aria-pressed": String(current), onclick: choose },
      result.variant,
    );
    const gate = isGated(e) ? gateBadge(e, result.variant) : outcome(result);
    const obstacle = others.get(result.variant);
    return {
      key: result.variant,
      result,
      metric,
      current,
      name: [name, h("small", `${means(result, metric)} · ${plural(result.units, "unit")}`)],
      status: screen.stale
        ? badge(UNCONFIRMED)
        : [
            badge(gate),
            obstacle && h("small", `${obstacle.metric}: ${outcome(obstacle).label.toLowerCase()}`),
          ],
    };
  };
  const about = `Each against ${quoted(e.variants[0])} on ${quoted(metric.name)}. Choose one to see it below.`;
  return card(
    { title: "Treatments", about },
    forest("Treatment", e.results.filter((r) => r.metric === metric.name).map(item)),
  );
}

export function metricsCard(e, variant, screen) {
  const trusted = !e.invalid && !e.health.some(isFault);
  const metrics = new Map(e.metrics.map((metric) => [metric.name, metric]));
  const item = (result) => {
    const metric = metrics.get(result.metric);
    const stillOpen = result.open && result.open.control_units + result.open.units;
    const kind = [
      result.role,
      metric.quantile && `p${+(100 * metric.quantile).toFixed(4)}`,
      metric.better === "lower" && "lower is better",
    ];
    const name = [
      h("strong", metric.name),
      h("small", kind.filter(Boolean).join(" · ")),
      h("small", means(result, metric)),
      trusted &&
        result.expected &&
        h(
          "small",
          `expect ${lift(result.expected.relative)} after launch; chance to beat control ${chance(result.chance_to_beat_control)}`,
        ),
      trusted && result.expected?.reason && h("small", result.expected.reason),
      result.added_at && h("small", `added or corrected on ${day(result.added_at)}`),
      result.missed > 0 &&
        h(
          "small",
          `without the first ${count(result.missed)} units`,
          result.since && `, up to ${day(result.since)}`,
        ),
      stillOpen > 0 &&
        h("small", `${plural(stillOpen, "more unit is", "more units are")} still inside their window`),
      result.traffic_saved > 0.01 &&
        h(
          "small",
          `earlier data saves ${percent(result.traffic_saved, 2)} of the traffic`,
          result.days_saved >= 0.5 && `, or about ${plural(Math.round(result.days_saved), "day")}`,
        ),
    ];
    return { key: metric.name, result, metric, name, status: badge(outcome(result)) };
  };
  const own = e.results.filter((result) => result.variant === variant);
  own.sort((a, b) => ROLES.indexOf(a.role) - ROLES.indexOf(b.role));
  const tools =
    treatments(e).length > 1 &&
    chooser("Treatment", plain(treatments(e)), variant, (name) => screen.choose({ variant: name }));
  const informs = own.some((result) => result.role === "secondary")
    ? " Secondary metrics inform; they never decide."
    : "";
  return card(
    { title: "All metrics", about: `${quoted(variant)} against ${quoted(e.variants[0])}.${informs}`, tools },
    forest("Metric", own.map(item)),
    legend(
      ["estimate", "Estimate"],
      ["span", "Interval (an arrow runs on)"],
      e.metrics.some((m) => m.margin ?? m.min_effect) && ["margin", "Margin or minimum"],
    ),
  );
}
