"""The means of two outcomes of the same units, and how their lifts differ."""

import math
from collections.abc import Sequence

import numpy as np

from alphaledger.stats.arrays import Array, divide, floats
from alphaledger.stats.comparison import phase_weights
from alphaledger.stats.moments import Moments

# A mean with a larger relative error, such as one of under 16 events, has no nearly normal logarithm.
LARGEST_RELATIVE_ERROR = 0.25


def paired_means(arms: Moments) -> tuple[Array, Array]:
    """Return each arm's two means and their covariance matrix, from moments shaped (arm, phase).

    The slots hold one outcome and its denominator, and then the other. Phases are weighted as in `compare`,
    and ratios are linearised by the delta method. A mean is NaN if a phase lacks its denominator.
    """
    weight = phase_weights(arms.n)
    top, bottom = arms.mean[..., 0::2], arms.mean[..., 1::2]
    ratio, gradient = divide(top, bottom), np.zeros((*arms.n.shape, 2, 4))
    for outcome in range(2):
        gradient[..., outcome, 2 * outcome] = divide(1, bottom[..., outcome])
        gradient[..., outcome, 2 * outcome + 1] = -divide(ratio[..., outcome], bottom[..., outcome])
    scale = divide(weight**2, arms.n * (arms.n - 1))[..., None, None]
    covariance = (scale * (gradient @ arms.comoment @ gradient.swapaxes(-1, -2))).sum(axis=1)
    undefined = ((bottom == 0) & (weight[:, None] > 0)).any(axis=1)
    return floats(np.where(undefined, np.nan, (weight[:, None] * ratio).sum(axis=1))), covariance


def lift_change(
    means: Sequence[float], errors: Sequence[float], correlations: Sequence[float] = (0, 0)
) -> tuple[float, float] | None:
    """Return the second log lift less the first, and the variance of that, by the delta method.

    The four means are the first control's and treatment's, and then the second's. `correlations` has that of
    the two controls, and of the two treatments. Return None unless all four are clearly above 0.
    """
    if not all(0 < error <= LARGEST_RELATIVE_ERROR * mean for mean, error in zip(means, errors, strict=True)):
        return None
    relative = floats(errors) / means
    variance = (relative**2).sum() - 2 * (relative[:2] * relative[2:]) @ floats(correlations)
    change = math.log(means[3] / means[2]) - math.log(means[1] / means[0])
    return (change, float(variance)) if variance > 0 else None
