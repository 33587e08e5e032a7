"""Commands that plan, register, show, list and finalize experiments."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from alphaledger.cli.output import ExperimentId, Json, Texts, Url, emit
from alphaledger.client import Client, Experiment
from alphaledger.client.documents import read_document
from alphaledger.client.text import table
from alphaledger.client.views import plan_text
from alphaledger.errors import Refusal
from alphaledger.schemas.experiment import Decision, Status
from alphaledger.schemas.kinds import HORIZONS

DesignFile = Annotated[Path, typer.Argument(metavar="DESIGN", help="A YAML or JSON file.")]


def plan(
    design: DesignFile,
    entry: Annotated[
        str | None,
        typer.Option(metavar="EVENT", help="Measure the figures on the units that had this event."),
    ] = None,
    mean: Annotated[float | None, typer.Option(help="The primary metric's mean today.")] = None,
    variance: Annotated[float | None, typer.Option(help="Its variance; a proportion needs none.")] = None,
    quantile: Annotated[
        Texts,
        typer.Option(metavar="SHARE=VALUE", help="For a quantile metric, two near its own, as 0.9=700."),
    ] = None,
    relative: Annotated[float | None, typer.Option(help="The lift to detect: 0.05 is 5%.")] = None,
    absolute: Annotated[float | None, typer.Option(help="Or the effect in the metric's units.")] = None,
    duration: Annotated[
        str | None, typer.Option(help="Such as 14d, in place of the design's own plan.")
    ] = None,
    guardrail: Annotated[
        Texts,
        typer.Option(metavar="NAME=MEAN[,VARIANCE]", help="Another margin to clear, as it is today."),
    ] = None,
    power: Annotated[float | None, typer.Option(help="The chance to detect it. Default: 0.8.")] = None,
    units_per_day: Annotated[float | None, typer.Option(help="New units a day, over all variants.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Say how long a design needs for an effect or, given none, what it can find. Nothing is drawn."""
    fields = read_document(design)
    baseline = _given(mean=mean, variance=variance, quantiles=_pairs(quantile, "--quantile") or None)
    if baseline and isinstance(fields.get("baseline"), dict):
        baseline = fields["baseline"] | baseline
    if not (baseline or entry or fields.keys() & {"baseline", "entry"}):
        raise typer.BadParameter(
            "give the primary metric's mean today, or an event as --entry", param_hint="--mean"
        )
    if duration:
        fields = {name: value for name, value in fields.items() if name not in HORIZONS}
    guardrails = {name: _baseline(text) for name, text in _pairs(guardrail, "--guardrail").items()}
    if guardrails and isinstance(fields.get("guardrails"), dict):
        guardrails = fields["guardrails"] | guardrails
    with Client(url) as client:
        answer = client.plan(
            fields,
            entry=entry,
            baseline=baseline or None,
            guardrails=guardrails or None,
            effect=_given(relative=relative, absolute=absolute) or None,
            duration=duration,
            power=power,
            units_per_day=units_per_day,
        )
    emit(answer, as_json, lambda: plan_text(answer))


def _pairs(options: Texts, name: str) -> dict[str, str]:
    for option in options or []:
        if "=" not in option:
            raise typer.BadParameter(f'"{option}" needs a "=", and a number after it', param_hint=name)
    return dict(option.rsplit("=", 1) for option in options or [])


def _baseline(text: str) -> dict[str, str]:
    return dict(zip(("mean", "variance"), text.split(",", 1), strict=False))


def register(
    design: DesignFile,
    draft: Annotated[bool, typer.Option("--draft", help="Draw nothing until `alphaledger start`.")] = False,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Register a design and draw its level. The same design again draws nothing."""
    with Client(url) as client:
        emit(client.register(design, draft=draft or None), as_json)


def status(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Show an experiment's results, health, gate and outlook."""
    with Client(url) as client:
        emit(client.experiment(id), as_json)


def list_experiments(
    search: Annotated[
        str | None, typer.Argument(help="Text in the id, description, owner, team or tags.")
    ] = None,
    status: Annotated[Status | None, typer.Option(help="Only with this status.")] = None,
    decision: Annotated[Decision | None, typer.Option(help="Only with this decision.")] = None,
    ledger: Annotated[str | None, typer.Option(help="Only on this ledger.")] = None,
    team: Annotated[str | None, typer.Option(help="Only of this team.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only of this owner.")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you own.")] = False,
    draft: Annotated[bool | None, typer.Option(help="Only drafts, or none.")] = None,
    tag: Annotated[str | None, typer.Option(help="Only with this tag.")] = None,
    metric: Annotated[Texts, typer.Option(help="Only with this metric or definition.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many. Default: all.")] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """List experiments, newest first."""
    filters = _given(q=search, status=status, decision=decision, ledger=ledger, team=team, owner=owner)
    filters |= _given(draft=draft, tag=tag, metric=metric, brief=not as_json, limit=min(limit or 1000, 1000))
    with Client(url) as client:
        found = islice(client.experiments(**filters, mine=mine), limit)
        if as_json:
            emit(list(found), as_json)
        else:
            header = ("id", "status", "gate", "units", "level", "ledger", "health", "registered (UTC)")
            rows = list(map(_listed, found))
            print(table(rows, header) if rows else "No experiments found.")


def finalize(
    id: ExperimentId,
    note: Annotated[str | None, typer.Option(help="Why it ends, and what was learned.")] = None,
    shipped: Annotated[
        str | None,
        typer.Option(help="The variant that ships; the control for none. Default: the best that passes."),
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Show it and ask first; refuse if data comes meanwhile.")
    ] = False,
    invalid: Annotated[str | None, typer.Option(help="Why the experiment can't be trusted.")] = None,
    report: Annotated[bool | None, typer.Option(help="On an fcr ledger: whether it is reported.")] = None,
    p_value: Annotated[float | None, typer.Option(help="An external experiment's result.")] = None,
    e_value: Annotated[float | None, typer.Option(help="Or its e-value.")] = None,
    direction: Annotated[
        Literal["better", "worse"] | None, typer.Option(help="Its sign, on an fsr ledger.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """End an experiment, decide it and credit its ledger. It takes no data afterwards."""
    outcome = _given(invalid=invalid, report=report, p_value=p_value, e_value=e_value, direction=direction)
    with Client(url) as client:
        etag = None
        if confirm:
            seen, etag = client.with_etag(id)
            if not typer.confirm(f"{seen}\n\nFinalize it as it stands?", err=True):
                raise Refusal("it was not finalized")
        emit(client.finalize(id, if_match=etag, **outcome, **_given(note=note, shipped=shipped)), as_json)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _listed(item: Experiment) -> tuple[object, ...]:
    gates = "/".join(sorted({gate.verdict for gate in item.gates.values()}))
    health = ", ".join(dict.fromkeys(flag.check for flag in item.health))
    state = item.decision or item.status
    return item.id, state, gates or None, item.units, item.alpha, item.ledger, health or "ok", item.created_at
