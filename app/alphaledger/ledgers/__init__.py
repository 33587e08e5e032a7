"""Stored ledgers: their rules, their entries and the levels that they give out."""
