// The webhooks on the settings page: how each is doing, and all that an admin can do with one.

import { chosenLedgers, ledgerChoice, reach, remove } from "../actions/settings.js";
import { get } from "../api.js";
import { ask, offerText, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { followed, follower } from "../follower.js";
import { fields } from "../form.js";
import { moment, plural, sentence, words } from "../format.js";
import { badge, button, card, experimentLink, row, table, toolbar } from "../parts.js";

const EVENTS = {
  "gate.changed": "A verdict changes",
  "outlook.changed": "The advice changes",
  "health.flagged": "The data has a problem",
  "experiment.finalized": "An experiment is finalized",
  "review.requested": "A draft needs a review",
  "review.approved": "A draft is approved",
  "assignment.changed": "What users are served changes",
};
const FORMATS = { slack: "Slack", json: "JSON, signed" };
const DELIVERIES = { delivered: "good", pending: "wait", failed: "bad" };
const MESSAGES_POLL_MS = 2000;

const title = ({ name, host }) => name ?? host;
const nameField = (form) => form.text("name", "Name", { wide: true, hint: "Optional, such as its channel." });

const showSecret = (screen, secret) =>
  offerText(
    screen,
    "The webhook's secret",
    "Its receiver checks signatures with this. It is shown this once.",
    secret,
  );

function addWebhook(screen, ledgers) {
  const events = Object.keys(EVENTS);
  ask(screen, {
    title: "New webhook",
    values: { url: "", name: "", format: "slack", events: events.map(() => true), ledger: "" },
    faults: (values) => ({
      url:
        !/^https?:\/\/\S+$/i.test(values.url.trim()) &&
        "Paste the whole address, which starts with https://.",
      form: !values.events.includes(true) && "Choose at least one thing to be told of.",
    }),
    body: (form) =>
      fields(
        form.text("url", "Address", { wide: true, hint: "For Slack, that of an incoming webhook." }),
        nameField(form),
        form.choice("format", "Format", Object.entries(FORMATS), { wide: true }),
        events.map((name, index) => form.check(`events.${index}`, EVENTS[name])),
        ledgers.length > 1 && ledgerChoice(form, ledgers),
      ),
    confirm: "Add it",
    async act(form) {
      const { url, name, format } = form.values;
      const body = {
        url: url.trim(),
        name: name.trim() || null,
        format,
        events: events.filter((_, index) => form.values.events[index]),
        ledgers: chosenLedgers(form.values),
      };
      const { secret } = await form.write("POST", "webhooks", body);
      if (format === "slack") return "The webhook is added.";
      showSecret(screen, secret);
      return "";
    },
  });
}

function edit(screen, webhook) {
  ask(screen, {
    title: `Edit ${title(webhook)}`,
    values: { name: webhook.name ?? "", enabled: !webhook.disabled },
    body: (form) => fields(nameField(form), form.check("enabled", "Send it messages")),
    confirm: "Save",
    async act(form) {
      const { name, enabled } = form.values;
      await form.write("PATCH", `webhooks/${webhook.id}`, { name: name.trim() || null, disabled: !enabled });
      return "The webhook is saved.";
    },
  });
}

function rotateSecret(screen, webhook) {
  ask(screen, {
    title: `New secret for ${title(webhook)}`,
    body: () => h("p", "For 24 hours, messages are signed with both the old secret and the new one."),
    confirm: "Make it",
    async act(form) {
      showSecret(screen, (await form.write("POST", `webhooks/${webhook.id}/secret`)).secret);
      return "";
    },
  });
}

function sendTest(screen, webhook) {
  ask(screen, {
    title: `Test ${title(webhook)}`,
    body: () => h("p", "This sends one test message, and shows whether it arrived."),
    confirm: "Send it",
    async act(form) {
      await form.write("POST", `webhooks/${webhook.id}/test`);
      showMessages(screen, webhook);
      return "";
    },
  });
}

function message({ id, type, experiment, status, error, attempts, due, created_at }) {
  return row(id, [
    [
      experiment ? experimentLink(experiment) : "Test message",
      h("small", experiment && `${EVENTS[type] ?? type} · `, moment(created_at)),
    ],
    [
      badge({ tone: DELIVERIES[status], label: words(status) }),
      error && h("small", `${error} (${plural(attempts, "try", "tries")})`),
      error && due && h("small", `Next try ${moment(due)}`),
    ],
  ]);
}

function showMessages(screen, webhook) {
  openDialog(screen, `Latest messages to ${title(webhook)}`, (dialog) => {
    const messages = follower(dialog, (id) => get(`webhooks/${id}/messages?limit=30`, dialog.signal));
    const list = ({ items }) =>
      items.length
        ? table("plain", ["Message", "Outcome"], items.map(message))
        : h("p.muted", "None in the last 30 days.");
    let version = 0;
    const poll = setInterval(() => (version++, dialog.draw()), MESSAGES_POLL_MS);
    dialog.signal.addEventListener("abort", () => clearInterval(poll));
    return () =>
      h(
        "div.stack",
        followed(messages(webhook.id, version), list),
        h("footer", toolbar(button("Close", dialog.close))),
      );
  });
}

function state({ disabled, error, failing_since, next_attempt }) {
  if (!disabled && !error) return badge({ tone: "good", label: "Active" });
  return [
    badge(disabled ? { tone: "warn", label: "Disabled" } : { tone: "bad", label: "Failing" }),
    error && h("small", sentence(error), failing_since && ` Since ${moment(failing_since)}.`),
    next_attempt && h("small", `Next try ${moment(next_attempt)}`),
    disabled && h("small", "It gets no messages. Edit it to turn it on."),
  ];
}

export function webhooksCard(screen, webhooks, ledgers) {
  function line(webhook) {
    const { id, name, host, format, events } = webhook;
    const about = [name && host, FORMATS[format], reach(webhook.ledgers)].filter(Boolean).join(" · ");
    const wantsAll = Object.keys(EVENTS).every((each) => events.includes(each));
    const consequence = "Its unsent messages go with it.";
    return row(id, [
      [h("strong", title(webhook)), h("small", about)],
      state(webhook),
      h("small", wantsAll ? "Everything" : events.map((each) => EVENTS[each] ?? each).join(" · ")),
      toolbar(
        button("Messages", () => showMessages(screen, webhook)),
        button("Test", () => sendTest(screen, webhook)),
        button("Edit", () => edit(screen, webhook)),
        format === "json" && button("New secret", () => rotateSecret(screen, webhook)),
        button("Remove", () => remove(screen, `webhooks/${id}`, `Remove ${title(webhook)}`, consequence, "Remove it")),
      ),
    ]);
  }

  return card(
    {
      title: "Webhooks",
      about: "Be told in Slack, or tell another system, when something changes.",
      tools: button("New webhook", () => addWebhook(screen, ledgers)),
    },
    webhooks.length
      ? table("managed", ["To", "State", "When", h("span.unseen", "Actions")], webhooks.map(line))
      : h("p.muted", "There are none yet."),
  );
}
