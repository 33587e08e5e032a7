// A result on one scale: in percent of the control, or in the metric's own units.

import { lift, number, percent, signed, UNKNOWN, unpadded } from "./format.js";

export const metricOf = (experiment, result) =>
  experiment.metrics.find((metric) => metric.name === result.metric);

export const isRate = (metric) => metric.type === "proportion" || metric.format === "percent";
// Other formats are the names of their units.
const UNIT_NAMES = { number: "", currency: "", duration: "seconds", milliseconds: "ms" };

/** Whether a result can be told in percent: the lift is known, and bounded if the difference is. */
export const hasLift = (result) => Boolean(result.relative && (result.relative.interval || !result.interval));

/** `{estimate, interval, format}`. Unknown or unbounded is null, as in the API. */
export function effect(result, metric, relative = hasLift(result)) {
  const { estimate = null, interval = null } = (relative ? result.relative : result) ?? {};
  const points = (value) => `${signed(100 * value, 2)} pp`;
  const format = relative ? lift : isRate(metric) ? points : signed;
  return { estimate, interval, relative, format: (value) => (value == null ? UNKNOWN : format(value)) };
}

export function range({ interval, format }) {
  if (!interval) return "no interval yet";
  const [low, high] = interval;
  if (low === null) return `${format(high)} or lower`;
  return high === null ? `${format(low)} or higher` : `${format(low)} to ${format(high)}`;
}

/** A margin or minimum effect as a place on the scale. From the other scale it is converted at today's mean. */
export function threshold(result, metric, relative) {
  const amount = metric.margin ?? metric.min_effect;
  if (!amount) return null;
  const base = Math.abs(result.control_mean);
  const stated = relative ? amount.relative : amount.absolute;
  const size = stated ?? (relative ? amount.absolute / base : amount.relative * base);
  if (!size || !Number.isFinite(size)) return null;
  const at = size * (metric.better === "higher" ? 1 : -1) * (metric.margin ? -1 : 1);
  const value = (stated == null ? "≈ " : "") + unpadded(effect(result, metric, relative).format(at));
  return { at, label: `${metric.margin ? "margin" : "minimum"} ${value}` };
}

/** Control and treatment, with enough digits to show their difference. */
export function means(result, metric) {
  if (result.control_mean === null && result.mean === null) return "";
  const spread = result.standard_error || Math.abs(result.estimate);
  const needed = Math.ceil(Math.log10(Math.abs(result.control_mean) / spread)) + 1;
  const digits = Number.isFinite(needed) ? Math.min(15, Math.max(3, needed)) : 3;
  const [, unit, cents] = /^(.*?)( cents)?$/.exec(metric.format ?? "");
  const format = isRate(metric) ? percent : number;
  const shown = [result.control_mean, result.mean].map((mean) =>
    format(mean && mean / (cents ? 100 : 1), digits, { padded: true }),
  );
  return `${shown.join(" → ")} ${isRate(metric) ? "" : (UNIT_NAMES[unit] ?? unit)}`.trim();
}

/** The stored verdict of one result, in a word. */
export function outcome(result) {
  if (result.verdict === "worse") return { tone: "bad", label: "Worse" };
  if (result.cleared === false && !result.reason) return { tone: "wait", label: "Not cleared" };
  if (result.verdict === "better") return { tone: "good", label: "Better" };
  if (result.cleared) return { tone: "good", label: "Cleared" };
  return { tone: "flat", label: result.reason ? "No result" : "Undecided" };
}
