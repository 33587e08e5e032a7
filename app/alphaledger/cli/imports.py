"""The command that lists and searches a ledger's imported results."""

from typing import Annotated

import typer

from alphaledger.cli.output import Json, Url, emit
from alphaledger.client import Client
from alphaledger.client.text import table
from alphaledger.schemas.formats import lift


def imports(
    words: Annotated[list[str] | None, typer.Argument(help="Words in the id, metric or variant.")] = None,
    ledger: Annotated[str, typer.Option(help="The ledger that they were imported into.")] = "default",
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List or search a ledger's imported results, the latest first."""
    with Client(url) as client:
        found = list(client.programme.imports(ledger, " ".join(words or [])))
    rows = [(x.id, x.ended, x.metric, x.variant, *map(lift, (x.lift, *x.interval))) for x in found]
    header = "id", "ended (UTC)", "metric", "variant", "lift", "95% from", "to"
    emit(found, as_json, lambda: table(rows, header) if rows else "No imported result matches.")
