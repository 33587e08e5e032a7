"""Keep events, exposures and links as the rows of a table, in place of compressed chunks."""

import json
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from io import BytesIO
from typing import Any

import polars as pl
import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_64_intdigest, xxh3_128_digest

revision = "0021"
down_revision = "0020"

EVENTS, LINKS, KEYS_ONLY = 0, -1, -2
KEY_BYTES, ROWS_AT_ONCE = 12, 20_000
ANONYMOUS_ID = "$anonymous_id"
TIME = sa.DateTime(timezone=True)
COLUMNS = "position, time, received_at, unit_hash, previous_hash, stream, key, unit, name, properties"


def upgrade() -> None:
    connection, salt = op.get_bind(), secrets.randbits(63)
    _create_tables()
    last = 0
    following = sa.text("SELECT experiment, through, loaded FROM refreshes")
    refreshes = {
        experiment: (through, loaded) for experiment, through, loaded in connection.execute(following)
    }
    ends = {number: 0 for pair in refreshes.values() for number in pair if number is not None}
    for number, rows in _converted(connection, salt):
        _insert(connection, rows.with_columns(position=pl.int_range(last + 1, last + 1 + rows.height)))
        last += rows.height
        ends |= {chunk: last for chunk in ends if chunk >= number}
    update = sa.text("UPDATE refreshes SET through = :through, loaded = :loaded WHERE experiment = :number")
    for number, (through, loaded) in refreshes.items():
        connection.execute(update, {"number": number, "through": ends[through], "loaded": ends.get(loaded)})
    connection.execute(
        sa.text("UPDATE event_log SET last = :last, salt = :salt"), {"last": last, "salt": salt}
    )
    op.drop_table("chunks")
    # An id that was stored twice, after it had left the workers' memory, needs one key.
    op.execute(
        "DELETE FROM events WHERE position IN (SELECT position FROM (SELECT position,"
        " row_number() OVER (PARTITION BY key ORDER BY position DESC) AS copy"
        " FROM events WHERE key IS NOT NULL) AS numbered WHERE copy > 1)"
    )
    _create_indexes()
    _count_names(connection)
    if last and connection.dialect.name == "postgresql":
        op.execute("ANALYZE events")


