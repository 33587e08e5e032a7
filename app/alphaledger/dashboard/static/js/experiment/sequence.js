// The confidence sequence of one comparison over time.

import { legend, plot } from "../charts/plot.js";
import { extent, linear, padded, rising, timeline } from "../charts/scale.js";
import { h } from "../dom.js";
import { effect, hasLift, outcome, range, threshold } from "../effect.js";
import { followed } from "../follower.js";
import { compact, moment, plural, quoted } from "../format.js";
import { card, chooser, empty, plain } from "../parts.js";

/** Early intervals are vast, so the axis is fitted to the later ones and the early ones run off it. */
function domain(effects, mark) {
  const later = effects.slice(Math.floor(effects.length / 6));
  const values = later
    .flatMap((each) => [each.estimate, ...(each.interval ?? [])])
    .filter((value) => value !== null);
  const last = effects.findLast((each) => each.interval?.every((end) => end !== null));
  const [low, high] = last ? padded(last.interval, 1.25) : [-Infinity, Infinity];
  const near = values.map((value) => Math.max(low, Math.min(high, value)));
  return padded(extent([0, mark?.at ?? 0, effects.at(-1).estimate ?? 0, ...near]), 0.1);
}

function chart(e, metric, points, relative) {
  const effects = points.map(({ result }) => effect(result, metric, relative));
  const mark = threshold(points.at(-1).result, metric, relative);
  const units = points.map((point) => point.units);
  const times = points.map((point) => point.at);
  const { xs, x } = rising(units)
    ? timeline(times, units, (value) => `${compact(value)} units`)
    : timeline(
        times,
        points.map((point) => point.look),
        (value) => `look ${value}`,
      );
  const events = e.phases.slice(1, 7).flatMap(({ started_at }) => {
    const index = times.findIndex((time) => Date.parse(time) >= Date.parse(started_at));
    return index > 0 ? [{ at: xs[index], label: "new split" }] : [];
  });
  const { verdict } = points.at(-1).result;
  const since = points.findLastIndex((point) => point.result.verdict !== verdict) + 1;
  if (verdict !== "undecided" && since) events.push({ at: xs[since], label: `${verdict} from here` });
  const describe = (index) => {
    const [{ at, units, result }, shown] = [points[index], effects[index]];
    const found = result.reason ?? `${range(shown)}, ${outcome(result).label.toLowerCase()}`;
    return `${moment(at)} · ${plural(units, "unit")} · ${shown.format(shown.estimate)} (${found})`;
  };
  const drawn = plot({
    id: `${e.id} sequence`,
    label: `Effect on ${metric.name} at each look`,
    xs,
    x,
    y: linear(domain(effects, mark), effects[0].format, 6),
    line: effects.map((each) => each.estimate),
    band: effects.map((each) => each.interval),
    rules: [
      { at: 0, kind: "zero", label: "no effect", below: mark?.at > 0 },
      mark && { ...mark, kind: "margin", below: mark.at < 0 },
    ].filter(Boolean),
    events,
    describe,
  });
  return [
    drawn,
    legend(
      ["line", "Estimate"],
      ["band", "Confidence sequence"],
      mark && ["margin", metric.margin ? "Margin" : "Minimum effect"],
    ),
  ];
}

/** `history` is what a follower of the looks has. */
export function sequence(e, metric, variant, history, screen) {
  const own = (result) => result.metric === metric.name && result.variant === variant;
  const latest = e.results.find(own);
  // A threshold is exact only on the scale it was stated on.
  const usual = (metric.margin ?? metric.min_effect)?.absolute ? "absolute" : "percent";
  const relative = hasLift(latest) && (screen.params.scale ?? usual) === "percent";
  const deciding = e.metrics.filter((each) => each.role !== "secondary").map((each) => each.name);
  const scales = [
    ["percent", "Percent"],
    ["absolute", "Absolute"],
  ];
  const tools = [
    deciding.length > 1 &&
      chooser("Metric", plain(deciding), metric.name, (name) => screen.choose({ metric: name })),
    hasLift(latest) &&
      chooser("Scale", scales, relative ? "percent" : "absolute", (scale) => screen.choose({ scale })),
  ];
  const points = (history?.data ?? [])
    .map((look) => ({ ...look, result: look.results.find(own) }))
    .filter((point) => point.result);
  const about = `${quoted(metric.name)} in ${quoted(variant)} against ${quoted(e.variants[0])}; ${metric.better} is better. The band holds however often you look.`;
  const body = followed(history, () =>
    points.length
      ? chart(e, metric, points, relative)
      : empty("No looks yet", h("p.muted", "The chart starts with the first data.")),
  );
  return card({ title: "Effect over time", about, tools }, h("div.chart", body));
}
