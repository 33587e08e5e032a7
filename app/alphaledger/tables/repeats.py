"""Units that come more than once."""

import polars as pl

from alphaledger.errors import Conflict
from alphaledger.schemas.design import Columns
from alphaledger.tables.columns import quoted

EXAMPLES = 5
IN_TWO_VARIANTS = "in two variants"


def in_common(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """One table, of the columns that all have. They differ across a change of design."""
    shared = set.intersection(*(set(zip(table.columns, table.dtypes, strict=True)) for table in tables))
    names = [name for name, kind in tables[0].schema.items() if (name, kind) in shared]
    return pl.concat(table if table.columns == names else table.select(names) for table in tables)


def without_repeats(frame: pl.DataFrame, earlier: pl.DataFrame, columns: Columns, skip: bool) -> pl.DataFrame:
    """The rows that are new, given the `earlier` rows of the same units. Only exact copies may be skipped."""
    unit = columns.unit or ""
    every = in_common([earlier, frame])
    repeated = every.filter(every[unit].is_duplicated())
    if repeated.is_empty():
        return frame
    distinct = repeated.unique(maintain_order=True)
    moved = distinct.select(unit, columns.variant).unique(maintain_order=True)[unit]
    if moved.is_duplicated().any():
        advice = (
            "fix the assignment, or leave those units out and say how many with `?left_out=`"
            if earlier.is_empty()
            else "a unit stays in the variant that it was first sent in, so take its later rows out,"
            " or void the earlier batch if that one is wrong"
        )
        raise Conflict(f"{_twice(moved)} {IN_TWO_VARIANTS}; {advice}", code="unit_in_two_variants")
    if distinct[unit].is_duplicated().any():
        raise Conflict(
            f"{_twice(distinct[unit])} back with other values. Send one row a unit, when its values are"
            ' final (closed cohorts). To restate units later, the design needs "feed": "snapshots"',
            code="unit_values_differ",
        )
    if not skip:
        raise Conflict(
            f"{_twice(repeated[unit])} repeated; to skip exact copies, add `?on_repeat=skip`",
            code="unit_repeated",
        )
    return frame.filter(every[unit].is_first_distinct().tail(frame.height))


def named(units: pl.Series) -> str:
    """The start of a sentence about these units."""
    names = ", ".join(map(quoted, units.head(EXAMPLES)))
    return f"unit {names} is" if len(units) == 1 else f"{len(units):,} units, such as {names}, are"


def _twice(units: pl.Series) -> str:
    return named(units.filter(units.is_duplicated()).unique(maintain_order=True))