def _create_tables() -> None:
    op.add_column("event_log", sa.Column("salt", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "events",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), autoincrement=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("received_at", sa.BigInteger, nullable=False),
        sa.Column("unit_hash", sa.BigInteger),
        sa.Column("previous_hash", sa.BigInteger),
        sa.Column("stream", sa.Integer, nullable=False),
        sa.Column("key", sa.LargeBinary),
        sa.Column("unit", sa.Text, nullable=False),
        sa.Column("name", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("properties", sa.Text),
        sa.PrimaryKeyConstraint("position", name="pk_events"),
    )
    op.create_table(
        "event_names",
        sa.Column("stream", sa.Integer, autoincrement=False),
        sa.Column("name", sa.Text),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("latest", TIME, nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("stream", "name", name="pk_event_names"),
    )
    op.create_table(
        "erased_events",
        sa.Column("position", sa.BigInteger, autoincrement=False),
        sa.Column("former", sa.BigInteger, nullable=False),
        sa.Column("stream", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("position", name="pk_erased_events"),
    )


def _create_indexes() -> None:
    for name, columns, condition in (
        ("key", ["key"], "key IS NOT NULL"),
        ("unit", ["unit_hash"], "unit_hash IS NOT NULL"),
        ("previous", ["previous_hash"], "previous_hash IS NOT NULL"),
        ("name", ["name", "time", "position"], "stream = 0"),
        ("stream", ["stream", "time", "position"], "stream != 0"),
    ):
        where = sa.text(condition)
        op.create_index(
            f"ix_events_{name}",
            "events",
            columns,
            unique=name == "key",
            postgresql_where=where,
            sqlite_where=where,
        )


def _converted(connection: sa.Connection, salt: int) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield each chunk's number with its rows, and then with its keys, which it held in no order."""
    marks = connection.execute(
        sa.text("SELECT number, names FROM chunks WHERE kind = 'erasure' ORDER BY number")
    )
    erased = {digest: number for number, names in marks for digest in json.loads(names)}
    last_erasure = max(erased.values(), default=0)
    query = sa.text(
        "SELECT * FROM chunks WHERE number > :after AND kind <> 'erasure' ORDER BY number LIMIT 1"
    ).columns(latest=TIME, received_at=TIME)
    after = 0
    while chunk := connection.execute(query, {"after": after}).first():
        after, received = chunk.number, _micros(chunk.received_at)
        stream = {"events": EVENTS, "links": LINKS}.get(chunk.kind, chunk.experiment)
        rows = pl.read_ipc_stream(bytes(chunk.units)).hstack(pl.read_ipc_stream(bytes(chunk.data)))
        if after < last_erasure:
            rows = _without_erased(rows, stream, erased, after)
        texts = pl.col("unit", "name").str.replace_many(["\0", "\x1f"], ["␀", "␟"])
        rows = rows.with_columns(texts, pl.col("time").to_physical(), received_at=received, stream=stream)
        previous = _hashes(rows["name"]) if stream == LINKS else None
        yield after, rows.with_columns(unit_hash=_hashes(rows["unit"]), previous_hash=previous, key=None)
        ids = bytes(chunk.ids)
        keys = [
            xxh3_128_digest(ids[at : at + KEY_BYTES], salt)[:KEY_BYTES]
            for at in range(0, len(ids), KEY_BYTES)
        ]
        blank = {
            "unit": pl.lit(""),
            "name": pl.lit(""),
            "unit_hash": None,
            "previous_hash": None,
            "properties": None,
        }
        held = pl.DataFrame({"key": pl.Series(keys, dtype=pl.Binary)})
        yield (
            after,
            held.with_columns(time=_micros(chunk.latest), received_at=received, stream=KEYS_ONLY, **blank),
        )


def _without_erased(rows: pl.DataFrame, stream: int, erased: dict[str, int], chunk: int) -> pl.DataFrame:
    """Complete the erasures that were asked for after this chunk was stored, in case one was cut short."""

    def are_erased(ids: pl.Series) -> pl.Series:
        found = [
            id for id in ids.drop_nulls().unique() if erased.get(sha256(id.encode()).hexdigest(), 0) > chunk
        ]
        return ids.is_in(pl.Series(found, dtype=pl.String).implode()).fill_null(False)

    rows = rows.filter(~are_erased(rows["unit"]))
    if stream == LINKS:
        return rows.filter(~are_erased(rows["name"]))
    properties = rows["properties"]
    for row in are_erased(properties.str.json_path_match(f"$['{ANONYMOUS_ID}']")).arg_true():
        kept = {key: text for key, text in json.loads(properties[row]).items() if key != ANONYMOUS_ID}
        properties[row] = json.dumps(kept) if kept else None
    return rows.with_columns(properties)


def _insert(connection: sa.Connection, rows: pl.DataFrame) -> None:
    for part in rows.select(COLUMNS.split(", ")).iter_slices(ROWS_AT_ONCE):
        if connection.dialect.name == "sqlite":
            marks = ", ".join("?" * part.width)
            connection.exec_driver_sql(f"INSERT INTO events ({COLUMNS}) VALUES ({marks})", part.rows())
            continue
        driver: Any = connection.connection.driver_connection
        key = "\\x" + pl.col("key").cast(pl.Binary).bin.encode("hex")
        part.with_columns(key=key).write_csv(text := BytesIO(), include_header=False)
        with driver.cursor().copy(f"COPY events ({COLUMNS}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(text.getbuffer())


def _count_names(connection: sa.Connection) -> None:
    if connection.dialect.name == "sqlite":
        time = "datetime(max({0}) / 1000000, 'unixepoch') || printf('.%06d', max({0}) % 1000000)"
    else:
        time = "timestamptz 'epoch' + max({0}) * interval '1 microsecond'"
    op.execute(
        "INSERT INTO event_names (stream, name, rows, latest, received_at)"
        f" SELECT stream, CASE WHEN stream = {LINKS} THEN '' ELSE name END, count(*), {time.format('time')},"
        f" {time.format('received_at')} FROM events WHERE stream <> {KEYS_ONLY} GROUP BY 1, 2"
    )


def _hashes(ids: pl.Series) -> pl.Series:
    hashes = pl.Series([xxh3_64_intdigest(id.encode()) for id in ids], dtype=pl.UInt64)
    return hashes.reinterpret(signed=True)


def _micros(time: datetime) -> int:
    return round((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() * 1_000_000)
