// Tokens, webhooks, exclusions and closed days, for an admin.

import { closedDaysCard, exclusionsCard } from "../actions/population.js";
import { everything, get } from "../api.js";
import { ask, offerText, openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { followed, follower } from "../follower.js";
import { fields } from "../form.js";
import { date, moment, plural, quoted, words } from "../format.js";
import { badge, button, card, experimentLink, heading, row, table, toolbar } from "../parts.js";
import { blankFault } from "../typed.js";

const SCOPES = {
  read: "Read: sees everything, changes nothing",
  write: "Write: runs experiments",
  admin: "Admin: also tokens, webhooks and ledgers",
  gate: "Gate: a pipeline that asks whether to ship",
  events: "Events: an app that sends events",
};
const EVENTS = {
  "gate.changed": "A verdict changes",
  "outlook.changed": "The advice changes",
  "health.flagged": "The data has a problem",
  "experiment.finalized": "An experiment is finalized",
};
const FORMATS = { slack: "Slack", json: "JSON, signed" };
const DELIVERIES = { delivered: "good", pending: "wait", failed: "bad" };

const reach = (ledgers) => (ledgers ? ledgers.join(", ") : "All ledgers");
const ledgerChoice = (form, ledgers) =>
  form.choice("ledger", "For", [["", "All ledgers"], ...ledgers.map(({ name }) => [name, `Only ${name}`])], {
    wide: true,
  });
const chosenLedgers = ({ ledger }) => (ledger ? [ledger] : null);

export function issueToken(screen, ledgers, scope = "read") {
  ask(screen, {
    title: "New token",
    values: { name: "", scope, ledger: "" },
    faults: ({ name }) => ({ name: blankFault(name, "Say who or what it is for.") }),
    body: (form) =>
      fields(
        form.text("name", "Name", { wide: true }),
        form.choice("scope", "It may", Object.entries(SCOPES), { wide: true }),
        ledgers.length > 1 && ledgerChoice(form, ledgers),
      ),
    confirm: "Create it",
    async act(form) {
      const { name, scope } = form.values;
      const { token } = await form.write("POST", "tokens", {
        name,
        scope,
        ledgers: chosenLedgers(form.values),
      });
      offerText(screen, `The token for ${name}`, "Copy it now: it is shown this once.", token);
      return "";
    },
  });
}

function addWebhook(screen, ledgers) {
  const events = Object.keys(EVENTS);
  ask(screen, {
    title: "New webhook",
    values: { url: "", format: "slack", events: events.map(() => true), ledger: "" },
    faults: (values) => ({
      url:
        !/^https?:\/\/\S+$/i.test(values.url.trim()) &&
        "Paste the whole address, which starts with https://.",
      form: !values.events.includes(true) && "Choose at least one thing to be told of.",
    }),
    body: (form) =>
      fields(
        form.text("url", "Address", { wide: true, hint: "For Slack, that of an incoming webhook." }),
        form.choice("format", "Format", Object.entries(FORMATS), { wide: true }),
        events.map((name, index) => form.check(`events.${index}`, EVENTS[name])),
        ledgers.length > 1 && ledgerChoice(form, ledgers),
      ),
    confirm: "Add it",
    async act(form) {
      const { url, format } = form.values;
      const body = {
        url: url.trim(),
        format,
        events: events.filter((_, index) => form.values.events[index]),
        ledgers: chosenLedgers(form.values),
      };
      const { secret } = await form.write("POST", "webhooks", body);
      if (format === "slack") return "The webhook is added.";
      offerText(
        screen,
        "The webhook's secret",
        "Its receiver checks signatures with this. It is shown this once.",
        secret,
      );
      return "";
    },
  });
}

function remove(screen, path, title, consequence, confirm) {
  ask(screen, {
    title,
    body: () => h("p", consequence),
    confirm,
    danger: true,
    act: (form) => form.write("DELETE", path).then(() => "Done."),
  });
}

function showMessages(screen, { id, host }) {
  const line = (message) =>
    row(message.id, [
      [
        experimentLink(message.experiment),
        h("small", `${EVENTS[message.type] ?? message.type} · ${moment(message.created_at)}`),
      ],
      [
        badge({ tone: DELIVERIES[message.status], label: words(message.status) }),
        message.error && h("small", `${message.error} (${plural(message.attempts, "try", "tries")})`),
      ],
    ]);
  openDialog(screen, `Latest messages to ${host}`, (dialog) => {
    const messages = follower(dialog, () => get(`webhooks/${id}/messages?limit=30`, dialog.signal));
    const list = ({ items }) =>
      items.length
        ? table("plain", ["Message", "Outcome"], items.map(line))
        : h("p.muted", "None in the last 30 days.");
    return () =>
      h("div.stack", followed(messages(id), list), h("footer", toolbar(button("Close", dialog.close))));
  });
}

export function settingsPage(screen) {
  let tokens, webhooks, ledgers, exclusions, closedDays;

  const token = ({ id, name, scope, ledgers: only, created_at }) =>
    row(id, [
      [h("strong", name), h("small", `since ${date(created_at)}`)],
      words(scope),
      reach(only),
      toolbar(
        button(
          "Revoke",
          () =>
            remove(
              screen,
              `tokens/${id}`,
              `Revoke ${quoted(name)}`,
              "Whoever uses it is locked out at once.",
              "Revoke it",
            ),
          {
            "aria-label": `Revoke ${name}`,
          },
        ),
      ),
    ]);

  const webhook = (each) =>
    row(each.id, [
      [h("strong", each.host), h("small", `${FORMATS[each.format]} · ${reach(each.ledgers)}`)],
      badge(each.disabled ? { tone: "warn", label: "Receiver is gone" } : { tone: "good", label: "Active" }),
      h("small", each.events.map((name) => EVENTS[name] ?? name).join(" · ")),
      toolbar(
        button("Messages", () => showMessages(screen, each)),
        button("Remove", () =>
          remove(
            screen,
            `webhooks/${each.id}`,
            `Remove ${each.host}`,
            "Its unsent messages go with it.",
            "Remove it",
          ),
        ),
      ),
    ]);

  return {
    title: "Settings",
    every: 10_000,
    async refresh(signal) {
      [tokens, webhooks, ledgers, exclusions, closedDays] = await Promise.all([
        ...["tokens", "webhooks", "ledgers"].map((path) => everything(path, signal)),
        ...["exclusions", "closed-days"].map((path) => get(path, signal)),
      ]);
    },
    view: () => [
      heading("Settings"),
      card(
        {
          title: "Tokens",
          about: "Give each person and each program its own, so that one can be revoked alone.",
          tools: button("New token", () => issueToken(screen, ledgers)),
        },
        table("managed", ["Name", "Scope", "For", h("span.unseen", "Actions")], tokens.map(token)),
      ),
      card(
        {
          title: "Webhooks",
          about: "Be told in Slack, or tell another system, when something changes.",
          tools: button("New webhook", () => addWebhook(screen, ledgers)),
        },
        webhooks.length
          ? table("managed", ["To", "State", "When", h("span.unseen", "Actions")], webhooks.map(webhook))
          : h("p.muted", "There are none yet."),
      ),
      exclusionsCard(screen, exclusions),
      closedDaysCard(screen, closedDays),
    ],
  };
}
