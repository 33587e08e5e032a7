"""Webhooks: subscriptions, the outbox, and delivery."""
