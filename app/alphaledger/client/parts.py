"""Read the input of `Client.ingest`, respell its variants, combine its rows, and cut it into parts."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alphaledger.client.connection import fingerprint
from alphaledger.errors import Invalid
from alphaledger.schemas.experiment import Experiment
from alphaledger.tables.cells import Reading, text_size
from alphaledger.tables.columns import Column, listed, quoted
from alphaledger.tables.files import combining
from alphaledger.tables.files.combining import NONE_LEFT, ROW, TABLE
from alphaledger.tables.files.gathering import Block, Gathered, respelled, spelling_notes
from alphaledger.tables.files.sources import Frames, Table, tables_in
from alphaledger.tables.read import read_frame
from alphaledger.tables.reduce.repeats import IN_TWO_VARIANTS
from alphaledger.tables.reduce.rows import declared_columns

ARROW = "application/vnd.apache.arrow.stream"
PART_BYTES = 16 << 20


def mixed_units(
    frames: Callable[[], Iterable[pl.DataFrame]], unit: str, variant: str, variants: Sequence[str]
) -> pl.Series:
    """Return the ids of units in two variants. `frames` reads the whole table, and is called up to twice."""
    arms, bits = pl.Enum(variants), len(variants).bit_length()

    def rows() -> Iterable[pl.DataFrame]:
        # A variant that the design lacks is a mistake of another kind, which the service names.
        return (
            frame.select(unit=frame[unit], arm=frame[variant].cast(arms, strict=False)).drop_nulls()
            for frame in frames()
        )

    def hashes(frame: pl.DataFrame) -> NDArray[np.uint64]:
        return np.asarray(frame["unit"].hash().to_numpy() >> np.uint64(bits))

    # Each row becomes one number: its id's hash, then its variant. Sorted, a unit's rows are neighbours.
    packed = bytearray()
    for frame in rows():
        packed += ((hashes(frame) << np.uint64(bits)) | frame["arm"].to_physical().to_numpy()).tobytes()
    codes = np.frombuffer(packed, np.uint64)
    codes.sort()
    changes = codes[1:] ^ codes[:-1]
    suspects = codes[1:][(changes > 0) & (changes < 1 << bits)] >> np.uint64(bits)
    del codes, changes, packed
    if not len(suspects):
        return pl.Series(dtype=pl.String)

    # Two ids can share a hash, so the ids themselves decide.
    found = []
    for frame in rows():
        own = hashes(frame)
        places = np.searchsorted(suspects, own).clip(max=len(suspects) - 1)
        # Through Arrow the ids are copied; a filtered frame would keep all of its block's text alive.
        kept = frame.filter(suspects[places] == own).to_arrow(compat_level=pl.CompatLevel.oldest())
        found.append(pl.DataFrame(kept))
    units = pl.concat(found).unique(maintain_order=True)["unit"]
    return units.filter(units.is_duplicated()).unique(maintain_order=True)


class UploadOptions(NamedTuple):
    """The arguments of `Client.ingest` that have these names."""

    leave_out_mixed: bool
    combine: bool
    aggregate: Mapping[str, str]
    time: str | None
    keep_repeats: bool
    sheets: Sequence[str]


class Part(NamedTuple):
    frame: pl.DataFrame
    fraction: float  # The share of the input that ends with this part.
    table: Table
    numbers: pl.Series  # That table's number for each of its rows.


@dataclass(frozen=True)
class PreparedUpload:
    parts: Iterator[Part]
    digest: str  # The same whenever the same input is handled in the same way.
    counts: Mapping[str, int] = field(default_factory=dict)  # How many units were in two variants.
    notes: Sequence[str] = ()


class Input:
    """The files or the table that were given to `Client.ingest`."""

    def __init__(self, design: Experiment, rows: Any, sheets: Sequence[str], time: str | None = None) -> None:
        optional = design.population.columns if design.population else ()
        self._design, self._columns = design, declared_columns(design, optional)
        if time:
            self._columns.append(Column(time, "time"))
        self._spellings: dict[str, str] = {}
        paths = [rows] if isinstance(rows, str | Path) else rows
        if isinstance(paths, list | tuple) and paths and all(isinstance(each, str | Path) for each in paths):
            tables = tables_in(paths, [sheets] if isinstance(sheets, str) else sheets)
        else:
            tables = [_in_memory(rows, self._columns)]
        self._source = Gathered.of(tables, self._columns, design.columns.variant, design.variants)

    def notes(self) -> list[str]:
        """Say what was done to the rows. Call this after they have been read."""
        return [*self._source.notes(), *spelling_notes(self._spellings)]

    def prepare(self, options: UploadOptions, skip_repeats: bool) -> PreparedUpload:
        digests = sorted(self.digests.values())
        digest = fingerprint(digests) if len(self._source.tables) > 1 else digests[0]
        if options.combine:
            return self._combined(options, skip_repeats, digest)
        if options.aggregate or options.keep_repeats:
            raise Invalid("`aggregate=` and `keep_repeats=True` are only for `combine=True`")
        if not (options.leave_out_mixed and len(mixed := self.mixed())):
            return PreparedUpload(self._parts(), digest)
        note = f"Left out {len(mixed):,} units that are {IN_TWO_VARIANTS}."
        return PreparedUpload(
            self._parts(mixed), f"{digest} less mixed units", {"left_out": len(mixed)}, [note]
        )

    def mixed(self) -> pl.Series:
        unit, design = self._unit("leave_out_mixed=True"), self._design
        return mixed_units(
            lambda: (block.frame for block in self._blocks()), unit, design.columns.variant, design.variants
        )

    def _unit(self, option: str) -> str:
        if self._design.columns.unit is None:
            raise Invalid(f"`{option}` needs unit ids, and this design has none")
        return self._design.columns.unit

    @cached_property
    def digests(self) -> dict[Table, str]:
        found, source = {}, self._source
        for table, arm in zip_longest(source.tables, source.arms):
            # Sheets share their workbook's digest, and a file's name may say what its rows don't.
            more = [table.workbook and table.name, arm]
            found[table] = fingerprint([table.digest(), *more]) if any(more) else table.digest()
        return found

    def _blocks(self) -> Iterator[Block]:
        variant = self._design.columns.variant
        for block in self._source.blocks(self._columns):
            labels = respelled(block.frame[variant], self._design.variants, self._spellings)
            yield block._replace(frame=block.frame.with_columns(labels))

    def _parts(self, left_out: pl.Series | None = None) -> Iterator[Part]:
        start, any_kept = 0.0, False
        for frame, table, before, end in self._blocks():
            frame = frame.with_row_index(ROW, before + 1)
            for piece, fraction in _pieces(frame, start, end):
                if left_out is not None:
                    piece = piece.filter(~piece[self._unit("")].is_in(left_out.implode()))
                if piece.height:
                    any_kept = True
                    yield Part(piece.drop(ROW), fraction, self._source.tables[table], piece[ROW])
            start = end
        if not any_kept:
            raise Invalid(NONE_LEFT)

    def _combined(self, options: UploadOptions, skip_repeats: bool, digest: str) -> PreparedUpload:
        design, source, unit = self._design, self._source, self._unit("combine=True")
        if options.time and options.leave_out_mixed:
            raise Invalid(f"give `time=` or `leave_out_mixed=True` for units {IN_TWO_VARIANTS}, not both")
        values = [c.name for c in self._columns if c.name not in (unit, design.columns.variant)]
        how = combining.aggregates_of(design) | combining.checked_aggregates(options.aggregate, values)
        outcomes = {name for metric in design.metrics for name in metric.slots[:2] if name}
        rules = combining.CombineRules(
            unit, design.columns.variant, how, outcomes, skip_repeats, options.keep_repeats
        )
        times = source.column(Column(options.time, "time", empty="null")) if options.time else None
        frame = combining.numbered(self._blocks())
        self._refuse_unknown_variants(frame)
        found = combining.combine(
            frame, rules, source, lambda: source.row_hashes(self._columns), lambda: times
        )
        tables = found.frame.partition_by(TABLE)
        parts = [
            Part(piece.drop(TABLE, ROW), fraction, source.tables[piece[TABLE][0]], piece[ROW])
            for at, own in enumerate(tables)
            for piece, fraction in _pieces(own, at / len(tables), (at + 1) / len(tables))
        ]
        if found.frame.height < frame.height:
            digest = fingerprint([digest, sorted(how.items()), options.time, found.copies])
        counts = {"left_out": found.left_out, "kept_in_first": found.kept_in_first}
        return PreparedUpload(iter(parts), digest, counts, list(found.notes()))

    def _refuse_unknown_variants(self, frame: pl.DataFrame) -> None:
        """Check variants before rows are combined, since the service never sees a row that was merged."""
        variant, variants = self._design.columns.variant, self._design.variants
        if (unknown := frame.filter(~pl.col(variant).is_in(variants))).height:
            row = unknown.row(0, named=True)
            message = f"{quoted(row[variant])} is not a variant; the design has {listed(variants)}"
            raise Invalid(message, field=variant, row=row[ROW]).within(self._source.tables[row[TABLE]].label)


def _in_memory(rows: Any, columns: Sequence[Column]) -> Table:
    declared = read_frame(rows, columns)

    def read(reading: Reading) -> Frames:
        same = list(reading.columns) == list(columns) and not reading.others
        yield declared if same else read_frame(rows, reading.columns, reading.others), 1.0

    def digest() -> str:
        whole = hashlib.sha256()
        for piece, _ in _pieces(declared, 0, 1):
            whole.update(encoded(piece, "uncompressed"))
        return whole.hexdigest()

    return Table("", read, digest)


def _pieces(frame: pl.DataFrame, start: float, end: float) -> Iterator[tuple[pl.DataFrame, float]]:
    sent = frame.drop(TABLE, ROW, strict=False)
    count = 1 + (8 * sent.height * sent.width + sum(map(text_size, sent))) // PART_BYTES
    step = -(-frame.height // count)
    for at in range(0, frame.height, step):
        piece = frame.slice(at, step)
        yield piece, start + (end - start) * (at + piece.height) / frame.height


def encoded(frame: pl.DataFrame, compression: Literal["lz4", "uncompressed"] = "lz4") -> bytes:
    # In one chunk and the oldest layout, equal rows are equal bytes, however the frame was built.
    body = io.BytesIO()
    frame.rechunk().write_ipc_stream(body, compression=compression, compat_level=pl.CompatLevel.oldest())
    return body.getvalue()
