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

function howTo(screen, sampleTime) {
  const address = new URL(".", location).href.slice(0, -1);
  const order = { unit: "u1", event: "order", time: sampleTime, id: "order-71", total: 34.5 };
  const seen = { unit: "u1", variant: "VARIANT", time: sampleTime };
  const request = (path, body) =>
    code(`curl ${address}/${path} -H "Authorization: Bearer TOKEN" \\\n  --json '${JSON.stringify(body)}'`);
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
        h("p.muted", "Use this as the host, and the token as the write key. In a browser, also set it as cdnURL (Segment) or configUrl (RudderStack)."),
        code(address),
      ),
      h(
        "div.stack",
        h("h3", "From your own code"),
        h("p.muted", "Say when a user sees a variant. This is an exposure."),
        request("experiments/EXPERIMENT/exposures", seen),
        h("p.muted", "Then send what users do. An id keeps a retry from counting twice."),
        request("events", order),
      ),
    ),
  );
}

export function eventsPage(screen) {
  let arrivals;
  const opened = `${new Date().toISOString().slice(0, 19)}Z`;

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
      card(
        { title: "Exposures", about: "Each time that a user saw a variant." },
        exposures.length
          ? table("plain", ["Experiment", "Variant", "Count", "Last received"], exposures.map(exposure))
          : h("p.muted", "No running experiment takes its data from events, so none takes exposures."),
      ),
      howTo(screen, opened),
    ];
  }

  return {
    title: "Events",
    every: 3000,
    refresh: async (signal) => (arrivals = await get("events", signal)),
    view,
  };
}
