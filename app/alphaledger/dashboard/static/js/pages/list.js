// The experiments: first those that need somebody today, then all, searched and paged by the server.

import { get, query } from "../api.js";
import { h } from "../dom.js";
import { highlight } from "../experiment/hero.js";
import { share } from "../experiment/state.js";
import { ago, compact, count, UNKNOWN, words } from "../format.js";
import {
  badge,
  button,
  card,
  chooser,
  empty,
  experimentLink,
  heading,
  linkButton,
  loading,
  meter,
  note,
  row,
  table,
} from "../parts.js";
import { access, may } from "../session.js";
import { isRollout, UNCONFIRMED } from "../verdict.js";
import { welcome } from "./welcome.js";

const PAGE = 25;
const MOST_URGENT = 5;
const TYPING_MS = 150;
const NARROWING = ["ledger", "team", "tag", "metric"];
// Every other value of `show` is a badge.
const GROUPS = {
  all: "All experiments",
  mine: "Mine",
  attention: "Needs attention",
  unfinished: "Still running",
  finalized: "Finalized",
};
const FILTERS = {
  all: {},
  mine: { mine: true },
  unfinished: { status: "running" },
  finalized: { status: "finalized" },
};

const badges = (e, stale) =>
  h("span.badges", (stale || !e.headline ? [UNCONFIRMED] : e.headline.badges).map(badge));

function results(e) {
  const { highlights = [], more_highlights } = e.headline ?? {};
  if (e.feed === "external") return h("small", "analysed elsewhere");
  if (!highlights.length) return h("small", isRollout(e) ? "safe rollout" : UNKNOWN);
  return h(
    "ul.results",
    highlights.map((each) => highlight(e, each)),
    more_highlights > 0 && h("li", h("small", `and ${count(more_highlights)} more`)),
    e.headline.cautions.length > 0 && h("li", h("small", e.headline.cautions[0])),
  );
}

function progress(e) {
  const units = e.units > 0 && `${compact(e.units)} units${e.progress ? ` · ${share(e.progress)}` : ""}`;
  return [
    e.progress && e.status === "running" && meter(e.progress.fraction, "Progress toward the plan"),
    h("small", units),
    h("small", `${e.finalized_at ? "finalized" : "changed"} ${ago(e.finalized_at ?? e.updated_at)}`),
  ];
}

export function experimentTable(experiments, stale) {
  const draw = (e) =>
    row(e.id, [
      [experimentLink(e.id), h("small.clipped", e.description ?? e.hypothesis)],
      badges(e, stale),
      results(e),
      progress(e),
    ]);
  return table("experiments", ["Experiment", "Verdict", "Results", "Progress"], experiments.map(draw));
}

const who = (e) => e.headline.who && h("small", `Who: ${e.headline.who}.`);
const listed = (filters, signal) => get(`experiments${query({ ...filters, brief: true })}`, signal);

/** The first few that need attention, by how urgent their badges are. */
async function mostUrgent({ items }, ledger, signal) {
  const present = items.filter((each) => each.needs_attention && each.count);
  const enough = present.findIndex((each) => each.count >= MOST_URGENT);
  const asked = present.slice(0, enough < 0 ? undefined : enough + 1);
  const pages = await Promise.all(
    asked.map(({ name }) => listed({ badge: name, ledger, limit: MOST_URGENT }, signal)),
  );
  return [...new Map(pages.flatMap((page) => page.items).map((e) => [e.id, e])).values()].slice(
    0,
    MOST_URGENT,
  );
}

