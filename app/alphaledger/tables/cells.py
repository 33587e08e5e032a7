"""Convert cells of any type to the kinds that their columns declare, within a table's limits."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from alphaledger.errors import Invalid, TooLarge
from alphaledger.tables.columns import PADDING, Column, Limits, loose, quoted
from alphaledger.tables.spellings import END_OF_DAY, TIME, BadCell, numbers, refuse, times, without_na

ByColumn = dict[Column, pl.Series]
FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
DTYPES = {"text": pl.String(), "number": pl.Float64(), "binary": pl.Float64(), "time": TIME}
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0", "y": "1", "n": "0"}
# Short text grows several times over as 8-byte cells, which a small limit on bytes doesn't mean to forbid.
_SMALLEST_CELL_BUDGET = 64 << 20
_LAST_BYTES_OF_PADDING = [character.encode()[-1] for character in PADDING]


class Reading:
    """The state of reading one table block by block: its columns, limits and what earlier blocks showed.

    Up to `others` undeclared columns are read too, as text. With 0 they are ignored.
    If `unchecked`, cells keep the type that the format gives them, and no cell is refused.
    """

    def __init__(
        self, columns: Sequence[Column], limits: Limits, others: int = 0, *, unchecked: bool = False
    ) -> None:
        self.columns, self.limits, self.others = columns, limits, others
        self.unchecked = unchecked
        self.point = True  # Whether the format implies that the point in 1.234 is a decimal point.
        self._declared = {loose(column.name) for column in columns} if others else set()
        self.rows = 0
        self._cells = 0
        # By column, the decimal mark or the order of day and month that its cells have shown.
        self._conventions: defaultdict[Column, set[str]] = defaultdict(set)

    def meet(self, header: Iterable[str]) -> Sequence[Column]:
        """Return the columns to read, after adding the header's undeclared ones if `others` allows any."""
        if self.others:
            known = {"", *(column.name for column in self.columns)}
            names = (name for name in dict.fromkeys(map(str.strip, header)) if name not in known)
            new = [Column(name, "text", True, "null") for name in names if loose(name) not in self._declared]
            self.columns = [*self.columns, *new]
            if len(self.columns) > len(self._declared) + self.others:
                raise TooLarge(f"the table has more than {self.others} columns beside its fixed ones")
        return self.columns

    def admit(self, *, size: int = 0, rows: int = 0) -> None:
        """Refuse the table if `size` bytes or `rows` rows are past a limit."""
        if rows > self.limits.rows:
            raise TooLarge(f"the table has more than {self.limits.rows:,} rows; send it in parts")
        if size > self.limits.bytes:
            raise self._too_large()

    def reserve(self, cells: int) -> None:
        """Count cells against the limit before they are parsed. Even an empty one takes 8 bytes."""
        self._cells += cells
        if 8 * self._cells > max(self.limits.bytes, _SMALLEST_CELL_BUDGET):
            raise self._too_large()

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the table takes more than {self.limits.bytes:,} bytes unpacked; send it in parts")

    def takes_floats(self, column: Column) -> bool:
        """Tell whether a parser may read the column as floats, which a decimal comma rules out."""
        return column.kind in ("number", "binary") and "," not in self._conventions[column]

    def check(
        self, raw: Mapping[Column, pl.Series], *, padded: bool = True, point: bool = True
    ) -> pl.DataFrame:
        """Convert the next block. `padded=False` promises that text is trimmed, and null if empty."""
        height = len(next(iter(raw.values())))
        self.admit(rows=self.rows + height)
        self.point, checked = point, []
        for column in self.columns:
            if (cells := raw.get(column)) is None:
                cells = pl.Series(dtype=DTYPES[column.kind]).clear(height)
            elif self.unchecked:
                cells = trimmed(cells) if padded and cells.dtype == pl.String else cells
            else:
                try:
                    cells = self._convert(cells, column, padded, point)
                except BadCell as bad:
                    raise self.bad_cell(bad.index, column, bad.problem) from None
            checked.append(cells.alias(column.name))
        self.rows += height
        return pl.DataFrame(checked)

    def bad_cell(self, index: int, column: Column, problem: str) -> Invalid:
        """Return the refusal for the cell at `index` in the current block."""
        advice = f"; {column.advice}" if column.advice else ""
        return Invalid(problem + advice, field=column.name, row=self.rows + index + 1)

    def _convert(self, cells: pl.Series, column: Column, padded: bool, point: bool) -> pl.Series:
        dtype = cells.dtype
        if dtype.is_nested() or isinstance(dtype, pl.Object | pl.Duration | pl.Time):
            raise Invalid(f"column {quoted(column.name)} holds {dtype.base_type()} values, not {column.kind}")
        if isinstance(dtype, pl.Categorical | pl.Enum | pl.Binary | pl.Null):
            cells = _decoded(cells, column)
        if padded and isinstance(cells.dtype, pl.String):
            cells = trimmed(cells)
        if column.kind == "text":
            values = as_text(cells)
        elif column.kind == "time":
            values = self._time(cells, column)
        else:
            values = self._number(cells, column, point)
        if values.has_nulls() and column.empty == "error":
            raise BadCell(values.is_null().arg_true()[0], "the cell is empty")
        fills = column.empty == "zero" and values.has_nulls() and values.dtype.is_float()
        return values.fill_null(0.0) if fills else values

    def _time(self, cells: pl.Series, column: Column) -> pl.Series:
        if cells.dtype.is_temporal():
            return cells.cast(TIME) + END_OF_DAY * (column.day_ends and cells.dtype == pl.Date)
        texts = without_na(as_text(cells))
        values = times(texts, self._conventions[column])
        if column.day_ends and not texts.str.contains(":", literal=True).all():
            return values.zip_with(texts.str.contains(r":|\dT\d"), values + END_OF_DAY)
        return values

    def _number(self, cells: pl.Series, column: Column, point: bool) -> pl.Series:
        dtype = cells.dtype
        if isinstance(dtype, pl.String):
            values = numbers(_truths_as_digits(cells, column), self._conventions[column], point=point)
        elif dtype.is_temporal():
            refuse(cells, cells.is_not_null(), "is not a number")
            values = cells.cast(pl.Float64)
        else:
            values = cells if isinstance(dtype, pl.Float64) else cells.cast(pl.Float64)
        values = values.rechunk()
        if column.kind == "binary":
            # NumPy compares in a tenth of the time that Polars takes to start, which counts in small batches.
            known = (values.drop_nulls() if values.has_nulls() else values).to_numpy()
            if not ((known == 0.0) | (known == 1.0)).all():
                refuse(cells, (values != 0.0) & (values != 1.0), "is not 0, 1, true or false")
        elif not math.isfinite(values.sum()):
            refuse(cells, ~values.is_finite(), "is not a finite number")
        return values


