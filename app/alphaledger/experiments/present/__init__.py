"""Read experiments: the gate, the view, lists and breakdowns."""
