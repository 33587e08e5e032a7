"""The sufficient statistics of a batch, and the running totals that batches add up to."""
