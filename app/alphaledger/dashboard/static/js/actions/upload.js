// Sends a file. The server first checks it without storing anything, so that its errors are seen by row.

import { ApiError, query, upload } from "../api.js";
import { dialogForm, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { fields, Form } from "../form.js";
import { count, number, plural, quoted, sentence } from "../format.js";
import { announce } from "../notices.js";
import { badge, bullets, button, icon, meter, note, plain, row, table, toolbar } from "../parts.js";
import { access } from "../session.js";
import { editMetrics } from "./metrics.js";
import { splitStart, splitText } from "./split.js";
import { blankFault, fromLocal, toLocal } from "../typed.js";

const TEXT = /\.(csv|tsv|tab|txt|json|ndjson|jsonl)$/i;
// Below this, packing a file takes longer than sending it.
const PACK_FROM = 4e6;
const SKIP = "Skip rows that were sent before";
// The server's advice on these errors names options of the API, for which this form has its own fields.
const BY_CODE = {
  key_reused: "this file was sent before, with other answers to the questions below",
  phase_unknown:
    "the split has changed, and it is not clear under which one these users came. Say when the data ends. If that is not enough, choose the column with each user's first time (a date alone does not tell on the day of the change), or send a file for each split",
  unit_repeated: `some rows are exact copies, in this file or of an earlier one. To go on, tick “${SKIP}”`,
};
const megabytes = (size) => `${number(size / 1e6)} MB`;

/** The `{content, headers}` of the request that sends a file. */
async function packed(file) {
  const pack = TEXT.test(file.name) && file.size > PACK_FROM;
  const content = pack
    ? await new Response(file.stream().pipeThrough(new CompressionStream("gzip"))).blob()
    : file;
  if (content.size > access().max_body_bytes) {
    const limit = megabytes(access().max_body_bytes);
    throw new ApiError(
      413,
      `the browser can send ${limit} at most. Send this file with “alphaledger ingest”, which takes any size`,
    );
  }
  return { content, headers: { "Content-Encoding": (pack || /\.gz$/i.test(file.name)) && "gzip" } };
}

const plainly = (error) => Object.assign(error, { message: BY_CODE[error.code] ?? error.message });

function expectation(e) {
  if (e.feed === "events")
    return "One row each time a user saw a variant, with the columns unit, variant and time.";
  const names = [e.columns.unit, e.columns.variant, ...new Set(e.metrics.map((metric) => metric.column))];
  const who = e.feed === "snapshots" ? "every user so far" : "each new user";
  return `One row for ${who}, with the columns ${names.filter(Boolean).slice(0, 12).join(", ")}.`;
}

function columnsTable({ columns }) {
  const line = ({ name, use, found, examples }) =>
    row(
      name,
      [
        [h("strong", name), h("small", use ?? "not used")],
        found
          ? h("span.clipped", examples.map((cell) => cell ?? "–").join(" · "))
          : badge({ tone: "bad", label: "Missing or empty" }),
      ],
      { class: !use && "unused" },
    );
  return h("div.scroll", { tabindex: 0 }, table("preview", ["Column", "First rows"], columns.map(line)));
}

const differsFromDesign = ({ columns, variants }, e) =>
  columns.some(({ found }) => !found) || Object.keys(variants).some((name) => !e.variants.includes(name));

function findings(preview) {
  const { rows, variants, code } = preview;
  const errors = BY_CODE[code] ? [BY_CODE[code]] : preview.errors;
  const split = Object.entries(variants).map(([name, size]) => `${count(size)} in ${name}`);
  return [
    errors.length
      ? note(
          "bad",
          h(
            "strong",
            BY_CODE[code] || code === "missing_columns"
              ? "Nothing was stored yet."
              : "Nothing was stored. Fix these, and choose the file again.",
          ),
          h("div.scroll", { tabindex: 0 }, bullets(errors.map(sentence))),
        )
      : note(
          "good",
          h("strong", `${plural(rows, "row")} ready to send`),
          split.length > 0 && h("p", `${split.join(", ")}.`),
        ),
  ];
}

/** Several `dropped` files are checked and sent one after another. */
export function addData(screen, e, dropped = []) {
  const path = `experiments/${e.id}`;
  const joins = e.feed === "events";
  const hasRamp = !joins && e.phases.length > 1;
  const needsTime = hasRamp || (!joins && Boolean(e.duration || e.feed === "snapshots"));
  const takesTime =
    needsTime || (!joins && Boolean(e.min_duration || e.metrics.some((metric) => metric.window)));
  const splits = e.phases.map((each) => [
    String(each.phase),
    `${splitText(each.weights)}, from ${splitStart(each.started_at)}`,
  ]);

  openDialog(screen, "Add data", (dialog) => {
    let file, payload, preview, progress, checking;
    let { metrics } = e;
    let waiting = [];
    const form = new Form(
      dialog,
      { as_of: "", columns: [] },
      {
        faults: ({ as_of }) => ({ as_of: needsTime && blankFault(as_of, "Say when the file's data ends.") }),
        onChange: (name) => (name !== "as_of" || hasRamp) && check(file),
      },
    );
    function params() {
      const { phase, time, skip, columns } = form.values;
      const headers = columns.filter(({ header }) => header).map(({ name, header }) => [name, header]);
      const renamed = headers.length > 0 && JSON.stringify(Object.fromEntries(headers));
      return { name: file.name, phase, time, on_repeat: skip && "skip", columns: renamed };
    }
    const report = (doing, afterwards) => (fraction) => {
      progress = { fraction, label: fraction < 1 ? `${doing} ${file.name}…` : afterwards };
      dialog.draw();
    };

    /** Starts on the first of these files. What was said about the last file's columns does not hold for it. */
    function take([first, ...others]) {
      if (!first) return;
      if (form.busy) return waiting.push(first, ...others);
      if (others.length) waiting = others;
      Object.assign(form.values, { columns: [], phase: "", time: "" });
      check(first);
    }

    async function check(chosen) {
      if (!chosen || form.busy) return;
      checking?.abort();
      const signal = AbortSignal.any([dialog.signal, (checking = new AbortController()).signal]);
      [file, preview, form.refusal] = [chosen, undefined, undefined];
      const onProgress = report("Reading", "Checking the rows…");
      onProgress(0);
      try {
        const body = await packed(chosen);
        signal.throwIfAborted();
        const as_of =
          (hasRamp && fromLocal(form.values.as_of)) ||
          (needsTime && new Date(Math.max(Date.now(), Date.parse(e.starts ?? 0) || 0)).toISOString());
        const asked = `${path}/preview${query({ as_of, ...params() })}`;
        [payload, preview] = [
          body,
          (await upload(asked, body.content, { ...body, signal, onProgress })).data,
        ];
        const { columns } = form.values;
        for (const { name, found } of preview.kind === "observations" ? preview.columns : [])
          if (!found && !columns.some((each) => each.name === name)) columns.push({ name, header: "" });
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 401) return screen.onRefused(error);
        form.refuse(plainly(error));
      }
      progress = undefined;
      dialog.draw();
    }

    async function act() {
      const notice = await send();
      if (!waiting.length) return notice;
      announce(`${file.name}: ${notice}`);
      screen.reload();
      [preview, form.values.as_of] = [undefined, ""];
      setTimeout(() => take(waiting.splice(0)));
    }

    async function send() {
      const as_of = fromLocal(form.values.as_of);
      // The key is the file's content, so the same rows never count twice, whatever the file is called.
      const key = `file-${preview.digest}${e.feed === "snapshots" ? `-${as_of}` : ""}`;
      const headers = { ...payload.headers, "Content-Type": preview.media_type, "Idempotency-Key": key };
      const onProgress = report("Sending", "Working out the results…");
      try {
        const to = `${path}/${preview.kind}${joins ? "" : query({ as_of, ...params() })}`;
        const { data, status } = await upload(to, payload.content, { headers, onProgress });
        if (status === 200) return "This file was sent before, so nothing changed.";
        return `Added ${plural(data.rows ?? data.stored, "row")}${data.skipped ? `, and skipped ${count(data.skipped)} that were sent before` : ""}.`;
      } catch (error) {
        throw plainly(error);
      } finally {
        progress = undefined;
      }
    }

    function choose(event) {
      take(event.target.files);
      // So that choosing the same file again, once it is fixed, counts as a change.
      event.target.value = "";
    }

    const zone = () =>
      h(
        "label.drop",
        { class: file && "chosen" },
        h("input.unseen", { type: "file", multiple: true, "aria-label": "File", onchange: choose }),
        icon("file"),
        h("strong", file ? file.name : "Drop a file here, or choose one"),
        h("small", file ? "Drop or choose another" : "CSV, Excel, Parquet or JSON"),
      );

    /** Empty cells are an error until somebody has said what they mean, which can be done once. */
    function emptyCells() {
      const headerOf = (column) => form.values.columns.find(({ name }) => name === column)?.header || column;
      const isEmpty = ({ column }) =>
        preview.columns.some((each) => each.name === headerOf(column) && each.found && each.empty_cells);
      const metric = metrics.find((each) => !each.missing && isEmpty(each));
      if (!metric) return null;
      const settle = (missing) => async () => {
        // Before any data, a change of the metrics replaces them all.
        const changed = metrics.map((each) =>
          each.column === metric.column && !each.missing ? { ...each, missing } : each,
        );
        try {
          ({ metrics } = await form.write("PATCH", path, { metrics: changed }));
          check(file);
        } catch (error) {
          form.refuse(error);
          dialog.draw();
        }
      };
      return note(
        "info",
        h(
          "p",
          `What does an empty cell in ${quoted(metric.column)} mean? The answer holds for the whole experiment.`,
        ),
        toolbar(button("It is 0", settle("zero")), button("It is unknown: leave it out", settle("skip"))),
      );
    }

    const offersSkip = () =>
      (e.feed === "batches" && e.columns.unit) || form.values.skip || preview?.code === "unit_repeated";

    /** A choice among the file's columns that nothing else reads. */
    function columnChoice(name, label, none, options) {
      const unused = preview?.columns.filter(({ use }) => !use).map((column) => column.name) ?? [];
      const names = [form.get(name), ...unused].filter(Boolean);
      return (
        names.length > 0 && form.choice(name, label, [["", none], ...plain([...new Set(names)])], options)
      );
    }

    const questions = () =>
      fields(
        form.values.columns.map(({ name }, index) =>
          columnChoice(`columns.${index}.header`, `Which column holds ${quoted(name)}?`, "Choose…"),
        ),
        takesTime &&
          h(
            "div.line.wide",
            form.time("as_of", "The data runs up to", {
              hint: "The last moment that the file covers, in your time.",
            }),
            button("Now", () => form.set("as_of", toLocal(Date.now() + 999))),
          ),
        hasRamp &&
          columnChoice("time", "Column with each user's first time", "There is none", {
            hint: "It tells exactly under which split each one came.",
          }),
        (preview?.code === "phase_unknown" || form.values.phase) &&
          form.choice(
            "phase",
            form.values.time ? "Users dated the day of the change all came under" : "Its new users all came under",
            [["", "Go by the dates"], ...splits],
          ),
        offersSkip() && form.check("skip", SKIP),
      );

    function takeDrop(event) {
      event.preventDefault();
      take(event.dataTransfer.files);
    }
    document.addEventListener("drop", takeDrop, { signal: dialog.signal, capture: true });
    const files = [...dropped];
    queueMicrotask(() => take(files));
    return () =>
      dialogForm(
        screen,
        form,
        { confirm: preview?.errors.length === 0 && "Send the file", act },
        h("p.muted", expectation(e)),
        zone(),
        waiting.length > 0 &&
          h(
            "p.muted",
            `Next: ${waiting.map(({ name }) => name).join(", ")}. `,
            button("Skip this file", () => take(waiting.splice(0)), { class: "link" }),
          ),
        h(
          "div.stack",
          { role: "status" },
          progress && [meter(progress.fraction, "Upload"), h("small", progress.label)],
          preview && findings(preview),
        ),
        preview && emptyCells(),
        !e.units &&
          preview?.errors.length > 0 &&
          differsFromDesign(preview, e) &&
          h(
            "p.muted",
            "If the file is right, ",
            h("a", { href: `#/planner/${e.id}` }, "edit the design"),
            " to match it.",
          ),
        preview?.errors.length > 0 &&
          !joins &&
          !BY_CODE[preview.code] &&
          h(
            "p.muted",
            "If a metric has the wrong type or is not needed, ",
            button("edit the metrics", () => editMetrics(screen, { ...e, metrics }), { class: "link" }),
            ".",
          ),
        file && questions(),
        preview?.columns.length > 0 && columnsTable(preview),
      );
  });
}
