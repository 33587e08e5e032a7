// A draft's review: what its reviewer needs to see, and the approval.

import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { followed } from "../follower.js";
import { chance, count, number, quoted, sentence, UNKNOWN } from "../format.js";
import { bullets, button, card, facts, figures, more, note } from "../parts.js";

const ASSUMPTIONS = ["baseline", "guardrails", "effect", "power", "units_per_day", "entry"];

/** Keeps what the planner was asked beside a saved draft, so that its reviewer sees its power. */
export async function saveAssumptions(form, id, question) {
  const stated = Object.fromEntries(ASSUMPTIONS.map((field) => [field, question[field]]));
  await form.write("PUT", `experiments/${id}/assumptions`, stated).catch((error) => {
    if (error.status !== 422) throw error;
  });
}

function approve(screen, e, sheet) {
  ask(screen, {
    title: `Approve ${e.id}`,
    body: () => [
      h("p", "Its owner can then start it. Your name stays on its record, and an edit undoes your approval."),
      sheet.unusual.length > 0 && note("warn", bullets(sheet.unusual)),
    ],
    confirm: "Approve it",
    async act(form) {
      await form.write("POST", `experiments/${e.id}/approve`, undefined, { "If-Match": sheet.etag });
      return `${quoted(e.id)} is approved.`;
    },
  });
}

export function reviewCard(screen, e, found) {
  function verdict(sheet) {
    if (sheet.approved_by) return note("good", `${sheet.approved_by} has approved it, so it can start.`);
    if (sheet.cannot_approve) return note("info", "It awaits its review. ", sentence(sheet.cannot_approve));
    return h(
      "div",
      button("Approve", () => approve(screen, e, sheet), { class: "primary" }),
    );
  }
  return card(
    { title: "Review" },
    followed(found, (sheet) => [
      facts({ Hypothesis: sheet.hypothesis, Authors: sheet.authors.join(", ") }),
      figures(
        ["Power", sheet.power === null ? UNKNOWN : chance(sheet.power), "if its assumptions hold"],
        ["Stake", count(sheet.stake), "of the ledger's slots"],
        sheet.alpha !== null && ["Level", number(sheet.alpha), "if it started now"],
      ),
      sheet.unusual.length > 0 && note("warn", h("strong", "Worth a second look"), bullets(sheet.unusual)),
      sheet.plan.length > 0 && more("Its plan", bullets(sheet.plan)),
      verdict(sheet),
    ]),
  );
}

/** An admin's switch, on a ledger's page. */
export function switchReview(screen, { name, review }) {
  const consequence = review
    ? "Drafts then start without an approval, and anybody who may write can change any experiment here."
    : "A second person then approves each draft. Only an experiment's owner, its team, a pipeline or an admin can change it.";
  ask(screen, {
    title: `${review ? "Stop requiring" : "Require"} review on ${name}`,
    body: () => h("p", consequence),
    confirm: review ? "Stop it" : "Require it",
    act: (form) => form.write("PATCH", `ledgers/${name}`, { review: !review }).then(() => "Saved."),
  });
}
