// Sends a file. The server first checks it without storing anything, so that its errors are seen by row.

import { ApiError, query, upload } from "../api.js";
import { dialogForm, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { fields, Form } from "../form.js";
import { count, date, number, plural, quoted, sentence } from "../format.js";
import { badge, bullets, button, icon, meter, note, row, table, toolbar } from "../parts.js";
import { access } from "../session.js";
import { blankFault, fromLocal, toLocal } from "../typed.js";

const TEXT = /\.(csv|tsv|tab|txt|json|ndjson|jsonl)$/i;
// Below this, packing a file takes longer than sending it.
const PACK_FROM = 4e6;
const SKIP = "Skip rows that were sent before";
// The server's advice on these errors names options of the API, for which this form has its own fields.
const BY_CODE = {
  key_reused: "this file was sent before, with another time or phase",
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
          h("strong", "Nothing was stored. Fix these, and choose the file again."),
          h("div.scroll", { tabindex: 0 }, bullets(errors.map(sentence))),
        )
      : note(
          "good",
          h("strong", `${plural(rows, "row")} ready to send`),
          split.length > 0 && h("p", `${split.join(", ")}.`),
        ),
  ];
}

export function addData(screen, e, dropped) {
  const path = `experiments/${e.id}`;
  const joins = e.feed === "events";
  const needsTime = !joins && Boolean(e.duration || e.feed === "snapshots");
  const takesTime =
    needsTime || (!joins && Boolean(e.min_duration || e.metrics.some((metric) => metric.window)));
  const phases = joins
    ? []
    : e.phases.map(({ phase, started_at }) => [String(phase), `Phase ${phase}, from ${date(started_at)}`]);

  openDialog(screen, "Add data", (dialog) => {
    let file, payload, preview, progress, checking;
    let { metrics } = e;
    const form = new Form(
      dialog,
      { phase: phases.at(-1)?.[0], as_of: "" },
      {
        faults: ({ as_of }) => ({ as_of: needsTime && blankFault(as_of, "Say when the file's data ends.") }),
        onChange: (name) => name !== "as_of" && check(file),
      },
    );
    const params = () => ({ phase: form.values.phase, on_repeat: form.values.skip && "skip" });
    const report = (doing, waiting) => (fraction) => {
      progress = { fraction, label: fraction < 1 ? `${doing} ${file.name}…` : waiting };
      dialog.draw();
    };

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
          needsTime && new Date(Math.max(Date.now(), Date.parse(e.starts ?? 0) || 0)).toISOString();
        const asked = `${path}/preview${query({ name: chosen.name, as_of, ...params() })}`;
        [payload, preview] = [body, (await upload(asked, body.content, { ...body, signal, onProgress })).data];
      } catch (error) {
        if (signal.aborted) return;
        if (error.status === 401) return screen.onRefused(error);
        form.refuse(plainly(error));
      }
      progress = undefined;
      dialog.draw();
    }

    async function act() {
      const as_of = fromLocal(form.values.as_of);
      // The key is the file's content, so the same rows never count twice, whatever the file is called.
      const key = `file-${preview.digest}${e.feed === "snapshots" ? `-${as_of}` : ""}`;
      const headers = { ...payload.headers, "Content-Type": preview.media_type, "Idempotency-Key": key };
      const onProgress = report("Sending", "Working out the results…");
      try {
        const to = `${path}/${preview.kind}${query({ as_of, ...params() })}`;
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
      check(event.target.files[0]);
      // So that choosing the same file again, once it is fixed, counts as a change.
      event.target.value = "";
    }

    const zone = () =>
      h(
        "label.drop",
        { class: file && "chosen" },
        h("input.unseen", { type: "file", "aria-label": "File", onchange: choose }),
        icon("file"),
        h("strong", file ? file.name : "Drop a file here, or choose one"),
        h("small", file ? "Drop or choose another" : "CSV, Excel, Parquet or JSON"),
      );

    /** Empty cells are an error until somebody has said what they mean, which can be done once. */
    function emptyCells() {
      const isEmpty = ({ column }) =>
        preview.columns.some(({ name, found, empty_cells }) => name === column && found && empty_cells);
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

    const questions = () =>
      fields(
        takesTime &&
          h(
            "div.line.wide",
            form.time("as_of", "The data runs up to", {
              hint: "The last moment that the file covers, in your time.",
            }),
            button("Now", () => form.set("as_of", toLocal(Date.now() + 999))),
          ),
        phases.length > 1 && form.choice("phase", "These users were assigned in", phases, { wide: true }),
        offersSkip() && form.check("skip", SKIP),
      );

    window.addEventListener("drop", (event) => check(event.dataTransfer.files[0]), { signal: dialog.signal });
    queueMicrotask(() => check(dropped));
    return () =>
      dialogForm(
        screen,
        form,
        { confirm: preview?.errors.length === 0 && "Send the file", act },
        h("p.muted", expectation(e)),
        zone(),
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
        file && questions(),
        preview?.columns.length > 0 && columnsTable(preview),
      );
  });
}
