"""Commands for the experiments whose units the service assigns."""

import json
from collections.abc import Callable
from typing import Annotated, Literal

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit
from alphaledger.client import Client
from alphaledger.client.assignment import AssignmentClient
from alphaledger.client.text import printable
from alphaledger.client.views import Experiment
from alphaledger.schemas.assignment import UnitAssignment


def assignment(
    id: ExperimentId,
    unit: Annotated[str | None, typer.Option(help="Show this unit's variant, and why.")] = None,
    code: Annotated[
        Literal["javascript", "python"] | None, typer.Option(help="Print the lines to paste into an app.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show what an experiment serves, a unit's variant, or the lines for an app."""
    if unit is not None and code:
        raise typer.BadParameter("give --unit or --code, not both")
    with Client(url) as client:
        found = client.assignment.get(id, unit)
    emit(found, as_json, lambda: found.code[code].rstrip() if code else printable(_text(found)))


def _text(found: UnitAssignment) -> str:
    if found.unit is None:
        return found.serves
    value = "" if found.value == found.variant else f", as {json.dumps(found.value, ensure_ascii=False)}"
    return f'{found.unit} gets "{found.variant}"{value}. {found.reason}'


def _control(act: Callable[[AssignmentClient, str], Experiment], id: str, url: Url, as_json: bool) -> None:
    with Client(url) as client:
        emit(act(client.assignment, id), as_json, lambda: printable(client.assignment.get(id).serves))


def pause(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Give everybody the control, until the experiment is resumed."""
    _control(AssignmentClient.pause, id, url, as_json)


def resume(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """End a pause. Every unit gets the variant that it had."""
    _control(AssignmentClient.resume, id, url, as_json)


def rollback(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Take back the launch of a finalized experiment."""
    _control(AssignmentClient.roll_back, id, url, as_json)
