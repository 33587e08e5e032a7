"""Boundaries for sequential tests, and their power."""
