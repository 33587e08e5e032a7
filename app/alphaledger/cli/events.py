"""Sending events and exposures, and seeing what has arrived."""

from pathlib import Path
from typing import Annotated

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit
from alphaledger.client import Client

events = typer.Typer(help="Send events and exposures, and see what has arrived.", rich_markup_mode=None)
File = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON, NDJSON, Parquet, Arrow or xlsx.")]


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
