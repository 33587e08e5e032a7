// One experiment: whether to ship and why, and what can be done to it.

import { deleteDraft, describe, offerReadout, start } from "../actions/amend.js";
import { showBatches } from "../actions/batches.js";
import { finalize } from "../actions/finalize.js";
import { addMetric, editMetrics } from "../actions/metrics.js";
import { override, overrideChoices } from "../actions/override.js";
import { excludeUnits } from "../actions/population.js";
import { allocationCard, changeSplit } from "../actions/split.js";
import { addData } from "../actions/upload.js";
import { everything, get, query, request } from "../api.js";
import { h } from "../dom.js";
import { assignmentActions, assignmentCard } from "../experiment/assignment.js";
import { comparisonsCard, interactionsCard, quantilesCard, segmentsCard } from "../experiment/breakdowns.js";
import { hero } from "../experiment/hero.js";
import { logCard } from "../experiment/log.js";
import { metricsCard, treatmentsCard } from "../experiment/metrics.js";
import { firstDataCard, measuresCard } from "../experiment/opening.js";
import { populationCard } from "../experiment/population.js";
import { reviewCard } from "../experiment/review.js";
import { sequence } from "../experiment/sequence.js";
import { designCard, healthCard, progressCard } from "../experiment/state.js";
import { follower } from "../follower.js";
import { announce } from "../notices.js";
import { button, heading, linkButton, toolbar } from "../parts.js";
import { may, mayChange } from "../session.js";
import { treatments } from "../verdict.js";

// The server weighs every pair of treatments on every metric to answer for one, and the page asks again and again.
const MOST_PAIRS = 5000;

