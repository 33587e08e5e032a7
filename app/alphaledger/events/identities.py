"""Resolve anonymous ids to users. The answer does not depend on the order in which links came.

Links are frames with the columns `previous`, `unit` and `time`.
"""

import json

import polars as pl

from alphaledger.tables.events import packed

LONGEST_CHAIN = 16
MOST_LINKS = 100
"""An id that is linked to more ids than this is a placeholder, such as "0", and not one person's."""
ANONYMOUS_ID = "$anonymous_id"
"""The stored property that holds the anonymous id of a row whose `unit` is a user's id."""


def as_links(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the log's rows of links under the names that are used here."""
    return rows.select(previous="name", unit="unit", time="time")


def link_id(user: str, anonymous: str) -> str:
    """Return the id under which a pair is stored once, however many messages carry both."""
    return f"\0{user}\0{anonymous}"


def anonymous_ids(rows: pl.DataFrame) -> pl.Series:
    """Return the anonymous id that each of the log's rows carries beside its `unit`, or null."""
    properties = rows["properties"]
    carrying = properties.set(~properties.str.contains(ANONYMOUS_ID, literal=True).fill_null(False), None)
    return carrying.str.json_path_match(f"$['{ANONYMOUS_ID}']")


def senders_of(rows: pl.DataFrame, ignored: pl.Series) -> pl.Series:
    """Return each row's `unit`, or its anonymous id where the unit is one of the `ignored` placeholders."""
    is_ignored = rows["unit"].is_in(ignored.unique().implode())
    if not is_ignored.any():
        return rows["unit"]
    return anonymous_ids(rows).fill_null(rows["unit"]).zip_with(is_ignored, rows["unit"])


def without_anonymous_id(properties: str) -> str | None:
    return packed({key: text for key, text in json.loads(properties).items() if key != ANONYMOUS_ID})


def placeholders(links: pl.DataFrame) -> pl.DataFrame:
    """Return each `placeholder` id, with a row for every `other` id that is linked to it."""
    pairs = pl.concat(
        [
            links.select(placeholder="unit", other="previous"),
            links.select(placeholder="previous", other="unit"),
        ]
    )
    # Most ids have few links, and counting is cheaper than finding the distinct ones.
    is_crowded = pl.len().over("placeholder") > MOST_LINKS
    return pairs.filter(is_crowded).unique().filter(is_crowded)


def resolved(links: pl.DataFrame, until: str | None = None) -> pl.DataFrame:
    """Return each `previous` id with the `unit` at the end of its chain, and the `time` of its last link.

    A device that several users have signed in on stays with the first. Ids that link to one another in a
    circle stand for the least of them. A placeholder links nobody. A chain also ends at `until`.
    """
    ignored = placeholders(links)["placeholder"].unique().implode()
    first = links.filter(
        pl.col("previous") != pl.col("unit"),
        ~pl.col("previous").is_in(ignored),
        ~pl.col("unit").is_in(ignored),
    )
    first = first.sort("time", "unit").unique("previous", keep="first").select("previous", "unit", "time")
    step = first.select(unit="previous", next="unit", next_time="time")
    step = step if until is None else step.filter(pl.col("unit") != until)
    ends, going = list[pl.DataFrame](), first.with_columns(least="unit")
    for length in range(2 * LONGEST_CHAIN):
        going = going.join(step, on="unit", how="left")
        ends.append(going.filter(pl.col("next").is_null()).select("previous", "unit", "time"))
        # By half way, whatever still goes on is inside its circle.
        least = pl.min_horizontal("least", "next") if length > LONGEST_CHAIN else pl.col("next")
        going = going.drop_nulls("next").select(
            "previous", unit="next", time=pl.max_horizontal("time", "next_time"), least=least
        )
        if going.is_empty():
            break
    return pl.concat([*ends, going.select("previous", unit="least", time="time")])
