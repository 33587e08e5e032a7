"""Advice on what to do next: continue, ship or stop, and how to split the traffic."""
