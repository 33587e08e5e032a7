"""`alphaledger verify`."""

from dataclasses import asdict

import typer

from alphaledger.cli.output import Json, emit, printable
from alphaledger.cli.serve import local_service


def verify(as_json: Json = False) -> None:
    """Replay the entries and batches in the database that DATABASE_URL names. Exit 1 on any difference."""
    from alphaledger.events import audit
    from alphaledger.service import verification

    report = verification.verify(service := local_service(existing=True))
    report.differences += audit.differences(service)
    summary = (
        f"{len(report.differences) or 'No'} differences in {report.ledgers:,} ledgers,"
        f" {report.entries:,} entries, {report.experiments:,} experiments and {report.batches:,} batches."
    )
    emit(asdict(report), as_json, lambda: "\n".join([*map(printable, report.differences), summary]))
    raise typer.Exit(1 if report.differences else 0)
