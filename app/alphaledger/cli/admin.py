"""Commands for access tokens, and for the company's exclusions and closed days."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import BaseModel

from alphaledger.cli.output import Json, Url, emit, warn
from alphaledger.client import Client
from alphaledger.client.people import PeopleClient
from alphaledger.client.text import printable, table, written
from alphaledger.schemas.token import PERSONAL_DAYS, Scope

token = typer.Typer(help="Create, list and revoke access tokens.", rich_markup_mode=None)


@token.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    scope: Annotated[
        Scope, typer.Option(help="`events` only sends. From `gate` on, each includes those before it.")
    ],
    ledger: Annotated[list[str] | None, typer.Option(help="Only this ledger; may be repeated.")] = None,
    expires: Annotated[
        str | None,
        typer.Option(help=f"A date or time. Default: {PERSONAL_DAYS} days; for the company, never."),
    ] = None,
    company: Annotated[
        bool, typer.Option("--company", help="For a pipeline: it belongs to the company, not to you (admin).")
    ] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Create a token and print it, this once. A person's is their own, unless it is for `events`."""
    with Client(url) as client:
        is_own = not company and scope != "events" and client.people.me().person
        issued = (client.people if is_own else client).create_token(
            name, scope, ledger or None, expires=expires
        )
    if not as_json:
        warn(f"Created token {issued.id}. It is shown this once:")
    emit(issued, as_json, lambda: issued.token)


@token.command("list")
def list_tokens(url: Url = None, as_json: Json = False) -> None:
    """List your own tokens or, for an admin, all of them."""
    with Client(url) as client:
        found = list(_token_keeper(client).tokens())
    rows = [
        (
            t.id,
            t.name,
            t.scope,
            ", ".join(t.ledgers or ["all"]),
            t.created_at,
            t.owner,
            t.expires,
            t.last_used_at,
        )
        for t in found
    ]
    header = "id", "name", "scope", "ledgers", "created (UTC)", "owner", "expires", "last used"
    emit(found, as_json, lambda: table(rows, header))


def _token_keeper(client: Client) -> Client | PeopleClient:
    me = client.people.me()
    return client.people if me.person and (me.scope != "admin" or me.ledgers) else client


@token.command()
def revoke(
    id: Annotated[str, typer.Argument(help="The token's id, from `token list`.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Revoke a token at once."""
    with Client(url) as client:
        _token_keeper(client).revoke_token(id)
    emit({"revoked": id}, as_json, lambda: printable(f"Revoked token {id}."))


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
