// The programme's report: what a ledger's experiments came to over a period.

import { offerReadout } from "../actions/amend.js";
import { everything, get, query } from "../api.js";
import { h } from "../dom.js";
import { downloadCsv } from "../download.js";
import { count, lift, names, percent, sentence, UNKNOWN } from "../format.js";
import {
  badge,
  bullets,
  button,
  card,
  chooser,
  empty,
  experimentLink,
  figures,
  heading,
  linkButton,
  loading,
  plain,
  row,
  table,
  toolbar,
} from "../parts.js";

const PERIODS = {
  all: "All time",
  30: "Last 30 days",
  90: "Last 90 days",
  365: "Last 12 months",
  dates: "Between dates",
};
const DAY = 86_400_000;
const MOST_LAUNCHES = 15;
const QUARTERS_OFFERED = 8;
const isQuarter = (period) => /^\d{4}-Q[1-4]$/.test(period);

/** This quarter and those before it. Like the report, they go by UTC. */
function recentQuarters() {
  const today = new Date();
  const latest = 4 * today.getUTCFullYear() + Math.floor(today.getUTCMonth() / 3);
  const numbers = Array.from({ length: QUARTERS_OFFERED }, (_, back) => latest - back);
  return numbers.map((each) => `${Math.floor(each / 4)}-Q${(each % 4) + 1}`);
}

const lifted = (value) => (value == null ? UNKNOWN : lift(value));
const expected = (total) =>
  total
    ? [
        h("strong", lift(total.relative)),
        h("small", `likely ${total.interval.map(lift).join(" to ")}`),
        total.reason && h("small", total.reason),
      ]
    : UNKNOWN;
const why = (reason) => reason && h("small", sentence(reason));

/** All that a slide needs. The server words the table and its notes. */
function summary({ ledger, slide, tests, traffic, harm }, choose) {
  const label = ({ label: text, team, quarter }) =>
    team || quarter
      ? button(text, () => choose(team ? { team } : { period: quarter }), { class: "link" })
      : h("strong", text);
  const line = (each, at) => row(`row ${at}`, [label(each), ...each.cells]);
  return h(
    "section.card",
    { "aria-label": "Summary" },
    h("div", h("h2", `Experiments on ${ledger}`), h("p.muted", slide.period)),
    figures(
      [
        "Tests",
        count(tests.run),
        `${count(tests.lost)} lost, ${count(tests.inconclusive)} inconclusive, ${count(tests.invalid)} invalid`,
      ],
      ["Wins", count(tests.won), `${count(tests.shipped - tests.shipped_without_a_win)} of them shipped`],
      ["Harm stopped", count(harm.experiments), "kept from shipping"],
      traffic.share_saved !== null && ["Traffic saved", percent(traffic.share_saved, 2), "by stopping early"],
    ),
    h("div.scroll.whole", { tabindex: 0 }, table("numbers", ["Group", ...slide.columns], slide.rows.map(line))),
    h("div.footnote", bullets(slide.notes)),
  );
}

const gains = ({ gains: all }) =>
  all.length > 0 &&
  card(
    {
      title: "What the launches are worth",
      about: "Winners look better in their test than they are, so plan on the expected figure.",
    },
    table(
      "numbers",
      ["Metric", "Launches", "Observed", "Expected"],
      all.map((gain) =>
        row(gain.metric, [
          [
            h("strong", gain.metric),
            gain.better === "lower" && h("small", "lower is better"),
            why(gain.reason),
          ],
          count(gain.launches + gain.left_out),
          lifted(gain.observed?.relative),
          expected(gain.expected),
        ]),
      ),
    ),
  );

function holdouts({ holdouts: all }) {
  const agreement = (agrees) =>
    agrees !== null && badge(agrees ? { tone: "good", label: "Agrees" } : { tone: "warn", label: "Differs" });
  const lines = all.flatMap(({ experiment, metrics }) =>
    metrics.map((each) =>
      row(`${experiment} ${each.metric} ${each.variant}`, [
        [experimentLink(experiment), h("small", each.metric), why(each.reason)],
        lifted(each.measured?.estimate),
        expected(each.expected),
        agreement(each.agrees),
      ]),
    ),
  );
  return (
    lines.length > 0 &&
    card(
      { title: "Holdouts", about: "Users who got none of the launches show what those are worth together." },
      table("numbers", ["Holdout", "Measured", "Expected", "Check"], lines),
    )
  );
}

const harm = ({ harm: { metrics } }) =>
  metrics.length > 0 &&
  card(
    { title: "Harm that was stopped" },
    table(
      "numbers",
      ["Metric", "Treatments", "Typical change"],
      metrics.map((each) =>
        row(`${each.role} ${each.metric}`, [
          [each.metric, h("small", each.role)],
          count(each.treatments),
          lifted(each.median),
        ]),
      ),
    ),
  );

