// Names for the server's verdicts. Reasons, headlines and badges come from the server as they are shown.

const GATES = {
  pass: { tone: "good", label: "Ship" },
  fail: { tone: "bad", label: "Don't ship" },
  wait: { tone: "wait", label: "Not yet" },
  inconclusive: { tone: "flat", label: "Inconclusive" },
};
export const UNCONFIRMED = { tone: "flat", label: "Unknown" };

/** The badge of a treatment's gate. Once the experiment is finalized, it says what became of the treatment. */
export function gateBadge(e, variant) {
  const { tone, label } = GATES[e.gates[variant].verdict];
  return { tone, label: (e.decision && stepOf(e, variant)?.advice) || label };
}
export const stepOf = (e, variant) => e.headline.steps?.find((step) => step.variant === variant);

export const isRollout = (e) =>
  e.feed !== "external" && !e.metrics.some((metric) => metric.role === "primary");
export const treatments = (experiment) => experiment.variants.slice(1);
export const isGated = (experiment) => Object.keys(experiment.gates).length > 0;

/** A treatment's entry in `gates` or `outlook`. Its name may be "constructor". */
export const entry = (byVariant, variant) =>
  byVariant && Object.hasOwn(byVariant, variant) ? byVariant[variant] : undefined;

/** Whether a flag blocks for a fault in the data. The others that block are about the gain itself. */
export const isFault = (flag) => flag.blocks && !["fading", "interaction"].includes(flag.check);