export function listPage(screen) {
  const { params } = screen;
  let answer, counts, typing;

  const question = () => query(params);
  // What needs attention stays above a search or a badge, so that the field does not jump away under the hand.
  // A link that comes with one opens on its matches instead.
  const isNarrowed = () => Boolean(params.q || (params.show ?? "all") !== "all");
  const isShared = isNarrowed();
  const isWhole = () =>
    !(isShared && isNarrowed()) && !["cursor", "team", "tag", "metric"].some((name) => params[name]);
  // The cursors of the newer pages stay with the browser's history, so that Back finds them.
  const earlier = () => history.state?.earlier ?? [];

  function change(changes, cursors = []) {
    history.replaceState({ ...history.state, earlier: cursors }, "");
    screen.choose({ cursor: undefined, ...changes });
    screen.reload();
  }

  function reveal(show) {
    change({ show });
    screen.root.querySelector(".filters select").focus();
  }

  function search(event) {
    clearTimeout(typing);
    typing = setTimeout(() => screen.signal.aborted || change({ q: event.target.value }), TYPING_MS);
  }

  function turn(label, possible, cursor, cursors) {
    const onclick = () => {
      if (!possible) return;
      change({ cursor }, cursors);
      window.scrollTo(0, 0);
    };
    // Not `disabled`, which would drop the keyboard's focus on the last page.
    return button(label, onclick, { "aria-disabled": String(!possible), "data-repeats": true });
  }

  function today({ urgent }) {
    if (!counts.need_attention)
      return note(
        "good",
        h("strong", "Nothing needs you today."),
        " No experiment is ready, doing harm or broken.",
      );
    const chip = (each) =>
      button(badge({ ...each, label: `${each.label}: ${count(each.count)}` }), () => reveal(each.name), {
        class: "chip",
        title: each.meaning,
      });
    const item = (e) =>
      h(
        "li",
        { key: e.id },
        h("div", experimentLink(e.id)),
        badges(e, false),
        h("div", h("strong", e.headline.title), h("small", e.headline.next_step), who(e)),
      );
    return card(
      {
        title: "Needs you today",
        tools: counts.items.filter((each) => each.needs_attention && each.count).map(chip),
      },
      h("ul.today", urgent.map(item)),
      counts.need_attention > urgent.length &&
        h(
          "div",
          button(`See all ${count(counts.need_attention)}`, () => reveal("attention"), {
            class: "link",
          }),
        ),
    );
  }

  function filters() {
    const inUse = counts.items.filter((each) => each.count || each.name === params.show);
    const groups = Object.entries(GROUPS).filter(([name]) => name !== "mine" || access().person);
    const options = [...groups, ...inUse.map((each) => [each.name, each.label])];
    const narrowing = (name) =>
      params[name] &&
      button([`${words(name)}: ${params[name]} ×`, h("span.unseen", " remove")], () =>
        change({ [name]: undefined }),
      );
    const attributes = {
      type: "search",
      placeholder: "Search by name, metric, treatment, owner or tag",
      "aria-label": "Search",
    };
    return h(
      "div.filters",
      { role: "search", key: "filters" },
      h("input", { ...attributes, value: firstSearch, oninput: search }),
      chooser("Show", options, params.show ?? "all", (show) => change({ show })),
      NARROWING.map(narrowing),
    );
  }

  function rows({ items }) {
    if (items.length) return experimentTable(items, screen.stale);
    return empty(
      "No experiment matches",
      h("p.muted", "Search looks at the name, description, metrics, treatments, owner, team and tags."),
    );
  }

  function view() {
    const title = heading(
      "Experiments",
      null,
      linkButton(may("write") ? "New experiment" : "Plan an experiment", "#/planner", "primary"),
    );
    if (!counts.total && !params.ledger) return [title, welcome()];
    // Rows are only ever shown under the question that they answer.
    const page = answer.question === question() ? answer : undefined;
    const meaning = counts.items.find((each) => each.name === params.show)?.meaning;
    const lacking = screen.error
      ? empty(
          "This list could not be loaded",
          button("Try again", () => screen.reload()),
        )
      : loading();
    return [
      title,
      isWhole() && answer.urgent && answer.ledger === params.ledger && !screen.stale && today(answer),
      filters(),
      meaning && h("p.muted", meaning),
      h("div.card.flush", page ? rows(page) : lacking),
      (params.cursor || page?.next) &&
        h(
          "nav.pager",
          { "aria-label": "Pages" },
          turn("← Newer", Boolean(params.cursor), earlier().at(-1), earlier().slice(0, -1)),
          turn("Older →", Boolean(page?.next), page?.next, [...earlier(), params.cursor]),
        ),
    ];
  }

  async function refresh(signal) {
    const [asked, whole, { q, ledger, team, tag, metric, cursor, show = "all" }] = [
      question(),
      isWhole(),
      params,
    ];
    const counting = get(`badges${query({ ledger })}`, signal);
    const shown = async () => {
      if (show === "attention")
        return {
          badge: (await counting).items.filter((each) => each.needs_attention).map((each) => each.name),
        };
      return FILTERS[show] ?? { badge: show };
    };
    const [found, page, urgent] = await Promise.all([
      counting,
      shown().then((filter) =>
        listed({ q: q?.trim(), ledger, team, tag, metric, cursor, ...filter, limit: PAGE }, signal),
      ),
      whole && counting.then((all) => mostUrgent(all, ledger, signal)),
    ]);
    [counts, answer] = [found, { ...page, urgent, ledger, question: asked }];
  }

  // The field keeps what is typed by itself; an answer that arrives meanwhile must not set it back.
  const firstSearch = params.q;
  return { title: "Experiments", every: 4000, refresh, view };
}
