// The way from the exposures or rows that were received to the units that are analysed.

import { h } from "../dom.js";
import { count } from "../format.js";
import { button, card, row, table } from "../parts.js";

/** `exclude` opens the form for the design's filter, if the reader may change it. */
export function populationCard({ population }, exclude) {
  if (!population?.received) return null;
  const line = ({ label, count: size, subtracted }) =>
    row(label, subtracted ? [label, `−${count(size)}`] : [h("strong", label), h("strong", count(size))]);
  return card(
    { title: "Who counts", tools: exclude && button("Exclude units", exclude) },
    table("numbers", ["Step", "Count"], population.steps.map(line)),
  );
}
