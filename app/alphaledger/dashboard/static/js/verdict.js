// Names for the server's verdicts. Reasons, headlines and badges come from the server as they are shown.

export const GATES = {
  pass: { tone: "good", label: "Ship" },
  fail: { tone: "bad", label: "Don't ship" },
  wait: { tone: "wait", label: "Not yet" },
  inconclusive: { tone: "flat", label: "Inconclusive" },
};
export const ADVICE = { continue: "Keep it running", ship: "Ship it", stop: "Stop it" };
export const UNCONFIRMED = { tone: "flat", label: "Unknown" };

export const isRollout = (e) =>
  e.feed !== "external" && !e.metrics.some((metric) => metric.role === "primary");
export const treatments = (experiment) => experiment.variants.slice(1);
export const isGated = (experiment) => Object.keys(experiment.gates).length > 0;

/** A treatment's entry in `gates` or `outlook`. Its name may be "constructor". */
export const entry = (byVariant, variant) =>
  byVariant && Object.hasOwn(byVariant, variant) ? byVariant[variant] : undefined;

/** Whether a flag blocks for a fault in the data. The others that block are about the gain itself. */
export const isFault = (flag) => flag.blocks && !["fading", "interaction"].includes(flag.check);
