// The smaller things that are done to an experiment: start it, describe it, copy its readout.

import { request } from "../api.js";
import { ask, offerText } from "../dialog.js";
import { h } from "../dom.js";
import { fields } from "../form.js";
import { quoted, sentence } from "../format.js";
import { rendered } from "../markdown.js";
import { announce } from "../notices.js";
import { shippedChoice, shippedOf, shippedOptions } from "./finalize.js";
import { items, orNull } from "../typed.js";

/** Runs `act`, and says so if it fails. */
export async function attempt(screen, act) {
  try {
    await act();
  } catch (error) {
    if (error.status === 401) screen.onRefused(error);
    else if (!screen.signal.aborted) announce(sentence(error.message));
  }
}

export const offerReadout = (screen, path, about) =>
  attempt(screen, async () => {
    const { data } = await request(path, { text: true, signal: screen.signal });
    offerText(screen, "Readout", `${about} Copy it into a document, a ticket or a chat.`, data, rendered);
  });

export function start(screen, e) {
  const draws =
    e.ledger !== null && (e.feed === "external" || e.metrics.some((metric) => metric.role === "primary"));
  ask(screen, {
    title: `Start ${e.id}`,
    body: () => [
      h("p", "Start it when the first users are about to see it. Once data has come, its design is fixed."),
      draws && h("p", `Starting draws its level from the ledger ${quoted(e.ledger)}, which can't be undone.`),
    ],
    confirm: "Start it",
    act: (form) => form.write("POST", `experiments/${e.id}/start`).then(() => `${quoted(e.id)} has started.`),
  });
}

export function deleteDraft(screen, e) {
  ask(screen, {
    title: `Delete ${e.id}`,
    body: () => h("p", "The draft is gone for good. It has drawn nothing from its ledger."),
    confirm: "Delete it",
    danger: true,
    async act(form) {
      await form.write("DELETE", `experiments/${e.id}`);
      announce(`The draft ${quoted(e.id)} is deleted.`);
      location.replace("#/");
    },
  });
}

/** Saves changes to `e`. Others' edits since it was read stand, and one of the same field is refused. */
export async function saveChanges(form, e, changes) {
  const path = `experiments/${e.id}`;
  const { data: latest, etag } = await request(path);
  const differs = (field) => JSON.stringify(latest[field]) !== JSON.stringify(e[field]);
  return form.write("PATCH", path, changes, {
    "If-Match": Object.keys(changes).some(differs) ? e.etag : etag,
  });
}

/** What may still change once there is data. Only what was edited is sent. */
export function describe(screen, e) {
  const { description, owner, note, auto_finalize } = e;
  const before = {
    description,
    owner,
    note,
    auto_finalize,
    tags: e.tags.join(", "),
    shipped: shippedChoice(e, e.shipped),
  };
  const read = { tags: items, auto_finalize: Boolean, shipped: (choice) => shippedOf(e, choice) };
  ask(screen, {
    title: "Edit the details",
    values: { ...before },
    body: (form) =>
      fields(
        form.text("description", "Description", { lines: 2 }),
        form.text("owner", "Owner"),
        form.text("tags", "Tags", { hint: "With commas between them." }),
        e.finalized_at
          ? [
              form.choice("shipped", "What was shipped?", shippedOptions(e), { wide: true }),
              form.text("note", "Note", { lines: 3 }),
            ]
          : e.feed !== "external" &&
              form.check("auto_finalize", "Finalize it by itself once the answer is clear"),
      ),
    confirm: "Save",
    async act(form) {
      const isEdited = ([field, value]) => (value ?? "") !== (before[field] ?? "");
      const edited = Object.entries(form.values).filter(isEdited);
      const changes = edited.map(([field, value]) => [field, (read[field] ?? orNull)(value)]);
      await saveChanges(form, e, Object.fromEntries(changes));
      return "Saved.";
    },
  });
}
