// What an assigned experiment serves, the lines to paste into an app, and its controls.

import * as actions from "../actions/assignment.js";
import { TESTS, conditions } from "../design/definition.js";
import { offerText } from "../dialog.js";
import { h } from "../dom.js";
import { followed } from "../follower.js";
import { moment, plural, quoted } from "../format.js";
import { bullets, button, card, facts, toolbar } from "../parts.js";
import { may, mayChange } from "../session.js";

const LANGUAGES = { javascript: "JavaScript", python: "Python" };
const ABOUT_THE_LINES =
  "In place of EVENTS_TOKEN, put a token with the scope “events”. An admin makes one under Settings.";

function audienceText(audience) {
  const all = conditions(audience).map(({ property, test, value }) => `${property} ${TESTS[test]} ${value}`);
  if (audience?.any_of) all.push(`any of: ${audience.any_of.map(audienceText).join("; ")}`);
  return all.join(", and ");
}

/** The buttons that change what is served. They stand at the top of the page, to be found in a hurry. */
export function assignmentActions(e, act) {
  if (!(e.assignment && e.serving && may("write"))) return null;
  if (e.serving.paused) return mayChange(e) && act("Resume", actions.resume);
  if (!e.finalized_at) return act("Pause", actions.pause);
  return e.shipped && !e.holdout_of && act("Roll back", actions.rollBack);
}

export function assignmentCard(screen, e, found) {
  const { by, audience, layer, force, adaptive } = e.assignment;
  const act = (label, open) => button(label, () => open(screen, e));
  const offer = (lines, language) => {
    const text = lines.replaceAll("ALPHALEDGER_URL", new URL(".", location.href).href.slice(0, -1));
    return act(`Lines for ${language}`, () => offerText(screen, language, ABOUT_THE_LINES, text));
  };
  const stopped = ({ variant, at, reason }) => `${quoted(variant)} was stopped on ${moment(at)}, as ${reason}.`;
  const editable = mayChange(e) && !e.finalized_at;
  return card(
    { title: "Assignment" },
    followed(found, ({ serves, code }) => [
      h("p", serves),
      e.serving?.stops.length > 0 && bullets(e.serving.stops.map(stopped)),
      facts({
        "Hashed by": by,
        Audience: audienceText(audience),
        Layer: layer,
        Forced: force && !e.finalized_at && plural(Object.keys(force).length, "user"),
        Allocation: adaptive && "Adaptive: beaten treatments are dropped",
      }),
      toolbar(
        act("Look up a user", actions.lookUp),
        Object.entries(LANGUAGES).map(([name, language]) => offer(code[name], language)),
        editable && act("Traffic and forced users", actions.ramp),
        editable &&
          e.serving &&
          actions.servedTreatments(e).length > 1 &&
          act("Drop a treatment", actions.dropTreatment),
      ),
    ]),
  );
}
