"""Keep a sample of the refused rows that some experiment would have counted.

Each day keeps, for each subject, the rows with the lowest hashes. A row that is refused again has the same
hash, so retries add nothing, and the highest hash that is kept tells what share of the rows the sample is
(Bar-Yossef et al. 2002, "Counting distinct elements in a data stream").
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.errors import Invalid, Refusal
from alphaledger.events import refusal_store
from alphaledger.events.required_events import event_names, fed_experiments
from alphaledger.ingest.admission import FUTURE_ALLOWANCE
from alphaledger.tables.body import Body
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import Column, Limits
from alphaledger.tables.events import EARLIEST, LONGEST_NAME, LONGEST_UNIT, table_data
from alphaledger.tables.read import read_body
from alphaledger.tables.spellings import TIME

EVENT, EXPOSURES = "event ", "exposures "
"""A subject is one of these, followed by an event's name or an experiment's id."""
SAMPLE_ROWS = 500
LIVE_ROWS = 10
"""A table with at most this many rows is taken to have been sent as they happened."""
_HASHES = 2**63


class RefusedRow(NamedTuple):
    """As much of a refused event or exposure as could be read."""

    subject: str
    unit: str | None
    label: str | None  # The variant, as an exposure named it.
    time: datetime | None
    exact: bool  # Whether the row will have this very time if it is sent again.
    id: str | None


SCHEMA = pl.Schema(
    zip(RefusedRow._fields, (pl.String, pl.String, pl.String, TIME, pl.Boolean, pl.String), strict=True)
)


def as_frame(rows: list[RefusedRow]) -> pl.DataFrame:
    return pl.DataFrame(rows, SCHEMA, orient="row")


def of_table(experiment: str | None, body: Body, limits: Limits) -> pl.DataFrame:
    """Read what can be read of a refused table of events, or of this experiment's exposures."""
    name = "variant" if experiment else "event"
    try:
        table = _read_leniently(body, name, limits)
    except Refusal:
        return as_frame([])
    # The sender was told, and a row without a unit can only be left out of the next attempt.
    table = table.drop_nulls("unit")
    if not experiment and table.height > LIVE_ROWS:
        table = table.filter(_is_timely())  # Nothing tells into which windows the others would fall.
    return table.select(
        subject=pl.lit(EXPOSURES + experiment) if experiment else EVENT + pl.col(name),
        unit="unit",
        label=name if experiment else pl.lit(None, pl.String),
        time="time",
        exact=pl.lit(True),
        id=pl.lit(None, pl.String),
    )


def _read_leniently(body: Body, name: str, limits: Limits) -> pl.DataFrame:
    def read(time: Column) -> pl.DataFrame:
        columns = [Column("unit", "text", empty="null"), Column(name, "text", empty="null"), time]
        return read_body(table_data(body), body.media_type, Reading(columns, limits), body.gzipped)

    try:
        return read(Column("time", "time", optional=True, empty="null", day_ends=name == "event"))
    except Invalid:
        table, text = read(Column("time", "text", empty="null")), pl.col("time").str.replace(" ", "T")
        forms = "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f"
        times = (text.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False) for form in forms)
        return table.with_columns(time=pl.coalesce(times))


def _is_timely() -> pl.Expr:
    return pl.col("time").is_between(EARLIEST, now() + FUTURE_ALLOWANCE).fill_null(False)


def sample(rows: pl.DataFrame) -> pl.DataFrame:
    """Choose the rows to store. An unknown time becomes the present, and exposures are sampled by unit."""
    is_exposed_unit = pl.col("subject").str.starts_with(EXPOSURES) & pl.col("unit").is_not_null()
    rows = rows.with_columns(
        pl.col("unit").str.replace_all("\0", "").str.head(LONGEST_UNIT),
        pl.col("label").str.replace_all("\0", "").str.head(LONGEST_NAME),
        time=pl.when(_is_timely()).then("time").otherwise(pl.lit(now(), TIME)),
        exact=_is_timely() & pl.col("exact"),
    )
    identity = pl.struct("unit", "label", pl.when(~is_exposed_unit).then(pl.struct("time", "id")))
    rows = rows.with_columns(hash=(identity.hash() // 2).cast(pl.Int64)).unique(["subject", "hash"])
    return rows.drop("id").sort("subject", "hash").group_by("subject", maintain_order=True).head(SAMPLE_ROWS)


def store(connection: Connection, rows: pl.DataFrame) -> None:
    day = _day(now())
    for (subject,), own in sorted(rows.partition_by("subject", as_dict=True).items()):
        refusal_store.add_rows(connection, subject, day, own.sort("hash").to_dicts(), SAMPLE_ROWS)


def load(connection: Connection, subjects: Collection[str]) -> dict[str, pl.DataFrame]:
    """Return each subject's stored rows, each with a `weight`: the number of rows that it stands for."""
    if not (found := refusal_store.rows(connection, subjects)):
        return {}
    rows = pl.DataFrame(found, infer_schema_length=None).cast({"unit": pl.String, "label": pl.String})
    # Erasure may have taken a few rows from a full sample.
    weight = pl.when(pl.len() >= 0.9 * SAMPLE_ROWS).then(_HASHES / pl.max("hash")).otherwise(1.0)
    rows = rows.with_columns(weight=weight.over("subject", "day"))
    rows = rows.sort("weight", "day").unique(["subject", "hash"], keep="first", maintain_order=True)
    return {subject: own for (subject,), own in rows.partition_by("subject", as_dict=True).items()}


def counted_events(connection: Connection) -> set[str]:
    """Return the subjects of the events that running experiments count."""
    return {EVENT + name for setup in fed_experiments(connection).values() for name in event_names(setup)}


def delete_unneeded(service: Service) -> None:
    """Delete the rows that no draft or running experiment can be charged with any more."""
    with service.database.read() as connection:
        if not (held := refusal_store.subjects(connection)):
            return
        first_days = {EXPOSURES + id: 0 for id in refusal_store.unfinalized_experiments(connection)}
        for setup in sorted(fed_experiments(connection).values(), key=lambda each: each.starts, reverse=True):
            first_days |= {EVENT + name: _day(setup.starts) for name in event_names(setup)}
    with service.database.write() as connection:
        for subject in sorted(held):
            refusal_store.delete_rows_before(connection, subject, first_days.get(subject, _day(now()) + 1))


def _day(time: datetime) -> int:
    return (time - EARLIEST).days
