"""Tables of events and exposures, as the rows that the log keeps."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa

from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.tables.body import Body
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import PADDING, Column, Limits, loose, quoted
from alphaledger.tables.read import read_body
from alphaledger.tables.records import spelled
from alphaledger.tables.spellings import TIME, BadCell, numbers, refuse

EVENTS, LINKS = 0, -1
"""Streams. That of an experiment's exposures is its number."""
MOST_PROPERTIES = 200
LONGEST_NAME, LONGEST_UNIT = 200, 1000
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
FEW_BYTES = 16 * 1024


class Entry(NamedTuple):
    stream: int
    unit: str
    name: str  # The event, the variant, or the id that a link ties to the unit.
    time: datetime
    properties: str | None  # A JSON object of texts.
    id: str | None


SCHEMA = pl.Schema(
    zip(Entry._fields, (pl.Int32, pl.String, pl.String, TIME, pl.String, pl.String), strict=True)
)
Entries = list[Entry] | pl.DataFrame

_ARROW_SCHEMA = pl.DataFrame(schema=SCHEMA).to_arrow().schema
_NUMBER = re.compile(r"[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]{1,3})?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_PLAIN_ROWS = msgspec.json.Decoder(list[dict[str, str | int | float | bool | None]])


@dataclass(frozen=True)
class Shape:
    """What a table of events, or of one experiment's exposures, has to be like."""

    stream: int
    latest: datetime
    numeric: Mapping[str, Collection[str]]
    """By event, the keys of the properties that some metric reads as numbers."""
    variants: Sequence[str] = ()
    advice: str = ""  # For a row in an unknown variant.
    deleted_through: datetime | None = None  # A unit exposed by then has lost events to retention.

    def untimely(self, times: Any) -> Iterator[tuple[Any, str]]:
        """For a time or a column of them, each test for a fault, and its wording."""
        yield times > self.latest, "is in the future; give the time at which it happened"
        yield times < EARLIEST, "is before 1970"
        if until := self.deleted_through:
            lost = f"is too early: retention has deleted the events up to {until:%Y-%m-%d %H:%M} UTC"
            yield times <= until, lost

    @property
    def name(self) -> str:
        return "variant" if self.variants else "event"


def fixed_columns(name: str) -> list[Column]:
    """`name` is "event" or "variant"."""
    return [
        Column("unit", "text"),
        Column(name, "text"),
        # As in a warehouse: an event on the day of an exposure may have followed it.
        Column("time", "time", day_ends=name == "event"),
        Column("id", "text", optional=True, empty="null"),
    ]


@lru_cache(maxsize=4096)
def property_key(name: str) -> str:
    """How a property is stored and sought: as with any header, `Order Total` is `order_total`."""
    return loose(name)


def as_frame(entries: Entries) -> pl.DataFrame:
    if isinstance(entries, pl.DataFrame):
        return entries
    # Polars takes a millisecond over a few times with a zone; Arrow does not.
    return pl.DataFrame(pa.record_batch(list(zip(*entries, strict=True)), schema=_ARROW_SCHEMA))


def as_text(value: str | float | None) -> str | None:
    """A JSON value as the reader of tables gives it."""
    return (spelled(value) or "").strip(PADDING) or None


def is_number(text: str) -> bool:
    """Whether the join reads it as one."""
    if _NUMBER.fullmatch(text):
        return abs(float(text)) <= LARGEST_VALUE
    return text.lower() in ("true", "false")


def packed(properties: Mapping[str, str]) -> str | None:
    return msgspec.json.encode(properties).decode() if properties else None


def read_entries(body: Body, shape: Shape, limits: Limits) -> Entries:
    """Refuses the whole table for one bad cell."""
    data = body.data
    if not body.gzipped and body.media_type.startswith("application/json") and len(data) <= FEW_BYTES:
        data = b"[%b]" % data if data.lstrip().startswith(b"{") else data
        with suppress(ValueError, KeyError):
            if 0 < len(rows := _PLAIN_ROWS.decode(data)) <= limits.rows:
                return [_plain_entry(row, shape) for row in rows]
    reading = Reading(fixed_columns(shape.name), limits, MOST_PROPERTIES)
    return _checked(read_body(data, body.media_type, reading, body.gzipped), shape, reading.point)


def _plain_entry(row: dict[str, Any], shape: Shape) -> Entry:
    """A shortcut past the reader of tables, which takes a millisecond to start. A row that has anything
    unusual raises, and the reader then takes it or words its refusal.
    """
    unit, name, written, id = map(
        as_text, (row.pop("unit"), row.pop(shape.name), row.pop("time"), row.pop("id", None))
    )
    if not (unit and name and written and _ISO_TIME.fullmatch(written)):
        raise ValueError
    time = datetime.fromisoformat(written)
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    properties = {property_key(key): text for key, value in row.items() if (text := as_text(value))}
    if (
        len(unit) > LONGEST_UNIT
        or len(name) > LONGEST_NAME
        or len(row) > MOST_PROPERTIES
        or any(found for found, _ in shape.untimely(time))
        or (shape.variants and name not in shape.variants)
        or len({*map(property_key, row)} - {"", "unit", shape.name, "time", "id"}) < len(row)
        or not all(is_number(properties.get(key, "0")) for key in shape.numeric.get(name, ()))
    ):
        raise ValueError
    return Entry(shape.stream, unit, name, time.astimezone(UTC), packed(properties), id)


def _checked(table: pl.DataFrame, shape: Shape, point: bool) -> pl.DataFrame:
    names, cells = table[shape.name], dict[str, pl.Series]()
    for column in table.columns:
        try:
            if column in ("unit", shape.name, "time"):
                _check(table[column], shape)
            elif column != "id":
                key = property_key(column)
                events = [event for event, numeric in shape.numeric.items() if key in numeric]
                values = _property(table[column], names.is_in(events) if events else None, point)
                if (alike := cells.get(key)) is not None:
                    refuse(values, values != alike, f"differs from the other column named like {quoted(key)}")
                cells[key] = values if alike is None else values.fill_null(alike)
        except BadCell as bad:
            raise Invalid(f"row {bad.index + 1}, column {quoted(column)}: {bad.problem}") from None
    properties = pl.DataFrame(cells).to_struct().struct.json_encode() if cells else pl.lit(None, pl.String)
    return table.select(
        stream=pl.lit(shape.stream, pl.Int32),
        unit="unit",
        name=names,
        time="time",
        properties=properties,
        id="id",
    )


def _check(cells: pl.Series, shape: Shape) -> None:
    if cells.name == "time":
        for found, problem in shape.untimely(cells):
            if found.any():  # It is not quoted, since Python can't hold every time that a table can.
                raise BadCell(found.arg_true()[0], f"the time {problem}")
    elif cells.name == "variant":
        refuse(cells, ~cells.is_in(shape.variants), f"is not a variant{shape.advice}")
    else:
        longest = LONGEST_UNIT if cells.name == "unit" else LONGEST_NAME
        refuse(cells, cells.str.len_chars() > longest, f"is longer than {longest:,} characters")


def _property(cells: pl.Series, numeric: pl.Series | None, point: bool) -> pl.Series:
    """With its numbers written plainly: those of the `numeric` rows, or all if it has decimal commas."""
    if not point and cells.str.contains(",", literal=True).any():
        with suppress(BadCell):
            return _written(numbers(cells, set(), point=False))
    if numeric is None:
        return cells
    sought = cells.set(~numeric | cells.str.contains("(?i)^(true|false)$").fill_null(False), None)
    values = numbers(sought, set(), point=point)
    refuse(cells, ~(values.abs() <= LARGEST_VALUE), f"is not a finite number within {LARGEST_VALUE:g}")
    unplain = sought.is_not_null() & sought.cast(pl.Float64, strict=False).ne_missing(values)
    return _written(values).zip_with(unplain, cells) if unplain.any() else cells


def _written(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_suffix(".0")
