"""Power and duration calculations for an experiment that has not started."""
