"""Queries on experiments and on the rows that belong to them."""