function launches({ launches: all }) {
  const line = (each) =>
    row(`${each.experiment} ${each.metric}`, [
      [
        experimentLink(each.experiment),
        h("small", [each.variant, each.metric, `${each.finalized_at.slice(0, 10)} UTC`].filter(Boolean).join(" · ")),
      ],
      lifted(each.observed),
      lifted(each.expected),
    ]);
  return (
    all.length > 0 &&
    card(
      { title: "Latest launches" },
      table("numbers", ["Experiment", "Observed", "Expected"], all.slice(0, MOST_LAUNCHES).map(line)),
    )
  );
}

function overrides({ overridden }) {
  const line = ({ experiment, decision, overrides: statements }) =>
    row(experiment, [
      [experimentLink(experiment), statements.map((statement) => h("small", statement))],
      sentence(decision),
    ]);
  return (
    overridden.length > 0 &&
    card(
      { title: "Overrides", about: "An admin lifted a block or changed these after results were visible." },
      table("log", ["Experiment", "Decision"], overridden.map(line)),
    )
  );
}

export function reportPage(screen) {
  const { params } = screen;
  let ledgers, answer;

  const ledger = () => params.ledger ?? ledgers[0].name;
  const isKnown = () => ledgers.some((each) => each.name === ledger());
  const period = () =>
    Object.hasOwn(PERIODS, params.period ?? "") || isQuarter(params.period) ? params.period : "all";
  const backwards = () => period() === "dates" && params.from > params.to && params.to;

  function asked() {
    const since = Number(period()) && new Date(Date.now() - period() * DAY).toISOString().slice(0, 10);
    return query({
      team: params.team,
      quarter: isQuarter(period()) && period(),
      ...(period() === "dates" ? { from: params.from, to: params.to } : { from: since }),
    });
  }

  function choose(changes) {
    screen.choose(changes);
    screen.reload();
  }

  function body() {
    if (!isKnown()) return h("div.card", empty(`There is no ledger ${names([ledger()])}`, "Choose one above."));
    if (backwards()) return h("div.card", empty("The first date is after the second"));
    if (answer?.question !== ledger() + asked())
      return screen.error ? h("div.card", empty("This report could not be loaded")) : loading();
    const { report } = answer;
    if (report.reason && !report.holdouts.length)
      return h("div.card", empty("Nothing to report", h("p.muted", sentence(report.reason))));
    return [
      summary(report, choose),
      gains(report),
      holdouts(report),
      harm(report),
      launches(report),
      overrides(report),
    ];
  }

  function view() {
    const day = (name, label) =>
      h("input.date", {
        type: "date",
        "aria-label": label,
        value: params[name],
        min: "1970-01-01",
        onchange: (event) => event.target.validity.valid && choose({ [name]: event.target.value }),
      });
    const readout = () =>
      offerReadout(screen, `ledgers/${ledger()}/readout${asked()}`, "The report in plain words.");
    const csv = () => downloadCsv(screen, `ledgers/${ledger()}/report/export${asked()}`, `${ledger()}.csv`);
    const tools = toolbar(
      button("Readout", readout),
      button("Export as CSV", csv),
      linkButton("Imported results", `#/imports/${ledger()}`),
    );
    const choices = new Set([...ledgers.map((each) => each.name), ledger()]);
    const quarters = new Set([...recentQuarters(), period()].filter(isQuarter));
    return [
      heading("Report", "What the finalized experiments came to.", isKnown() && tools),
      h(
        "div.filters",
        choices.size > 1 &&
          chooser("Ledger", plain([...choices]), ledger(), (name) =>
            choose({ ledger: name, team: undefined }),
          ),
        chooser(
          "Period",
          ["all", "30", "90", "365", ...quarters, "dates"].map((name) => [name, PERIODS[name] ?? name]),
          period(),
          (name) => choose({ period: name }),
        ),
        period() === "dates" && [day("from", "From"), day("to", "To")],
        params.team &&
          button([`Team ${names([params.team])} ×`, h("span.unseen", " remove")], () =>
            choose({ team: undefined }),
          ),
      ),
      h("div.page", body()),
    ];
  }

  async function refresh(signal) {
    ledgers = await everything("ledgers", signal);
    const [name, filters] = [ledger(), asked()];
    if (isKnown() && !backwards())
      answer = { question: name + filters, report: await get(`ledgers/${name}/report${filters}`, signal) };
  }

  return { title: "Report", every: 60_000, refresh, view };
}
