"""Commands that change an experiment's design, start, split or batches, and show its log."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from alphaledger.cli.output import ExperimentId, Json, Texts, Url, emit
from alphaledger.client import Client
from alphaledger.client.documents import read_value
from alphaledger.client.text import printable, table
from alphaledger.schemas.changes import LogEntry

Reason = Annotated[
    str | None, typer.Option(help="Why, if the change is an override. It then needs an admin's token.")
]


def amend(
    id: ExperimentId,
    design: Annotated[
        Path | None, typer.Argument(metavar="[DESIGN]", help="The whole design, as it should be now.")
    ] = None,
    settings: Annotated[
        Texts,
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="Such as owner=Dana, assignment.traffic=0.5 or metrics.revenue.cap=500.",
        ),
    ] = None,
    add_metric: Annotated[
        Texts, typer.Option(metavar="METRIC", help="A name, or fields: '{name: refunds, better: lower}'.")
    ] = None,
    remove_metric: Annotated[Texts, typer.Option(metavar="NAME", help="A metric to remove.")] = None,
    add_segment: Annotated[
        Texts, typer.Option(metavar="COLUMN", help="A column to break results down by.")
    ] = None,
    reason: Reason = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Correct a design or add to it. Once results count, changes that could make a win are refused."""
    if bool(design) == bool(settings or add_metric or remove_metric or add_segment):
        raise typer.BadParameter("give either the design's file or options such as --set owner=Dana")
    with Client(url) as client:
        before = client.experiment(id)
        changes: dict[str, Any] = {}
        metrics: dict[str, Any] = dict.fromkeys(remove_metric or [])
        for metric in map(_metric, add_metric or []):
            name = str(metric.get("name") or metric.get("use"))
            if name in metrics:
                raise typer.BadParameter(f'"{name}" is named twice; make one change, then the other')
            metrics[name] = metric
        known = {metric.name for metric in before.metrics} | metrics.keys()
        for field, value in map(_setting, settings or []):
            whole, _, part = field.partition(".")
            if whole == "metrics" and part:
                name, _, part = part.rpartition(".")
                if name not in known:
                    hint = f"write metrics.NAME.FIELD, where NAME is one of {', '.join(sorted(known))}"
                    raise typer.BadParameter(hint, param_hint="--set")
                metrics[name] = (metrics.get(name) or {}) | {part: value}
            elif whole == "columns" and part:
                changes[whole] = changes.get(whole, dict(before.columns)) | {part: value}
            elif whole == "assignment" and part:
                changes[whole] = (changes.get(whole) or {}) | {part: value}
            else:
                changes[field] = value
        if metrics:
            changes["metrics"] = metrics
        if add_segment:
            changes["segments"] = list(dict.fromkeys([*before.segments, *add_segment]))
        logged = len(list(client.log(id)))
        after = (
            client.replace(id, design, reason=reason)
            if design
            else client.update(id, **changes | {"reason": reason})
        )
        made = [f"  {line}" for entry in list(client.log(id))[logged:] for line in _lines(entry)]
    emit(
        after, as_json, lambda: "\n".join(["Changed:", *made, "", str(after)]) if made else "Nothing changed."
    )


def _setting(option: str) -> tuple[str, Any]:
    field, equals, text = option.partition("=")
    if not equals or field.strip() == "id":
        raise typer.BadParameter(
            f'"{option}" must be FIELD=VALUE, of a field other than id', param_hint="--set"
        )
    field = field.strip()
    is_prose = field.rpartition(".")[2] in ("description", "hypothesis", "note")
    return field, (text or None) if is_prose else read_value(text, field)


def _metric(option: str) -> dict[str, Any]:
    return fields if isinstance(fields := read_value(option), dict) else {"name": option}


