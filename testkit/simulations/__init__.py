"""Seeded simulations. The tests run them briefly, and the benchmarks at length."""
