// Tokens, webhooks, exclusions and closed days, for an admin.

import { closedDaysCard, exclusionsCard } from "../actions/population.js";
import { everything, request } from "../api.js";
import { heading, linkButton, toolbar } from "../parts.js";
import { tokensCard } from "./tokens.js";
import { webhooksCard } from "./webhooks.js";

export { issueToken } from "./tokens.js";

export function settingsPage(screen) {
  let tokens, webhooks, ledgers, exclusions, closedDays;
  return {
    title: "Settings",
    every: 10_000,
    async refresh(signal) {
      [tokens, webhooks, ledgers, exclusions, closedDays] = await Promise.all([
        ...["tokens", "webhooks", "ledgers"].map((path) => everything(path, signal)),
        ...["exclusions", "closed-days"].map((path) => request(path, { signal })),
      ]);
    },
    view: () => [
      heading(
        "Settings",
        null,
        toolbar(linkButton("People", "#/people"), linkButton("Audit trail", "#/audit")),
      ),
      tokensCard(screen, tokens, ledgers),
      webhooksCard(screen, webhooks, ledgers),
      exclusionsCard(screen, exclusions),
      closedDaysCard(screen, closedDays),
    ],
  };
}
