"""Commands for people and groups, for the review of drafts, and for the audit trail."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from alphaledger.cli.output import ExperimentId, Json, Texts, Url, emit, warn
from alphaledger.client import Client
from alphaledger.client.text import printable, table, written
from alphaledger.schemas.changes import Action
from alphaledger.schemas.people import Group, Person, PersonScope
from alphaledger.schemas.review import ReviewSheet

people = typer.Typer(help="Give people and groups their rights (admin).", rich_markup_mode=None)

Who = Annotated[str, typer.Argument(help="A person's name or email address or, with --group, a group.")]
IsGroup = Annotated[bool, typer.Option("--group", help="It is a group of the identity provider.")]


@people.command("list")
def list_people(
    groups: Annotated[bool, typer.Option("--groups", help="List the groups that have rights.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List everybody who has signed in or been invited."""
    with Client(url) as client:
        found = list[Person | Group](client.people.groups() if groups else client.people.all())
    emit(found, as_json, lambda: _rights(found))


@people.command()
def grant(
    name: Who,
    scope: Annotated[PersonScope | None, typer.Option(help="Default: leave it to their groups.")] = None,
    ledger: Annotated[Texts, typer.Option(help="Only this ledger; may be repeated.")] = None,
    team: Annotated[Texts, typer.Option(help="A team that they are in; may be repeated.")] = None,
    group: IsGroup = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Set the rights of a person or a group, in place of those that were given before."""
    with Client(url) as client:
        granted = (client.people.set_group if group else client.people.grant)(name, scope, ledger, team)
    emit(granted, as_json, lambda: _rights([granted]))


@people.command()
def remove(name: Who, group: IsGroup = False, url: Url = None, as_json: Json = False) -> None:
    """Shut a person out and revoke their tokens, or take a group's rights away."""
    with Client(url) as client:
        (client.people.remove_group if group else client.people.remove)(name)
    emit({"removed": name}, as_json, lambda: printable(f"Removed {name}."))


def _rights(holders: list[Person | Group]) -> str:
    rows = [
        (
            each.name,
            "removed" if isinstance(each, Person) and each.removed else each.scope,
            each.scope and ", ".join(each.ledgers or ["all"]),
            ", ".join(each.teams) or None,
        )
        for each in holders
    ]
    return table(rows, ("name", "scope", "ledgers", "teams")) if rows else "There are none."


def whoami(url: Url = None, as_json: Json = False) -> None:
    """Show who your token acts as, and what it may do."""
    with Client(url) as client:
        me = client.people.me()
    rows = [
        ("person" if me.person else "company's token", me.name),
        ("scope", me.scope),
        ("ledgers", ", ".join(me.ledgers or ["all"])),
        ("teams", ", ".join(me.teams) or None),
    ]
    emit(me, as_json, lambda: table(rows))


def review(
    id: ExperimentId,
    assumptions: Annotated[
        Path | None,
        typer.Option(help="Store these first: baseline, effect and units_per_day, in YAML or JSON."),
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show a draft as its reviewer sees it: hypothesis, power, stake and anything unusual."""
    with Client(url) as client:
        sheet = client.set_assumptions(id, assumptions) if assumptions else client.review(id)
    emit(sheet, as_json, lambda: _sheet(sheet))


def approve(
    id: ExperimentId,
    confirm: Annotated[bool, typer.Option("--confirm", help="Show the review and ask first.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Approve somebody else's draft, so that it can start."""
    with Client(url) as client:
        sheet = client.review(id)
        typer.echo(_sheet(sheet), err=True)
        if confirm and not typer.confirm("Approve it?", err=True):
            warn("It was not approved.")
            raise typer.Exit(1)
        approved = client.approve(id, if_match=sheet.etag)
    emit(approved, as_json, lambda: f"Approved {id}. Its owner can start it now.")


def _sheet(sheet: ReviewSheet) -> str:
    rows = [
        ("authors", ", ".join(sheet.authors)),
        ("hypothesis", sheet.hypothesis),
        ("stake", sheet.stake),
        ("level", sheet.alpha),
        ("power", None if sheet.power is None else f"{sheet.power:.0%}"),
        ("approved by", sheet.approved_by or "nobody yet"),
    ]
    unusual = [f"Unusual: {each}" for each in sheet.unusual]
    parts = [table(rows), *("\n".join(map(printable, lines)) for lines in (unusual, sheet.plan))]
    return "\n\n".join(filter(None, parts))


def trail(
    by: Annotated[str | None, typer.Option(help="Only by this person, or this company token.")] = None,
    subject: Annotated[str | None, typer.Option(help="Such as experiments/checkout, or tokens.")] = None,
    action: Annotated[Action | None, typer.Option(help="Only this action.", metavar="TEXT")] = None,
    since: Annotated[str | None, typer.Option(help="From this date or time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this date or time.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the latest to show.")] = 100,
    output: Annotated[Path | None, typer.Option(help="Write all that match to this CSV file.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show or export the audit trail: who changed what, and when (admin)."""
    filters = {"by": by, "subject": subject, "action": action, "since": since, "until": until}
    with Client(url) as client:
        if output:
            output.write_bytes(client.audit.csv(**filters))
            return
        latest = client.audit.entries(**filters, newest_first=True, limit=min(limit, 1000))
        entries = list(islice(latest, limit))[::-1]
    rows = [
        (e.at, e.by, e.action, e.subject, written(e.before or None), written(e.after or None))
        for e in entries
    ]
    header = "when (UTC)", "who", "did", "to", "before", "after"
    emit(entries, as_json, lambda: table(rows, header) if rows else "No entries match.")
