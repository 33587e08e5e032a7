"""What each column of some tables holds, learned in one pass and in bounded memory."""

import re
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.tables.cells import TRUTHS
from alphaledger.tables.columns import NoRows, listed, loose, nearest, quoted
from alphaledger.tables.sources import Table

FEW, SAMPLE = 50, 500
_NUMBER = re.compile(r"[-+−(]?[$€£]? ?-?[.,]?\d[\d.,'’\s]*(e[-+]?\d+)? ?[%€$£)]?", re.IGNORECASE)
_TIME = re.compile(
    r"(\d{4}|\d\d?)([-/.])\d\d?\2\d{1,4}(\D.*)?|(\d\d?[ -][A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?),?[ -]\d{2,4}\b.*"
)
_ZERO_OR_ONE = re.compile(r"[01]([.,]0+)?")
# The reader refuses these by row. Here they must only not make a column of numbers look like text.
_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


@dataclass
class Profile:
    name: str
    kind: Literal["number", "time", "text", "empty"] = "empty"
    values: set[str] | None = field(default_factory=set)  # None once there are more than a few.
    # Of the first block that has any:
    cells: int = 0
    distinct: int = 0
    whole_numbers: bool = False

    @property
    def unique(self) -> bool:
        return self.distinct == self.cells

    @property
    def varies(self) -> bool:
        return self.values is None or len(self.values) > 1

    @property
    def binary(self) -> bool:
        return bool(self.values) and all(
            text.lower() in TRUTHS or _ZERO_OR_ONE.fullmatch(text) for text in self.values or ()
        )

    def add(self, cells: pl.Series) -> None:
        if (cells := cells.drop_nulls()).is_empty():
            return
        if self.kind == "empty":
            sample = _as_text(cells.gather_every(1 + len(cells) // SAMPLE))
            self.kind, self.cells, self.distinct = _kind(sample), len(cells), cells.n_unique()
            self.whole_numbers = all(text.isdecimal() for text in sample)
        if self.values is not None and self.distinct <= FEW:
            self.values.update(_as_text(cells.unique().head(FEW + 1)))
        if self.distinct > FEW or len(self.values or ()) > FEW:
            self.values = None

    def merge(self, other: "Profile") -> None:
        """With the same column of another table."""
        both = None if self.values is None or other.values is None else self.values | other.values
        self.values = both if both is not None and len(both) <= FEW else None
        self.kind = other.kind if self.kind == "empty" else self.kind
        self.cells, self.distinct = self.cells + other.cells, self.distinct + other.distinct


def _as_text(cells: pl.Series) -> list[str]:
    return [str(cell).removesuffix(".0") for cell in cells]


def _kind(sample: list[str]) -> Literal["number", "time", "text"]:
    sample = [text for text in sample if text.lower() not in _NO_VALUE]
    if 2 * sum(bool(_TIME.fullmatch(text)) for text in sample) > len(sample):
        return "time"
    numbers = sum(text.lower() in TRUTHS or bool(_NUMBER.fullmatch(text)) for text in sample)
    return "number" if 2 * numbers > len(sample) else "text"


@dataclass(frozen=True)
class Survey:
    columns: dict[str, Profile]  # In the file's order.
    tables: list[Table]  # Those that have these columns.

    def column(self, text: str, option: str) -> str:
        if name := nearest(text.strip(), list(self.columns)):
            return name
        raise Invalid(
            f"{option}: there is no column {quoted(text)}; the table has {listed(list(self.columns))}"
        )


def survey(tables: list[Table]) -> Survey:
    """Of the longest table and those like it. A workbook's other sheets are notes or totals."""
    found = [(table, *_profiles(table, may_be_empty=len(tables) > 1)) for table in tables]
    _, longest, rows = max(found, key=lambda each: each[2])
    if not rows:
        raise NoRows("no table has any rows")
    alike = [(table, own) for table, own, _ in found if 2 * len(own.keys() & longest.keys()) > len(longest)]
    for _, own in alike:
        for key in own.keys() & longest.keys() if own is not longest else ():
            longest[key].merge(own[key])
    return Survey({each.name: each for each in longest.values()}, [table for table, _ in alike])


def _profiles(table: Table, may_be_empty: bool) -> tuple[dict[str, Profile], int]:
    """By a name that other tables may spell differently; and its rows."""
    profiles, rows = dict[str, Profile](), 0
    try:
        for frame, _ in table.frames([], whole=True):
            rows += frame.height
            for cells in frame:
                profiles.setdefault(cells.name, Profile(cells.name)).add(cells)
    except NoRows:
        if not may_be_empty:
            raise
    by_key = {loose(name): profile for name, profile in profiles.items()}
    return (by_key if len(by_key) == len(profiles) else profiles), rows
