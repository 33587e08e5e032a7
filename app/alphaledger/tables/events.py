"""Read tables of events and exposures into the rows that the log keeps."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgspec
import polars as pl
import pyarrow as pa

from alphaledger.errors import Invalid, TooLarge
from alphaledger.schemas.design import DesignFields
from alphaledger.tables.body import Body
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import PADDING, Column, Limits, loose, quoted
from alphaledger.tables.formats.records import spelled
from alphaledger.tables.read import read_body
from alphaledger.tables.spellings import TIME, BadCell, _readings, numbers, refuse

EVENTS, LINKS = 0, -1
"""The streams that all experiments share. The stream of an experiment's exposures is its number."""
MOST_PROPERTIES = 200
LONGEST_NAME, LONGEST_UNIT = 200, 1000
PROPERTIES_BYTES = 32 * 1024
"""The most that one row's properties may take as JSON. Segment has the same limit for a message."""
TOO_MANY_BYTES = (
    f"its properties take more than {PROPERTIES_BYTES:,} bytes; leave out or shorten the long ones"
)
EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
FEW_BYTES = 16 * 1024


class EventRow(NamedTuple):
    stream: int
    unit: str
    name: str  # The event, the variant, or the id that a link ties to the unit.
    time: datetime
    properties: str | None  # A JSON object of texts.
    id: str | None


SCHEMA = pl.Schema(
    zip(EventRow._fields, (pl.Int32, pl.String, pl.String, TIME, pl.String, pl.String), strict=True)
)
EventRows = list[EventRow] | pl.DataFrame

_ARROW_SCHEMA = SCHEMA.to_arrow(compat_level=pl.CompatLevel.oldest())
# Digits with a decimal comma, a thousands mark or a typeset minus, which the join would not read.
_MARKED = re.compile(
    r"^(−[0-9.]|[+−-]?([0-9.]*[, '’\xa0\u202f]|[0-9]+[.][0-9]+[.])[0-9])[0-9., '’\xa0\u202f]*$"
)
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_PLAIN_ROWS = msgspec.json.Decoder(list[dict[str, str | int | float | bool | None]])


@dataclass(frozen=True)
class Variants:
    """A design's variants, and what it says that a flag tool's labels stand for."""

    names: Sequence[str]
    labels: Mapping[str, str | None]

    @classmethod
    def of(cls, design: DesignFields) -> Self:
        return cls(design.variants, design.variant_labels or {})

    def meant_by(self, label: str) -> str | None:
        """Return the design's variant for the label, or else the one with that name in any case."""
        if label in self.labels or label in self.names:
            return self.labels.get(label, label)
        alike = [name for name in self.names if name.casefold() == label.casefold()]
        return alike[0] if len(alike) == 1 else None

    def leaves_out(self, label: str) -> bool:
        """Say whether the label means that a user is not in the experiment."""
        return label in self.labels and self.labels[label] is None


@dataclass(frozen=True)
class RowRules:
    """The rules that a table of events, or of one experiment's exposures, has to meet."""

    stream: int
    latest: datetime
    variants: Variants | None = None
    advice: str = ""  # It is added to the refusal of a row with an unknown variant.
    deleted_through: datetime | None = None  # A unit exposed by then has lost events to retention.

    def untimely(self, times: Any) -> Iterator[tuple[Any, str]]:
        """Test a time or a column of times. Yield where each test fails, with the words for that problem."""
        yield times > self.latest, "is in the future; give the time at which it happened"
        yield times < EARLIEST, "is before 1970"
        if until := self.deleted_through:
            lost = f"is too early: retention has deleted the events up to {until:%Y-%m-%d %H:%M} UTC"
            yield times <= until, lost

    @property
    def unknown_variant(self) -> str:
        return f'is not a variant{self.advice}; if it stands for one, say which in "variant_labels"'

    @property
    def name(self) -> str:
        return "variant" if self.variants else "event"


def fixed_columns(name: str) -> list[Column]:
    """List the columns that are not properties. `name` is "event" or "variant"."""
    return [
        Column("unit", "text"),
        Column(name, "text"),
        # As in a warehouse: an event on the day of an exposure may have followed it.
        Column("time", "time", day_ends=name == "event"),
        Column("id", "text", optional=True, empty="null"),
    ]


