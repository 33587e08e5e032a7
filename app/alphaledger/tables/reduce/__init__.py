"""Check rows and summaries against a design, and reduce them to sufficient statistics."""
