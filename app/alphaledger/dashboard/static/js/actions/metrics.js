// Adds, corrects and removes the metrics of a running experiment. The server says which changes are fair.

import { everything } from "../api.js";
import { heldMetric, metricFields, metricOf, nameOf, newMetric, sourceField } from "../design/metric.js";
import { ask, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { quoted } from "../format.js";
import { button, row, table, toolbar } from "../parts.js";
import { blankFault } from "../typed.js";
import { attempt, saveChanges } from "./amend.js";

const HOLDS = { proportion: "yes or no", mean: "a number" };

/** Adds a metric, or corrects the `stored` one. */
function editMetric(screen, e, stored) {
  return attempt(screen, async () => {
    const isTaken = (name) => name !== stored?.name && e.metrics.some((metric) => metric.name === name);
    const library = (await everything("library", screen.signal)).filter(({ name }) => !isTaken(name));
    ask(screen, {
      title: stored ? `Correct ${quoted(stored.name)}` : "Add a metric",
      values: { metric: stored ? heldMetric(stored) : { ...newMetric("secondary", library), type: "" } },
      faults: ({ metric }) => ({
        [`metric.${sourceField(metric)}`]:
          blankFault(nameOf(metric)) || (isTaken(nameOf(metric)) && "This metric is there already."),
        "metric.type":
          sourceField(metric) === "name" && blankFault(metric.type, "Say what the column holds."),
      }),
      fieldFor: (path) => (/^metrics\.\d+\.(name|column)$/.test(path) ? "metric.name" : path),
      body: (form) => [
        !stored && h("p.muted", "A metric that is added later is secondary: it informs, and never decides."),
        fields(metricFields(form, "metric", library)),
      ],
      confirm: stored ? "Save" : "Add it",
      async act(form) {
        const metric = metricOf(form.values.metric);
        await saveChanges(form, e, {
          metrics: { ...(stored && { [stored.name]: null }), [metric.name]: metric },
        });
        return `${stored ? "Corrected" : "Added"} ${quoted(metric.name)}.`;
      },
    });
  });
}

export const addMetric = (screen, e) => editMetric(screen, e);

function removeMetric(screen, e, { name }) {
  ask(screen, {
    title: `Remove ${quoted(name)}`,
    body: () => h("p", "Its results leave the page, and later files need not have its column."),
    confirm: "Remove it",
    danger: true,
    act: (form) => saveChanges(form, e, { metrics: { [name]: null } }).then(() => `Removed ${quoted(name)}.`),
  });
}

export function editMetrics(screen, e) {
  const line = (metric) =>
    row(metric.name, [
      [h("strong", metric.name), h("small", `${metric.role} · ${HOLDS[metric.type] ?? metric.type}`)],
      toolbar(
        button("Correct", () => editMetric(screen, e, metric), { "aria-label": `Correct ${metric.name}` }),
        e.metrics.length > 1 &&
          button("Remove", () => removeMetric(screen, e, metric), { "aria-label": `Remove ${metric.name}` }),
      ),
    ]);
  const view = (dialog) =>
    h(
      "div.stack",
      h(
        "p.muted",
        "A secondary can always change. A primary or a guardrail is fixed once results have shown.",
      ),
      table("managed", ["Metric", h("span.unseen", "Actions")], e.metrics.map(line)),
      h("footer", toolbar(button("Close", dialog.close, { autofocus: true }))),
    );
  openDialog(screen, "Edit the metrics", (dialog) => () => view(dialog));
}
