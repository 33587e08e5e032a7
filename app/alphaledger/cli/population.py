"""Showing and replacing the company's exclusions and closed days."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel

from alphaledger.cli.output import Json, Url, emit, table
from alphaledger.client import Client
from alphaledger.client.library import written


def exclusions(
    file: Annotated[Path | None, typer.Argument(help="YAML or JSON, with `where` and `units`.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why. Running experiments keep it on record.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show who counts in no experiment. With a file, replace that list (admin)."""
    with Client(url) as client:
        company = client.population
        _show(company.set_exclusions(file, reason=reason) if file else company.exclusions(), as_json)


def closed_days(
    file: Annotated[
        Path | None, typer.Argument(help="YAML or JSON, with `days`, `weekdays` and `time_zone`.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show the days on which the company is closed. With a file, replace them (admin)."""
    with Client(url) as client:
        _show(client.population.set_closed_days(file) if file else client.population.closed_days(), as_json)


def _show(rules: BaseModel, as_json: bool) -> None:
    fields = rules.model_dump(mode="json").items()
    emit(rules, as_json, lambda: table((name, written(value or None)) for name, value in fields))