@lru_cache(maxsize=4096)
def property_key(name: str) -> str:
    """Return the key that a property is stored under. As with any header, `Order Total` is `order_total`."""
    return loose(name)


def number_key(key: str) -> str:
    """Return the key for the plain number of a property such as "1,200.50". No other key has a capital."""
    return f"Number {key}"


def with_row_ids(entries: EventRows, prefix: str, first: int) -> EventRows:
    """Give each row without an id one that follows from its place in its table."""
    if isinstance(entries, list):
        return [
            each if each.id else each._replace(id=f"\0{prefix} {row}")
            for row, each in enumerate(entries, first)
        ]
    place = pl.int_range(first, first + entries.height).cast(pl.String)
    return entries.with_columns(pl.col("id").fill_null(f"\0{prefix} " + place))


def as_frame(entries: EventRows) -> pl.DataFrame:
    if isinstance(entries, pl.DataFrame):
        return entries
    # Polars takes a millisecond over a few times with a zone; Arrow does not.
    return pl.DataFrame(pa.record_batch(list(zip(*entries, strict=True)), schema=_ARROW_SCHEMA))


def as_text(value: str | float | None) -> str | None:
    """Convert a JSON value to the text that the reader of tables would give."""
    return (spelled(value) or "").strip(PADDING) or None


def packed(properties: Mapping[str, str]) -> str | None:
    return msgspec.json.encode(properties).decode() if properties else None


def _is_small_json(body: Body) -> bool:
    return not body.gzipped and body.media_type.startswith("application/json") and len(body.data) <= FEW_BYTES


def table_data(body: Body) -> bytes:
    """Return the body's bytes, with a single JSON object wrapped as a table of one row."""
    is_one_row = _is_small_json(body) and body.data.lstrip().startswith(b"{")
    return b"[%b]" % body.data if is_one_row else body.data


def read_event_rows(body: Body, shape: RowRules, limits: Limits) -> EventRows:
    """Read a table of events or exposures. One bad cell refuses the whole table."""
    data = table_data(body)
    if _is_small_json(body):
        with suppress(ValueError):  # The reader of tables will say what is wrong with the JSON or a date.
            entries = [_plain_entry(row, shape) for row in _PLAIN_ROWS.decode(data)]
            if 0 < len(entries) <= limits.rows and all(entries):
                return list(filter(None, entries))
    reading = Reading(fixed_columns(shape.name), limits, MOST_PROPERTIES)
    table = read_body(data, body.media_type, reading, body.gzipped)
    return _checked(table, shape, reading, is_json="json" in body.media_type)


def _plain_entry(row: dict[str, Any], shape: RowRules) -> EventRow | None:
    """Read an ordinary row without the reader of tables, which takes milliseconds to start.

    Return None for anything unusual, which that reader then accepts or refuses. Requests can't share its cost
    as one table, since the cells of one would decide how another's "1,200" is read.
    """
    unit, name, written, id = (as_text(row.pop(key, None)) for key in ("unit", shape.name, "time", "id"))
    if not (unit and name and written and _ISO_TIME.fullmatch(written)):
        return None
    time = datetime.fromisoformat(written)
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    properties = {property_key(key): text for key, value in row.items() if (text := as_text(value))}
    if (
        len(unit) > LONGEST_UNIT
        or len(name) > LONGEST_NAME
        or len(row) > MOST_PROPERTIES
        or any(found for found, _ in shape.untimely(time))
        or (shape.variants and name not in shape.variants.names)
        or len({*map(property_key, row)} - {"", "unit", shape.name, "time", "id"}) < len(row)
        or any(map(_MARKED.search, properties.values()))
    ):
        return None
    return EventRow(shape.stream, unit, name, time.astimezone(UTC), packed(properties), id)


