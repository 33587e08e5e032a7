// Asks for a token, and checks it before keeping it.

import { request } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { code, note } from "../parts.js";
import { learn, signIn } from "../session.js";

export const signInPage = (refusal, done) => (screen) => {
  let problem = refusal && `You were signed out: ${refusal.message}`;

  async function submit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    const secret = form.get("token").trim();
    try {
      learn(secret, (await request("me", { secret, signal: screen.signal })).data);
    } catch (error) {
      problem = error.message;
      return screen.draw();
    }
    signIn(secret, form.has("remember"));
    done();
  }

  const view = () =>
    h(
      "form.card.signin",
      { onsubmit: submit },
      h("h1", "Sign in"),
      h("p.muted", "Plan experiments, and see which are ready to ship."),
      h("div", { role: "alert" }, problem && note("warn", sentence(problem))),
      h(
        "label.field",
        "Token",
        h("input", {
          name: "token",
          type: "password",
          required: true,
          autofocus: true,
          autocomplete: "current-password",
        }),
      ),
      h("label.check", h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this device"),
      h("button.primary", "Sign in"),
      h(
        "p.muted",
        "The server printed an admin token when it first started. An admin can make you one of your own:",
      ),
      code("alphaledger token create NAME --scope write"),
    );
  return { title: "Sign in", view };
};
