"""What the prior from the ledger's past experiments predicts for a plan."""

import math

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.learned_odds import LearnedOdds, advises, loses_hope
from alphaledger.analysis.levels import counted
from alphaledger.analysis.planning.assumptions import Assumption
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.worth import lift_of
from alphaledger.schemas.formats import chance
from alphaledger.schemas.programme import UsualEffects
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.matched import MIN_EXPERIMENTS

# Giving up is looked for at these values of z.
_Z = np.linspace(-6, 6, 241)


def _has_lift(setup: Setup, test: Assumption) -> bool:
    metric = test.metric
    return advises(setup) and metric.role == "primary" and metric.type != "quantile" and test.control != 0


def usual_effects(setup: Setup, test: Assumption, power: float) -> UsualEffects:
    """Estimate a plan's odds under the prior, treating it as one look with the same power."""
    metric, priors = test.metric, setup.terms.priors
    planned = lift_of(test.control, metric.sign * test.improvement, 1, metric.sign)
    if not _has_lift(setup, test) or isinstance(planned, str):
        reason = "it needs a primary that is a mean with a lift in percent, and no holdout"
        if not priors.informed:
            reason = f"it needs {MIN_EXPERIMENTS} past experiments on the ledger, finalized or imported"
        return UsualEffects(learned_from=priors.learned_from, reason=reason)
    prior, minimum = priors.on(metric.name), planned.estimate * test.null / test.improvement
    needed = -float(ndtri(test.level))
    error = (planned.estimate - minimum) / max(needed + float(ndtri(min(power, 0.9999))), 0.01)
    critical = needed + minimum / error
    return UsualEffects(
        learned_from=priors.learned_from,
        chance_of_effect=float(prior.chance_above(planned.estimate)),
        chance_to_win=float(prior.power(error, critical)),
        usual_win=abs(planned.relative(prior.mean_of_wins(error, critical))),
    )


def in_words(usual: UsualEffects) -> list[str]:
    if usual.chance_of_effect is None or usual.chance_to_win is None or usual.usual_win is None:
        return []
    return [
        f"Going by {counted(usual.learned_from, 'past experiment')} on this ledger,"
        f" {chance(usual.chance_of_effect)} of changes improve things that much. A test of this size wins"
        f" {chance(usual.chance_to_win)} of the time, and its wins are truly worth about"
        f" {100 * usual.usual_win:.2g}%."
    ]


def hopeless_runs(
    setup: Setup, test: Assumption, units: Array, z: Array, final: Array, share: Array
) -> Mask | None:
    """Mark where the outlook advises stopping, for z shaped (path, look). None under the flat prior."""
    if not _has_lift(setup, test):
        return None
    prior, size, least = setup.terms.priors.on(test.metric.name), abs(test.control), []
    for count, critical, part in np.broadcast(units, final, share):
        error = test.deviation / math.sqrt(count) / size
        odds = LearnedOdds.of(prior, _Z * error + test.null / size, error, _Z, critical, part)
        least.append(_Z[loses_hope(*odds, part, setup.design.futility)].max(initial=-np.inf))
    return np.asarray(z <= least)
