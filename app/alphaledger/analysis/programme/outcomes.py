"""What is kept of a finalized experiment, for the prior and the report.

Reading 10,000 whole views would take seconds. These are stored as JSON, so a new field needs a default.
"""

import math

from msgspec import Struct, json

from alphaledger.analysis.programme.expected_lift import lasting_lift, unusable
from alphaledger.analysis.totals.enrolment import DAY
from alphaledger.schemas.experiment import Decision, Experiment, Result
from alphaledger.schemas.metrics.metric import Metric, Role
from alphaledger.stats.lift import LogLift


class Score(Struct, frozen=True, array_like=True):
    """A comparison's z and information, to which the mixing distribution is fitted."""

    z: float
    information: float
    stopped_early: bool  # It may have ended because it crossed its boundary.


class Primary(Struct, frozen=True, omit_defaults=True):
    """One treatment on one primary metric."""

    metric: str
    variant: str
    lift: LogLift | None = None  # Where the gain fades, that of the later days.
    why_no_lift: str | None = None
    score: Score | None = None
    lower_is_better: bool = False
    format: str | None = None


class ProvenHarm(Struct, frozen=True, array_like=True):
    metric: str
    role: Role
    variant: str
    relative: float | None


class Outcome(Struct, frozen=True, omit_defaults=True):
    id: str
    decision: Decision
    ended: float  # In seconds since 1970.
    days: float
    units: int
    level: float | None = None  # The level that it was judged at. A safe rollout has none.
    team: str | None = None
    follows: str | None = None
    holdout: bool = False
    shipped: str | None = None  # "" for an external experiment.
    units_spared: int | None = None  # The units of its plan that it didn't need, if it had a plan.
    primaries: tuple[Primary, ...] = ()
    harms: tuple[ProvenHarm, ...] = ()
    overrides: tuple[str, ...] = ()  # Who made each, and why.


decode = json.Decoder(Outcome).decode
decode_primaries = json.Decoder(tuple[Primary, ...]).decode


def encode(kept: Outcome | list[Primary]) -> str:
    return json.encode(kept).decode()


def outcome(view: Experiment) -> Outcome:
    assert view.decision
    assert view.finalized_at
    metrics = {metric.name: metric for metric in view.metrics}
    results = [] if view.decision == "invalid" else view.results
    started = view.starts or view.started_at or view.created_at
    return Outcome(
        id=view.id,
        decision=view.decision,
        ended=view.finalized_at.timestamp(),
        days=max((view.finalized_at - started).total_seconds(), 0) / DAY,
        units=view.units,
        level=view.final_alpha or view.alpha,
        team=view.team,
        follows=view.follows,
        holdout=view.holdout_of is not None,
        shipped=view.shipped,
        units_spared=_spared(view),
        overrides=tuple(override.statement for override in view.overrides),
        primaries=tuple(_primary(view, metrics[r.metric], r) for r in results if r.role == "primary"),
        harms=tuple(
            ProvenHarm(r.metric, r.role, r.variant, r.relative.estimate if r.relative else None)
            for r in results
            if r.role != "secondary" and r.verdict == "worse"
        ),
    )


def _primary(view: Experiment, metric: Metric, result: Result) -> Primary:
    found, score = lasting_lift(metric, result, view.health), None
    if not unusable(result, view.health):
        z = metric.sign * (result.estimate or 0) / (result.standard_error or math.inf)
        information = result.units * result.control_units / (result.units + result.control_units)
        score = Score(z, information, result.verdict != "undecided" and view.looks > 1)
    return Primary(
        metric=metric.name,
        variant=result.variant,
        lift=None if isinstance(found, str) else found,
        why_no_lift=found if isinstance(found, str) else None,
        score=score,
        lower_is_better=metric.better == "lower",
        format=metric.shown_as,
    )


def _spared(view: Experiment) -> int | None:
    """Count the planned units not needed. With a `duration`, units are taken to come at their mean rate."""
    progress = view.progress
    if progress is None or view.decision == "invalid" or not view.units:
        return None
    planned = progress.target or (view.units / progress.fraction if progress.fraction else 0)
    return max(round(planned) - view.units, 0)
