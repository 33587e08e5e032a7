// A design's `assignment` in a form: its fields, and the values that they stand for.

import { h } from "../dom.js";
import { fields } from "../form.js";
import { quoted } from "../format.js";
import { button, card, more, note } from "../parts.js";
import { amountFault, fromPercent, items, orNull, toPercent } from "../typed.js";
import { conditions, TESTS, whereOf } from "./definition.js";

export const PUBLIC =
  "Every app downloads the audience, the forced ids and the values, so anybody can read them." +
  " Keep email addresses and secrets out of them.";

/** What is typed is JSON if it can be read as that, and otherwise text. */
function valueOf(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
const textOf = (value) =>
  typeof value === "string" && value && valueOf(value) === value ? value : JSON.stringify(value);

/** The form's values for a stored `assignment`, or for none. */
export const assignmentValues = (stored) => ({
  on: Boolean(stored),
  by: stored?.by ?? "id",
  traffic: toPercent(stored?.traffic ?? 1),
  layer: stored?.layer,
  audience: conditions(stored?.audience),
  storedAudience: stored?.audience,
  stops: stored?.on_harm !== "continue",
  adaptive: stored?.adaptive,
});

/** The values of one variant's fields. They are kept with its name, so that they follow a renaming. */
export const variantValues = (stored, name) => ({
  value: stored?.values ? textOf(stored.values[name]) : "",
  forced: Object.keys(stored?.force ?? {})
    .filter((unit) => stored.force[unit] === name)
    .join(", "),
});

const unlessEmpty = (object) => (Object.keys(object).length ? object : null);

export function assignmentOf({ feed, assignment, variants }) {
  if (feed !== "events" || !assignment.on) return null;
  const forced = variants.flatMap((each) => items(each.forced).map((unit) => [unit, each.name.trim()]));
  const valued = ({ name, value }) => [name.trim(), orNull(value) ? valueOf(value.trim()) : name.trim()];
  return {
    by: assignment.by.trim(),
    traffic: fromPercent(assignment.traffic),
    audience: unlessEmpty(whereOf(assignment.audience, assignment.storedAudience)),
    layer: orNull(assignment.layer),
    values: variants.some((each) => orNull(each.value)) ? Object.fromEntries(variants.map(valued)) : null,
    force: unlessEmpty(Object.fromEntries(forced)),
    on_harm: assignment.stops ? "stop" : "continue",
    adaptive: Boolean(assignment.adaptive),
  };
}

export function assignmentFaults({ feed, assignment, variants }) {
  if (feed !== "events" || !assignment.on) return {};
  const faults = { "assignment.traffic": amountFault(assignment.traffic, { least: 0, most: 100 }) };
  variants.forEach(({ forced }, arm) => {
    const earlier = variants.slice(0, arm).flatMap((each) => items(each.forced));
    const twice = items(forced).find((unit) => earlier.includes(unit));
    faults[`variants.${arm}.forced`] = twice && `${quoted(twice)} is forced into another variant too.`;
  });
  return faults;
}

export const trafficField = (form) =>
  form.number("assignment.traffic", "Users in the test (%)", { hint: "Raising it later moves nobody." });
export const forcedField = (form, arm) =>
  form.text(`variants.${arm}.forced`, `Ids that always get ${quoted(form.values.variants[arm].name)}`, {
    hint: "With commas between them. They are not counted.",
  });
export const harmField = (form) =>
  form.check("assignment.stops", "Switch a treatment off once it is proven to do harm");

function audienceFields(form) {
  const { audience, storedAudience } = form.values.assignment;
  const line = (_, index) =>
    h(
      "div.line.wide",
      form.text(`assignment.audience.${index}.property`, index ? "And" : "Only users whose", {
        placeholder: "country",
      }),
      form.choice(`assignment.audience.${index}.test`, "Test", Object.entries(TESTS)),
      form.text(`assignment.audience.${index}.value`, "Value"),
      button("Remove", () => form.remove("assignment.audience", index)),
    );
  const add = () => form.append("assignment.audience", { property: "", test: "is", value: "" });
  return [
    audience.map(line),
    storedAudience?.any_of && h("p.muted.wide", "Its conditions under “any_of” are kept as they are."),
    h("div.wide", { key: "add" }, button("Limit the audience", add, { class: "link" })),
  ];
}

export function assignmentSection(form) {
  const { feed, assignment, variants } = form.values;
  if (feed !== "events") return null;
  const served = ({ name }, arm) => [
    form.text(`variants.${arm}.value`, `What the app gets for ${quoted(name)}`, {
      placeholder: name,
      hint: "Text, or JSON such as true.",
    }),
    forcedField(form, arm),
  ];
  return card(
    { title: "Assignment", about: "Leave this off if your own flag tool splits the users." },
    fields(form.check("assignment.on", "Assign the users too, through GrowthBook's SDKs")),
    assignment.on && [
      note("info", PUBLIC),
      fields(
        trafficField(form),
        form.text("assignment.layer", "Layer", { hint: "Tests in one layer share no user." }),
        audienceFields(form),
        harmField(form),
        variants.length > 2 &&
          form.check("assignment.adaptive", "Drop beaten treatments, and share out their traffic"),
      ),
      more(
        "Values and forced users",
        fields(
          variants.map(served),
          form.text("assignment.by", "Attribute with the user's id", { hint: "As the app names it." }),
        ),
      ),
    ],
  );
}
