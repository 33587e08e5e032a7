"""A boundary that spends most of its level near the planned size and never runs out."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike
from scipy.special import ndtr

from alphaledger.stats.arrays import Array, floats

TABLE_END = 40.0
# Covers the error of the integration and of the interpolation.
SAFETY = 1.002


def _rise(log_time: ArrayLike) -> Array:
    return floats(3 * np.log1p(9 * floats(log_time) ** 2))


def crossing_probability(c: float, step: float = 0.02, reach: float = 12.0) -> float:
    """Q(c): the probability that B(t)/√t ever reaches √(c + 3·ln(1 + 9·ln²t)), B a Brownian motion.

    In s = ln t that process is Ornstein-Uhlenbeck, with correlation exp(-|s - u|/2). Fortet's (1943)
    equation, P(above at s) = Σ_u P(first crossing at u)·P(above at s | on the boundary at u), is
    solved forwards with the crossings at midpoints.
    """
    times = np.arange(-reach, reach, step) + step
    height, middle = np.sqrt(c + _rise(times)), np.sqrt(c + _rise(times - step / 2))
    correlation = np.exp(-(np.arange(len(times))[::-1] + 0.5) * step / 2)
    deviation = np.sqrt(1 - correlation**2)
    first = np.zeros(len(times))
    for now, above in enumerate(ndtr(-height)):
        kernel = ndtr((correlation[-now - 1 :] * middle[: now + 1] - height[now]) / deviation[-now - 1 :])
        first[now] = (above - kernel[:-1] @ first[:now]) / kernel[-1]
    return float(first.sum())


@cache
def _table() -> tuple[Array, Array]:
    """Tabulate c and -ln Q(c) for interpolation. Both increase."""

    def smooth_part(roots: Array) -> Array:
        return np.array([np.log(crossing_probability(root**2)) + root**2 / 2 for root in roots])

    fit = Chebyshev.interpolate(smooth_part, 8, domain=[0, np.sqrt(TABLE_END)])
    near = np.linspace(0, np.sqrt(TABLE_END), 800) ** 2
    # Q(c)·exp(c/2)/√c tends to a constant; growth like c^0.55 stays above that.
    far = np.geomspace(TABLE_END, 1500, 400)[1:]
    rest = fit(np.sqrt(near))
    c = np.concatenate([near, far])
    return c, c / 2 - np.concatenate([rest, rest[-1] + 0.55 * np.log(far / TABLE_END)]) - np.log(SAFETY)


@dataclass(frozen=True)
class Planned:
    """The boundary z² = c + 3·ln(1 + 9·ln²t), where t is the share of the planned information.

    c is chosen so that `crossing_probability(c)` is the level. By the central limit theorem, the boundary
    stays valid under continuous monitoring, however long the experiment runs.
    """

    t: ArrayLike

    def _penalty(self) -> Array:
        with np.errstate(divide="ignore"):
            return _rise(np.log(self.t))

    def critical(self, level: ArrayLike) -> Array:
        c, surprise = _table()
        return floats(np.sqrt(np.interp(-np.log(level), surprise, c) + self._penalty()))

    def p_value(self, z: ArrayLike) -> Array:
        c, surprise = _table()
        excess = np.maximum(z, 0) ** 2 - self._penalty()
        return np.where(excess > 0, np.exp(-np.interp(excess, c, surprise)), 1.0)
