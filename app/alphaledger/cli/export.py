"""`alphaledger export`: results as a flat table, for spreadsheets and notebooks."""

import csv
import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from alphaledger.cli.output import Json, Url
from alphaledger.client import Client, Experiment
from alphaledger.client.text import for_a_spreadsheet
from alphaledger.schemas.experiment import Result

_EXPERIMENT = (
    "experiment",
    "ledger",
    "team",
    "status",
    "decision",
    "health",
    "registered_at",
    "finalized_at",
)
_LOOK = ("experiment", "look", "at")
_GROUPS = ("metric", "role", "variant", "control_units", "units", "control_mean", "mean")
_EFFECT = ("estimate", "low", "high", "lift", "lift_low", "lift_high")
_RESULT = (*_GROUPS, *_EFFECT, "p_value", "alpha", "verdict", "cleared")
_EXPECTED = ("standard_error", "expected_lift", "expected_low", "expected_high", "chance_to_beat_control")


def export(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Default: every experiment.")
    ] = None,
    ledger: Annotated[str | None, typer.Option(help="Only the experiments on this ledger.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Every look, not only the latest.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv or .json file to write.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Write results as CSV, one row for each experiment, metric and treatment."""
    if output and output.suffix.lower() not in (".json",) + (() if as_json else (".csv",)):
        raise typer.BadParameter("the name must end in .json or, without --json, .csv", param_hint="--output")
    as_json = as_json or bool(output and output.suffix.lower() == ".json")
    with Client(url) as client:
        found = map(client.experiment, ids) if ids else client.experiments(ledger=ledger)
        chosen = (item for item in found if ledger in (None, item.ledger))
        rows = [row for item in chosen for row in (_looks(client, item.id) if history else _latest(item))]
    header = (*_LOOK, *_RESULT, *_EXPECTED) if history else (*_EXPERIMENT, *_RESULT, "gate", *_EXPECTED)
    # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
    encoding = "utf-8" if as_json else "utf-8-sig"
    with output.open("w", encoding=encoding, newline="") if output else nullcontext(sys.stdout) as out:
        if as_json:
            print(json.dumps([{name: row.get(name) for name in header} for row in rows]), file=out)
        else:
            writer = csv.writer(out, lineterminator="\n")
            writer.writerow(header)
            writer.writerows([for_a_spreadsheet(row.get(name)) for name in header] for row in rows)


def _latest(item: Experiment) -> Iterator[dict[str, Any]]:
    health = " ".join(dict.fromkeys(flag.check for flag in item.health))
    times = (time and time.isoformat() for time in (item.created_at, item.finalized_at))
    values = (item.id, item.ledger, item.team, item.status, item.decision, health, *times)
    about = dict(zip(_EXPERIMENT, values, strict=True))
    gates = {variant: gate.verdict for variant, gate in item.gates.items()}
    if not item.results:
        yield about | {"p_value": item.p_value, "alpha": item.alpha, "gate": gates.get("")}
    for result in item.results:
        yield about | _flat(result) | {"gate": gates.get(result.variant)}


def _looks(client: Client, id: str) -> Iterator[dict[str, Any]]:
    for look in client.history(id):
        for result in look.results:
            yield {"experiment": id, "look": look.look, "at": look.at.isoformat()} | _flat(result)


def _flat(result: Result) -> dict[str, Any]:
    lift = result.relative
    low, high = result.interval or (None, None)
    lift_low, lift_high = (lift and lift.interval) or (None, None)
    expected_low, expected_high = result.expected.interval if result.expected else (None, None)
    spans = {
        "low": low,
        "high": high,
        "lift": lift and lift.estimate,
        "lift_low": lift_low,
        "lift_high": lift_high,
        "expected_lift": result.expected and result.expected.relative,
        "expected_low": expected_low,
        "expected_high": expected_high,
    }
    return vars(result) | spans