export function experimentPage(screen) {
  const path = `experiments/${screen.name}`;
  const part = (name) =>
    follower(screen, (filters) => get(`${path}/${name}${query(filters)}`, screen.signal));
  const [segments, interactions, comparisons, quantiles, allocation] = [
    "segments",
    "interactions",
    "comparisons",
    "quantiles",
    "allocation",
  ].map(part);
  const history = follower(screen, (filters) => everything(`${path}/history`, screen.signal, filters));
  const log = follower(screen, () => everything(`${path}/log`, screen.signal));
  const review = part("review");
  const serving = part("assignment");
  let e, latest, etag;

  const editable = () => e?.status === "running" && mayChange(e);
  const takesData = () => editable() && e.feed !== "external";
  const progress = () =>
    progressCard(e, e.feed !== "events" && e.status !== "draft" && (() => showBatches(screen, e)));
  const population = () => populationCard(e, editable() && (() => excludeUnits(screen, e)));

  /** The comparison on show. Unless the reader chose, it is the one that the verdict is about. */
  function chosen() {
    const { params } = screen;
    const variant = treatments(e).includes(params.variant) ? params.variant : e.headline.variants[0];
    const deciding = e.metrics.filter((metric) => metric.role !== "secondary");
    const named = (name) => deciding.find((metric) => metric.name === name);
    const telling = e.headline.highlights.find((each) => each.variant === variant)?.metric;
    const primary = deciding.find((metric) => metric.role === "primary") ?? deciding[0];
    return { variant, primary, metric: named(params.metric) ?? named(telling) ?? primary };
  }

  function analysis() {
    const { variant, metric, primary } = chosen();
    const comparison = { metric: metric.name, variant };
    const looks = history(comparison, etag);
    // The chart comes first, and the server should not be busy with what stands below it.
    const later = (follow, question) => looks && follow(question, etag);
    const several = treatments(e).length > 1;
    const pairs = treatments(e).length ** 2 * e.metrics.length;
    const spreads = e.metrics.filter((each) => each.type === "quantile");
    const spread = spreads.find((each) => each.name === screen.params.spread) ?? spreads[0];
    const allocates = several && e.status === "running" && e.feed === "batches" && primary.role === "primary";
    return [
      e.invalid && h("p.muted", "The results below are kept for the record. Don't act on them."),
      e.health.length > 0 && healthCard(e),
      several && treatmentsCard(e, primary, variant, screen),
      sequence(e, metric, variant, looks, screen),
      metricsCard(e, variant, screen),
      several && pairs <= MOST_PAIRS && comparisonsCard(metric, variant, later(comparisons, comparison)),
      segmentsCard(e, metric, variant, later(segments, comparison), screen),
      e.feed === "events" && interactionsCard(variant, later(interactions, {})),
      spread && quantilesCard(e, spreads, spread, variant, later(quantiles, { metric: spread.name }), screen),
      h(
        "div.columns",
        progress(),
        population(),
        allocates && allocationCard(e, later(allocation, {}), screen),
        !e.health.length && healthCard(e),
      ),
      designCard(e),
    ];
  }

  function body() {
    if (e.feed === "external") return designCard(e);
    if (e.units) return analysis();
    return [
      e.health.length > 0 && healthCard(e),
      e.status === "running" && !e.assignment && firstDataCard(e, takesData() && (() => addData(screen, e))),
      h("div.columns", measuresCard(e), progress(), population()),
      designCard(e),
    ];
  }

  function actions() {
    const act = (label, open, kind) => button(label, () => open(screen, e), { key: label, class: kind });
    if (e.status === "draft") {
      return (
        mayChange(e) &&
        toolbar(
          act("Delete", deleteDraft),
          e.feed !== "external" && linkButton("Edit", `#/planner/${e.id}`),
          (!e.review || e.review.approved_by) && act("Start", start, "primary"),
        )
      );
    }
    const advice = screen.stale ? [] : Object.values(e.outlook ?? {}).map((each) => each.advice);
    const due = advice.includes("ship") || (advice.length > 0 && !advice.includes("continue"));
    const drop = !due && advice.length > 0 && e.headline.badges[0].name === "harm";
    return toolbar(
      act("Readout", () => offerReadout(screen, `${path}/readout`, "The decision and its reasons.")),
      takesData() && !e.units && linkButton("Edit the design", `#/planner/${e.id}`),
      mayChange(e) && (e.units > 0 || !takesData()) && act("Edit details", describe),
      may("write") &&
        e.finalized_at &&
        e.feed !== "external" &&
        linkButton("Run it again", `#/planner${query({ follows: e.id })}`),
      takesData() && [
        act("Add data", addData),
        act("Add a metric", addMetric),
        act("Edit metrics", editMetrics),
        !e.assignment && act("Change the split", changeSplit, drop && "primary"),
      ],
      editable() && may("admin") && overrideChoices(e).length > 0 && act("Override", override),
      assignmentActions(e, act),
      editable() && act("Finalize", finalize, due && "primary"),
    );
  }

  function whyNoFile() {
    if (document.querySelector("dialog")) return "Close this dialog first, and drop it again.";
    if (e.status === "draft") return "A draft takes no data: start it first.";
    if (e.status === "finalized") return "This experiment is finalized, and takes no more data.";
    if (e.feed === "external") return "This experiment is analysed elsewhere.";
    return !mayChange(e) && "You may not change this experiment.";
  }

  function takeDrop(event) {
    if (!e || event.defaultPrevented || !event.dataTransfer.files.length) return;
    event.preventDefault();
    if (whyNoFile()) announce(`That file was not read. ${whyNoFile()}`);
    else addData(screen, e, event.dataTransfer.files);
  }
  document.addEventListener("drop", takeDrop, { signal: screen.signal });

  return {
    title: screen.name,
    every: 2000,
    async refresh(signal) {
      const answer = await request(path, { signal, etag });
      const stored = answer ? { ...answer.data, etag: answer.etag } : latest;
      // An experiment keeps its review on record after its ledger has stopped asking for one.
      const isReviewed = stored.review && (await get(`ledgers/${stored.ledger}`, signal)).review;
      [latest, etag] = [stored, stored.etag];
      e = isReviewed ? stored : { ...stored, review: null };
    },
    view: () => [
      heading(e.id, [e.description, e.hypothesis].filter(Boolean).join("\n"), actions()),
      hero(e, screen.stale, screen.params.variant),
      e.status === "draft" && e.review && reviewCard(screen, e, review({}, etag)),
      e.assignment && assignmentCard(screen, e, serving({}, etag)),
      h("div.page", { class: e.invalid && "void" }, body()),
      logCard(log({}, etag)),
    ],
  };
}
