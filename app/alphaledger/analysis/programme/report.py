"""A programme's figures, from the outcomes of its experiments."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from alphaledger.analysis.programme.launches import Launches
from alphaledger.analysis.programme.outcomes import Outcome, ProvenHarm
from alphaledger.policies import fdp_bound
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.programme import (
    DaysToDecision,
    FalseWins,
    Figures,
    Harm,
    Launch,
    Overridden,
    Period,
    QuarterFigures,
    StoppedHarm,
    TeamFigures,
    Tests,
    Traffic,
)

EMPTY = "no experiment was finalized in this period"
LATEST_LAUNCHES = 100


def within(period: Period, outcomes: Sequence[Outcome]) -> list[Outcome]:
    start = period.start.timestamp() if period.start else -math.inf
    end, teams = period.to.timestamp() if period.to else math.inf, set(period.team)
    return [each for each in outcomes if start <= each.ended <= end and (not teams or each.team in teams)]


def runs_in(period: Period, view: Experiment) -> bool:
    """Say whether an experiment that has not ended belongs to the period and its teams."""
    began_later = period.to and (view.started_at or view.created_at) > period.to
    return not began_later and (not period.team or view.team in period.team)


def figures(outcomes: Sequence[Outcome], launches: Launches) -> Figures:
    holdouts = [each for each in outcomes if each.holdout]
    outcomes = [each for each in outcomes if not each.holdout]
    tests = [each for each in outcomes if each.level is not None]
    valid = [each for each in outcomes if each.decision != "invalid"]
    lacking = "every experiment in this period is invalid" if outcomes else EMPTY
    return Figures(
        tests=_tests(tests, len(outcomes) - len(tests), holdouts, launches),
        false_wins=_false_wins(tests, "there is no win" if outcomes else EMPTY),
        gains=launches.gains(each.id for each in tests),
        harm=_harm(valid),
        traffic=_traffic(valid, "no experiment had both a plan and data" if valid else lacking),
        days_to_decision=_days(valid, lacking),
    )


def by_team(outcomes: Sequence[Outcome], launches: Launches) -> list[TeamFigures]:
    teams = defaultdict(list)
    for each in outcomes:
        teams[each.team].append(each)
    return [
        TeamFigures(team=team, **dict(figures(teams[team], launches)))
        for team in sorted(teams, key=lambda team: (team is None, team))
    ]


def by_quarter(outcomes: Sequence[Outcome], launches: Launches) -> list[QuarterFigures]:
    quarters = defaultdict(list)
    for each in outcomes:
        ended = datetime.fromtimestamp(each.ended, UTC)
        quarters[f"{ended.year}-Q{(ended.month + 2) // 3}"].append(each)
    return [
        QuarterFigures(quarter=name, **dict(figures(quarters[name], launches))) for name in sorted(quarters)
    ]


def latest_launches(outcomes: Sequence[Outcome], launches: Launches) -> list[Launch]:
    shipped = sorted((each for each in outcomes if each.id in launches), key=lambda each: -each.ended)
    return [
        Launch(
            experiment=each.id,
            variant=primary.variant,
            team=each.team,
            metric=primary.metric,
            finalized_at=datetime.fromtimestamp(each.ended, UTC),
            observed=primary.lift.relative(primary.lift.estimate) if primary.lift else None,
            expected=expected,
            reason=primary.why_no_lift,
        )
        for each in shipped[:LATEST_LAUNCHES]
        for primary, expected in launches.expected_of(each.id)
    ][:LATEST_LAUNCHES]


def overridden(outcomes: Sequence[Outcome]) -> list[Overridden]:
    return [
        Overridden(experiment=each.id, decision=each.decision, overrides=list(each.overrides))
        for each in sorted(outcomes, key=lambda each: -each.ended)
        if each.overrides
    ]


def _tests(tests: Sequence[Outcome], rollouts: int, holdouts: Sequence[Outcome], launches: Launches) -> Tests:
    decisions = Counter(each.decision for each in tests)
    shipped = [each for each in tests if each.shipped is not None and each.decision != "invalid"]
    return Tests(
        run=len(tests),
        won=decisions["win"],
        lost=decisions["loss"],
        inconclusive=decisions["inconclusive"],
        invalid=decisions["invalid"],
        rollouts=rollouts,
        shipped=len(shipped),
        shipped_without_a_win=sum(each.decision != "win" for each in shipped),
        shipped_external=sum(not each.primaries for each in shipped),
        shipped_again=launches.repeats([each.id for each in shipped]),
        holdouts=len(holdouts),
        holdouts_won=sum(each.decision == "win" for each in holdouts),
    )


def _false_wins(tests: Sequence[Outcome], reason: str) -> FalseWins:
    """Bound the false wins. A change that does not help wins with a chance of at most its level."""
    wins, levels = sum(each.decision == "win" for each in tests), sum(each.level or 0 for each in tests)
    if (share := fdp_bound(levels, wins)) is None:
        return FalseWins(expected=None, at_most=None, reason=reason)
    return FalseWins(expected=min(levels, wins), at_most=math.floor(share * wins + 1e-9))


def _harm(valid: Sequence[Outcome]) -> Harm:
    stopped: dict[tuple[str, str], list[ProvenHarm]] = defaultdict(list)
    experiments = shipped_anyway = 0
    for each in valid:
        if each.harms:
            kept_back = [harm for harm in each.harms if harm.variant != each.shipped]
            experiments += bool(kept_back)
            shipped_anyway += len(kept_back) < len(each.harms)
            for harm in kept_back:
                stopped[harm.metric, harm.role].append(harm)
        elif each.decision == "loss":  # It is external, and names no metric.
            experiments += each.shipped is None
            shipped_anyway += each.shipped is not None
    metrics = sorted(map(_stopped, stopped.values()), key=lambda each: (-each.treatments, each.metric))
    return Harm(experiments=experiments, metrics=metrics, shipped_anyway=shipped_anyway)


def _stopped(harms: list[ProvenHarm]) -> StoppedHarm:
    lifts = [harm.relative for harm in harms if harm.relative is not None]
    return StoppedHarm(
        metric=harms[0].metric,
        role=harms[0].role,
        treatments=len(harms),
        median=statistics.median(lifts) if lifts else None,
        reason=None if lifts else "none has a lift in percent",
    )


def _traffic(valid: Sequence[Outcome], reason: str) -> Traffic:
    planned = [(each.units, each.units_spared) for each in valid if each.units_spared is not None]
    if not planned:
        return Traffic(experiments=0, stopped_early=0, used=None, saved=None, share_saved=None, reason=reason)
    used, saved = map(sum, zip(*planned, strict=True))
    return Traffic(
        experiments=len(planned),
        stopped_early=sum(spared > 0 for _, spared in planned),
        used=used,
        saved=saved,
        share_saved=saved / (used + saved),
    )


def _days(valid: Sequence[Outcome], reason: str) -> DaysToDecision:
    if not (days := sorted(each.days for each in valid)):
        return DaysToDecision(median=None, nine_in_ten=None, reason=reason)
    return DaysToDecision(median=statistics.median(days), nine_in_ten=days[math.ceil(0.9 * len(days)) - 1])
