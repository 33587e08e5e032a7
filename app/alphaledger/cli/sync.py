"""The command that feeds experiments from a warehouse."""

from pathlib import Path
from typing import Annotated, Any

import typer

from alphaledger.cli.output import Json, Url, emit, printable
from alphaledger.errors import Refusal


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
    from alphaledger.client import Client

    fields = warehouse.read_source(source)
    options: dict[str, Any] = {"snapshot": snapshot, "as_of": as_of}
    with Client(url) as client:
        if not (experiment or fields.experiment):
            outcomes = warehouse.sync_all(fields, client, dry_run=dry_run, **options)
            scripts = (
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
