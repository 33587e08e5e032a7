"""Rows of any number sent as one look, in parts that a second run sends under the same keys."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl
from pydantic import Field

from alphaledger.client.connection import Connection, fingerprint, is_repeat
from alphaledger.client.mixed import mixed_units
from alphaledger.client.views import Experiment, Receipt
from alphaledger.client.wording import LEAVE_OUT
from alphaledger.errors import Conflict, Invalid, Refusal, TooLarge, Unsupported
from alphaledger.tables.cells import text_size
from alphaledger.tables.read import Column, read_frame, stream_file
from alphaledger.tables.repeats import IN_TWO_VARIANTS, named
from alphaledger.tables.rows import declared_columns

PART_BYTES = 16 << 20
_ARROW = "application/vnd.apache.arrow.stream"


class UploadReceipt(Receipt):
    left_out: int = Field(0, description="Units that were not sent, because they are in two variants")

    def _headline(self) -> str:
        note = f" Left out {self.left_out:,} units that are {IN_TWO_VARIANTS}."
        return super()._headline() + (note if self.left_out else "")


class _Part(NamedTuple):
    frame: pl.DataFrame
    fraction: float
    """The share of the input that ends with this part."""
    numbers: Sequence[int] = ()
    """The input's number for each of its rows."""


_Parts = Callable[[], Iterator[_Part]]
"""Reads the input from its start."""


def upload(
    connection: Connection,
    path: str,
    design: Experiment,
    rows: Any,
    delivery: Mapping[str, Any],
    key: str | None,
    progress: Callable[[int, float], object],
    leave_out_mixed: bool,
) -> UploadReceipt:
    source = _file if isinstance(rows, str | Path) else _table
    digest, parts = source(rows, declared_columns(design))
    unit, variant = design.columns.unit, design.columns.variant

    def find_mixed() -> pl.Series:
        if unit is None:
            raise Invalid(f"{LEAVE_OUT.python} needs unit ids, and this design has none")
        return mixed_units(lambda: (part.frame for part in parts()), unit, variant, design.variants)

    mixed = find_mixed() if leave_out_mixed else pl.Series(dtype=pl.String)
    if len(mixed):
        digest += " less mixed units"
    try:
        kept = _numbered(parts(), mixed.alias(unit or ""))
        return _send(connection, path, kept, digest, delivery, key, progress, len(mixed))
    except Conflict as refusal:
        # The service has seen only some of the parts, so it can't count them all.
        if IN_TWO_VARIANTS in str(refusal) and not leave_out_mixed and len(mixed := find_mixed()):
            raise Conflict(
                f"{named(mixed)} {IN_TWO_VARIANTS}, and nothing was stored; fix the assignment, or add"
                f" {LEAVE_OUT.python} to send the others and record how many were left out"
            ) from None
        raise


def _send(
    connection: Connection,
    path: str,
    parts: Iterator[_Part],
    digest: str,
    delivery: Mapping[str, Any],
    key: str | None,
    progress: Callable[[int, float], object],
    left_out: int,
) -> UploadReceipt:
    name = fingerprint([key, digest, delivery.get("phase"), delivery.get("as_of")])
    sent = stored = skipped = 0
    try:
        for number, (part, last) in enumerate(_read_ahead(parts), 1):
            # An empty column names the whole content, so a key used for other rows fails at the first part.
            body = _encoded(part.frame.with_columns(pl.lit(None).alias(digest)))
            headers = {
                "Content-Type": _ARROW,
                "Idempotency-Key": f"{fingerprint(key) if key else name}-{number}",
            }
            place = {} if last and not sent else {"upload": name, "part": number, "more": not last}
            # Given once, with the part that makes the upload count.
            once = {"left_out": left_out} if last and left_out else {}
            with _in_terms_of_the_input(part, whole=not place):
                response = connection.send(
                    "POST",
                    f"{path}/observations",
                    content=body,
                    headers=headers,
                    params={**delivery, **place, **once},
                )
            receipt = connection.parse(UploadReceipt, response)
            sent, stored, skipped = sent + part.frame.height, stored + receipt.rows, skipped + receipt.skipped
            progress(sent, part.fraction)
    except (Invalid, Conflict, TooLarge, Unsupported):
        # These rows can never be finished, and an open upload would hold their units and block finalizing.
        if sent:
            with suppress(Refusal):
                connection.send("DELETE", f"{path}/uploads/{name}")
        raise
    totals = {"rows": stored, "skipped": skipped, "left_out": left_out, "repeated": is_repeat(response)}
    return receipt.model_copy(update=totals)


