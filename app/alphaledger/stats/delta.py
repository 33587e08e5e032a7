"""One delta method for means, ratios and CUPED."""

from dataclasses import dataclass

import numpy as np

from alphaledger.stats.arrays import Array, Mask, divide, floats
from alphaledger.stats.moments import Moments

# A spread this small, relative to the numbers that it was computed from, is rounding error.
ROUNDING = 1e-13
LARGEST_RATIO = 1e120
SMALLEST_DENOMINATOR = 1e-100
# Arms further apart than this, in standard errors or in their denominators, differ by more than chance.
CHANCE_ERRORS, CHANCE_SHARE = 3.0, 0.5

# A covariate that is a ratio is linearised only once this many units, or this share, carry its denominator.
LEAST_CARRIERS, LEAST_CARRYING_SHARE = 30, 0.25
# A covariate is dropped if it raises the variance of the difference by more than this factor.
MOST_INFLATION = 1.02
# Going from ν to ν - 1 degrees of freedom raises the square of a strict critical t by about this over ν².
FREEDOM_COST = 16


@dataclass(frozen=True)
class Adjusted:
    """Arms after linearisation and CUPED. Shapes are (arm, phase, comparison), or the last two."""

    mean: Array
    squares: Array  # Centred sum of squares of the units' linearised, adjusted values.
    unadjusted: Array  # The same before the covariate is regressed out.
    pooled: Array  # The same over both arms, were there no effect, on each arm's scale.
    shared: Array  # Variance that CUPED's centring adds to both arms alike; it cancels in a difference.
    slope: Array  # By comparison. It is 0 where the covariate adjusts nothing.
    defined: Mask


def adjust(arms: Moments) -> Adjusted:
    """Linearise ratios and regress the covariate out of moments shaped (arm, phase, comparison).

    A ratio R = ȳ/d̄ varies like the mean of (y - R·d)/d̄ (Deng, Knoblich and Lu, 2018). CUPED
    (Deng, Xu, Kohavi and Walker, 2013) subtracts θ·(x̄_arm - x̄), with one slope θ from the
    within-arm co-moments of both arms and all phases. It assumes that the treatment can't move x.

    With unequal arms that slope can add variance (Freedman, 2008), and with few units it may not repay its
    degree of freedom. The slope is then 0.
    """
    top, bottom = arms.mean[..., 0::2], arms.mean[..., 1::2]
    usable = np.abs(bottom) > np.maximum(SMALLEST_DENOMINATOR, np.abs(top) / LARGEST_RATIO)
    defined = usable.copy()
    usable[..., 1] &= (can_linearise(arms.n, bottom[..., 1], arms.comoment[..., 3, 3]) | (arms.n == 0)).all(0)
    inverse = usable / np.where(usable, bottom, 1.0)
    ratio = top * inverse
    gradient = np.zeros((*arms.n.shape, 2, 4))
    gradient[..., 0, 0], gradient[..., 1, 2] = inverse[..., 0], inverse[..., 1]
    gradient[..., 0, 1] = -ratio[..., 0] * inverse[..., 0]
    gradient[..., 1, 3] = -ratio[..., 1] * inverse[..., 1]
    with_slots = gradient @ arms.comoment
    products = with_slots @ gradient.swapaxes(-1, -2)
    terms = ((gradient * np.sqrt(np.abs(arms.comoment.diagonal(0, -1, -2)))[..., None, :]) ** 2).sum(axis=-1)
    noise = ROUNDING * terms + arms.n[..., None] * (ROUNDING * ratio) ** 2
    squares = products.diagonal(0, -1, -2)
    squares = np.where(squares > noise, squares, 0.0)
    syy, sxx = squares[..., 0], squares[..., 1]
    sxy = np.where((syy > 0) & (sxx > 0), products[..., 0, 1], 0.0)

    compared = (arms.n > 0).all(axis=0)
    # A covariate that is undefined in any compared arm adjusts nothing.
    adjustable = (defined[..., 1] | ~compared).all(axis=(0, 1))
    slope = divide((sxy * compared).sum(axis=(0, 1)), (sxx * compared).sum(axis=(0, 1))) * adjustable
    slope = slope * _pays(arms.n, syy, syy - 2 * slope * sxy + slope * (slope * sxx))
    n = arms.n.sum(axis=0)
    covariate = ratio[..., 1] - ratio[0, ..., 1]
    explained = slope * (slope * sxx)  # A slope's square alone could overflow.
    residual = syy - 2 * slope * sxy + explained
    residual = np.where(residual > ROUNDING * syy, residual, 0.0)
    mean = ratio[..., 0] - slope * (covariate - divide((arms.n * covariate).sum(axis=0), n))
    with_denominator = (with_slots[..., 0, 1] - slope * with_slots[..., 1, 1]) * inverse[..., 0]
    return Adjusted(
        mean=mean,
        squares=residual,
        unadjusted=syy,
        pooled=_pooled(arms, mean, residual, with_denominator, inverse[..., 0]),
        shared=divide(explained.sum(axis=0), n**2),
        slope=slope,
        defined=usable[..., 0],
    )


def can_linearise(n: Array, mean: Array, squares: Array) -> Mask:
    """Say whether enough units carry a denominator with these moments, by Kish's effective sample size.

    In a young log a few units have all the history, and the delta method understates their ratio's variance.
    """
    carriers = n * divide(n * mean**2, n * mean**2 + squares)
    return np.asarray(carriers >= np.minimum(LEAST_CARRIERS, LEAST_CARRYING_SHARE * n))


def _pays(n: Array, before: Array, after: Array) -> Mask:
    """Compare Welch's variance of the difference, from the sums of squares before and after adjusting."""
    weight = divide(divide(n.prod(axis=0), n.sum(axis=0)), n) ** 2
    freedom = np.maximum(n.sum(axis=1).min(axis=0) - 1, 1)
    cost = 1 + FREEDOM_COST / freedom**2
    return np.asarray(
        (weight * after).sum(axis=(0, 1)) * cost <= MOST_INFLATION * (weight * before).sum(axis=(0, 1))
    )


def _pooled(arms: Moments, mean: Array, squares: Array, with_denominator: Array, inverse: Array) -> Array:
    """Return the sum of squares under the null, where both arms share one ratio R in y - R·d.

    An arm's own R fits its heavy users too well, and a small arm that lacks them has a smaller d̄ and so
    a noisier ratio. Pooling the arms' own linearised values would miss both.
    """
    if (arms.mean[..., 1] == 1).all() and not arms.comoment[..., 1, 1].any():
        return floats(squares.sum(axis=0) + np.zeros_like(squares))
    size = np.abs(arms.mean[..., 1])
    size = np.maximum(divide(size, size.max(axis=0)), CHANCE_SHARE)
    reach = CHANCE_ERRORS * divide(np.sqrt(squares), arms.n)
    total = arms.n * size
    shift = np.clip(divide((total * mean).sum(axis=0), total.sum(axis=0)) - mean, -reach, reach)
    deviation = inverse * np.sqrt(np.abs(arms.comoment[..., 1, 1]))
    moved = squares - 2 * shift * with_denominator + (shift * deviation) ** 2
    return floats((np.maximum(moved, 0) * size**2).sum(axis=0) / size**2)
