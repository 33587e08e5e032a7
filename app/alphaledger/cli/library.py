"""Commands that apply and read the library of metrics."""

from pathlib import Path
from typing import Annotated

import typer

from alphaledger.cli.output import Json, Url, emit
from alphaledger.client import Client
from alphaledger.client.text import table, written
from alphaledger.schemas.metrics.library import LibraryEntry

library = typer.Typer(help="Define metrics once, for every experiment.", rich_markup_mode=None)


@library.command()
def apply(
    file: Annotated[Path, typer.Argument(help="YAML or JSON, with definitions by name under `metrics`.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and store nothing.")
    ] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Store all of a file's definitions, or none, and show what changed."""
    with Client(url) as client:
        emit(client.library.apply(file, dry_run=dry_run), as_json)


@library.command("list")
def list_definitions(
    search: Annotated[
        str | None, typer.Argument(help="Text in the name, description, owner or tags.")
    ] = None,
    archived: Annotated[bool, typer.Option("--archived", help="List the archived ones.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List the definitions."""
    with Client(url) as client:
        entries = list(client.library.entries(search, archived=archived))
    rows = [
        (x.name, x.version, x.type, x.better, x.experiment_count, x.description, x.owner, ", ".join(x.tags))
        for x in entries
    ]
    header = "name", "version", "type", "better", "experiments", "description", "owner", "tags"
    emit(entries, as_json, lambda: table(rows, header) if rows else "No definitions found.")


@library.command()
def show(
    name: Annotated[str, typer.Argument(help="The definition.")],
    version: Annotated[int | None, typer.Option(min=1, help="Default: the latest.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show a definition, and the experiments that use it."""
    with Client(url) as client:
        entry = client.library.get(name, version)
    emit(entry, as_json, lambda: _described(entry))


@library.command()
def archive(
    name: Annotated[str, typer.Argument(help="The definition.")],
    restore: Annotated[bool, typer.Option("--restore", help="Let new designs use it again.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Keep new designs from using a definition. Running experiments keep their copies."""
    with Client(url) as client:
        entry = client.library.archive(name, restore=restore)
    emit(entry, as_json, lambda: f'"{entry.name}" is {"archived" if entry.archived else "in use again"}.')


def _described(entry: LibraryEntry) -> str:
    fields = table((field, written(value)) for field, value in entry.stated().items())
    uses = table(((x.id, x.version, x.status) for x in entry.experiments), ("used by", "version", "status"))
    if more := entry.experiment_count - len(entry.experiments):
        uses += f"\nand {more:,} earlier ones"
    title = f"{entry.name}, version {entry.version} of {entry.latest}, from {entry.created_at:%Y-%m-%d}"
    return "\n\n".join([title, fields, uses if entry.experiments else "No experiment uses it."])
