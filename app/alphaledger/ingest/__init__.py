"""Batches of rows or summaries: store them, upload them in parts, and void them."""
