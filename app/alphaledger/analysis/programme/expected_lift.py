"""What a primary's lift is likely to be after launch. None of it decides a verdict."""

import math
from collections import defaultdict
from collections.abc import Mapping

from alphaledger.analysis.decision import INVALIDATING, blocking, uncounted
from alphaledger.analysis.lasting import Lasting, label, relative
from alphaledger.analysis.programme.priors import Priors
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.experiment import Expected, Flag, LaterEffect, Result
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.lift import LogLift
from alphaledger.stats.prior import shrunk

# Nearer to 0 than this many of its standard errors, a control's mean says nothing of a lift's size.
CLEAR_OF_ZERO = 2
INVALID = "the experiment is invalid"
HOLDOUT = "a holdout measures many launches together; the ledger's report has what was expected of them"


def unusable(result: Result, health: list[Flag]) -> str | None:
    """Give the reason why there is no unbiased estimate with a standard error, if there is none."""
    if spoiled := [flag for flag in blocking(health, result.variant) if flag.check in INVALIDATING]:
        return f"the comparison can't be trusted ({spoiled[0].check.replace('_', ' ')})"
    if uncounted(result):
        return result.reason
    if not result.standard_error or result.estimate is None:
        return "its method gives no standard error"
    return None


def log_lift(metric: Metric, result: Result, health: list[Flag]) -> LogLift | str:
    """Return the result's log lift, or the reason why it has none."""
    if reason := unusable(result, health):
        return reason
    control, difference, error = result.control_mean or 0, result.estimate or 0, result.standard_error or 0
    control_error = error * math.sqrt(result.units / (result.units + result.control_units))
    if control and metric.type != "proportion" and abs(control) < CLEAR_OF_ZERO * control_error:
        return "the control's mean can't be told from 0, so a lift in percent means little"
    return lift_of(control, difference, error, metric.sign)


def lasting_lift(metric: Metric, result: Result, health: list[Flag]) -> LogLift | str:
    """Return the log lift that a launch keeps, which is the later one where the gain fades."""
    found = log_lift(metric, result, health)
    if (later := result.later) and not isinstance(found, str):
        return lift_of(later.control_mean, later.estimate, later.standard_error, metric.sign)
    return found


def lift_of(control: float, difference: float, error: float, sign: float) -> LogLift | str:
    """Return the log lift of these figures, or the reason why they have none."""
    if not control:
        return "there is no lift in percent, since the control's mean is 0"
    if not -1 + 1e-9 < difference / control < 1e9:
        return "the treatment's mean is 0, across 0 from the control's, or out of all proportion to it"
    return LogLift.of(control, difference, error, sign)


def why_not_shrunk(expected: float, observed: float, learned_from: int) -> str | None:
    """Explain an expected log lift that does not lie between 0 and the observed one."""
    if min(observed, 0) <= expected <= max(observed, 0):
        return None
    side = "better" if expected > observed else "worse"
    cause = (
        f"the ledger's {learned_from:,} experiments show that results like this usually turn out {side}"
        " than they look"
    )
    if learned_from < MIN_EXPERIMENTS:  # Then only a total can be so.
        cause = "it adds up gains and losses, and luck is taken out of both"
    return f"The expected lift is {side} than the observed one because {cause}."


def add_expectations(
    design: DesignFields,
    priors: Priors,
    results: list[Result],
    health: list[Flag],
    lasting: Mapping[tuple[str, str], Lasting],
) -> None:
    """Give each primary its expected lift and its chance to beat control, or the reason why not.

    Where a gain is shown to fade, these come from the later lift.
    """
    primaries = {metric.name: metric for metric in design.metrics if metric.role == "primary"}
    lifts = defaultdict(list)
    for result in results:
        if metric := primaries.get(result.metric):
            judged = lasting.get((result.metric, result.variant))
            result.later = _later(metric, result, judged)
            found = lasting_lift(metric, result, health) if design.holdout_of is None else HOLDOUT
            if isinstance(found, str):
                result.expected_reason = found
            else:
                lifts[metric.name].append((result, found, _days_spoken_for(result, judged)))
    for name, own in lifts.items():
        estimates = [lift.estimate for _, lift, _ in own]
        after = priors.on(name).given(estimates, [lift.error for _, lift, _ in own])
        means = (after.mean if priors.informed else shrunk(after.mean, estimates)).tolist()
        chances = after.chance_above_zero.tolist()
        for at, (result, lift, days) in enumerate(own):
            remarks = why_not_shrunk(means[at], lift.estimate, priors.learned_from), days
            low, high = sorted(map(lift.relative, after.interval(at).tolist()))
            result.expected = Expected(
                relative=lift.relative(means[at]),
                interval=(low, high),
                learned_from=priors.learned_from,
                reason=" ".join(filter(None, remarks)) or None,
            )
            result.chance_to_beat_control = chances[at]


def _later(metric: Metric, result: Result, judged: Lasting | None) -> LaterEffect | None:
    """Return the later effect of a gain that fades, if its lift is below the result's own."""
    if not (judged and (period := judged.faded) and result.relative):
        return None
    if metric.sign * ((relative(period.effect) or 0) - result.relative.estimate) >= 0:
        return None
    (control, treatment), error = period.effect.means, math.hypot(*period.effect.errors)
    return LaterEffect(
        days=label(period), control_mean=control, estimate=treatment - control, standard_error=error
    )


def _days_spoken_for(result: Result, judged: Lasting | None) -> str | None:
    if result.later:
        return f"The gain fades, so this is the lift of days {result.later.days} after exposure."
    if not (judged and judged.days):
        return None
    days = f"{judged.days} days" if judged.days > 1 else "day"
    return f"This speaks for each unit's first {days}."


def without_expectations(results: list[Result]) -> list[Result]:
    """Remove the expected lifts from the results of an invalid experiment."""
    nothing = {"expected": None, "chance_to_beat_control": None, "expected_reason": INVALID}
    return [each.model_copy(update=nothing) if each.role == "primary" else each for each in results]
