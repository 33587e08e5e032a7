"""The analysis of one experiment, which imports no web or database code. A look has three steps.

1. `totals` adds up each metric's data, and `health` checks whether it can be trusted.
2. `methods` weigh the totals into evidence, and `claims` joins that to the evidence of earlier looks.
3. `decision` turns results, levels and health into gates, and `outlook` into advice.
"""
