"""Reports, readouts and imported results, as `client.programme`."""

import gzip
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from alphaledger.client.connection import Connection, path_of
from alphaledger.schemas import programme
from alphaledger.schemas.imports import ImportedResult
from alphaledger.schemas.programme import Report

Time = date | str | None
Teams = str | Sequence[str]


class Readout(str):
    """Markdown, which a notebook renders."""

    def _repr_markdown_(self) -> str:
        return str(self)


class Imported(programme.Imported):
    def __repr__(self) -> str:
        left_out = {"already on the ledger": self.registered_here, "without a lift": self.without_a_lift}
        return (
            f"{self.added:,} added, {self.corrected:,} corrected, {self.unchanged:,} unchanged."
            + "".join(f" Left out, {why}: {count:,}." for why, count in left_out.items() if count)
            + f" Imported in all: {self.total:,}."
        )

    __str__ = __repr__


class ProgrammeClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def report(
        self,
        ledger: str = "default",
        start: Time = None,
        to: Time = None,
        team: Teams = (),
        quarter: str | None = None,
    ) -> Report:
        """Sum up the experiments finalized from `start` to `to`, or in a quarter such as "2026-Q1"."""
        path = path_of("ledgers", ledger, "report")
        return self._connection.call(Report, "GET", path, params=_filters(start, to, team, quarter))

    def readout(
        self,
        ledger: str = "default",
        start: Time = None,
        to: Time = None,
        team: Teams = (),
        quarter: str | None = None,
    ) -> Readout:
        """Return the report in plain words."""
        path = path_of("ledgers", ledger, "readout")
        return Readout(self._connection.send("GET", path, params=_filters(start, to, team, quarter)).text)

    def csv(
        self,
        ledger: str = "default",
        start: Time = None,
        to: Time = None,
        team: Teams = (),
        quarter: str | None = None,
    ) -> str:
        """Return the report's table as CSV."""
        path = path_of("ledgers", ledger, "report", "export")
        return self._connection.send("GET", path, params=_filters(start, to, team, quarter)).text

    def import_results(
        self, results: Any, ledger: str = "default", *, scale: Literal["absolute", "relative"] = "absolute"
    ) -> Imported:
        """Teach the ledger's prior from past results: a file, a data frame or a list of dicts (admin)."""
        from alphaledger.tables.files.past_results import ESTIMATES, TIMES_AS_TEXT
        from alphaledger.tables.read import read_file, read_frame

        read = read_file if isinstance(results, str | Path) else read_frame
        return self._connection.call(
            Imported,
            "POST",
            path_of("ledgers", ledger, "imports"),
            params={"scale": scale},
            content=gzip.compress(read(results, [*ESTIMATES, *TIMES_AS_TEXT]).write_json().encode()),
            headers={"Content-Type": "application/json", "Content-Encoding": "gzip"},
        )

    def imports(self, ledger: str = "default", q: str = "") -> Iterator[ImportedResult]:
        """List the imported results whose id, metric and variant hold these words, the latest first."""
        return self._connection.items(ImportedResult, path_of("ledgers", ledger, "imports"), {"q": q})

    def forget_imports(self, ledger: str = "default") -> None:
        self._connection.send("DELETE", path_of("ledgers", ledger, "imports"))


def _filters(start: Time, to: Time, team: Teams, quarter: str | None) -> dict[str, Any]:
    times = {name: str(time) if time else None for name, time in (("from", start), ("to", to))}
    return times | {"team": [team] if isinstance(team, str) else list(team), "quarter": quarter}
