"""Sending a file of observations."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit, warn
from alphaledger.client import Client
from alphaledger.client.wording import reword_for_command
from alphaledger.errors import Refusal, Unavailable


def ingest(
    id: ExperimentId,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, NDJSON, Parquet, Arrow or xlsx.")
    ],
    phase: Annotated[int | None, typer.Option(help="The phase in which its units were assigned.")] = None,
    as_of: Annotated[str | None, typer.Option(help="A snapshot's time, like 2025-01-31T09:00Z.")] = None,
    skip_repeats: Annotated[
        bool, typer.Option("--skip-repeats", help="Skip exact copies of a unit.")
    ] = False,
    leave_out_mixed: Annotated[
        bool,
        typer.Option(
            "--leave-out-mixed", help="Leave out units that are in two variants, and record how many."
        ),
    ] = False,
    key: Annotated[str | None, typer.Option(help="Names the batch. Default: the file's content.")] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="First discard every unfinished upload.")
    ] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Send a file of any size, one row a unit, as one look. Run it again to finish after an interruption."""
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
                    file,
                    phase=phase,
                    as_of=as_of,
                    on_repeat="skip" if skip_repeats else "error",
                    leave_out_mixed=leave_out_mixed,
                    key=key,
                    progress=lambda rows, share: bar.update(
                        task, description=f"{rows:,} rows", completed=share
                    ),
                )
        except Unavailable as error:
            raise Unavailable(f"{error}; run the same command again to finish") from None
        except Refusal as refusal:
            reword_for_command(refusal)
            raise
        except KeyboardInterrupt:
            warn("Interrupted; run the same command again to finish.")
            raise
    emit(receipt, as_json)
