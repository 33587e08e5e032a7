"""Commands for ledgers: showing and creating them, readouts, reports and importing past results."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit
from alphaledger.client import Client
from alphaledger.client.text import printable, table
from alphaledger.schemas.ledger import Entry, Ledger, Preset, PresetName


def ledger(
    name: Annotated[str | None, typer.Argument(help="Default: list them all.")] = None,
    entries: Annotated[bool, typer.Option("--entries", help="Show every draw and credit.")] = False,
    create: Annotated[bool, typer.Option("--create", help="Create it (admin).")] = False,
    preset: Annotated[
        PresetName | None,
        typer.Option(help="Ready-made rules, with --create or before the first draw (admin)."),
    ] = None,
    presets: Annotated[
        bool, typer.Option("--presets", help="Show what each preset finds and risks.")
    ] = False,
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
    changes = {field: value for field, value in (("review", review), ("preset", preset)) if value is not None}
    if changes and (name is None or entries):
        raise typer.BadParameter(f"--{next(iter(changes))} takes a name, and no --entries")
    if presets and (name or entries):
        raise typer.BadParameter("--presets takes no name, and no --entries")
    with Client(url) as client:
        if name and changes and not create:
            client.update_ledger(name, **changes)
        if presets:
            offered = client.presets()
            emit(offered, as_json, lambda: _presets(offered))
        elif entries:
            found = list(client.entries(name or "default"))
            emit(found, as_json, lambda: _entries(found))
        elif name is None:
            ledgers = list(client.ledgers())
            emit(ledgers, as_json, lambda: _ledgers(ledgers))
        else:
            one = (
                client.create_ledger(
                    name, rules, alpha=alpha, policy=policy, weighted=weighted or None, **changes
                )
                if create
                else client.ledger(name)
            )
            emit(one, as_json, lambda: _ledger(one))


def _presets(presets: list[Preset]) -> str:
    return "\n\n".join(f"{x.name}: {x.purpose}\n{x.promise}\n{x.measured}" for x in presets)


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
        ("preset", one.preset),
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
    parts = [printable(f"{one.name}: {one.promise}"), one.guarantee, table(rows), one.next_alpha_reason, more]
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
    quarter: Annotated[str | None, typer.Option(help="In place of the dates, such as 2026-Q1.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print its table for a spreadsheet.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print a report on a ledger's experiments, as Markdown: wins, their worth, harm stopped and time."""
    with Client(url) as client:
        asked = ledger, start, to, team or (), quarter
        if as_json:
            emit(client.programme.report(*asked), as_json)
        else:
            print(client.programme.csv(*asked) if as_csv else client.programme.readout(*asked), end="")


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
