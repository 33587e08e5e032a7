"""Commands that send data: `ingest` for files, `sync` for a warehouse, and `events`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from alphaledger.cli.output import ExperimentId, Json, Texts, Url, emit, warn
from alphaledger.client import Client
from alphaledger.client.text import printable
from alphaledger.errors import Refusal, Unavailable

events = typer.Typer(help="Send events and exposures, and see what has arrived.", rich_markup_mode=None)

File = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, NDJSON, Parquet, Arrow or xlsx.")]
Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="CSV, TSV, JSON, NDJSON, Parquet, Arrow, xlsx or zip.", show_default=False
    ),
]
Sheets = Annotated[
    Texts, typer.Option(metavar="NAME", help="Read only this sheet or zipped file; repeatable.")
]
Aggregates = Annotated[
    Texts,
    typer.Option(
        metavar="COLUMN=HOW", help="How a unit's rows combine: sum, mean, min, max, any or first; repeatable."
    ),
]
Time = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="When each unit came: it tells its phase or, with --combine, its first variant.",
    ),
]
SkipRepeats = Annotated[bool, typer.Option("--skip-repeats", help="Skip exact copies of a row.")]
KeepRepeats = Annotated[bool, typer.Option("--keep-repeats", help="Count identical rows as separate events.")]


def by_column(pairs: Texts, option: str, example: str) -> dict[str, str]:
    """Read a repeated COLUMN=VALUE option as a mapping."""
    found = {}
    for pair in pairs or []:
        column, _, value = (part.strip() for part in pair.partition("="))
        if not (column and value) or column in found:
            raise typer.BadParameter(f"{option} takes each column once, like {example}")
        found[column] = value
    return found


def ingest(
    id: ExperimentId,
    files: Files,
    phase: Annotated[
        int | None, typer.Option(min=1, help="The phase of its new units. Default: found from the times.")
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
            for upload in {x.upload for x in client.batches(id) if x.status == "open" and x.upload}:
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


def sync(
    source: Annotated[Path, typer.Argument(help="A YAML file that names the tables.", show_default=False)],
    experiment: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this one, of a source that serves many.")
    ] = None,
    snapshot: Annotated[
        bool, typer.Option("--snapshot", help="Refuse a design whose feed is not snapshots.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the SQL, and send nothing.")] = False,
    as_of: Annotated[
        str | None, typer.Option("--as-of", metavar="TIME", help="Run as if at this earlier time.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
) -> None:
    """Aggregate experiments' units in DuckDB, Spark or a SQL warehouse, and send the summaries."""
    from alphaledger import warehouse

    fields = warehouse.read_source(source)
    options: dict[str, Any] = {"snapshot": snapshot, "as_of": as_of}
    with Client(url) as client:
        if not (experiment or fields.experiment):
            outcomes = warehouse.sync_all(fields, client, dry_run=dry_run, **options)
            scripts = [printable(f"-- {note}") for note in outcomes.notes]
            scripts += [_script(outcomes.shared_sql)] if outcomes.shared_sql else []
            scripts += (
                f"-- {x.experiment}\n{_script(x.sql)}"
                if x.sql
                else printable(f"-- {x.experiment} {x.status}: {x.reason}")
                for x in outcomes.experiments
            )
            emit(outcomes, as_json, (lambda: "\n\n".join(scripts)) if dry_run else None)
            if failed := [outcome.experiment for outcome in outcomes.failed]:
                raise Refusal(
                    f"{len(failed)} of {len(outcomes.experiments)} experiments failed: {', '.join(failed)}"
                )
        elif dry_run:
            queries = warehouse.sql(fields, client, experiment=experiment, **options)
            emit({"sql": queries}, as_json, lambda: _script(queries))
        else:
            emit(warehouse.sync(fields, client, experiment=experiment, **options), as_json)


def _script(queries: list[str]) -> str:
    return "\n\n".join(f"{query};" for query in queries)


@events.command()
def send(file: File, url: Url = None, as_json: Json = False) -> None:
    """Send events: unit, event, time, an optional id, and properties. The same file again is a retry."""
    with Client(url) as client:
        emit(client.events.send(file), as_json)


@events.command()
def expose(id: ExperimentId, file: File, url: Url = None, as_json: Json = False) -> None:
    """Send an experiment's exposures: unit, variant and time."""
    with Client(url) as client:
        emit(client.events.expose(id, file), as_json)


@events.command()
def refresh(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Wait until an experiment holds all that has been sent, and show it."""
    with Client(url) as client:
        emit(client.events.refresh(id), as_json)


@events.command("list")
def list_arrivals(url: Url = None, as_json: Json = False) -> None:
    """List what has arrived, by name, and why anything was refused."""
    with Client(url) as client:
        emit(client.events.arrivals(), as_json)


@events.command()
def erase(
    unit: Annotated[str, typer.Argument(help="A user's id, or an anonymous one.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Delete a unit's events and exposures for good (admin)."""
    with Client(url) as client:
        emit(client.events.erase(unit), as_json)
