// Dialogs. The browser keeps the keyboard inside one, closes it on Escape, and then gives the focus back.

import { h, morph } from "./dom.js";
import { Form } from "./form.js";
import { announce } from "./notices.js";
import { button, code, more } from "./parts.js";

/** `make(dialog)` returns the function that draws its content. */
export function openDialog(screen, title, make) {
  document.querySelector("dialog")?.close();
  const node = h("dialog", { "aria-label": title });
  const closed = new AbortController();
  let view;
  const dialog = {
    signal: closed.signal,
    onRefused: screen.onRefused,
    close: () => node.close(),
    draw: () => view && morph(node, h("div", h("h2", title), view())),
  };
  node.onclose = () => {
    closed.abort();
    node.remove();
  };
  screen.signal.addEventListener("abort", dialog.close, { signal: closed.signal });
  view = make(dialog);
  dialog.draw();
  document.body.append(node);
  node.showModal();
  // The focus may have gone to a button below a long text.
  node.scrollTop = 0;
}

/** A dialog's form, with its two buttons. `act` resolves to the notice that says what was done. */
export function dialogForm(screen, form, { confirm, danger, act }, ...body) {
  const done = async () => {
    const notice = await act();
    if (notice === undefined) return;
    form.host.close();
    if (notice) announce(notice);
    screen.reload();
  };
  return h(
    "form.stack",
    { novalidate: true, onsubmit: (event) => (confirm ? form.submit(event, done) : event.preventDefault()) },
    body,
    h(
      "footer",
      form.alert(),
      h(
        "div.tools",
        button("Cancel", form.host.close),
        confirm && form.button(confirm, { class: danger ? "primary danger" : "primary" }),
      ),
    ),
  );
}

/** A dialog that is one form. `body(form)` draws its fields, and `act(form)` is as for `dialogForm`. */
export function ask(screen, { title, values = {}, body, confirm, danger, act, ...options }) {
  openDialog(screen, title, (dialog) => {
    const form = new Form(dialog, values, options);
    return () => dialogForm(screen, form, { confirm, danger, act: () => act(form) }, body(form));
  });
}

/** Shows a text to copy. If it is Markdown, `render` draws it, and its source is folded away. */
export function offerText(screen, title, about, text, render) {
  openDialog(screen, title, (dialog) => {
    let outcome;
    async function copy(event) {
      // Selected too, so that Ctrl+C works where the page may not use the clipboard, as over plain HTTP.
      const source = event.target.closest("dialog").querySelector("code");
      getSelection().selectAllChildren(source);
      try {
        await navigator.clipboard.writeText(text);
        outcome = "Copied.";
      } catch {
        source.closest("details")?.setAttribute("open", "");
        outcome = "It is selected. Press Ctrl+C or ⌘C to copy it.";
      }
      dialog.draw();
    }
    return () =>
      h(
        "div.stack",
        h("p.muted", about),
        render ? [render(text), more("As Markdown", code(text))] : code(text),
        h(
          "footer",
          h(
            "div.tools",
            h("span.muted", { role: "status" }, outcome),
            button("Close", dialog.close),
            button("Copy", copy, { class: "primary", autofocus: true }),
          ),
        ),
      );
  });
}
