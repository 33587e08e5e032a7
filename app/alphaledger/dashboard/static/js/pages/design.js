// Designs an experiment, or edits one that has no data yet, with the plan beside it.

import { saveChanges } from "../actions/amend.js";
import { ApiError, everything, get, request } from "../api.js";
import { answer } from "../design/answer.js";
import { assignmentSection } from "../design/assignment.js";
import * as sections from "../design/sections.js";
import {
  changesOf,
  designOf,
  draftValues,
  fieldFor,
  newValues,
  planOf,
  statedDesign,
  unreadableNumbers,
} from "../design/values.js";
import { offerText } from "../dialog.js";
import { h } from "../dom.js";
import { saveAssumptions } from "../experiment/review.js";
import { Form } from "../form.js";
import { quoted, sentence } from "../format.js";
import { announce } from "../notices.js";
import { button, heading, note } from "../parts.js";
import { access, may } from "../session.js";

const TYPING_MS = 250;
const FIX = "Fix the fields that are marked, and the plan appears here.";
const NULL_IS_A_CHOICE = ["ledger", "futility", "min_duration"];

/** The values in a shared link, if they are whole. */
function shared(text, blank, library) {
  try {
    const values = { ...blank, ...JSON.parse(text) };
    unreadableNumbers(values, library);
    designOf(values);
    return values;
  } catch {
    return blank;
  }
}

const withEtag = (answered) => answered.then(({ data, etag }) => ({ ...data, etag }));

