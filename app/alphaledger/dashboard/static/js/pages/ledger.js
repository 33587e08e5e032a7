// One ledger: its balance, its history, and the experiments that hold it up.

import { choosePreset } from "../actions/presets.js";
import { get, query } from "../api.js";
import { legend, plot } from "../charts/plot.js";
import { extent, linear, logarithmic, timeline } from "../charts/scale.js";
import { h } from "../dom.js";
import { switchReview } from "../experiment/review.js";
import { count, moment, number, percent, plural, sentence } from "../format.js";
import {
  badge,
  button,
  card,
  empty,
  experimentLink,
  facts,
  figures,
  heading,
  linkButton,
  more,
  toolbar,
  row,
  table,
} from "../parts.js";
import { may } from "../session.js";
import { found, nextLevel } from "./ledgers.js";
import { experimentTable } from "./list.js";

const AT_A_TIME = 1000;
const PAGES_A_DRAW = 25;
const LISTED = 10;
const MORE_LISTED = 100;

function happening(entry, ledger) {
  if (entry.kind === "register") return { tone: "info", label: "Drew a level" };
  if (entry.kind === "invalidate") return { tone: "warn", label: "Invalidated" };
  const [yes, no] = ledger.controls === "fcr" ? ["Reported", "Not reported"] : ["Discovery", "No discovery"];
  return entry.discovery ? { tone: "good", label: yes } : { tone: "flat", label: no };
}

/** How far its discoveries can be trusted, as a count. */
function trust({ controls, discoveries, fdp_bound, promise }) {
  const [thing, fault] = {
    fdr: ["win", "false"],
    fsr: ["finding", "wrong"],
    fcr: ["reported interval", "wrong"],
  }[controls];
  if (!discoveries) return `There are no ${thing}s yet. ${promise}`;
  const most = fdp_bound === null ? discoveries : Math.floor(fdp_bound * discoveries + 1e-9);
  const bound =
    most < discoveries
      ? `, and with 95% confidence at most ${count(most)} of them ${most === 1 ? "is" : "are"} ${fault}`
      : "";
  return `It has ${plural(discoveries, thing)}${bound}. ${promise}`;
}

function charts(ledger, entries) {
  const withdrawn = new Set(
    entries.filter((entry) => entry.kind === "invalidate").map((entry) => entry.experiment),
  );
  const standing = entries.filter((entry) => entry.discovery && !withdrawn.has(entry.experiment));
  const discovered = new Set(standing.map((entry) => entry.experiment));
  const along = (items) =>
    timeline(
      items.map((entry) => entry.created_at),
      items.map((entry) => entry.number),
      (n) => `entry ${count(n)}`,
    );
  const marked = (items, test) =>
    items.flatMap((entry, index) => (discovered.has(entry.experiment) && test(entry) ? [index] : []));
  const told = (entry) => `${moment(entry.created_at)} · ${entry.experiment}`;
  const wealths = entries.map((entry) => entry.wealth_after);
  const wealth = plot({
    id: `${ledger.name} wealth`,
    label: "Wealth after each entry",
    ...along(entries),
    y: linear([0, 1.1 * extent([entries[0].wealth_before, ...wealths])[1] || 1], number),
    line: wealths,
    stepped: true,
    dots: marked(entries, (entry) => entry.discovery),
    describe: (index) =>
      `${told(entries[index])} · ${happening(entries[index], ledger).label.toLowerCase()} · wealth ${number(wealths[index])}`,
  });
  const draws = entries.filter((entry) => entry.kind === "register" && entry.alpha > 0);
  const levels = draws.map((entry) => entry.alpha);
  const [lowest, highest] = extent(levels);
  const steep = highest > 30 * lowest;
  const drawn =
    draws.length > 0 &&
    plot({
      id: `${ledger.name} levels`,
      label: "Level of each experiment",
      ...along(draws),
      y: steep ? logarithmic([lowest, highest], number) : linear([0, 1.1 * highest], number),
      line: levels,
      dots: marked(draws, () => true),
      describe: (index) => `${told(draws[index])} · level ${number(levels[index])}`,
    });
  const mark = ledger.controls === "fcr" ? "Reported" : "Discovery";
  return h(
    "div.columns",
    card(
      { title: "Wealth over time", about: "What is left for future experiments." },
      wealth,
      legend(["line", "Wealth"], ["dot", mark]),
    ),
    drawn &&
      card(
        {
          title: "Levels over time",
          about: `A higher level needs less traffic.${steep ? " The scale is logarithmic." : ""}`,
        },
        drawn,
        legend(["line", "Level drawn"], ["dot", mark]),
      ),
  );
}

