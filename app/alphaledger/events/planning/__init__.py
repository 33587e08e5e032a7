"""The figures that the planner needs, measured on the stored events."""