def _numbered(parts: Iterator[_Part], left_out: pl.Series) -> Iterator[_Part]:
    """The parts with their rows' numbers, and without the rows of these units."""
    before, any_kept = 0, False
    for frame, fraction, _ in parts:
        numbers: Any = range(before + 1, before + frame.height + 1)
        if len(left_out):
            kept = ~frame[left_out.name].is_in(left_out.implode())
            frame, numbers = frame.filter(kept), kept.arg_true().cast(pl.Int64) + (before + 1)
            before += len(kept)
        else:
            before += frame.height
        if frame.height:
            any_kept = True
            yield _Part(frame, fraction, numbers)
    if not any_kept:
        raise Invalid(f"every unit is {IN_TWO_VARIANTS}, so none is left to send; check the column of ids")


def _read_ahead(parts: Iterator[_Part]) -> Iterator[tuple[_Part, bool]]:
    """Each part and whether it is the last. The next is read while the service takes this one."""
    part, following = next(parts), next(parts, None)
    with ThreadPoolExecutor(1) as reader:
        while following is not None:
            ahead = reader.submit(next, parts, None)
            yield part, False
            part, following = following, ahead.result()
    yield part, True


@contextmanager
def _in_terms_of_the_input(part: _Part, *, whole: bool) -> Iterator[None]:
    """The service counts rows and units within a part; the user counts them in the whole file."""
    try:
        yield
    except Refusal as refusal:
        detail = re.sub(r"^row (\d+)", lambda row: f"row {part.numbers[int(row[1]) - 1]}", str(refusal))
        if not whole and re.match(r'unit "|[\d,]+ units, such as', detail):
            detail = f"in rows {part.numbers[0]:,} to {part.numbers[-1]:,} alone, {detail}"
        refusal.args = (detail,)
        raise


def _table(rows: Any, columns: Sequence[Column]) -> tuple[str, _Parts]:
    """A digest of the rows, and their parts."""
    parts, digest = list(_parts(read_frame(rows, columns), 0, 1)), hashlib.sha256()
    for part in parts:
        digest.update(_encoded(part.frame, "uncompressed"))
    return digest.hexdigest(), lambda: iter(parts)


def _file(name: str | Path, columns: Sequence[Column]) -> tuple[str, _Parts]:
    """A digest of the file, and its parts, read as they are asked for."""
    path = Path(name)
    try:
        seen = path.stat()
        if not path.is_file():
            raise Invalid(f"{path} is not a file")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None

    def require_unchanged() -> None:
        if (path.stat().st_size, path.stat().st_mtime_ns) != (seen.st_size, seen.st_mtime_ns):
            raise Conflict(f"{path} changed while it was read; send it once it is complete")

    def parts() -> Iterator[_Part]:
        shares = [0.0]
        for frame in stream_file(path, columns, lambda position: shares.append(position / seen.st_size)):
            require_unchanged()  # Or a file that keeps growing would never end.
            yield from _parts(frame, *shares[-2:])
        require_unchanged()

    return digest, parts


def _parts(frame: pl.DataFrame, start: float, end: float) -> Iterator[_Part]:
    count = 1 + (8 * frame.height * frame.width + sum(map(text_size, frame))) // PART_BYTES
    step = -(-frame.height // count)
    for at in range(0, frame.height, step):
        piece = frame.slice(at, step)
        yield _Part(piece, start + (end - start) * (at + piece.height) / frame.height)


def _encoded(frame: pl.DataFrame, compression: Literal["lz4", "uncompressed"] = "lz4") -> bytes:
    # In one chunk and the oldest layout, equal rows are equal bytes, however the frame was built.
    body = io.BytesIO()
    frame.rechunk().write_ipc_stream(body, compression=compression, compat_level=pl.CompatLevel.oldest())
    return body.getvalue()
