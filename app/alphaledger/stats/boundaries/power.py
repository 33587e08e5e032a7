"""The chance of crossing a boundary at some look.

The method is that of Armitage, McPherson and Rowe (1969).
A survival is P(no crossing so far | z at this look), on a grid of z along the last axis.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from alphaledger.stats.arrays import Array, floats

WIDTH = 0.05
EDGES = np.arange(-3.5, 9.001, WIDTH)
CENTRES = EDGES[:-1] + WIDTH / 2
MASS = ndtr(-EDGES[:-1]) - ndtr(-EDGES[1:])
# Looks are never taken as closer than the grid resolves. Less correlation is safe (Slepian, 1962).
CLOSEST = 0.07
DISTANCE_STEP = 0.002


@lru_cache(maxsize=128)
def _transition(steps: int) -> Array:
    """P(earlier z in cell i | this z in cell j), for √(1 - correlation²) = exp(-steps·DISTANCE_STEP)."""
    distance = np.exp(-steps * DISTANCE_STEP)
    centroids = CENTRES * (1 - WIDTH**2 / 12)  # Of the normal density within each cell.
    gap = (CENTRES[:, None] - np.sqrt(1 - distance**2) * centroids) / distance
    density = np.exp(-np.minimum(gap * gap / 2, 200))
    return floats(density / density.sum(axis=0))


def carry(survival: Array, variance_ratio: Array) -> Array:
    """Propagate the survival to the next look. `variance_ratio` is the looks' squared correlation."""
    steps = (-np.log(np.maximum(1 - variance_ratio, CLOSEST**2)) / (2 * DISTANCE_STEP)).astype(int)
    carried = np.empty_like(survival)
    for count in np.unique(steps):
        alike = survival[steps == count]
        carried[steps == count] = (alike.reshape(-1, len(MASS)) @ _transition(int(count))).reshape(
            alike.shape
        )
    return carried


def cut(survival: Array, kept: Array) -> Array:
    """Remove the paths that crossed, keeping the lower share `kept` of each grid cell."""
    result = survival * kept
    # What is left of a cell lies below its centre: lending part to the cell below keeps its mean.
    lent = result * (1 - kept) / 2
    result -= lent
    result[..., :-1] += lent[..., 1:] * MASS[1:] / MASS[:-1]
    return result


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
