"""What each of the mirror's tables holds, and the SQL that selects its rows.

Each id gets a whole number, which joins several times faster than text. `sender` is that of the id which a
row came with, `device` that of its anonymous id if it came with both, and `unit` that of the user whom it
stands for. A link has the user as its `sender` and the previous id as its `device`.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256

import ibis

from alphaledger.tables.events import EARLIEST, EVENTS, LINKS, number_key, property_key
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.scope import SENT_ID, Kind

Properties = tuple[tuple[str, Kind], ...]
Subject = tuple[int, str]
"""A stream, and for the stream of events one event's name."""

_COMMON = "position", "received_at", "sender", "device", "unit", "time"
FRESH = """
    CREATE OR REPLACE TEMP TABLE fresh (
        position BIGINT, received_at TIMESTAMP, sender INTEGER, device INTEGER, unit INTEGER, time TIMESTAMP,
        stream INTEGER, name VARCHAR, properties VARCHAR
    )
"""


@dataclass(frozen=True)
class Source:
    """What one table holds: the links, an experiment's exposures, or one event's rows from `since` on.

    An event's properties are the columns `property_0` and so on.
    """

    stream: int
    event: str = ""
    properties: Properties = ()
    since: datetime = EARLIEST

    @property
    def subject(self) -> Subject:
        return self.stream, self.event

    @property
    def table(self) -> str:
        if self.stream == EVENTS:
            # Equal times may differ in how they print their zone, and must still name one table.
            contents = self.event, self.properties, self.since.timestamp()
            return f"events_{sha256(repr(contents).encode()).hexdigest()[:24]}"
        return "links" if self.stream == LINKS else f"exposures_{self.stream}"

    def covers(self, other: "Source") -> bool:
        is_same = self.stream == other.stream and self.event == other.event
        return is_same and self.since <= other.since and {*other.properties} <= {*self.properties}


def literal(time: datetime) -> str:
    return f"TIMESTAMP '{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}'"


def selection(source: Source, finds_repeats: bool = False) -> str:
    """Write the query for a table's share of the rows in `fresh`.

    A unit's later exposures to the same variant are marked `repeated`, since they change no result. The
    first after a month's gap is not, since the one before it may be set aside for a wrong time.
    """
    own = f"FROM fresh WHERE stream = {source.stream}"
    if source.stream == LINKS:
        return f"SELECT {', '.join(_COMMON)} {own}"
    if source.stream == EVENTS:
        rows = with_properties("arrived", source.properties, ("position", "received_at"), source.event)
        return f"WITH arrived AS ({own} AND time >= {literal(source.since)}) FROM ({rows})"
    new = f"SELECT {', '.join(_COMMON)}, name AS variant, properties {own}"
    if not finds_repeats:
        return f"SELECT *, false AS repeated FROM ({new})"
    return f"""
        WITH new AS MATERIALIZED ({new}), repeats AS (
            SELECT position FROM (FROM {source.table} SEMI JOIN new USING (sender) UNION ALL BY NAME FROM new)
            QUALIFY lag(time) OVER (PARTITION BY sender, device, variant ORDER BY time, position)
                >= time - INTERVAL 1 MONTH
        )
        SELECT *, position IN (FROM repeats) FROM new ORDER BY time
    """


@ibis.udf.scalar.builtin(name="json_extract_string")  # type: ignore[untyped-decorator]
def _pointed_at(document: str, pointer: str) -> str: ...  # type: ignore[empty-body]


@lru_cache(maxsize=1024)
def with_properties(
    table: str, properties: Properties, kept: tuple[str, ...], event: str | None = None
) -> str:
    """Write a query for the ids, `time`, the columns `kept`, and the properties as `property_0` and so on.

    Numbers are read here once, as the join would read them in every query.
    """
    others = dict.fromkeys(["name", "variant", "properties"], "string")
    others |= {"position": "int64", "time": "timestamp", "received_at": "timestamp"}
    codes = dict.fromkeys(["sender", "device", "unit"], "int32")
    rows = ibis.table(codes | others, table)
    rows, columns = rows.filter(rows["name"] == event) if event else rows, {}
    if SENT_ID in dict(properties):
        ids = ibis.table({"code": "int32", "id": "string"}, "ids")
        rows = rows.join(ids, rows.sender == ids.code).select(*kept, *codes, "time", "properties", "id")
    for position, (name, kind) in enumerate(properties):
        key = property_key(name).replace("~", "~0").replace("/", "~1")
        text, number = (_pointed_at(rows["properties"], f"/{each}") for each in (key, number_key(key)))
        text = rows["id"] if name == SENT_ID else text
        columns[f"property_{position}"] = text if kind == "text" else cells.number(number.fill_null(text))
    return str(ibis.to_sql(rows.select(*kept, *codes, "time", **columns), dialect="duckdb"))
