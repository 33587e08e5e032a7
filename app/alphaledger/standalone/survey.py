"""What each column of some tables holds, learned in one pass and in bounded memory."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.tables.cells import TRUTHS
from alphaledger.tables.columns import NoRows, listed, loose, nearest, quoted
from alphaledger.tables.files.sources import Table
from alphaledger.tables.spellings import NOT_AVAILABLE

Kind = Literal["number", "time", "text", "empty", "other"]
MAX_CATEGORIES, SAMPLE = 50, 500
_NUMBER = re.compile(r"[-+−(]?[$€£]? ?-?[.,]?\d[\d.,'’\s]*(e[-+]?\d+)? ?[%€$£)]?", re.IGNORECASE)
_TIME = re.compile(
    r"(\d{4}|\d\d?)([-/.])\d\d?\2\d{1,4}(\D.*)?|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?),?[ -]\d{2,4}\b.*"
)
_ZERO_OR_ONE = re.compile(r"[01]([.,]0+)?")
_WHOLE_NUMBER = re.compile(r"\d+|[1-9]\d{0,2}([.,'’\s]\d{3})+")
_TIME_OF_DAY = re.compile(r"[1-9]\d?:\d\d|:\d?[1-9]")
NO_VALUE = {"na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "?"}
"""What exports write in place of an empty cell. These don't make a column of numbers a column of text."""


@dataclass
class ColumnProfile:
    """What one column holds."""

    name: str
    kind: Kind = "empty"
    values: set[str] | None = field(default_factory=set)  # None once there are more than a few.
    has_empty: bool = False
    # These describe only the first block of rows in which the column has values.
    cells: int = 0
    distinct: int = 0
    whole_numbers: bool = False
    has_time_of_day: bool = False
    numbers: list[float] = field(default_factory=list)  # A sorted sample, read roughly, with 0 for empty.

    @property
    def unique(self) -> bool:
        return self.distinct == self.cells

    @property
    def varies(self) -> bool:
        return self.values is None or len(self.values) > 1

    @property
    def binary(self) -> bool:
        return bool(self.values) and all(
            text.lower() in TRUTHS or text == NOT_AVAILABLE or _ZERO_OR_ONE.fullmatch(text)
            for text in self.values or ()
        )

    def add(self, cells: pl.Series) -> None:
        self.has_empty |= cells.has_nulls()
        block, cells = cells, cells.drop_nulls()
        if cells.is_empty():
            return
        if self.kind == "empty":
            sample = _as_text(cells.gather_every(1 + len(cells) // SAMPLE))
            self.kind, self.cells, self.distinct = _kind(sample), len(cells), cells.n_unique()
            if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Time, pl.Binary):
                self.kind = "other"
            filled = [text for text in sample if text.lower() not in NO_VALUE]
            self.has_empty |= len(filled) < len(sample)
            self.whole_numbers = all(map(_WHOLE_NUMBER.fullmatch, filled))
            self.has_time_of_day = any(map(_TIME_OF_DAY.search, filled))
            if self.kind == "number":
                self.numbers = sorted(map(_rough_number, block.gather_every(1 + len(block) // SAMPLE)))
        if self.values is not None and self.distinct <= MAX_CATEGORIES:
            self.values.update(_as_text(cells.unique().head(MAX_CATEGORIES + 1)))
        if self.distinct > MAX_CATEGORIES or len(self.values or ()) > MAX_CATEGORIES:
            self.values = None

    def merge(self, other: "ColumnProfile") -> None:
        """Add the profile of the same column in another table."""
        self.has_empty |= other.has_empty
        self.numbers = sorted(self.numbers + other.numbers)
        both = None if self.values is None or other.values is None else self.values | other.values
        self.values = both if both is not None and len(both) <= MAX_CATEGORIES else None
        self.kind = other.kind if self.kind == "empty" else self.kind
        self.cells, self.distinct = self.cells + other.cells, self.distinct + other.distinct


def _as_text(cells: pl.Series) -> list[str]:
    return [str(cell).removesuffix(".0") for cell in cells]


def _rough_number(cell: object) -> float:
    """Read a cell well enough to tell its sign and order of magnitude."""
    with suppress(ValueError):
        return float(re.sub(r"[^-\d.e]", "", re.sub(r",(\d\d?)$", r".\1", str(cell))))
    return 0.0


def _kind(sample: list[str]) -> Kind:
    sample = [text for text in sample if text.lower() not in NO_VALUE]
    if 2 * sum(bool(_TIME.fullmatch(text)) for text in sample) > len(sample):
        return "time"
    numbers = sum(text.lower() in TRUTHS or bool(_NUMBER.fullmatch(text)) for text in sample)
    return "number" if 2 * numbers > len(sample) else "text"


@dataclass(frozen=True)
class Survey:
    columns: dict[str, ColumnProfile]  # In the file's order.
    tables: list[Table]  # Those that have these columns.

    def column(self, text: str, option: str) -> str:
        """Return the name of the column that the user gave to an option."""
        if name := nearest(text.strip(), list(self.columns)):
            return name
        raise Invalid(
            f"{option}: there is no column {quoted(text)}; the table has {listed(list(self.columns))}"
        )


def survey(tables: list[Table]) -> Survey:
    """Profile the longest table and those like it. A workbook's other sheets are notes or totals."""
    found = [(table, *_profiles(table, may_be_empty=len(tables) > 1)) for table in tables]
    _, longest, rows = max(found, key=lambda each: each[2])
    if not rows:
        raise NoRows("no table has any rows")
    alike = [(table, own) for table, own, _ in found if 2 * len(own.keys() & longest.keys()) > len(longest)]
    for _, own in alike:
        for key in own.keys() & longest.keys() if own is not longest else ():
            longest[key].merge(own[key])
    return Survey({each.name: each for each in longest.values()}, [table for table, _ in alike])


def _profiles(table: Table, may_be_empty: bool) -> tuple[dict[str, ColumnProfile], int]:
    """Return a table's profiles, keyed so that other spellings of a name match, and its number of rows."""
    profiles, rows = dict[str, ColumnProfile](), 0
    try:
        for frame, _ in table.frames([], whole=True):
            rows += frame.height
            for cells in frame:
                profiles.setdefault(cells.name, ColumnProfile(cells.name)).add(cells)
    except NoRows:
        if not may_be_empty:
            raise
    by_key = {loose(name): profile for name, profile in profiles.items()}
    return (by_key if len(by_key) == len(profiles) else profiles), rows
