"""The `id` column of a file that holds one experiment or candidate a row."""

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.tables.columns import quoted


def check_ids(ids: pl.Series) -> None:
    """Refuses rows that would be judged, and could win, without being an item of their own."""
    if (repeats := ~ids.is_first_distinct() & ids.is_not_null()).any():
        row = repeats.arg_true()[0]
        raise Invalid(f"id {quoted(ids[row])} is repeated; give each id one row", row=row + 1)
    if ids.tail(1).str.contains(r"(?i)^(grand )?(totals?|sum):?$").any():
        raise Invalid(f"{quoted(ids[-1])} looks like a row of totals; delete it, or rename it", row=len(ids))
