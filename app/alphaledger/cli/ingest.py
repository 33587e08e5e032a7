"""Sending a file of observations."""

import sys
from typing import Annotated

import typer

from alphaledger.cli.files import Aggregates, Files, KeepRepeats, Sheets, SkipRepeats, Time, by_column
from alphaledger.cli.output import ExperimentId, Json, Url, emit, warn
from alphaledger.client import Client
from alphaledger.errors import Unavailable


def ingest(
    id: ExperimentId,
    files: Files,
    phase: Annotated[
        int | None, typer.Option(min=1, help="The phase in which its units were assigned.")
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(help="The time that the data runs up to, like 2025-01-31T09:00Z.")
    ] = None,
    sheet: Sheets = None,
    skip_repeats: SkipRepeats = False,
    leave_out_mixed: Annotated[
        bool,
        typer.Option(
            "--leave-out-mixed", help="Leave out units that are in two variants, and record how many."
        ),
    ] = False,
    combine: Annotated[bool, typer.Option("--combine", help="Make one row of a unit's several.")] = False,
    aggregate: Aggregates = None,
    time: Time = None,
    keep_repeats: KeepRepeats = False,
    key: Annotated[str | None, typer.Option(help="Names the batch. Default: the file's content.")] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="First discard every unfinished upload.")
    ] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Send files of any size as one look. Run it again to finish after an interruption."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with Client(url) as client:
        if restart:
            for upload in {
                batch.upload for batch in client.batches(id) if batch.status == "open" and batch.upload
            }:
                client.discard_upload(id, upload)
        try:
            with bar:
                task = bar.add_task("Reading", total=1)
                receipt = client.ingest(
                    id,
                    files,
                    phase=phase,
                    as_of=as_of,
                    on_repeat="skip" if skip_repeats else "error",
                    leave_out_mixed=leave_out_mixed,
                    combine=combine,
                    aggregate=by_column(aggregate, "--aggregate", "revenue=sum"),
                    time=time,
                    keep_repeats=keep_repeats,
                    sheets=sheet or (),
                    key=key,
                    progress=lambda rows, share: bar.update(
                        task, description=f"{rows:,} rows", completed=share
                    ),
                )
        except Unavailable as error:
            raise Unavailable(f"{error}; run the same command again to finish") from None
        except KeyboardInterrupt:
            warn("Interrupted; run the same command again to finish.")
            raise
    emit(receipt, as_json)
