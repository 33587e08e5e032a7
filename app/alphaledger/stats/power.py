"""The chance of crossing a boundary at some look."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from alphaledger.stats.arrays import Array, floats
from alphaledger.stats.survival import EDGES, MASS, WIDTH, carry, cut


def crossing_chance(thresholds: Array, information: Array) -> float:
    """P(a standardised Brownian motion reaches `thresholds[k]` at `information[k]`, for some k).

    With the critical values less the expected z as thresholds, this is the power.
    """
    survival = np.ones((1, len(MASS)))
    for threshold, ratio in zip(thresholds, np.append(0, information[:-1] / information[1:]), strict=True):
        kept = np.clip((threshold - EDGES[:-1]) / WIDTH, 0, 1)
        survival = cut(carry(survival, np.array([ratio])), kept)
    return max(0.0, 1 - float(survival[0] @ MASS / MASS.sum()))


def chance_at_the_end(z: ArrayLike, critical: ArrayLike, share: ArrayLike) -> Array:
    """Φ((z − critical·√share)/√(1 − share)): the chance that the last look's z reaches `critical`.

    `z` is today's, at `share` (below 1) of the final information. It assumes independent increments and a
    flat prior on the effect, and is known as predictive power (Spiegelhalter, Freedman and Blackburn, 1986).
    """
    return floats(ndtr((floats(z) - floats(critical) * np.sqrt(share)) / np.sqrt(1 - floats(share))))
