"""The command that feeds an experiment from a warehouse."""

from pathlib import Path
from typing import Annotated

import typer

from alphaledger.cli.output import Json, Url, emit


def sync(
    source: Annotated[Path, typer.Argument(help="A YAML file that names the tables.", show_default=False)],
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
    """Aggregate an experiment's units in DuckDB, Spark or a SQL warehouse, and send the summaries."""
    from alphaledger import warehouse
    from alphaledger.client import Client

    with Client(url) as client:
        if dry_run:
            queries = warehouse.sql(source, client, snapshot=snapshot, as_of=as_of)
            emit({"sql": queries}, as_json, lambda: "\n\n".join(f"{query};" for query in queries))
        else:
            emit(warehouse.sync(source, client, snapshot=snapshot, as_of=as_of), as_json)
