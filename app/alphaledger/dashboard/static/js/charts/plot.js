// A line chart. It is laid out in percentages, so it fits any width and its text keeps its size.

import { h, morph } from "../dom.js";

// Where each chart's cursor stands, if the reader has moved it.
const cursors = new Map();
const pc = (value) => `${value.toFixed(3)}%`;
const FAR = 1e4;

/** The stretches of indices at which `values` has something. */
function runs(values) {
  const found = [];
  values.forEach((value, index) => {
    if (value == null) return;
    if (values[index - 1] == null) found.push([]);
    found.at(-1).push(index);
  });
  return found;
}

/**
 * Draws `line` (and a `band` of [low, high], where null is unbounded) over `xs`, on the scales `x` and `y`.
 * `behind` is another `{line, band}` to compare it with.
 * `rules` are horizontal and `events` vertical labelled lines; `dots` are indices to mark.
 * `describe(index)` is read out as the pointer or the arrow keys move; the cursor rests at `rest`.
 */
export function plot(chart) {
  const { id, label, xs, x, line, describe, rest = xs.length - 1 } = chart;
  const current = () => Math.min(cursors.get(id) ?? rest, xs.length - 1);
  const reading = () => h("div.reading", h("p.readout", describe(current())), cursor(chart, current()));
  const move = (event, index) => {
    if (index == null) cursors.delete(id);
    else cursors.set(id, Math.max(0, Math.min(xs.length - 1, index)));
    morph(event.currentTarget.querySelector(".reading"), reading());
    event.currentTarget.setAttribute("aria-valuenow", current());
    event.currentTarget.setAttribute("aria-valuetext", describe(current()));
  };
  const point = (event) => {
    const box = event.currentTarget.querySelector(".area").getBoundingClientRect();
    const distance = (index) => Math.abs(x.at(xs[index]) - (100 * (event.clientX - box.left)) / box.width);
    move(
      event,
      line.reduce((best, _, index) => (distance(index) <= distance(best) ? index : best), 0),
    );
  };
  const step = (event) => {
    const to = { ArrowLeft: current() - 1, ArrowRight: current() + 1, Home: 0, End: xs.length - 1 }[
      event.key
    ];
    if (to === undefined) return;
    event.preventDefault();
    move(event, to);
  };
  const attributes = {
    tabindex: 0,
    role: "slider",
    "aria-label": label,
    "aria-valuemin": 0,
    "aria-valuemax": xs.length - 1,
    "aria-valuenow": current(),
    "aria-valuetext": describe(current()),
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: (event) => event.pointerType === "mouse" && move(event, null),
    onblur: (event) => move(event, null),
    onkeydown: step,
  };
  return h(
    "div.plot",
    attributes,
    h(
      "svg.area",
      axes(chart),
      chart.behind && h("g.behind", marks({ ...chart, ...chart.behind })),
      marks(chart),
      annotations(chart),
    ),
    reading(),
  );
}

const across = (kind, top) => h("line", { class: kind, x1: 0, x2: "100%", y1: pc(top), y2: pc(top) });
const upright = (kind, left) => h("line", { class: kind, y1: 0, y2: "100%", x1: pc(left), x2: pc(left) });

function axes({ x, y }) {
  const level = ({ value, label }) => {
    const top = 100 - y.at(value);
    return h("g", across("grid", top), h("text", { x: -8, y: pc(top), dy: 4, "text-anchor": "end" }, label));
  };
  const place = ({ value, label }) => {
    const left = x.at(value);
    return h("text", { x: pc(left), y: "100%", dy: 20, "text-anchor": left > 95 ? "end" : "middle" }, label);
  };
  return h("g", h("g", y.ticks.map(level)), h("g", x.ticks.map(place)));
}

function marks({ xs, x, y, line, band = [], dots = [], stepped }) {
  const left = (index) => x.at(xs[index]).toFixed(3);
  const top = (value) => Math.max(-FAR, Math.min(FAR, 100 - y.at(value))).toFixed(3);
  const edge = (run, end) =>
    run.map((i) => `${left(i)} ${top(band[i][end] ?? (end ? Infinity : -Infinity))}`);
  const joined = (i) => (stepped ? `H${left(i)}V${top(line[i])}` : `L${left(i)} ${top(line[i])}`);
  const start = (i) => `M${left(i)} ${top(line[i])}h0`;
  const bands = runs(band);
  const lone = bands.filter((run) => run.length === 1);
  return h(
    "g",
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      h("path.band", {
        d: bands.map((run) => `M${[...edge(run, 0), ...edge(run, 1).reverse()].join("L")}Z`).join(""),
      }),
      h("path.edge", {
        d: bands.map((run) => `M${edge(run, 0).join("L")}M${edge(run, 1).join("L")}`).join(""),
      }),
      h("path.lone", { d: lone.map((run) => `M${edge(run, 0)}L${edge(run, 1)}`).join("") }),
      h("path.line", {
        d: runs(line)
          .map(([first, ...others]) => start(first) + others.map(joined).join(""))
          .join(""),
      }),
    ),
    h(
      "svg.spill",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      h("path.dots", { class: dots.length > 60 && "many", d: dots.map(start).join("") }),
    ),
  );
}

function annotations({ x, y, rules = [], events = [] }) {
  const rule = ({ at, label, kind, below }) => {
    const top = 100 - y.at(at);
    return h("g", across(kind, top), h("text.label", { x: 6, y: pc(top), dy: below ? 15 : -6 }, label));
  };
  const event = ({ at, label }, index) => {
    const left = x.at(at);
    const side = left > 70 ? { dx: -6, "text-anchor": "end" } : { dx: 6 };
    return h(
      "g",
      upright("event", left),
      h("text.label", { x: pc(left), y: 12 + 15 * (index % 3), ...side }, label),
    );
  };
  return h("g", h("g", rules.map(rule)), h("g", events.map(event)));
}

function cursor({ xs, x, y, line }, index) {
  const left = x.at(xs[index]);
  const top = line[index] == null ? -1 : 100 - y.at(line[index]);
  const visible = top >= 0 && top <= 100;
  return h(
    "svg.area",
    upright("cursor", left),
    visible && h("circle.point", { cx: pc(left), cy: pc(top), r: 4.5 }),
  );
}

/** `[kind, label]` pairs; the kinds are those of the marks. */
export function legend(...items) {
  return h(
    "ul.legend",
    items.filter(Boolean).map(([kind, label]) => h("li", h("span.swatch", { class: kind }), label)),
  );
}
