"""Several tables as the rows of one experiment, such as a sheet or a file for each variant."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, takewhile
from typing import NamedTuple, Self

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.tables.columns import Column, MissingColumns, NoRows, listed, nearest, quoted
from alphaledger.tables.files.sources import Table

PICK = "name those to read with `sheets=`"


class Block(NamedTuple):
    frame: pl.DataFrame
    table: int
    before: int  # Rows of its table.
    share: float  # Of all the tables, up to its end.


@dataclass(frozen=True)
class Gathered:
    tables: list[Table]
    variant: str  # The column.
    arms: list[str] = field(default_factory=list)  # By table, if their names stand for that column.
    passed_over: list[str] = field(default_factory=list)  # Labels of tables that are not data.

    @classmethod
    def of(cls, tables: list[Table], columns: Sequence[Column], variant: str, known: Sequence[str]) -> Self:
        """Those with the columns. `known` are the variants, if a design names them."""
        if len(tables) == 1:
            return cls(tables, variant)
        needed = {column.name for column in columns if not column.optional}
        faults = [_fault(table, columns) for table in tables]
        lacks = [
            fault.names if isinstance(fault, MissingColumns) else needed if fault else set()
            for fault in faults
        ]
        by_name = lacks.count({variant}) > 1 and all(lacks)
        used, passed_over = [], []
        for table, fault, lacked in zip(tables, faults, lacks, strict=True):
            if not fault or (by_name and lacked == {variant}):
                used.append(table)
            elif _is_notes(table, known, lacked == needed):
                passed_over.append(table.label)
            else:
                raise Invalid(f"{fault}; if it is not data, {PICK}") if table.packed else fault
        if not used:
            raise min(zip(faults, lacks, strict=True), key=lambda pair: len(pair[1]))[0] or NoRows()
        return cls(used, variant, _arms(used, variant, known) if by_name else [], passed_over)

    def blocks(self, columns: Sequence[Column]) -> Iterator[Block]:
        """It ends with a refusal if two tables would count the same rows."""
        own = [column for column in columns if not (self.arms and column.name == self.variant)]
        compared = len(self.tables) > 1 and any(column.name == self.variant for column in columns)
        held = [_Held() for _ in self.tables]
        for at, table in enumerate(self.tables):
            before = 0
            for frame, share in table.frames(own):
                if len(own) < len(columns):
                    frame = frame.with_columns(pl.lit(self.arms[at]).alias(self.variant))
                if compared:
                    held[at].add(frame, self.variant)
                yield Block(frame, at, before, (at + share) / len(self.tables))
                before += frame.height
        if compared:
            self._refuse_overlap(held)

    def column(self, column: Column) -> pl.Series:
        return pl.concat([frame.to_series() for table in self.tables for frame, _ in table.frames([column])])

    def row_hashes(self, columns: Sequence[Column]) -> pl.Series:
        """Over every column, so that two orders of one price differ by their time or their id."""
        texts = [replace(column, kind="text", optional=column.name == self.variant) for column in columns]
        frames = (frame for table in self.tables for frame, _ in table.frames(texts, whole=True))
        return pl.concat([frame.select(sorted(frame.columns)).hash_rows() for frame in frames])

    def notes(self) -> Iterator[str]:
        if self.arms:
            sources = (f"{quoted(arm)} is {t.label}" for t, arm in zip(self.tables, self.arms, strict=True))
            yield f"Variants are taken from the tables' names: {', '.join(sources)}."
        if self.passed_over:
            yield f"Not read, for lack of rows or columns: {', '.join(self.passed_over)}."

    def _refuse_overlap(self, held: list["_Held"]) -> None:
        for (first, one), (second, other) in combinations(zip(self.tables, held, strict=True), 2):
            both = f"{first.label} and {second.label}"
            if (one.rows, one.hash) == (other.rows, other.hash):
                raise Invalid(f"{both} hold the same rows; {PICK if first.packed else 'give one of them'}")
            # A workbook often has its data twice, as it came and as it was cleaned.
            if first.workbook and first.workbook == second.workbook and one.variants & other.variants:
                shared = quoted(min(one.variants & other.variants))
                raise Invalid(f"{both} each have rows of {shared}, so they may hold the same units; {PICK}")


@dataclass
class _Held:
    """What a table holds, whatever the order of its rows."""

    rows: int = 0
    hash: int = 0
    variants: set[str] = field(default_factory=set)

    def add(self, frame: pl.DataFrame, variant: str) -> None:
        self.rows += frame.height
        self.hash = (self.hash + int(frame.hash_rows().to_numpy().sum())) % 2**64
        self.variants.update(name.casefold() for name in frame[variant].unique().drop_nulls().head(1000))


def _fault(table: Table, columns: Sequence[Column]) -> Invalid | None:
    """Why its header doesn't do."""
    try:
        next(table.frames([replace(column, kind="text", empty="null") for column in columns]))
    except (MissingColumns, NoRows) as fault:
        return fault
    return None


def _is_notes(table: Table, variants: Sequence[str], lacks_all: bool) -> bool:
    """A sheet of totals shares some columns with the data. A file that does is data with a wrong header."""
    return table.packed and not nearest(table.name, variants) and (lacks_all or table.workbook is not None)


def distinct_parts(names: Sequence[str]) -> list[str]:
    """Without the words that all start or end with: "old" and "new" of "june_old_v1" and "june_new_v1"."""
    words = [re.split(r"([\s_./\\-]+)", name) for name in names]
    start = _shared(words)
    end = _shared([own[start:][::-1] for own in words])
    parts = ["".join(own[start : len(own) - end]).strip(" _./\\-") for own in words]
    return parts if all(parts) else list(names)


def _shared(words: list[list[str]]) -> int:
    return len(list(takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False))))


def _arms(tables: list[Table], column: str, known: Sequence[str]) -> list[str]:
    names = [table.name for table in tables]
    if not known:
        return distinct_parts(names)
    for spelled in [name.rpartition("/")[2] for name in names], distinct_parts(names):
        arms = [arm for name in spelled if (arm := nearest(name, known))]
        if len(arms) == len(names) and len(set(arms)) > 1:
            return arms
    raise Invalid(
        f"column {quoted(column)} is missing, and the names {listed(names)} are not those of the"
        f" variants, {listed(known)}; rename the sheets or files, or add the column"
    )


def respelled(labels: pl.Series, variants: Sequence[str], found: dict[str, str]) -> pl.Series:
    """The labels as the variants are spelled. `found` gains each other spelling."""
    others = labels.filter(~labels.is_in(list(variants))).unique().drop_nulls().head(1000)
    spellings = {text: name for text in others if (name := nearest(text, variants))}
    found.update(spellings)
    return labels.replace(spellings) if spellings else labels


def spelling_notes(found: dict[str, str]) -> Iterator[str]:
    if found:
        yield f"Read {', '.join(f'{quoted(text)} as {quoted(found[text])}' for text in sorted(found))}."
