"""Work that runs beside requests: periodic jobs, and the pool of worker processes."""
