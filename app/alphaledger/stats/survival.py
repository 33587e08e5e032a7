"""Recursive integration over the looks of a standardised Brownian motion.

The method is that of Armitage, McPherson and Rowe (1969).
A survival is P(no crossing so far | z at this look), on a grid of z along the last axis.
"""

from functools import lru_cache

import numpy as np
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
