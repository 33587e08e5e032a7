"""Readouts, a ledger's report, and importing past results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit
from alphaledger.client import Client


def readout(id: ExperimentId, url: Url = None) -> None:
    """Print an experiment's decision, reasons and results as Markdown, to paste in a document."""
    with Client(url) as client:
        print(client.readout(id), end="")


def report(
    ledger: Annotated[str, typer.Argument(help="The ledger.")] = "default",
    start: Annotated[str | None, typer.Option("--from", help="Finalized on or after this date.")] = None,
    to: Annotated[str | None, typer.Option(help="Finalized on or before this date.")] = None,
    team: Annotated[list[str] | None, typer.Option(help="Only this team; may be repeated.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print what a ledger's experiments came to, as Markdown: wins, their worth, harm stopped and time."""
    with Client(url) as client:
        if as_json:
            emit(client.programme.report(ledger, start, to, team or ()), as_json)
        else:
            print(client.programme.readout(ledger, start, to, team or ()), end="")


def import_results(
    file: Annotated[
        Path | None, typer.Argument(help="A table with id, estimate, standard_error and control_mean.")
    ] = None,
    ledger: Annotated[str, typer.Option(help="The ledger that learns from them.")] = "default",
    scale: Annotated[
        Literal["absolute", "relative"],
        typer.Option(help="relative: estimates are shares of the control's mean (0.02 is 2%)."),
    ] = "absolute",
    forget: Annotated[bool, typer.Option("--forget", help="Delete all that was imported, instead.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Teach a ledger from past results, so that its expected lifts fit your company from the start (admin).

    List every experiment, not only the wins. They draw and earn nothing.
    """
    if forget == bool(file):
        raise typer.BadParameter("give either a file or --forget")
    with Client(url) as client:
        if file:
            emit(client.programme.import_results(file, ledger, scale=scale), as_json)
        else:
            client.programme.forget_imports(ledger)
            emit({"total": 0}, as_json, lambda: "The ledger has no imported results now.")
