// A result on one scale: in percent of the control, or in the metric's own units.

import { formatted, lift, span, UNKNOWN, unpadded } from "./format.js";

export const metricOf = (experiment, result) =>
  experiment.metrics.find((metric) => metric.name === result.metric);

const shownAs = (metric) => metric.format ?? (metric.type === "proportion" ? "percent" : null);

/** Whether a result can be told in percent: the lift is known, and bounded if the difference is. */
export const hasLift = (result) => Boolean(result.relative && (result.relative.interval || !result.interval));

/** `{estimate, interval, format}`. Unknown or unbounded is null, as in the API. */
export function effect(result, metric, relative = hasLift(result)) {
  const { estimate = null, interval = null } = (relative ? result.relative : result) ?? {};
  const format = relative ? lift : (value) => formatted(value, shownAs(metric), { difference: true });
  return { estimate, interval, relative, format: (value) => (value == null ? UNKNOWN : format(value)) };
}

export const range = ({ interval, format }) => (interval ? span(interval, format) : "no interval yet");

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

/** Control and treatment, with enough digits to show their difference. Open windows give provisional ones. */
export function means(result, metric) {
  const isProvisional = result.control_mean === null && result.mean === null;
  const { control_mean, mean, estimate, standard_error } = (isProvisional ? result.open : result) ?? {};
  if (control_mean == null && mean == null) return "";
  const needed = Math.ceil(Math.log10(Math.abs(control_mean) / (standard_error || Math.abs(estimate)))) + 1;
  const digits = Number.isFinite(needed) ? Math.min(15, Math.max(3, needed)) : 3;
  const shown = [control_mean, mean].map((value) => formatted(value, shownAs(metric), { digits }));
  return shown.join(" → ") + (isProvisional ? " (provisional)" : "");
}

/** The stored verdict of one result, in a word. */
export function outcome(result) {
  if (result.verdict === "worse") return { tone: "bad", label: "Worse" };
  if (result.cleared === false && !result.reason) return { tone: "wait", label: "Not cleared" };
  if (result.verdict === "better") return { tone: "good", label: "Better" };
  if (result.cleared) return { tone: "good", label: "Cleared" };
  return { tone: "flat", label: result.reason ? "No result" : "Undecided" };
}
