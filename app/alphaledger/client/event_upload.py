"""Events or exposures of any number. Each request is keyed by its content, so no retry counts twice."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import polars as pl

from alphaledger.client.connection import Connection
from alphaledger.errors import Invalid, TooLarge
from alphaledger.schemas.events import EventReceipt
from alphaledger.tables.events import MOST_PROPERTIES, fixed_columns
from alphaledger.tables.read import media_type_of, read_frame, stream_file

WHOLE_BYTES = 64 << 20
"""A file up to this size goes as it is, and so is stored whole or not at all."""
PART_ROWS = 500_000


def send_rows(connection: Connection, path: str, name: str, rows: Any) -> Iterator[EventReceipt]:
    """`name` is the column that stands beside `unit` and `time`."""
    columns, before = fixed_columns(name), 0
    if isinstance(rows, str | Path):
        file = Path(rows)
        if file.is_file() and 0 < file.stat().st_size <= WHOLE_BYTES:
            headers = {"Content-Encoding": "gzip"} if file.name.lower().endswith(".gz") else {}
            with suppress(TooLarge):
                yield _post(
                    connection, path, file.read_bytes(), headers | {"Content-Type": media_type_of(file)}
                )
                return
        for _ in stream_file(file, columns, others=MOST_PROPERTIES):
            pass  # A cell that can't be read is found before any part is stored.
        frames = stream_file(file, columns, others=MOST_PROPERTIES)
    else:
        frames = iter([read_frame(rows, columns, MOST_PROPERTIES)])
    for frame in frames:
        for part in frame.iter_slices(PART_ROWS):
            yield from _in_parts(connection, path, part, before)
            before += part.height


def _in_parts(connection: Connection, path: str, rows: pl.DataFrame, before: int) -> Iterator[EventReceipt]:
    """In one, if the token may send that much."""
    body = io.BytesIO()
    rows.rechunk().write_ipc_stream(body, compression="lz4", compat_level=pl.CompatLevel.oldest())
    try:
        yield _post(
            connection, path, body.getvalue(), {"Content-Type": "application/vnd.apache.arrow.stream"}
        )
    except TooLarge:
        if not (half := rows.height // 2):
            raise
        yield from _in_parts(connection, path, rows[:half], before)
        yield from _in_parts(connection, path, rows[half:], before + half)
    except Invalid as refusal:
        detail = re.sub(r"^row (\d+)", lambda row: f"row {before + int(row[1])}", str(refusal))
        raise Invalid(detail + f"; the first {before:,} rows were stored" * bool(before)) from None


def _post(connection: Connection, path: str, body: bytes, headers: dict[str, str]) -> EventReceipt:
    keyed = headers | {"Idempotency-Key": sha256(body).hexdigest()[:32]}
    return connection.parse(EventReceipt, connection.send("POST", path, content=body, headers=keyed))