export function designPage(screen) {
  let ledgers, library, draft, original, api, form, planned, asking, typing;

  const { follows } = screen.params;
  const ledgerOf = (values) => ledgers.find((each) => each.name === values.ledger);
  const started = () => draft?.status === "running";
  const ledger = () => ledgerOf(form.values);
  const wanted = () =>
    Object.keys(form.faults).length ? { lacking: FIX } : planOf(form.values, library, ledger(), whole);
  // Whatever another experiment does to the ledger changes the level, and so the plan.
  const key = () => JSON.stringify([wanted().question, ledger(), library.map((each) => each.version)]);

  async function plan() {
    const [asked, { question, unsized }] = [key(), wanted()];
    if (!question || asking?.key === asked || (planned?.key === asked && !planned.error?.passing)) return;
    asking?.abort();
    const mine = (asking = Object.assign(new AbortController(), { key: asked }));
    const signal = AbortSignal.any([screen.signal, mine.signal]);
    try {
      planned = {
        key: asked,
        question,
        unsized,
        plan: (await request("plan", { body: question, signal })).data,
      };
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return screen.onRefused(error);
      planned = { key: asked, error };
    }
    asking = undefined;
    screen.draw();
  }

  function onChange() {
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (screen.signal.aborted) return;
      if (!draft) screen.choose({ ledger: undefined, design: JSON.stringify(form.values) });
      plan();
    }, TYPING_MS);
  }

  /** The planner's refusal of the form as it is now, unless it only asks for what is known to be `lacking`. */
  function refusal() {
    const error = planned?.key === key() ? planned.error : undefined;
    return error?.code === "cannot_plan" && wanted().lacking ? undefined : error;
  }

  function result() {
    const [{ lacking }, current, error] = [wanted(), planned?.key === key(), refusal()];
    if (screen.stale) return h("p.muted", "The plan is back as soon as the server answers.");
    if (error) {
      const { byField, message } = form.place(error);
      if (!message && error.code !== "cannot_plan") return h("p.muted", FIX);
      const retry = error.passing && button("Try again", plan, { class: "link" });
      return note("warn", message ? sentence(message) : Object.values(byField)[0], " ", retry);
    }
    if (lacking) return h("p.muted", lacking);
    if (!planned?.plan) return h("p.loading", "Calculating…");
    return h(
      "div.page",
      { "aria-busy": String(!current) },
      answer(planned, (days) => form.set("days", String(days))),
    );
  }

  /** Only what the form has changed, so that the rest of a draft, or of a rerun's original, stays as it is. */
  function changes(design) {
    const stored = draft || original;
    const values = draftValues(stored);
    return changesOf(design, designOf(values, ledgerOf(values)), stored);
  }

  /** The form's design with all else that the draft or the original states. */
  function whole(design) {
    const stored = draft || original;
    if (!stored) return design;
    const { draft: _, ...stated } = statedDesign(stored, api.components.schemas.Design);
    return { ...design, ...stated, ...changes(design), ...(!draft && { follows }) };
  }

  /** Names the parts of the design that no field of the form shows. */
  function unshown() {
    const design = designOf(form.values, ledger());
    const { follows: _, columns, ...all } = whole(design);
    const kept = Object.entries({ ...columns, ...all }).filter(
      ([field, value]) => value !== null && !(field in design || field in design.columns),
    );
    const shown = ([field, value]) => (typeof value === "object" ? field : `${field}: ${value}`);
    return kept.length > 0 && note("info", `Also kept as it is: ${kept.map(shown).join("; ")}.`);
  }

  async function save() {
    const design = designOf(form.values, ledger());
    if (draft) await saveChanges(form, draft, changes(design));
    else {
      await form.write("POST", "experiments", { ...whole(design), draft: true }).catch((error) => {
        if (error.code !== "id_taken") throw error;
        throw new ApiError(409, "another experiment has this name", { field: "id" });
      });
    }
    const { question, lacking } = wanted();
    if (ledger()?.review && !started() && !lacking) await saveAssumptions(form, design.id, question);
    announce(`${started() ? "The design of" : "The draft"} ${quoted(design.id)} is saved.`);
    location.hash = `#/experiments/${design.id}`;
  }

  async function asFile() {
    const design = whole(designOf(form.values, ledger()));
    // The planner checks a design and stores nothing. A file needs no plan.
    await request("plan", { body: { ...design, baseline: {} } }).catch((error) => {
      if (error.code !== "cannot_plan") throw error;
    });
    const stated = Object.entries(design).filter(
      ([field, value]) => NULL_IS_A_CHOICE.includes(field) || (value !== null && value.length !== 0),
    );
    const about = "Save this as design.json, and run: alphaledger register design.json";
    offerText(screen, "The design as a file", about, JSON.stringify(Object.fromEntries(stated), null, 2));
  }

  function view() {
    // A stored design opens without its planning figures, which is no fault until the plan is wanted.
    const empty = (typing && wanted().empty) || [];
    form.remarks = {
      ...Object.fromEntries(empty.map((name) => [name, "The plan needs this."])),
      ...(refusal() && form.place(refusal()).byField),
    };
    return [
      heading(
        draft ? `Edit ${draft.id}` : original ? `Run ${follows} again` : "Plan an experiment",
        started()
          ? "Until data comes, all but its ledger, team and stake can change. It keeps the level that it drew."
          : "Nothing is drawn from the ledger until you start it.",
      ),
      h(
        "form.planner",
        { novalidate: true, onsubmit: (event) => event.preventDefault() },
        h(
          "div.page",
          sections.idea(form, !draft),
          sections.variants(form),
          sections.metrics(form, library),
          sections.size(form),
          sections.data(form, ledgers, ledger(), access().ledgers === null),
          assignmentSection(form),
          unshown(),
        ),
        h(
          "aside.page",
          h(
            "div.tools",
            may("write") &&
              form.button(started() ? "Save" : "Save as a draft", {
                class: "primary",
                type: "button",
                onclick: (event) => form.submit(event, save),
              }),
            button("Copy as a file", (event) => form.submit(event, asFile)),
          ),
          !may("write") &&
            h("small", "Your token only reads. To have this started, share the page's address."),
          form.alert(),
          h(
            "section.card",
            { "aria-label": "Plan" },
            h("h2", "Plan"),
            h("div", { "aria-live": "polite" }, result()),
          ),
        ),
      ),
    ];
  }

  async function refresh(signal) {
    [ledgers, library, draft, original, api] = await Promise.all([
      everything("ledgers", signal),
      everything("library", signal),
      draft ?? (screen.name && withEtag(request(`experiments/${screen.name}`, { signal }))),
      original ?? (follows && get(`experiments/${encodeURIComponent(follows)}`, signal)),
      api ?? ((screen.name || follows) && get("openapi.json", signal)),
    ]);
    if (draft && (draft.units || draft.finalized_at || draft.feed === "external"))
      return location.replace(`#/experiments/${draft.id}`);
    if (!form) {
      const first = ledgers.find((each) => each.name === screen.params.ledger) ?? ledgers[0];
      const blank = original
        ? { ...draftValues(original), id: `${follows}-again`, starts: "" }
        : newValues(first?.name, library);
      const values = draft ? draftValues(draft) : shared(screen.params.design, blank, library);
      // A link may name a ledger that this token does not reach. That must not make it a rehearsal.
      if (values.ledger !== "" && !ledgerOf(values)) values.ledger = first?.name;
      form = new Form(screen, values, {
        faults: (values) => unreadableNumbers(values, library),
        onChange,
        fieldFor: (path) => fieldFor(path, form.values, library),
      });
    }
    plan();
  }

  return { title: "Planner", every: 5000, refresh, view: () => form && view() };
}
