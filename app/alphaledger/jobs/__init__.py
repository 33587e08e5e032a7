"""Work that runs beside requests: periodic jobs, and the pools of worker processes."""
