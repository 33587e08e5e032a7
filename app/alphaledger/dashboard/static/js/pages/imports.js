// The past results that were imported into a ledger. An admin can import more, or delete them all.

import { remove } from "../actions/settings.js";
import { get, query, upload } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { count, date, lift, span, UNKNOWN } from "../format.js";
import { button, empty, heading, ledgerLink, row, table, toolbar } from "../parts.js";
import { may } from "../session.js";

const PAGE = 50;
const TYPING_MS = 150;
const SCALES = [
  ["absolute", "In the metric's own units, with a control_mean"],
  ["relative", "As shares of the control's mean: 0.02 is 2%"],
];

function importResults(screen, path) {
  ask(screen, {
    title: "Import past results",
    values: { scale: "absolute" },
    faults: ({ file }) => ({ form: !file && "Choose a file." }),
    body: (form) => [
      h(
        "p.muted",
        "One row for each result, with the columns id, estimate and standard_error. List every experiment, not only the wins.",
      ),
      h("input", {
        type: "file",
        "aria-label": "File",
        onchange: (event) => form.set("file", event.target.files[0]),
      }),
      fields(form.choice("scale", "The estimates are", SCALES, { wide: true })),
    ],
    confirm: "Import them",
    async act({ values: { file, scale } }) {
      const headers = { "Content-Encoding": /\.gz$/i.test(file.name) && "gzip" };
      const { data } = await upload(path + query({ scale, file: file.name }), file, {
        headers,
        onProgress() {},
      });
      const leftOut = data.registered_here + data.without_a_lift;
      const rest = leftOut
        ? ` Left out ${count(leftOut)} that have no lift or are on the ledger already.`
        : "";
      return `Added ${count(data.added)} and corrected ${count(data.corrected)}.${rest}`;
    },
  });
}

const line = (each) =>
  row(JSON.stringify([each.id, each.metric, each.variant]), [
    [h("strong", each.id), h("small", each.variant)],
    [each.metric ?? UNKNOWN, each.better === "lower" && h("small", "lower is better")],
    [lift(each.lift), h("small", span(each.interval))],
    each.ended ? date(each.ended) : UNKNOWN,
  ]);

export function importsPage(screen) {
  const path = `ledgers/${screen.name}/imports`;
  const { params } = screen;
  // The field keeps what is typed by itself; an answer that arrives meanwhile must not set it back.
  const firstSearch = params.q;
  let page, typing;

  function change(changes) {
    screen.choose({ cursor: undefined, ...changes });
    screen.reload();
  }

  function search(event) {
    clearTimeout(typing);
    typing = setTimeout(() => screen.signal.aborted || change({ q: event.target.value }), TYPING_MS);
  }

  function forget() {
    const consequence = "The ledger no longer learns from them. Experiments that have started don't change.";
    remove(screen, path, "Delete all imported results", consequence, "Delete them");
  }

  const view = () => [
    heading(
      "Imported results",
      ["Past experiments that ", ledgerLink(screen.name), " learns from. They draw and earn nothing."],
      may("admin") &&
        toolbar(
          page.items.length > 0 && button("Delete all", forget),
          button("Import a file", () => importResults(screen, path), { class: "primary" }),
        ),
    ),
    h(
      "div.filters",
      { role: "search" },
      h("input", {
        type: "search",
        placeholder: "Search by name, metric or treatment",
        "aria-label": "Search",
        value: firstSearch,
        oninput: search,
      }),
    ),
    h(
      "div.card",
      page.items.length
        ? table(
            "plain",
            ["Experiment", "Metric", "Change, with its 95% interval", "Ended"],
            page.items.map(line),
          )
        : empty(params.q ? "No imported result matches" : "Nothing has been imported"),
    ),
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      params.cursor && button("← Newer", () => change({ cursor: Math.max(0, params.cursor - PAGE) })),
      page.next && button("Older →", () => change({ cursor: page.next })),
    ),
  ];

  async function refresh(signal) {
    page = await get(path + query({ q: params.q, cursor: params.cursor, limit: PAGE }), signal);
  }

  return { title: "Imported results", refresh, view };
}