def trimmed(cells: pl.Series) -> pl.Series:
    """Strip the padding from text cells, and make those that are then empty null."""
    # A search of the text's bytes is much quicker than stripping, and most columns have no padding.
    text = bytes(cells.to_arrow(compat_level=pl.CompatLevel.oldest()).buffers()[-1] or b"")
    if any(byte in text for byte in _LAST_BYTES_OF_PADDING):
        cells = cells.str.strip_chars(PADDING)
    empty = cells == ""
    return cells.set(empty.fill_null(False), None) if empty.any() else cells


def text_size(cells: pl.Series) -> int:
    """Count the bytes of text in a column, including every repeat of a value."""
    if isinstance(cells.dtype, pl.String | pl.Binary):
        return int(cells.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
    return 0


def _decoded(cells: pl.Series, column: Column) -> pl.Series:
    try:
        return cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise Invalid(f"column {quoted(column.name)} holds bytes that are not UTF-8 text") from None


def as_text(cells: pl.Series) -> pl.Series:
    """Convert cells to the text that a CSV file would hold, so that 7, 7.0 and "7" are one id."""
    dtype = cells.dtype
    if isinstance(dtype, pl.String):
        return cells
    if dtype.is_decimal():
        return cells.cast(pl.String).str.replace(r"\.0*$", "")
    if dtype.is_float():
        cells = cells.fill_nan(None)
        exact = 2.0 ** (53 if dtype == pl.Float64 else 24 if dtype == pl.Float32 else 11)
        refuse(
            cells, cells.abs() >= exact, "is a float too large to be exact; store it as text or an integer"
        )
        return cells.cast(pl.String).str.strip_suffix(".0")
    return cells.cast(pl.String)


def _truths_as_digits(cells: pl.Series, column: Column) -> pl.Series:
    """Replace true and false with 1 and 0, as a boolean column of a typed format is read."""
    spelled = cells.filter(cells >= "A").unique()
    if spelled.is_empty():
        return cells
    words = TRUTHS if column.kind == "binary" else {"true": "1", "false": "0"}
    digits = {text: words[text.lower()] for text in spelled.head(100) if text.lower() in words}
    return cells.replace(digits) if digits else cells
