"""The options that commands share, and how commands print."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from alphaledger.client.text import printable

Texts = list[str] | None
ExperimentId = Annotated[str, typer.Argument(metavar="ID", help="The experiment.", show_default=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Url = Annotated[
    str | None,
    typer.Option("--url", help="The service. Default: $ALPHALEDGER_URL, or http://127.0.0.1:8000."),
]


def emit(value: Any, as_json: bool, text: Callable[[], str] | None = None) -> None:
    """Print `value` as JSON if that was asked for. Otherwise print `text()`, or the value's own text."""
    if as_json:
        print(json.dumps(value, allow_nan=False, default=lambda model: model.model_dump(mode="json")))
    else:
        print(text() if text else value)


def warn(message: str) -> None:
    """Print one line on standard error."""
    typer.echo(printable(message), err=True)
