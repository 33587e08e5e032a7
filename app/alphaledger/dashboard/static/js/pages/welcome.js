// What an empty install shows: the steps to a first result, and the ways to get data in.

import { h } from "../dom.js";
import { card, code, linkButton } from "../parts.js";
import { may } from "../session.js";

const step = (title, text) => h("li", h("strong", title), h("p.muted", text));

export const welcome = () => [
  card(
    { title: "No experiments yet", about: "Three steps lead from an idea to a decision." },
    h(
      "ol.steps",
      step("Design it", "Name the variants and the metrics. The planner says how long it will take."),
      step("Send its data", "As often as you like: looking early does no harm."),
      step("Decide", "This page tells you when to ship and when to stop."),
    ),
    h("div", linkButton(may("write") ? "Design the first one" : "Try the planner", "#/planner")),
  ),
  h(
    "div.columns",
    card(
      {
        title: "From a file",
        about:
          "The quickest start. Drop a CSV or Excel file on an experiment's page, with one row for each user.",
      },
      code("unit,variant,purchased\nu1,control,0\nu2,treatment,1"),
    ),
    card(
      {
        title: "From your product",
        about:
          "Send events as they happen, or point Segment or RudderStack here. Results then keep themselves current.",
      },
      h("div", linkButton("Set up events", "#/events")),
    ),
    card(
      {
        title: "From your warehouse",
        about: "The rows stay where they are, and only totals are sent. An analyst sets this up once.",
      },
      code("alphaledger sync --help"),
    ),
  ),
];
