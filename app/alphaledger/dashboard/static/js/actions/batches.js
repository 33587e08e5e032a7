// The batches that an experiment has had. An admin can take one back.

import { get, query } from "../api.js";
import { ask, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { followed, follower } from "../follower.js";
import { fields } from "../form.js";
import { moment, plural, quoted } from "../format.js";
import { badge, button, note, row, table, toolbar } from "../parts.js";
import { may } from "../session.js";
import { blankFault } from "../typed.js";

function takeBack(screen, e, { batch, rows, name }) {
  ask(screen, {
    title: `Take back batch ${batch}`,
    faults: ({ reason }) => ({ reason: blankFault(reason, "Say what is wrong with it.") }),
    body: (form) => [
      h(
        "p",
        `${name ? `The ${plural(rows, "row")} of ${quoted(name)}` : `Its ${plural(rows, "row")}`}, and any other parts of the same upload, no longer count.`,
      ),
      note(
        "warn",
        "Do this only for a fault in the data, never because of what it showed. The experiment keeps a mark of it.",
      ),
      fields(form.text("reason", "What is wrong with it?", { wide: true })),
    ],
    confirm: "Take it back",
    danger: true,
    async act(form) {
      await form.write("POST", `experiments/${e.id}/batches/${batch}/void`, form.values);
      return `Batch ${batch} no longer counts.`;
    },
  });
}

export function showBatches(screen, e) {
  function state(each) {
    if (each.status === "voided")
      return [badge({ tone: "flat", label: "Taken back" }), h("small", each.voided)];
    if (each.status === "open") return badge({ tone: "wait", label: "More parts to come" });
    const label = { "aria-label": `Take back batch ${each.batch}` };
    return e.status === "running" && may("admin")
      ? button("Take back", () => takeBack(screen, e, each), label)
      : "Counted";
  }
  const line = (each) =>
    row(`batch ${each.batch}`, [
      [
        h("strong", each.name ?? `Batch ${each.batch}`),
        each.name && ` · batch ${each.batch}`,
        ` · ${plural(each.rows, "row")}`,
        h(
          "small",
          `came ${moment(each.created_at)}`,
          each.by && ` from ${each.by}`,
          each.as_of && `, with data up to ${moment(each.as_of)}`,
        ),
      ],
      state(each),
    ]);
  openDialog(screen, "Data received", (dialog) => {
    const pages = follower(dialog, ({ cursor }) =>
      get(`experiments/${e.id}/batches${query({ cursor, limit: 200 })}`, dialog.signal),
    );
    let cursor;
    const list = ({ items, next }) => [
      items.length
        ? table("log", ["Batch", "State"], items.map(line))
        : h("p.muted", "Nothing has come yet."),
      items.length > 0 &&
        e.status === "running" &&
        !may("admin") &&
        h("p.muted", "If a file is wrong, ask an admin: they can take it back here."),
      next &&
        h(
          "div",
          button("Later batches", () => ((cursor = next), dialog.draw())),
        ),
    ];
    return () =>
      h(
        "div.stack",
        followed(pages({ cursor }), list),
        h("footer", toolbar(button("Close", dialog.close, { autofocus: true }))),
      );
  });
}
