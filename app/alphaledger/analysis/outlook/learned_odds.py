"""A primary's chance of a win under the ledger's prior, and when that is low enough to give up."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.analysis.outlook.forecast import Forecast
from alphaledger.analysis.programme.expected_lift import log_lift
from alphaledger.analysis.setup import Setup
from alphaledger.schemas.experiment import Flag, Result
from alphaledger.stats.arrays import Array, Mask, floats
from alphaledger.stats.prior import Prior

# A tenth of the final information, less a shade for uneven arms. The prior stands in for the data that
# the flat one has to wait for.
EARLIEST_STOP = 0.099
# `futility` applies in full to a test that began with at least this chance.
FULL_HOPE = 0.1
# So that a primary whose last look has passed, with a chance of 0, is below any threshold.
LEAST_HOPE = 1e-9


class LearnedOdds(NamedTuple):
    chance: Array
    at_start: Array  # Before any data, for an experiment of the same size and level.

    @classmethod
    def of(
        cls,
        prior: Prior,
        estimate: ArrayLike,
        error: ArrayLike,
        z: ArrayLike,
        critical: ArrayLike,
        share: ArrayLike,
    ) -> "LearnedOdds":
        """The estimate and its error are a log lift's; `z` is counted from any minimum effect."""
        error, root = floats(error), np.sqrt(floats(share))
        minimum = (floats(estimate) / error - floats(z)) / root
        return cls(
            prior.chance_at_the_end(estimate, error, z, critical, share),
            prior.power(error * root, floats(critical) + minimum),
        )


def loses_hope(chance: ArrayLike, at_start: ArrayLike, share: ArrayLike, futility: float | None) -> Mask:
    """Apply the futility rule where the chance comes from the ledger's prior.

    Where few tests win, every test starts near `futility`, and would be given up on for no reason of its own.
    So the threshold falls with the chance at the start: at the default, to a fifth of it. The chance is
    a martingale, so if the prior is right, at most that share of the wins is lost.
    """
    threshold = (futility or 0) * np.clip(floats(at_start) / FULL_HOPE, LEAST_HOPE, 1)
    return np.asarray(np.less(chance, threshold) & np.greater_equal(share, EARLIEST_STOP))


def advises(setup: Setup) -> bool:
    """Say whether the ledger's prior takes the place of the flat one. It doesn't apply to holdouts."""
    return setup.terms.priors.informed and setup.design.holdout_of is None


def learned_odds(
    setup: Setup, forecast: Forecast, results: list[Result], health: list[Flag]
) -> Iterator[tuple[tuple[str, str], float, float]]:
    """Yield each primary's metric and treatment, its chance now, and its chance at the start."""
    design = setup.design
    for index, metric in enumerate(design.metrics if advises(setup) else ()):
        if metric.role != "primary":
            continue
        own = [result for result in results if result.metric == metric.name]
        lifts = [
            (result.variant, at, lift)
            for at, result in enumerate(own, index * len(own))
            if not isinstance(lift := log_lift(metric, result, health), str) and not np.isnan(forecast.z[at])
        ]
        places = [at for _, at, _ in lifts]
        odds = LearnedOdds.of(
            setup.terms.priors.on(metric.name),
            [lift.estimate for *_, lift in lifts],
            [lift.error for *_, lift in lifts],
            *(each[places] for each in (forecast.z, forecast.critical, forecast.share)),
        )
        for (variant, *_), chance, at_start in zip(lifts, *(each.tolist() for each in odds), strict=True):
            yield (metric.name, variant), chance, at_start