export function ledgerPage(screen) {
  const path = `ledgers/${screen.name}`;
  let ledger, due, wins;
  let entries = []; // Oldest first, without gaps.
  let older; // The cursor of those before them.
  let whole = false;
  let listing = LISTED;

  /** Entries never change, so after the first visit only new ones are fetched. */
  async function latest(signal) {
    const known = entries.at(-1)?.number ?? 0;
    const fresh = [];
    let cursor;
    do {
      const limit = known && !cursor ? LISTED : AT_A_TIME;
      const page = await get(`${path}/entries${query({ newest_first: true, limit, cursor })}`, signal);
      fresh.push(...page.items.filter((entry) => entry.number > known));
      if (!known) older = page.next;
      cursor = known && page.items.at(-1).number > known + 1 && page.next;
    } while (cursor);
    entries = entries.concat(fresh.reverse());
    for (let pages = 0; whole && older && pages < PAGES_A_DRAW; pages++) {
      const page = await get(
        `${path}/entries${query({ newest_first: true, limit: AT_A_TIME, cursor: older })}`,
        signal,
      );
      [entries, older] = [page.items.reverse().concat(entries), page.next];
    }
  }

  const listed = (filter, signal) =>
    get(`experiments${query({ ledger: screen.name, ...filter, brief: true, limit: LISTED })}`, signal);
  const all = (label, show) =>
    h("a", { href: `#/experiments${query({ ledger: screen.name, show })}` }, label);

  function showWhole() {
    whole = true;
    screen.draw();
    screen.reload();
  }

  function listMore() {
    listing += MORE_LISTED;
    if (listing > entries.length && older) showWhole();
    else screen.draw();
  }

  function history() {
    if (!entries.length) {
      const way = h("a.button", { href: `#/planner${query({ ledger: ledger.name })}` }, "Plan an experiment");
      return h(
        "div.card",
        empty(
          "Nothing drawn yet",
          h("p.muted", "The first experiment with a primary metric opens this ledger."),
          way,
        ),
      );
    }
    const line = (entry) =>
      row(`entry ${entry.number}`, [
        [
          experimentLink(entry.experiment),
          h("small", `Entry ${count(entry.number)} · ${moment(entry.created_at)}`),
        ],
        badge(happening(entry, ledger)),
        [h("span.narrow", "level "), number(entry.alpha)],
        [h("span.narrow", "wealth "), `${number(entry.wealth_before)} → ${number(entry.wealth_after)}`],
      ]);
    const part = `The charts show the latest ${count(entries.length)} of ${count(entries.at(-1).number)} entries. `;
    return [
      charts(ledger, entries),
      older && h("p.muted", part, whole ? "Loading the rest…" : button("Show all", showWhole)),
      card(
        { title: "Latest entries", about: "Entries are only ever added." },
        table(
          "entries",
          ["Experiment", "Entry", "Level", "Wealth"],
          entries.slice(-listing).reverse().map(line),
        ),
        (listing < entries.length || older) && h("div", button("Show earlier entries", listMore)),
      ),
    ];
  }

  const standing = () => [
    card(
      {
        title: "Should be finalized",
        about: "These have a verdict or have reached their plan. A win pays back only once it is finalized.",
        tools: due.next && all("See all", "attention"),
      },
      due.items.length
        ? experimentTable(due.items, screen.stale)
        : h("p.muted", "Nothing is waiting to be finalized."),
    ),
    wins.items.length > 0 &&
      card({ title: "Latest wins", tools: all("See all", "win") }, experimentTable(wins.items, screen.stale)),
  ];

  function rules() {
    const teams = Object.entries(ledger.next_alpha_by_team ?? {});
    const team = ([name, level]) =>
      row(name, [name, percent(ledger.teams[name]), level === null ? "None left" : number(level)]);
    return card(
      { title: "Rules" },
      facts({
        Policy: ledger.policy,
        "Error rate": `${percent(ledger.alpha)} (${ledger.controls.toUpperCase()})`,
        "Starting wealth": number(ledger.initial ?? ledger.alpha),
        Pace: ledger.gamma ? "An explicit schedule" : ledger.pace && number(ledger.pace),
        Lag: ledger.lag > 0 && count(ledger.lag),
        Memory: ledger.memory && number(ledger.memory, 6),
        "Largest stake": count(ledger.max_stake),
        Weighted: ledger.weighted && "Yes, by each experiment's importance",
      }),
      teams.length > 0 && table("numbers", ["Team", "Share", "Next level"], teams.map(team)),
    );
  }

  return {
    title: `Ledger ${screen.name}`,
    get every() {
      return whole && older ? 100 : 5000;
    },
    async refresh(signal) {
      [ledger, due, wins] = await Promise.all([
        get(path, signal),
        listed({ due: true }, signal),
        get(`${path}/wins`, signal),
        latest(signal),
      ]);
    },
    view: () => [
      heading(
        ledger.name,
        ledger.preset ? `Preset: ${ledger.preset}` : "Custom rules",
        toolbar(
          linkButton("Its experiments", `#/experiments${query({ ledger: ledger.name })}`),
          linkButton("Report", `#/report${query({ ledger: ledger.name })}`),
          linkButton("Imported results", `#/imports/${ledger.name}`),
          may("admin") && !ledger.registered && button("Choose a preset", () => choosePreset(screen, ledger)),
          may("admin") &&
            button(ledger.review ? "Stop requiring review" : "Require review", () => switchReview(screen, ledger)),
        ),
      ),
      h(
        "section.card",
        { "aria-label": "Balance" },
        h("p.explanation", trust(ledger)),
        figures(
          ["Next level", nextLevel(ledger), "for the next experiment"],
          ["Wealth", number(ledger.wealth), "not yet drawn"],
          [found(ledger), count(ledger.discoveries), `of ${count(ledger.registered)} registered`],
          ["Spent", number(ledger.spent), "the sum of all levels"],
        ),
        ledger.next_alpha_reason && h("p.muted", sentence(ledger.next_alpha_reason)),
        ledger.review && h("p.muted", "A second person approves each draft before it draws a level."),
        more("The guarantee, exactly", h("p.muted", ledger.guarantee)),
      ),
      h("div.page", standing()),
      h("div.page", history()),
      rules(),
    ],
  };
}
