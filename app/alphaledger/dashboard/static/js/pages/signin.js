// Offers single sign-on where it is set up. A token is checked before it is kept.

import { request } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { button, code, more, note } from "../parts.js";
import { learn, signIn } from "../session.js";
import { hasSignOn, startSignOn } from "../sign-on.js";

export const signInPage = (refusal, done) => (screen) => {
  let problem = refusal && (refusal.atSignIn ? refusal.message : `You were signed out: ${refusal.message}`);
  let signOn;

  function refused(error) {
    problem = error.message;
    screen.draw();
  }

  async function submit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    const secret = form.get("token").trim();
    try {
      learn(secret, (await request("me", { secret, signal: screen.signal })).data);
    } catch (error) {
      return refused(error);
    }
    signIn(secret, form.has("remember"));
    done();
  }

  const withToken = () => [
    h(
      "label.field",
      "Token",
      h("input", {
        name: "token",
        type: "password",
        required: true,
        autofocus: !signOn,
        autocomplete: "current-password",
      }),
    ),
    h("label.check", h("input", { name: "remember", type: "checkbox" }), "Stay signed in on this device"),
    h("button", { class: !signOn && "primary" }, "Sign in"),
    h("p.muted", "The server printed an admin token when it first started. An admin can make you one of your own:"),
    code("alphaledger token create NAME --scope write"),
  ];

  const withProvider = () => [
    button("Sign in with your company account", () => startSignOn().catch(refused), {
      class: "primary",
      autofocus: true,
    }),
    more("Use a token instead", withToken()),
  ];

  const view = () =>
    h(
      "form.card.signin",
      { onsubmit: submit },
      h("h1", "Sign in"),
      h("p.muted", "Plan experiments, and see which are ready to ship."),
      h("div", { role: "alert" }, problem && note("warn", sentence(problem))),
      signOn !== undefined && (signOn ? withProvider() : withToken()),
    );

  hasSignOn(screen.signal)
    .catch(() => false)
    .then((enabled) => {
      signOn = enabled;
      screen.draw();
      if (!screen.signal.aborted) screen.root.querySelector("[autofocus]").focus();
    });
  return { title: "Sign in", view };
};
