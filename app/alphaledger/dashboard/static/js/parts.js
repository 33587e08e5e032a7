// The small pieces that pages are made of.

import { h } from "./dom.js";

// Each tone has a shape of its own, so that none is told by colour alone.
const ICONS = {
  good: "M5 12.5l4.5 4.5L19 7.5",
  bad: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  wait: "M12 3.5a8.5 8.5 0 1 0 0 17a8.5 8.5 0 0 0 0-17M12 7.5V12l3 2",
  warn: "M12 4l9 15.5H3zM12 10v4M12 16.8v.1",
  flat: "M6 12h12",
  info: "M12 3.5a8.5 8.5 0 1 0 0 17a8.5 8.5 0 0 0 0-17M12 11.5v5M12 8v.1",
  file: "M12 15V4M7.5 8.5L12 4l4.5 4.5M4.5 15v4.5h15V15",
  theme: "M12 4a8 8 0 1 0 0 16a8 8 0 0 0 0-16v16M12 8h6M12 12h8M12 16h6",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const badge = ({ tone, label }) => h("span.badge", { class: tone }, icon(tone), label);
export const note = (tone, ...text) => h("div.note", { class: tone }, icon(tone), h("div", text));
export const empty = (title, ...text) => h("div.empty", h("p.lead", title), text);
export const code = (text) => h("pre", { tabindex: 0 }, h("code", text));
export const experimentLink = (id) => h("a", { href: `#/experiments/${id}` }, id);
export const ledgerLink = (name) => h("a", { href: `#/ledgers/${name}` }, name);
export const button = (label, onclick, attributes) =>
  h("button", { type: "button", onclick, ...attributes }, label);
export const linkButton = (label, href, kind) => h("a.button", { href, class: kind }, label);
export const toolbar = (...tools) => h("div.tools", tools);
export const loading = () => h("p.loading", { key: "loading" }, "Loading…");
export const bullets = (items) =>
  h(
    "ul.bullets",
    items.map((item) => h("li", item)),
  );
export const more = (label, ...body) =>
  h("details", { key: label }, h("summary", label), h("div.stack", body));

export function heading(title, subtitle, ...aside) {
  return h("div.heading", h("div", h("h1", title), subtitle && h("p.muted", subtitle)), aside);
}

export function card({ title, about, tools }, ...body) {
  const head = h(
    "div.card-head",
    h("div", h("h2", title), about && h("p.muted", about)),
    tools && h("div.tools", tools),
  );
  return h("section.card", { key: title, "aria-label": title }, head, body);
}

/** Big figures: `[label, value, remark]` each. */
export function figures(...items) {
  const figure = ([label, value, remark]) =>
    h("div", h("dt", label), h("dd.figure", value), h("dd.muted", remark));
  return h("dl.figures", items.filter(Boolean).map(figure));
}

/** Pairs of term and value, less those without a value. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([term, value]) => h("div", { key: term }, h("dt", term), h("dd", value))),
  );
}

/** On a phone its rows stack; the roles keep it a table for screen readers there. */
export function table(kind, columns, rows) {
  const head = h(
    "tr",
    columns.map((column) => h("th", { scope: "col" }, column)),
  );
  return h("table", { class: kind, role: "table" }, h("thead", head), h("tbody", rows));
}

export const row = (key, cells, attributes = {}) =>
  h(
    "tr",
    { key, role: "row", ...attributes },
    cells.map((cell) => h("td", { role: "cell" }, cell)),
  );

/** `options` are `[value, label]` pairs. */
export function select(attributes, options, chosen) {
  const option = ([value, label]) => h("option", { key: value, value, selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

export function chooser(label, options, chosen, choose) {
  return select({ "aria-label": label, onchange: (event) => choose(event.target.value) }, options, chosen);
}

export const plain = (values) => values.map((value) => [value, value]);

export function meter(fraction, label) {
  return h("progress", { max: 1, value: Math.min(1, fraction), "aria-label": label });
}
