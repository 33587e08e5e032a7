"""Read several tables as the rows of one experiment, such as a sheet or a file for each variant."""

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
    before: int  # The number of earlier rows in its table.
    share: float  # The share of all the tables that has been read, including this block.


@dataclass(frozen=True)
class Gathered:
    tables: list[Table]
    variant: str  # The name of the variant column.
    arms: list[str] = field(default_factory=list)  # Each table's variant, if their names replace that column.
    passed_over: list[str] = field(default_factory=list)  # Labels of tables that are not data.

    @classmethod
    def of(cls, tables: list[Table], columns: Sequence[Column], variant: str, known: Sequence[str]) -> Self:
        """Select the tables that have the columns. `known` lists the variants, if a design names them."""
        if len(tables) == 1:
            return cls(tables, variant)
        needed = {column.name for column in columns if not column.optional}
        errors = [_header_error(table, columns) for table in tables]
        lacks = [
            error.names if isinstance(error, MissingColumns) else needed if error else set()
            for error in errors
        ]
        by_name = lacks.count({variant}) > 1 and all(lacks)
        used, passed_over = [], []
        for table, error, lacked in zip(tables, errors, lacks, strict=True):
            if not error or (by_name and lacked == {variant}):
                used.append(table)
            elif _is_notes(table, known, lacked == needed):
                passed_over.append(table.label)
            else:
                if table.packed:
                    error.add(f"if it is not data, {PICK}")
                raise error
        if not used:
            raise min(zip(errors, lacks, strict=True), key=lambda pair: len(pair[1]))[0] or NoRows()
        return cls(used, variant, _arms(used, variant, known) if by_name else [], passed_over)

    def blocks(self, columns: Sequence[Column]) -> Iterator[Block]:
        """Yield the blocks of every table, and then refuse if two tables would count the same rows."""
        own = [column for column in columns if not (self.arms and column.name == self.variant)]
        compared = len(self.tables) > 1 and any(column.name == self.variant for column in columns)
        fingerprints = [_Fingerprint() for _ in self.tables]
        for at, table in enumerate(self.tables):
            before = 0
            for frame, share in table.frames(own):
                if len(own) < len(columns):
                    frame = frame.with_columns(pl.lit(self.arms[at]).alias(self.variant))
                if compared:
                    fingerprints[at].add(frame, self.variant)
                yield Block(frame, at, before, (at + share) / len(self.tables))
                before += frame.height
        if compared:
            self._refuse_overlap(fingerprints)

    def column(self, column: Column) -> pl.Series:
        return pl.concat([frame.to_series() for table in self.tables for frame, _ in table.frames([column])])

    def row_hashes(self, columns: Sequence[Column]) -> pl.Series:
        """Hash each row over all its columns, so that two orders of one price differ by their time or id."""
        texts = [replace(column, kind="text", optional=column.name == self.variant) for column in columns]
        frames = (frame for table in self.tables for frame, _ in table.frames(texts, whole=True))
        return pl.concat([frame.select(sorted(frame.columns)).hash_rows() for frame in frames])

    def notes(self) -> Iterator[str]:
        if self.arms:
            sources = (f"{quoted(arm)} is {t.label}" for t, arm in zip(self.tables, self.arms, strict=True))
            yield f"Variants are taken from the tables' names: {', '.join(sources)}."
        if self.passed_over:
            yield f"Not read, for lack of rows or columns: {', '.join(self.passed_over)}."

    def _refuse_overlap(self, fingerprints: list["_Fingerprint"]) -> None:
        for (first, one), (second, other) in combinations(zip(self.tables, fingerprints, strict=True), 2):
            both = f"{first.label} and {second.label}"
            if (one.rows, one.hash) == (other.rows, other.hash):
                raise Invalid(f"{both} hold the same rows; {PICK if first.packed else 'give one of them'}")
            # A workbook often has its data twice, as it came and as it was cleaned.
            if first.workbook and first.workbook == second.workbook and one.variants & other.variants:
                shared = quoted(min(one.variants & other.variants))
                raise Invalid(f"{both} each have rows of {shared}, so they may hold the same units; {PICK}")


@dataclass
class _Fingerprint:
    """A fingerprint of a table's rows that does not depend on their order."""

    rows: int = 0
    hash: int = 0
    variants: set[str] = field(default_factory=set)

    def add(self, frame: pl.DataFrame, variant: str) -> None:
        self.rows += frame.height
        self.hash = (self.hash + int(frame.hash_rows().to_numpy().sum())) % 2**64
        self.variants.update(name.casefold() for name in frame[variant].unique().drop_nulls().head(1000))


def _header_error(table: Table, columns: Sequence[Column]) -> Invalid | None:
    """Return the error that makes a table unusable, if it lacks columns or rows."""
    try:
        next(table.frames([replace(column, kind="text", empty="null") for column in columns]))
    except (MissingColumns, NoRows) as error:
        return error
    return None


def _is_notes(table: Table, variants: Sequence[str], lacks_all: bool) -> bool:
    """Tell whether to skip a table. A sheet of totals may share columns with the data, but a file may not."""
    return table.packed and not nearest(table.name, variants) and (lacks_all or table.workbook is not None)


def distinct_parts(names: Sequence[str]) -> list[str]:
    """Drop the words that all names start or end with: "june_old_v1" and "june_new_v1" give old and new."""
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
    """Return the labels in the variants' own spelling, and record each other spelling in `found`."""
    others = labels.filter(~labels.is_in(list(variants))).unique().drop_nulls().head(1000)
    spellings = {text: name for text in others if (name := nearest(text, variants))}
    found.update(spellings)
    return labels.replace(spellings) if spellings else labels


def spelling_notes(found: dict[str, str]) -> Iterator[str]:
    if found:
        yield f"Read {', '.join(f'{quoted(text)} as {quoted(found[text])}' for text in sorted(found))}."
