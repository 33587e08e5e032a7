"""The mixture that is most powerful on effects and sizes like those of past experiments.

Johari, Pekelis and Walsh match the mixing variance to the spread of true effects. That is best when
experiments may run for ever. Real ones end, and only effects near the edge of detection at that end are won
or lost by the choice; so this estimates effects and ends together, and maximises the chance of a crossing.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr

from alphaledger.stats.arrays import Array, Mask, divide, floats, require_between
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, Mixture
from alphaledger.stats.prior import Fit, Posterior, Prior, Sample

MIN_EXPERIMENTS = 20
_USUAL_ERROR = 0.01
# Sizes and candidates for I₀ share one lattice in ln I, so power is tabulated once for each of their ratios.
_STEP = 0.25
# Edges of the cells for the expected z at an experiment's end.
_DRIFTS = np.append(np.arange(0.0, 10.1, 0.5), np.inf)


def matched_prior_information(
    estimates: ArrayLike, information: ArrayLike, stopped_early: ArrayLike, levels: ArrayLike
) -> float:
    """Choose the mixture's I₀ = 1/τ² for a new experiment. Under 20 usable results give the default.

    Each past comparison gives its estimate in standard deviations (z/√I; the sign is ignored), the
    information I it reached, and whether it ended because it crossed its boundary. `levels` are one or more
    one-sided levels typical of new experiments. Any I₀ chosen before an experiment's data is valid: the fit
    only affects power.
    """
    estimates, information, stopped = np.broadcast_arrays(
        floats(estimates), floats(information), np.asarray(stopped_early, dtype=bool)
    )
    levels = require_between("levels", levels, 0, 0.5)
    if not levels.size:
        raise ValueError("give at least one level")
    usable = np.isfinite(estimates) & np.isfinite(information) & (information > 0)
    if usable.sum() < MIN_EXPERIMENTS:
        return DEFAULT_PRIOR_INFORMATION
    estimates, information, stopped = estimates[usable], information[usable], stopped[usable]
    # The prior is on log lifts, so these are scaled to a usual experiment's.
    scale = _USUAL_ERROR * np.sqrt(np.median(information))
    estimates, errors = scale * np.abs(estimates), scale / np.sqrt(information)
    either_sign = Sample.of(np.append(estimates, -estimates), np.tile(errors, 2), counts=0.5)
    return matched_to(Fit.of(either_sign).prior, estimates, errors, information, stopped, levels)


def matched_to(
    prior: Prior, estimates: Array, errors: Array, information: Array, stopped: Mask, levels: Array
) -> float:
    """Choose I₀ from a prior that is already fitted, given estimates and errors on that prior's scale."""
    sizes, membership = _effects(prior.given(estimates, errors), errors * np.sqrt(information))
    rung = np.rint(np.log(information) / _STEP).astype(int)
    rungs = np.arange(rung.min(), rung.max() + 1)
    ends = _ends(rung - rungs[0], stopped, membership)
    # The share of experiments in each cell of (end, expected z). An effect lies anywhere in its step.
    reach = sizes * np.exp(_STEP / 2 * rungs)[:, None]
    below = ndtr((_DRIFTS / reach[..., None] - 1) / _STEP)
    cells = np.einsum("rk,rkd->rd", ends, np.diff(below))

    candidates = np.arange(rungs[0] - 24, rungs[-1] + 1)
    gaps = rungs - candidates[:, None]
    table = _power(np.exp(_STEP * np.arange(gaps.min(), gaps.max() + 1)), levels)
    power = np.einsum("crd,rd->c", table[gaps - gaps.min()], cells)
    return float(np.exp(_STEP * candidates[power.argmax()]))


def _effects(after: Posterior, deviations: Array) -> tuple[Array, Array]:
    """Sizes of true effects in standard deviations, and the chance of each, shaped (size, result)."""
    sizes = np.sqrt(after.means**2 + after.variances) / deviations[:, None]
    rung = np.rint(np.log(sizes) / _STEP).astype(int)
    lowest, count = rung.min(), rung.max() - rung.min() + 1
    cell = (rung - lowest) * len(sizes) + np.arange(len(sizes))[:, None]
    shares = np.bincount(cell.ravel(), after.weights.ravel(), count * len(sizes))
    return np.exp(_STEP * (lowest + np.arange(count))), floats(shares).reshape(count, -1)


def _ends(rung: Array, stopped: Mask, membership: Array) -> Array:
    """Estimate how many experiments would end at each (sample size, effect size) without early stopping.

    One that stopped would have run longer, so it passes its weight to the longer ones (Kaplan-Meier).
    """
    size = int(rung.max()) + 1
    cell = rung.astype(int) + size * (stopped & (rung < size - 1))
    ended, censored = np.transpose([np.bincount(cell, part, 2 * size) for part in membership]).reshape(
        2, size, -1
    )
    at_risk = np.cumsum((ended + censored).sum(1)[::-1])[::-1]
    hazard = np.minimum(divide(ended.sum(1), at_risk), 1)
    running = np.zeros(len(membership))
    for index in range(size):
        running += censored[index]
        ended[index] += hazard[index] * running
        running *= 1 - hazard[index]
    return floats(ended)


def _power(x: Array, levels: Array) -> Array:
    """The chance of crossing by x = I/I₀, for each cell of the expected z, averaged over typical levels.

    The boundary is replaced by its tangent at the end, which Brownian motion crosses with a known
    probability.
    """
    typical = np.quantile(levels, [1 / 6, 1 / 2, 5 / 6])[:, None, None]
    drift = _DRIFTS[:-1] + _DRIFTS[1] / 2
    end, before = (np.sqrt(t) * Mixture(t * x[:, None]).critical(typical) for t in (1, 0.99))
    slope = (end - before) / 0.01
    start = end - slope
    returned = np.exp(2 * start * (drift - slope) + log_ndtr(slope - start - drift))
    return floats((ndtr(drift - end) + returned).mean(0))
