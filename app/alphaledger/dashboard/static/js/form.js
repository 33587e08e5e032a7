// A form: its values, a message under each field that is wrong, and a submit that happens once.

import { ApiError, request } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { announce } from "./notices.js";
import { note, select } from "./parts.js";

let forms = 0;

// Not `crypto.randomUUID`, which a page served over plain HTTP lacks.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** A field's name is its path in the values, such as "variants.1.share". */
export class Form {
  #id = `form-${forms++}`;
  #touched = new Set();
  #shown = new Set();
  #keys = new Map();
  #submitted = false;
  busy = false;
  /** The server's last refusal, as `place` sorts it. */
  refusal;
  /** Messages by field that are shown like faults, and hold nothing up. */
  remarks = {};

  /**
   * `host` is the screen or dialog that draws it. `faults(values)` gives messages by field,
   * `onChange(name)` hears of edits, and `fieldFor(path)` gives the form's name for a field of the API.
   */
  constructor(host, values, { faults = () => ({}), onChange, fieldFor = (path) => path } = {}) {
    Object.assign(this, { host, values, findFaults: faults, onChange, fieldFor });
  }

  get faults() {
    return Object.fromEntries(Object.entries(this.findFaults(this.values)).filter(([, fault]) => fault));
  }

  get(name) {
    return name.split(".").reduce((held, part) => held?.[part], this.values);
  }

  set(name, value) {
    const parts = name.split(".");
    const last = parts.pop();
    (parts.length ? this.get(parts.join(".")) : this.values)[last] = value;
    this.#touched.add(name);
    this.refusal = undefined;
    this.onChange?.(name);
    this.host.draw();
  }

  append(name, item) {
    this.set(name, [...this.get(name), item]);
  }

  remove(name, index) {
    this.set(name, this.get(name).toSpliced(index, 1));
  }

  /** Sorts a refusal's errors into `byField`, for the fields on show, and a `message` for the rest. */
  place(error) {
    const [byField, others] = [{}, []];
    for (const { field, row, message } of error.errors ?? []) {
      const name = field && !row && this.fieldFor(field.replaceAll(/\[(\d+)\]/g, ".$1"));
      if (this.#shown.has(name)) byField[name] ??= sentence(message);
      else others.push(field ? `${field}: ${message}` : message);
    }
    return { byField, message: Object.keys(byField).length ? others.join("; ") : error.message };
  }

  refuse(error) {
    this.refusal = this.place(error);
  }

  #field(name, label, hint, control, attributes = {}) {
    const id = `${this.#id}-${name}`;
    this.#shown.add(name);
    const own = (this.#submitted || this.#touched.has(name) || this.get(name)) && this.faults[name];
    const fault = own || this.refusal?.byField[name] || this.remarks[name];
    const described = { id, name, "aria-invalid": fault && "true", "aria-describedby": `${id}-about` };
    return h(
      "div.field",
      { key: name, ...attributes },
      h("label", { for: id }, label),
      control(described),
      h("small", { id: `${id}-about`, class: fault && "fault", "aria-live": "polite" }, fault || hint),
    );
  }

  text(name, label, { hint, wide, lines, ...attributes } = {}) {
    const oninput = (event) => this.set(name, event.target.value);
    const own = { value: this.get(name) ?? "", oninput, autocomplete: "off", rows: lines, ...attributes };
    const control = (described) => h(lines ? "textarea" : "input", { ...described, ...own });
    return this.#field(name, label, hint, control, { class: (wide || lines) && "wide" });
  }

  number(name, label, options) {
    return this.text(name, label, { inputmode: "decimal", ...options });
  }

  time(name, label, options) {
    return this.text(name, label, { type: "datetime-local", step: 1, ...options });
  }

  /** `options` are `[value, label]` pairs. */
  choice(name, label, options, { hint, wide } = {}) {
    const onchange = (event) => this.set(name, event.target.value);
    const control = (described) => select({ ...described, onchange }, options, this.get(name));
    return this.#field(name, label, hint, control, { class: wide && "wide" });
  }

  check(name, label) {
    const onchange = (event) => this.set(name, event.target.checked);
    const box = h("input", { type: "checkbox", name, checked: Boolean(this.get(name)), onchange });
    return h("label.check.wide", { key: name }, box, label);
  }

  /** What is wrong with no one field, under the name "form" or from the server. */
  alert() {
    const message = this.refusal?.message || (this.#submitted && this.faults.form);
    return h("div.refusal", { role: "alert" }, message && note("warn", sentence(message)));
  }

  /** Not `disabled` while it is busy, which would drop the keyboard's focus. */
  button(label, attributes) {
    return h("button", { "aria-disabled": String(this.busy), ...attributes }, label);
  }

  /** Runs `act` unless a field is wrong, or it is running already. */
  async submit(event, act) {
    event.preventDefault();
    if (this.busy) return;
    const element = event.target.closest("form");
    [this.#submitted, this.refusal] = [true, undefined];
    this.busy = Object.keys(this.faults).length === 0;
    this.host.draw();
    try {
      if (this.busy) await act();
      if (this.busy) this.#keys.clear();
    } catch (error) {
      if (error.status === 401) return this.host.onRefused(error);
      if (error.name === "AbortError") return;
      if (!(error instanceof ApiError)) reportError(error);
      // Its dialog or page was left while it ran, so there is no form to say it in.
      if (this.host.signal.aborted) return announce(`That did not work: ${error.message}.`);
      this.refuse(error);
      if (error.status === 0) this.refusal.message += ". Try again: nothing will be done twice";
    } finally {
      this.busy = false;
    }
    this.host.draw();
    const wrong = element.querySelector("[aria-invalid]");
    wrong?.closest("details")?.setAttribute("open", "");
    wrong?.focus();
    if (!wrong) element.querySelector(".refusal .note")?.scrollIntoView({ block: "nearest" });
  }

  /** A write that is tried again has the same key, so the server carries it out once. */
  async write(method, path, body, headers) {
    const asked = JSON.stringify([method, path, body]);
    if (!this.#keys.has(asked)) this.#keys.set(asked, newKey());
    const keyed = { "Idempotency-Key": this.#keys.get(asked), ...headers };
    return (await request(path, { method, body, headers: keyed })).data;
  }
}

export const fields = (...children) => h("div.fields", children);
