"""The tables in a user's files: a plain file is one, and a workbook or a zip file may hold several."""

import hashlib
import io
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, cast

import polars as pl

from alphaledger.errors import Conflict, Invalid, Refusal, Unsupported
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import NO_LIMITS, Column, NoRows, listed, loose, quoted
from alphaledger.tables.formats.text import BLOCK
from alphaledger.tables.formats.workbook import Workbook
from alphaledger.tables.read import SUFFIXES, stream_named

MOST_COLUMNS = 2000
Frames = Iterator[tuple[pl.DataFrame, float]]
"""Each frame comes with the share of its table that has been read so far."""


@dataclass(frozen=True)
class Table:
    name: str  # The sheet's name, or the file's without its suffix.
    read: Callable[[Reading], Frames]
    digest: Callable[[], str]  # Hashes the content, which is the same inside and outside a zip file.
    label: str = ""  # Where it is, for messages. Empty if there is no other table.
    workbook: str | None = None  # For a sheet, the label of its workbook.
    packed: bool = False  # It came with a workbook or a zip file, and so may be a page of notes.

    def frames(self, columns: Sequence[Column], whole: bool = False) -> Frames:
        """Yield frames of bounded size, the same each time. `whole` reads every column, unchecked."""
        try:
            yield from self.read(Reading(columns, NO_LIMITS, MOST_COLUMNS * whole, unchecked=whole))
        except Refusal as refusal:
            refusal.within(self.label)
            raise

    def placed(self, message: str) -> str:
        return f"{self.label}: {message}" if self.label else message


def tables_in(paths: Sequence[str | Path], only: Sequence[str] = ()) -> list[Table]:
    """List the tables in these files by name. `only` picks among sheets and zipped files."""
    tables = [table for path in sorted(map(Path, paths)) for table in _in_file(path)]
    if only:
        offered = [table for table in tables if table.packed]
        for wanted in only:
            if not any(_is_called(table, wanted) for table in offered):
                names = listed([table.name for table in offered]) or "none"
                raise Invalid(f"no sheet or zipped file is called {quoted(wanted)}; there are {names}")
        tables = [t for t in tables if not t.packed or any(_is_called(t, wanted) for wanted in only)]
    return tables if len(tables) > 1 else [replace(tables[0], label="")]


def _is_called(table: Table, wanted: str) -> bool:
    return bool({loose(wanted), loose(stem(wanted))} & {loose(table.name), loose(Path(table.name).name)})


def stem(name: str) -> str:
    """Return a file's name without the suffixes of its format."""
    for suffixes in (".gz",), (*SUFFIXES, ".zip"):
        name = next((name[: -len(end)] for end in suffixes if name.lower().endswith(end)), name)
    return name


def _is_table(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(SUFFIXES)


def _in_file(path: Path) -> list[Table]:
    with _refusing_unreadable(path):
        seen = path.stat()
    if not path.is_file():
        raise Invalid(f"{path} is not a file")
    if not seen.st_size:
        raise Invalid(f"{path} is empty")

    def require_unchanged() -> None:
        if (path.stat().st_size, path.stat().st_mtime_ns) != (seen.st_size, seen.st_mtime_ns):
            raise Conflict(f"{path} changed while it was read; send it once it is complete")

    if _is_table(path.name):
        return _File(path, None, require_unchanged).tables()
    if path.suffix.lower() != ".zip":
        raise Unsupported(
            f"{path}: the name must end in .zip, or in one of {', '.join(SUFFIXES)} and then .gz if gzipped"
        )
    with _refusing_unreadable(path), zipfile.ZipFile(path) as archive:
        # macOS and Excel add hidden files whose names end as a table's does.
        names = [n for n in archive.namelist() if _is_table(n) and not Path(n).name.startswith((".", "~$"))]
    if not names:
        raise Invalid(f"{path} holds no file whose name ends in one of {', '.join(SUFFIXES)}")
    if len(set(names)) < len(names):
        raise Invalid(f"{path} holds two files with one name; zip them again")
    return [table for name in sorted(names) for table in _File(path, name, require_unchanged).tables()]


@dataclass(frozen=True)
class _File:
    path: Path
    member: str | None  # Its name within the zip file at `path`.
    require_unchanged: Callable[[], None]

    def tables(self) -> list[Table]:
        name = self.member or str(self.path)
        whole = Table(stem(name), self._read, self._digest, quoted(name), packed=bool(self.member))
        if not name.lower().endswith(".xlsx"):
            return [whole]
        with self._opened() as file:
            book = Workbook(io.BytesIO(file.read()))

        def sheet(title: str) -> Table:
            table = replace(whole, read=lambda reading: iter([(book.read(title, reading), 1.0)]))
            if len(book.sheets) == 1:
                return table
            label = f"sheet {quoted(title)} of {whole.label}"
            return replace(table, name=title, label=label, workbook=whole.label, packed=True)

        return list(map(sheet, book.sheets))

    def _digest(self) -> str:
        with self._opened() as file:
            return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()

    def _read(self, reading: Reading) -> Frames:
        with self._opened() as file:
            size = file.seek(0, io.SEEK_END)
            if not size:
                raise NoRows("the table has no rows")
            file.seek(0)
            for frame in stream_named(file, Path(self.member or self.path), reading):
                self.require_unchanged()  # Or a file that keeps growing would never end.
                yield frame, file.tell() / size
        self.require_unchanged()

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with _refusing_unreadable(self.path):
            if self.member is None:
                with self.path.open("rb") as file:
                    yield file
                return
            # Unpacked first, since some formats are read from their end, and damage shows only there.
            with tempfile.SpooledTemporaryFile(8 * BLOCK) as copy:
                try:
                    with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as packed:
                        shutil.copyfileobj(packed, copy)
                except RuntimeError:
                    raise Invalid(f"{self.path} has a password or a rare compression; unzip it") from None
                copy.seek(0)
                yield copy


@contextmanager
def _refusing_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise Invalid(f"{path} is not a zip file, or is cut off or damaged") from None
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror or error}") from None
