// The cards of an experiment that has no data yet.

import { h } from "../dom.js";
import { number, percent } from "../format.js";
import { button, card, code, linkButton, row, table, toolbar } from "../parts.js";

export function firstDataCard(e, addData) {
  const joins = e.feed === "events";
  const about = joins
    ? "Tell it who saw which variant. Its metrics then follow from the events that your product sends."
    : "Drop a file anywhere on this page. You see its columns, and any errors, before anything is stored.";
  const command = joins
    ? `analytics.track(userId, "Experiment Viewed", {experiment_id: "${e.id}", variation_name: ${JSON.stringify(e.variants[1])}})`
    : `alphaledger ingest ${e.id} FILE${e.duration || e.feed === "snapshots" ? " --as-of TIME" : ""}`;
  return card(
    { title: "Get its data in", about: (joins || addData) && about },
    toolbar(
      addData && button("Choose a file", addData, { class: "primary" }),
      joins && linkButton("See what is arriving", "#/events"),
    ),
    h(
      "p.muted",
      joins ? "From your product, with Segment or RudderStack:" : "From a terminal or a scheduled job:",
    ),
    code(command),
  );
}

export function measuresCard(e) {
  const size = ({ relative, absolute }) => (relative === null ? number(absolute) : percent(relative));
  const aim = ({ role, better, margin, min_effect }) => {
    if (role === "guardrail") return margin ? `at most ${size(margin)} worse` : "not proven worse";
    return role === "primary" ? `${better}${min_effect ? ` by over ${size(min_effect)}` : ""}` : "informs";
  };
  const line = (metric) =>
    row(metric.name, [[h("strong", metric.name), h("small", metric.role)], aim(metric)]);
  return card(
    { title: "Metrics" },
    h(
      "div.scroll",
      { tabindex: e.metrics.length > 5 && 0 },
      table("numbers", ["Metric", "To ship"], e.metrics.map(line)),
    ),
  );
}