def start(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Start a draft, and draw its level. Starting it again draws nothing."""
    with Client(url) as client:
        emit(client.start(id), as_json)


def delete(id: ExperimentId, url: Url = None) -> None:
    """Delete a draft. An experiment that has started stays."""
    with Client(url) as client:
        client.delete(id)
    print(f"Deleted the draft {printable(id)}.")


def phase(
    id: ExperimentId,
    weights: Annotated[
        Texts,
        typer.Argument(metavar="[WEIGHT]...", help="In order, as 90 10, or by name, as control=90 new=10."),
    ] = None,
    starts: Annotated[str | None, typer.Option(help="When the split changed, or will. Default: now.")] = None,
    correct: Annotated[
        int | None, typer.Option(min=1, help="Correct this phase, which has no data yet.")
    ] = None,
    reason: Reason = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Record a new split of the traffic, and list the phases."""
    shares = _weights(weights) if weights else None
    if starts and not (shares or correct):
        raise typer.BadParameter("give the new weights too, or the phase to --correct", param_hint="--starts")
    with Client(url) as client:
        if correct:
            client.correct_phase(id, correct, shares, starts, reason=reason)
        elif shares:
            client.start_phase(id, shares, starts, reason=reason)
        view = client.experiment(id)
    rows = [
        (
            each.phase,
            each.started_at,
            *(f"{100 * w / sum(each.weights):.4g}%" for w in each.weights),
            sum(each.units),
        )
        for each in view.phases
    ]
    emit(view.phases, as_json, lambda: table(rows, ("phase", "starts (UTC)", *view.variants, "units")))


def _weights(given: list[str]) -> list[float] | dict[str, float]:
    parts = [each.rpartition("=") for each in given]
    names = [name for name, _, _ in parts]
    try:
        values = [float(value.removesuffix("%")) for _, _, value in parts]
    except ValueError:
        raise typer.BadParameter("weights are numbers, as 90 10 or control=90 new=10") from None
    if any(names) and len(set(filter(None, names))) < len(names):
        raise typer.BadParameter("name each weight's variant once, or none of them")
    return dict(zip(names, values, strict=True)) if any(names) else values


def batches(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """List the batches of data that an experiment has received."""
    with Client(url) as client:
        found = list(client.batches(id))
    rows = [
        (each.batch, each.created_at, each.kind, each.phase, each.rows, each.status, each.by, each.name)
        for each in found
    ]
    header = "batch", "received (UTC)", "kind", "phase", "rows", "status", "by", "file"
    emit(found, as_json, lambda: table(rows, header) if rows else "It has no batches.")


def void(
    id: ExperimentId,
    batch: Annotated[int, typer.Argument(min=1, help="Its number, from `alphaledger batches`.")],
    reason: Annotated[str, typer.Option(help="What was wrong with it. It stays on the experiment.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take a batch back, and analyse the others again. Needs an admin's token."""
    with Client(url) as client:
        emit(client.void(id, batch, reason), as_json)


def override(
    id: ExperimentId,
    check: Annotated[str, typer.Argument(help="The check that blocks, such as sample_ratio_mismatch.")],
    reason: Annotated[str, typer.Option(help="Why the results can be trusted. It stays on the record.")],
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Lift the block of a health check. Needs an admin's token."""
    with Client(url) as client:
        emit(client.override(id, "_".join(check.split()), reason), as_json)


def log(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Show who changed what, oldest first."""
    with Client(url) as client:
        entries = list(client.log(id))
    rows = [(each.at, each.by, each.action, line) for each in entries for line in _lines(each)]
    emit(
        entries,
        as_json,
        lambda: table(rows, ("when (UTC)", "who", "did", "what")) if rows else "No changes are on record.",
    )


def _lines(entry: LogEntry) -> list[str]:
    if entry.action == "register":
        if entry.after.get("draft"):
            return ["as a draft"]
        return [f"at level {level:.3g}" if (level := entry.after.get("alpha")) else "with no level"]
    if not entry.before:
        return [_written(entry.after)]
    return [printable(line) for line in _changes(entry.before, entry.after)]


def _changes(before: dict[str, Any], after: dict[str, Any], within: str = "") -> Iterator[str]:
    for name in before | after:
        field, was, now = within + name, before.get(name), after.get(name)
        if isinstance(was, dict) and isinstance(now, dict):
            yield from _changes(was, now, f"{field}.")
        elif name.startswith("metrics.") and (metric := now or was):
            yield f'{"added" if now else "removed"} the {metric["role"]} "{name.removeprefix("metrics.")}"'
        elif was != now:
            yield f"{field}: {_written(now)}" + ("" if was in (None, []) else f" (was {_written(was)})")


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_written(each)}" for name, each in value.items())
    if value is None:
        return "not set"
    return f"{value:.6g}" if isinstance(value, float) else printable(json.dumps(value, ensure_ascii=False))
