"""Commands for ledgers: showing and creating them, readouts, reports and importing past results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit
from alphaledger.client import Client
from alphaledger.client.text import printable, table
from alphaledger.schemas.ledger import Entry, Ledger


def ledger(
    name: Annotated[str | None, typer.Argument(help="Default: list them all.")] = None,
    entries: Annotated[bool, typer.Option("--entries", help="Show every draw and credit.")] = False,
    create: Annotated[bool, typer.Option("--create", help="Create it (admin).")] = False,
    alpha: Annotated[float | None, typer.Option(help="With --create: the error rate. Default: 0.05.")] = None,
    policy: Annotated[str | None, typer.Option(help="With --create: the policy. Default: lord.")] = None,
    weighted: Annotated[bool, typer.Option("--weighted", help="With --create: allow importance.")] = False,
    rules: Annotated[Path | None, typer.Option(help="With --create: any rules, in YAML or JSON.")] = None,
    review: Annotated[
        bool | None, typer.Option(help="Have a second person approve drafts, or not (admin).")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show the ledgers, or one ledger's wealth, next level and guarantee."""
    if not create and (alpha, policy, weighted, rules) != (None, None, False, None):
        raise typer.BadParameter("--alpha, --policy, --weighted and --rules go with --create")
    if create and (name is None or entries):
        raise typer.BadParameter("--create takes a name, and no --entries")
    if review is not None and (name is None or entries):
        raise typer.BadParameter("--review takes a name, and no --entries")
    with Client(url) as client:
        if name and review is not None and not create:
            client.update_ledger(name, review=review)
        if entries:
            found = list(client.entries(name or "default"))
            emit(found, as_json, lambda: _entries(found))
        elif name is None:
            ledgers = list(client.ledgers())
            emit(ledgers, as_json, lambda: _ledgers(ledgers))
        else:
            one = (
                client.create_ledger(
                    name, rules, alpha=alpha, policy=policy, weighted=weighted or None, review=review
                )
                if create
                else client.ledger(name)
            )
            emit(one, as_json, lambda: _ledger(one))


def _ledgers(ledgers: list[Ledger]) -> str:
    return table(
        [
            (x.name, x.controls, x.alpha, x.policy, x.registered, x.discoveries, x.wealth, x.next_alpha)
            for x in ledgers
        ],
        ("name", "controls", "at", "policy", "registered", "discoveries", "wealth", "next level"),
    )


def _ledger(one: Ledger) -> str:
    by_team = [(f"next level, {team}", level) for team, level in (one.next_alpha_by_team or {}).items()]
    rows = [
        ("policy", one.policy),
        ("review", one.review),
        ("registered", one.registered),
        ("discoveries", one.discoveries),
        ("spent", one.spent),
        ("wealth", one.wealth),
        *(by_team or [("next level", one.next_alpha)]),
        ("false share, estimate", one.fdp_estimate),
        ("false share, 95% bound", one.fdp_bound),
    ]
    more = f"For a report on its experiments, run: alphaledger report {one.name}"
    parts = [printable(f"{one.name}: {one.guarantee}"), table(rows), one.next_alpha_reason, more]
    return "\n\n".join(filter(None, parts))


def _entries(entries: list[Entry]) -> str:
    return table(
        [
            (e.number, e.created_at, e.kind, e.experiment, e.alpha, e.p_value, e.discovery, e.wealth_after)
            for e in entries
        ],
        ("entry", "time (UTC)", "kind", "experiment", "level", "p-value", "discovery", "wealth after"),
    )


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
    """Print a report on a ledger's experiments, as Markdown: wins, their worth, harm stopped and time."""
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
