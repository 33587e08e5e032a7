"""Unused: batches wait in the write queue."""

SmallBatches = id