def _checked(table: pl.DataFrame, shape: RowRules, reading: Reading, is_json: bool) -> pl.DataFrame:
    names, cells = table[shape.name], dict[str, pl.Series]()
    for column in table.columns:
        try:
            if column == "variant" and shape.variants:
                names = _variants(names, shape.variants, shape.unknown_variant)
            elif column in ("unit", shape.name, "time"):
                _check(table[column], shape)
            elif column != "id":
                for key, values in _property(table[column], reading.point, is_json).items():
                    if (alike := cells.get(key)) is not None:
                        problem = f"differs from the other column named like {quoted(key)}"
                        refuse(values, values != alike, problem)
                    cells[key] = values if alike is None else values.fill_null(alike)
        except BadCell as bad:
            raise Invalid(bad.problem, field=column, row=bad.index + 1) from None
    _check_size(cells, reading.limits)
    properties = pl.DataFrame(cells).to_struct().struct.json_encode() if cells else pl.lit(None, pl.String)
    return table.select(
        stream=pl.lit(shape.stream, pl.Int32),
        unit="unit",
        name=names,
        time="time",
        properties=properties,
        id="id",
    ).drop_nulls("name")


def _check_size(cells: dict[str, pl.Series], limits: Limits) -> None:
    """Refuse properties that are too large, before they are written as JSON, which repeats their names."""
    if not cells:
        return
    # An escape takes up to six bytes, and an empty cell takes four.
    lengths = (each.str.len_bytes() + 5 * each.str.count_matches(r"[\x00-\x1f]") for each in cells.values())
    sizes = sum(each.fill_null(2).cast(pl.Int64) for each in lengths) + sum(
        len(key.encode()) + 6 for key in cells
    )
    assert isinstance(sizes, pl.Series)
    if (too_large := sizes > PROPERTIES_BYTES).any():
        raise Invalid(TOO_MANY_BYTES, row=too_large.arg_true()[0] + 1)
    if sizes.sum() > 2 * limits.bytes:
        raise TooLarge(f"the table's properties take more than {2 * limits.bytes:,} bytes; send it in parts")


def _variants(labels: pl.Series, variants: Variants, problem: str) -> pl.Series:
    """Return each row's variant, or null where its label says that the user is not in the experiment."""
    meant = {}
    for label in labels.unique(maintain_order=True):
        meant[label] = variants.meant_by(label)
        if not (meant[label] or variants.leaves_out(label)):
            refuse(labels, labels == label, problem)
    return labels.replace_strict(meant, return_dtype=pl.String)


def _check(cells: pl.Series, shape: RowRules) -> None:
    if cells.name == "time":
        for found, problem in shape.untimely(cells):
            if found.any():  # It is not quoted, since Python can't hold every time that a table can.
                raise BadCell(found.arg_true()[0], f"the time {problem}")
    else:
        longest = LONGEST_UNIT if cells.name == "unit" else LONGEST_NAME
        refuse(cells, cells.str.len_chars() > longest, f"is longer than {longest:,} characters")


def _property(cells: pl.Series, point: bool, is_json: bool) -> dict[str, pl.Series]:
    """Return a column's text by key, with the plain form of any numbers written with separators.

    Nothing here knows which properties a metric will read as numbers, so text is never refused.
    """
    key = property_key(cells.name)
    if not cells.str.contains(_MARKED.pattern if point else rf"{_MARKED.pattern}|[0-9][.][0-9]{{3}}$").any():
        return {key: cells}
    readings = _readings(cells)
    dot, comma = readings["."], readings[","]
    values = dot.fill_null(comma)
    is_number = values.is_not_null()
    try:
        values = numbers(cells.set(~is_number, None), set(), point=point)
    except BadCell:
        # The cells prove no decimal mark, or both. A file of such numbers can be saved again.
        if not is_json and 2 * is_number.sum() > cells.count():
            raise
        is_plain = cells.cast(pl.Float64, strict=False).is_not_null() & point
        unclear = (dot != comma).fill_null(False) & ~is_plain
        return {key: cells, number_key(key): _written(values).set(unclear, "ambiguous")}
    if not point and is_number.sum() == cells.count() and cells.str.contains(",", literal=True).any():
        return {key: _written(values)}  # The decimal comma is the file's own way to write a number.
    return {key: cells, number_key(key): _written(values)}


def _written(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_suffix(".0")
