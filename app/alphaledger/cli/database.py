"""Commands that work on the database itself: `verify` and `move`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from alphaledger.cli.output import Json, emit
from alphaledger.cli.serve import local_service
from alphaledger.client.text import printable
from alphaledger.errors import Invalid


def verify(as_json: Json = False) -> None:
    """Replay the entries and batches in the database that DATABASE_URL names. Exit 1 on any difference."""
    from alphaledger.server import verification

    report = verification.verify(local_service(existing=True))
    summary = (
        f"{len(report.differences) or 'No'} differences in {report.ledgers:,} ledgers,"
        f" {report.entries:,} entries, {report.experiments:,} experiments and {report.batches:,} batches."
    )
    emit(asdict(report), as_json, lambda: "\n".join([*map(printable, report.differences), summary]))
    raise typer.Exit(1 if report.differences else 0)


def move(
    file: Annotated[Path, typer.Argument(help="The SQLite database.")] = Path("alphaledger.db"),
    as_json: Json = False,
) -> None:
    """Copy a SQLite database into the empty Postgres that DATABASE_URL names, and verify the copy."""
    from alphaledger.server import moving, verification

    if not os.environ.get("DATABASE_URL", "").startswith("postgres"):
        raise Invalid("set DATABASE_URL to the target, as postgresql://user:password@host/name")
    target = local_service()
    rows = moving.move(file, target)
    report = verification.verify(target)
    summary = (
        f"Copied {sum(rows.values()):,} rows, with {report.experiments:,} experiments"
        f" and {report.batches:,} batches. {len(report.differences) or 'No'} differences on replay."
    )
    emit(
        {"rows": rows} | asdict(report),
        as_json,
        lambda: "\n".join([*map(printable, report.differences), summary]),
    )
    raise typer.Exit(1 if report.differences else 0)
