"""Whether a gain lasts: the effect by days since each unit's own exposure.

Lifts are compared, and not differences, since units are most active around their exposure in every arm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from alphaledger.analysis.pairs import weigh_pairs
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals
from alphaledger.analysis.totals.sums import Sums
from alphaledger.schemas.breakdowns import Difference, SegmentColumn, SegmentResult, Segments
from alphaledger.schemas.experiment import Check, Flag, Result
from alphaledger.schemas.follow_up import Effect, FollowUp, Period
from alphaledger.schemas.formats import lift
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, Mixture
from alphaledger.stats.moments import Moments
from alphaledger.stats.paired import lift_change

DAYS = "days_since_exposure"
PERIODS = (0, 2), (2, 4), (4, 7), (7, 14), (14, 28)
# These flags find no fault in the data, but may show that a launch would not bring the gain.
ABOUT_THE_GAIN: tuple[Check, ...] = "fading", "interaction"


def follow_ups(setup: Setup, totals: Totals) -> Iterator[tuple[Metric, FollowUp]]:
    """Yield the primaries for which the latest restatement has a follow-up."""
    for metric, origin in zip(setup.design.metrics, totals.origins or [], strict=False):
        if totals.restated and origin.follow_up and metric.role == "primary":
            yield metric, origin.follow_up


def information(effect: Effect) -> float:
    return math.prod(effect.units) / max(sum(effect.units), 1)


def relative(effect: Effect) -> float | None:
    control, treatment = effect.means
    return (treatment - control) / abs(control) if control else None


def sequential_p_value(z: float, information: float) -> float:
    """Return the one-sided p-value of the mixture, which holds at any number of looks."""
    return float(Mixture(information / DEFAULT_PRIOR_INFORMATION).p_value(z))


def shows_a_gain(setup: Setup, metric: Metric, effect: Effect) -> bool:
    gain, error = metric.sign * (effect.means[1] - effect.means[0]), math.hypot(*effect.errors)
    return error > 0 and sequential_p_value(gain / error, information(effect)) <= setup.terms.ledger_alpha


def label(period: Period) -> str:
    return f"{period.start}-{period.end - 1}"


def _p_values(metric: Metric, period: Period) -> tuple[float, float]:
    """Return the p-values that the period's lift is worse than its early one, and that it is better.

    A few huge totals can hide a fall that their square roots show, so those get a test too. The p-values are
    corrected for the number of tests.
    """
    early, late = period.early, period.effect
    if not early:
        return 1.0, 1.0
    change = lift_change(early.means + late.means, early.errors + late.errors, period.correlations)
    z, root_z = (
        metric.sign * each[0] / math.sqrt(each[1]) if each else 0.0 for each in (change, period.root_change)
    )
    tests = 3 if period.root_change else 2
    worse, better = (
        min(1.0, tests * sequential_p_value(each, information(late))) for each in (max(-z, -root_z), z)
    )
    return worse, better


def _level(setup: Setup) -> float:
    return setup.terms.ledger_alpha / ((len(PERIODS) - 1) * int(setup.grid.primary.sum()))


@dataclass(frozen=True)
class Lasting:
    """What is known of one treatment's later effect on one primary."""

    days: int  # The metric's window, or up to the last period that shows a gain. 0 if it has neither.
    faded: Period | None  # The last period whose lift is shown to be smaller than the early one.
    is_gone: bool  # No gain is shown from that period on.


def what_lasts(setup: Setup, totals: Totals) -> dict[tuple[str, str], Lasting]:
    """Judge each primary and treatment, by their names."""
    found = {}
    for metric, follow_up in follow_ups(setup, totals):
        window = math.ceil(metric.window.total_seconds() / 86400) if metric.window else 0
        # The days before a delayed window are no part of the gain that it claims.
        opens = metric.events.delay.days if metric.events and metric.events.delay else 0
        for variant in setup.design.variants[1:]:
            periods = [each for each in follow_up.periods if each.variant == variant and each.end > opens]
            faded = max((each for each in periods if _fades(setup, metric, each)), key=_end, default=None)
            gains = max((each.end for each in periods if shows_a_gain(setup, metric, each.effect)), default=0)
            is_gone = faded is not None and gains < faded.end
            found[metric.name, variant] = Lasting(max(window, gains), faded, is_gone)
    return found


def _end(period: Period) -> int:
    return period.end


def _fades(setup: Setup, metric: Metric, period: Period) -> bool:
    if not period.early:
        return False
    early, late = (metric.sign * (relative(each) or 0) for each in (period.early, period.effect))
    return early > max(late, 0) and _p_values(metric, period)[0] <= _level(setup)


def fading_flags(lasting: dict[tuple[str, str], Lasting], results: list[Result]) -> Iterator[Flag]:
    """Flag each winning primary that fades. It blocks if every gain of that treatment is gone."""
    wins = [(r.metric, r.variant) for r in results if r.role == "primary" and r.verdict == "better"]
    keeping = {
        variant for name, variant in wins if not ((own := lasting.get((name, variant))) and own.is_gone)
    }
    for name, variant in wins:
        if (own := lasting.get((name, variant))) and (period := own.faded) and period.early:
            advice = "Expect the later figure after a launch"
            if own.is_gone:
                advice = (
                    "No gain is shown to remain. If the change is meant to work only once for each user,"
                    " an admin can override this"
                )
            detail = (
                f'The lift on "{name}" was {lift(relative(period.early) or 0)} in the units\' first'
                f" {period.end - period.start} days, and {lift(relative(period.effect) or 0)} on their days"
                f" {label(period)}. {advice}"
            )
            yield Flag(
                check="fading", detail=detail, blocks=variant not in keeping, metric=name, variant=variant
            )


def by_days(setup: Setup, totals: Totals) -> Segments:
    """Give the primaries' results in each period. They are a family of their own."""
    design, size = setup.design, len(setup.design.metrics)
    own = [
        (metric, period)
        for metric, follow_up in follow_ups(setup, totals)
        for period in follow_up.periods
        if period.variant in design.variants[1:]
    ]
    if not own or DAYS in design.segments:
        return Segments(items=[], differences=[], columns=[])
    # Each comparison gets a copy of all the metrics' columns, in which its two arms are the variants 0 and 1.
    column = np.array([at * size + design.metrics.index(metric) for at, (metric, _) in enumerate(own)])
    units, means, errors = (
        np.array([getattr(period.effect, part) for _, period in own]).T
        for part in ("units", "means", "errors")
    )
    sums, arms = Sums.empty(1, 2, len(own) * size), np.tile([[0], [1]], len(own))
    sums.moments[0, arms, column] = Moments.summarized(units, means, errors**2 * units)
    pairs = weigh_pairs(setup, sums, column, arms, np.ones(len(own), bool), setup.terms.ledger_alpha)
    pairs = replace(pairs, arms=arms * [design.variants.index(period.variant) for _, period in own])
    items = [
        SegmentResult(**dict(result), by=DAYS, value=label(period))
        for result, (_, period) in zip(pairs.results(setup), own, strict=True)
    ]
    least: dict[tuple[str, str], float] = {}
    for metric, period in own:
        key = metric.name, period.variant
        least[key] = min(*_p_values(metric, period), least.get(key, 1.0))
    level = _level(setup)
    differences = [
        Difference(by=DAYS, metric=name, variant=variant, p_value=p, alpha=level, differs=p <= level)
        for (name, variant), p in least.items()
    ]
    covered = SegmentColumn(by=DAYS, units=int(units.sum(axis=0).max()), since=None, mismatched=[])
    return Segments(items=items, differences=differences, columns=[covered])
