"""A look, in three steps. Pure: no web, no database.

1. `totals` keeps what has come for each metric, and `health` checks what stands behind it.
2. `methods` weigh the totals into evidence, and `claims` joins that to the evidence of earlier looks.
3. `decision` turns results, levels and health into gates, and `outlook` into advice.
"""
