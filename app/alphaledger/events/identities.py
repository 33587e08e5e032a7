"""Whom an anonymous id stands for. The answer does not depend on the order in which links came."""

import polars as pl

LONGEST_CHAIN = 16


def resolved(links: pl.DataFrame, until: str | None = None) -> pl.DataFrame:
    """From links (`previous`, `unit`, `time`), each `previous` id with the `unit` at the end of its chain.

    A device that several users have signed in on stays with the first. Ids that link to one another in a
    circle stand for the least of them. A chain also ends where it reaches `until`.
    """
    first = links.filter(pl.col("previous") != pl.col("unit")).sort("time", "unit")
    first = first.unique("previous", keep="first").select("previous", "unit")
    step = first.select(unit="previous", next="unit")
    step = step if until is None else step.filter(pl.col("unit") != until)
    ends, going = list[pl.DataFrame](), first.with_columns(least="unit")
    for length in range(2 * LONGEST_CHAIN):
        going = going.join(step, on="unit", how="left")
        ends.append(going.filter(pl.col("next").is_null()).select("previous", "unit"))
        # By half way, whatever still goes on is inside its circle.
        least = pl.min_horizontal("least", "next") if length > LONGEST_CHAIN else pl.col("next")
        going = going.drop_nulls("next").select("previous", unit="next", least=least)
        if going.is_empty():
            break
    return pl.concat([*ends, going.select("previous", unit="least")])
