"""The one way to change an experiment: take a snapshot, decide on a change, and commit it."""
