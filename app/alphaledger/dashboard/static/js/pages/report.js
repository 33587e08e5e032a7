// The programme's report: what a ledger's experiments came to over a period.

import { offerReadout } from "../actions/amend.js";
import { everything, get, query } from "../api.js";
import { h } from "../dom.js";
import { count, date, lift, names, number, percent, plural, sentence, UNKNOWN } from "../format.js";
import {
  badge,
  button,
  card,
  chooser,
  empty,
  experimentLink,
  figures,
  heading,
  loading,
  plain,
  row,
  table,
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

function summary({ tests, false_wins, traffic, days_to_decision: days, harm }) {
  const { expected: average, at_most } = false_wins;
  const bound =
    at_most !== null && at_most < tests.won ? `, and with 95% confidence at most ${count(at_most)}` : "";
  return h(
    "section.card",
    { "aria-label": "Summary" },
    figures(
      [
        "Tests",
        count(tests.run),
        `${count(tests.lost)} lost, ${count(tests.inconclusive)} inconclusive, ${count(tests.invalid)} invalid`,
      ],
      ["Wins", count(tests.won), `${count(tests.shipped)} shipped`],
      [
        "Harm stopped",
        count(harm.experiments),
        harm.shipped_anyway ? `${count(harm.shipped_anyway)} shipped anyway` : "kept from shipping",
      ],
      traffic.share_saved !== null && ["Traffic saved", percent(traffic.share_saved, 2), "by stopping early"],
      days.median !== null && [
        "Days to decide",
        number(days.median, 2),
        `${number(days.nine_in_ten, 2)} for nine in ten`,
      ],
    ),
    average !== null &&
      tests.won > 0 &&
      h(
        "p",
        `Of the ${plural(tests.won, "win")}, expect ${average < 1 ? "fewer than one" : `no more than ${number(average, 2)}`} to be false${bound}.`,
      ),
    tests.shipped_without_a_win > 0 && h("p", `${count(tests.shipped_without_a_win)} shipped without a win.`),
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
          count(gain.launches),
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

function teams(report, choose) {
  const line = ({ team, tests, days_to_decision: days }) =>
    row(`=${team}`, [
      team === null ? "No team" : button(team, () => choose({ team }), { class: "link" }),
      count(tests.run),
      count(tests.won),
      number(days.median, 2),
    ]);
  return (
    report.teams.length > 1 &&
    card(
      { title: "By team" },
      table("numbers", ["Team", "Tests", "Wins", "Days to decide"], report.teams.map(line)),
    )
  );
}

function launches({ launches: all }) {
  const line = (each) =>
    row(`${each.experiment} ${each.metric}`, [
      [
        experimentLink(each.experiment),
        h("small", [each.variant, each.metric, date(each.finalized_at)].filter(Boolean).join(" · ")),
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

  const ledger = () => (ledgers.find((each) => each.name === params.ledger) ?? ledgers[0]).name;
  const period = () => (Object.hasOwn(PERIODS, params.period ?? "") ? params.period : "all");
  const backwards = () => period() === "dates" && params.from > params.to && params.to;

  function asked() {
    const since = Number(period()) && new Date(Date.now() - period() * DAY).toISOString().slice(0, 10);
    return query({
      team: params.team,
      ...(period() === "dates" ? { from: params.from, to: params.to } : { from: since }),
    });
  }

  function choose(changes) {
    screen.choose(changes);
    screen.reload();
  }

  function body() {
    if (backwards()) return h("div.card", empty("The first date is after the second"));
    if (answer.question !== ledger() + asked())
      return screen.error ? h("div.card", empty("This report could not be loaded")) : loading();
    const { report } = answer;
    if (report.reason && !report.holdouts.length)
      return h("div.card", empty("Nothing to report", h("p.muted", sentence(report.reason))));
    return [
      summary(report),
      gains(report),
      holdouts(report),
      h("div.columns", harm(report), teams(report, choose)),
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
    return [
      heading("Report", "What the finalized experiments came to.", button("Readout", readout)),
      h(
        "div.filters",
        ledgers.length > 1 &&
          chooser("Ledger", plain(ledgers.map((each) => each.name)), ledger(), (name) =>
            choose({ ledger: name, team: undefined }),
          ),
        chooser(
          "Period",
          ["all", "30", "90", "365", "dates"].map((name) => [name, PERIODS[name]]),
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
    if (!backwards())
      answer = { question: name + filters, report: await get(`ledgers/${name}/report${filters}`, signal) };
  }

  return { title: "Report", every: 60_000, refresh, view };
}
