"""What the planner expects of an experiment that has not begun."""
