// What is arriving: events, exposures, and the reasons why some were refused.

import { get } from "../api.js";
import { h } from "../dom.js";
import { ago, count, moment, plural, sentence, UNKNOWN } from "../format.js";
import { badge, button, card, code, experimentLink, heading, note, row, table } from "../parts.js";
import { mayEverywhere } from "../session.js";
import { issueToken } from "./settings.js";

const MOST_LINKS = 3;

const latest = ({ last_received, last_time }) =>
  last_received ? [ago(last_received), h("small", `the latest happened ${moment(last_time)}`)] : UNKNOWN;

function usedBy(ids) {
  if (!ids.length) return h("small", "no running experiment");
  return [
    ids.slice(0, MOST_LINKS).map((id) => h("div", experimentLink(id))),
    ids.length > MOST_LINKS && h("small", `and ${count(ids.length - MOST_LINKS)} more`),
  ];
}

const event = (each) =>
  row(each.event, [
    h("strong", each.event),
    each.count ? count(each.count) : badge({ tone: "warn", label: "Never came" }),
    latest(each),
    usedBy(each.experiments),
  ]);

const exposure = (each) =>
  row(`${each.experiment} ${each.variant}`, [
    experimentLink(each.experiment),
    each.variant,
    count(each.count),
    latest(each),
  ]);

const refusal = (each) =>
  note(
    "warn",
    h("p", sentence(each.reason)),
    h("small", `${plural(each.count, "time")}, last ${ago(each.last_received)}`),
  );

function howTo(screen) {
  const address = new URL(".", location).href.slice(0, -1);
  const request = `curl ${address}/events -H "Authorization: Bearer TOKEN" \\\n  --json '{"unit": "u1", "event": "order", "time": "${new Date().toISOString().slice(0, 10)}", "total": 34.5}'`;
  return card(
    {
      title: "How to send events",
      about: "The sender needs a token with the scope “events”, which reads nothing.",
      tools: mayEverywhere("admin") && button("New token", () => issueToken(screen, [], "events")),
    },
    h(
      "div.columns",
      h(
        "div.stack",
        h("h3", "With Segment or RudderStack"),
        h("p.muted", "Use this as the host, and the token as the write key."),
        code(address),
      ),
      h(
        "div.stack",
        h("h3", "From your own code"),
        h("p.muted", "One event, or a table of them."),
        code(request),
      ),
    ),
  );
}

export function eventsPage(screen) {
  let arrivals;

  function view() {
    const { events, exposures, refusals } = arrivals;
    return [
      heading("Events", "What your product has sent. Every experiment shares the events."),
      refusals.length > 0 &&
        card(
          { title: "Refused", about: "These were not stored." },
          h("div.stack.scroll", { tabindex: 0 }, refusals.map(refusal)),
        ),
      card(
        { title: "Arriving events" },
        events.length
          ? table("plain", ["Event", "Count", "Last received", "Counted by"], events.map(event))
          : h("p.muted", "None has come yet. The first appears here within seconds."),
      ),
      exposures.length > 0 &&
        card(
          { title: "Exposures", about: "Each time that a user saw a variant." },
          table("plain", ["Experiment", "Variant", "Count", "Last received"], exposures.map(exposure)),
        ),
      howTo(screen),
    ];
  }

  return {
    title: "Events",
    every: 3000,
    refresh: async (signal) => (arrivals = await get("events", signal)),
    view,
  };
}
