"""Read Excel workbooks. A request's workbook must have exactly one sheet with the columns."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO

import fastexcel
import polars as pl

from alphaledger.errors import Invalid, TooLarge
from alphaledger.tables.cells import FAILURES, Reading, trimmed
from alphaledger.tables.columns import HEADER_ROWS, NO_LIMITS, Column, NoRows, find_header, quoted, require
from alphaledger.tables.formats import sandbox
from alphaledger.tables.formats.text import BLOCK

# A workbook is loaded whole, and as a full grid however few of its cells are filled.
MAX_BYTES = 512 << 20
MAX_CELLS = 20_000_000
_ADVICE = "save the sheet as CSV"
_DAMAGED = "the data is not an .xlsx workbook, or is cut off, damaged or encrypted"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
_ERROR_CELL = re.compile(rb"""(<(?:\w+:)?c\s[^>]*\bt=["'])e(["'])""")


def read_workbook(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    if not zipfile.is_zipfile(source):
        raise Invalid(_DAMAGED)
    if reading.limits == NO_LIMITS:
        return _read(source, reading)
    # A small workbook can ask for any amount of memory, as when every cell shares one long text.
    return sandbox.read(_read, source, reading)


class Workbook:
    """The user's own workbook, whose sheets are read one by one."""

    def __init__(self, source: IO[bytes]) -> None:
        with _refusing_damage():
            self._content = _checked_copy(source, Reading([], NO_LIMITS))
            self.sheets = fastexcel.read_excel(self._content).sheet_names

    def read(self, sheet: str, reading: Reading) -> pl.DataFrame:
        with _refusing_damage():
            raw = _sheet(fastexcel.read_excel(self._content), sheet, reading)
        if not raw or (frame := reading.check(raw)).is_empty():
            raise NoRows("the table has no rows")
        return frame


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (fastexcel.FastExcelError, *_ZIP_ERRORS, *FAILURES):
        raise Invalid(_DAMAGED) from None


def _read(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    with _refusing_damage():
        book = fastexcel.read_excel(_checked_copy(source, reading))
        found, refusals = {}, []
        for name in book.sheet_names:
            try:
                found[name] = _sheet(book, name, reading)
            except Invalid as refusal:
                refusals.append(refusal)
    if len(found) > 1:
        raise Invalid(f"sheets {' and '.join(map(quoted, found))} each have the columns; keep one sheet")
    if refusals and not found:
        raise refusals[0]
    for raw in found.values():
        yield reading.check(raw)


def _checked_copy(source: IO[bytes], reading: Reading) -> bytes:
    """Check the workbook's size, and return a copy in which error cells such as #DIV/0! are text.

    Left as they are, those would be read as empty cells.
    """
    with zipfile.ZipFile(source) as archive:
        size = sum(part.file_size for part in archive.infolist())
        reading.admit(size=size)
        if size > MAX_BYTES:
            raise TooLarge(f"the workbook takes more than {MAX_BYTES:,} bytes unpacked; {_ADVICE}")
        if "xl/workbook.xml" not in archive.namelist():
            raise zipfile.BadZipFile
        copy = io.BytesIO()
        with zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as rewritten:
            for part in {part.filename: part for part in archive.infolist()}.values():
                with archive.open(part) as file:
                    xml = file.read(part.file_size)
                if b"sheetData" in xml:
                    if _grid_size(xml) > MAX_CELLS:
                        raise TooLarge(f"a sheet spans more than {MAX_CELLS:,} cells; {_ADVICE}")
                    if b't="e"' in xml or b"t='e'" in xml:
                        xml = _ERROR_CELL.sub(rb"\1str\2", xml)
                rewritten.writestr(part.filename, xml)
    return copy.getvalue()


def _grid_size(xml: bytes) -> int:
    """Count the cells from A1 to the last row and column that any cell names."""
    height, width, start = 0.0, 1, 0
    while start < len(xml):
        end = xml.find(b">", start + BLOCK) + 1 or len(xml)
        tags, start = pl.Series([xml[start:end].decode()]), end
        names = tags.str.extract_all(r"""\sr\s*=\s*["'][A-Za-z]*\d+""").explode()
        rows = names.str.extract(r"(\d+)").cast(pl.Float64).max()
        height = max(height, rows if isinstance(rows, float) else 0)
        for name in names.str.extract(r"([A-Za-z]+)\d").str.to_uppercase().drop_nulls().unique():
            width = max(width, sum((ord(c) - 64) * 26**i for i, c in enumerate(name[::-1][:9])))
    return int(min(height, 1e18)) * width


def _sheet(book: fastexcel.ExcelReader, name: str, reading: Reading) -> dict[Column, pl.Series]:
    """Read a sheet's columns. fastexcel loads all cells as one type, so it loads the sheet once per type."""

    @cache
    def load(dtype: fastexcel.DType) -> pl.DataFrame:
        return book.load_sheet(name, header_row=None, dtypes=dtype).to_polars()

    candidates = [[cell or "" for cell in row] for row in load("string").head(HEADER_ROWS).rows()] or [[]]
    header = find_header(candidates, reading.columns)
    require(candidates[header], reading.columns)  # Or a sheet of notes would add its columns.
    places = require(candidates[header], reading.meet(candidates[header]))
    if not places:
        return {}
    texts = pl.DataFrame([trimmed(cells) for cells in load("string")])
    filled = texts.select(pl.any_horizontal(pl.all().is_not_null()) & (pl.row_index() > header)).to_series()
    raw = {}
    for column, place in places.items():
        cells = texts.to_series(place).filter(filled)
        plain = cells.cast(pl.Float64, strict=False)
        if column.kind in ("number", "binary"):
            # As text a number is rounded to nine decimals.
            exact = load("float").to_series(place).filter(filled).fill_null(plain)
            cells = _with_typed_numbers(exact.zip_with(plain.is_not_null(), plain), cells)
        elif (long := plain.abs() >= 1e15).any():
            # Text doesn't load as a boolean; a number does.
            rounded = long & load("boolean").to_series(place).filter(filled).is_not_null()
            if rounded.any():
                problem = "the number is too large to be exact in a spreadsheet; store ids as text"
                raise reading.bad_cell(rounded.arg_true()[0], column, problem)
        raw[column] = cells
    return raw


def _with_typed_numbers(numbers: pl.Series, texts: pl.Series) -> pl.Series:
    """Return `numbers`, or text if other cells need parsing. An added exponent keeps 1.234 unambiguous."""
    if numbers.null_count() == texts.null_count():
        return numbers
    spelled = numbers.cast(pl.String).str.strip_suffix(".0")
    return spelled.str.replace(r"^(-?\d+\.\d+)$", "${1}e0").fill_null(texts)
