// The audit trail, newest first, with its filters and its export.

import { get, query } from "../api.js";
import { h } from "../dom.js";
import { downloadCsv } from "../download.js";
import { differences } from "../experiment/log.js";
import { date, clock, words } from "../format.js";
import { button, empty, heading, loading, row, table } from "../parts.js";
import { fromLocal } from "../typed.js";

const PAGE = 50;

export function auditPage(screen) {
  const { params } = screen;
  let answer;

  const filters = () => ({
    by: params.by?.trim(),
    subject: params.subject?.trim(),
    since: params.from && fromLocal(`${params.from}T00:00`),
    until: params.to && fromLocal(`${params.to}T24:00`),
  });

  function change(changes) {
    screen.choose({ cursor: undefined, ...changes });
    screen.reload();
  }

  const download = () => downloadCsv(screen, `audit/export${query(filters())}`, "audit.csv");

  const field = (name, label, attributes) =>
    h("input", {
      "aria-label": label,
      value: params[name],
      onchange: (event) => change({ [name]: event.target.value }),
      ...attributes,
    });
  const narrow = (name, value) => button(value, () => change({ [name]: value }), { class: "link" });

  const line = (entry) =>
    row(`entry ${entry.number}`, [
      [words(entry.action), differences(entry, Infinity)],
      narrow("subject", entry.subject),
      [narrow("by", entry.by), !entry.person && entry.token && h("small", "a company token")],
      [date(entry.at), h("small", clock(entry.at))],
    ]);

  function entries() {
    if (answer.question !== query(params)) return loading();
    if (!answer.items.length) return empty("No entry matches");
    return table("managed", ["What", "To", "Who", "When"], answer.items.map(line));
  }

  return {
    title: "Audit trail",
    async refresh(signal) {
      const [question, paging] = [query(params), { newest_first: true, limit: PAGE, cursor: params.cursor }];
      answer = { ...(await get(`audit${query({ ...filters(), ...paging })}`, signal)), question };
    },
    view: () => [
      heading("Audit trail", "Every change but events. Nobody can edit it.", button("Export as CSV", download)),
      h(
        "div.filters",
        { role: "search" },
        field("by", "Who", { type: "search", placeholder: "A person, or a token's name" }),
        field("subject", "Subject", { type: "search", placeholder: "experiments/checkout, or tokens" }),
        field("from", "From", { type: "date", class: "date" }),
        field("to", "To", { type: "date", class: "date" }),
      ),
      h("div.card", entries()),
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        params.cursor ? button("← Newest", () => change({})) : h("span"),
        answer.next && button("Older →", () => change({ cursor: answer.next })),
      ),
    ],
  };
}
