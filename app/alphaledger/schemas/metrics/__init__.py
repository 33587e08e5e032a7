"""Metrics: a design's, the library's, and which events they count."""
