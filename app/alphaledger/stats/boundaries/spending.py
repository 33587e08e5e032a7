"""The Lan-DeMets boundary with O'Brien-Fleming-type spending, for a fixed last size."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from alphaledger.stats.arrays import Array, Mask, divide, floats
from alphaledger.stats.boundaries.power import EDGES, MASS, WIDTH, carry, cut

LOOK_STEP = 0.01
# Levels whose boundaries are followed beside a test's own, to read p-values from.
LADDER = np.array([0.6, 0.4, 0.2, 0.08, 0.02, 4e-3, 4e-4, 1e-5, 1e-8])

# Above this z the grid runs out, and ignoring earlier looks (which is safe) costs nothing.
GRID_LIMIT = 8.0


def _log_spent(level: Array, fraction: Array) -> Array:
    with np.errstate(divide="ignore"):
        return floats(np.log(2) + log_ndtr(ndtri(level / 2) / np.sqrt(fraction)))


def _solve(survival: Array, log_increment: Array) -> tuple[Array, Array]:
    """Return the critical z that spends this increment of the level, and the survival after the look."""
    mass = survival * MASS
    tail = np.cumsum(mass[..., ::-1], axis=-1)[..., ::-1] + 1e-300
    increment = np.exp(log_increment)[..., None]
    cell = np.clip((tail >= increment).sum(axis=-1, keepdims=True) - 1, 0, len(MASS) - 2)
    below, above = (np.log(np.take_along_axis(tail, cell + k, -1)[..., 0]) for k in (0, 1))
    solved = EDGES[cell[..., 0]] + WIDTH * divide(below - log_increment, below - above)
    alone = -ndtri_exp(log_increment)
    critical = np.where((alone > GRID_LIMIT) | (survival.min(axis=-1) > 1 - 1e-12), alone, solved)
    return critical, cut(survival, np.clip((tail - increment) / (mass + 1e-300), 0, 1))


@dataclass(frozen=True)
class Spending:
    """An alpha-spending boundary and its past looks, per comparison. Begin with `Spending.start`.

    By the fraction u of the planned information, 2·Φ(-z_{level/2}/√u) has been spent (Lan and DeMets,
    1983). Each look's critical value spends the increment, given the looks made.
    It rests on the central limit theorem.
    """

    levels: Array  # (comparison, level), decreasing.
    fraction: Array  # u at the last look.
    variance: Array  # Of the sum, at the last look.
    survival: Array  # (comparison, level, cell): P(no crossing so far | z at the last look).
    criticals: Array  # (comparison, level); infinite where the latest batch was no look.

    @classmethod
    def start(cls, levels: ArrayLike, ladder: Array = LADDER) -> "Spending":
        """Start with no looks. `levels` (comparison, level) are solved exactly; others are interpolated."""
        own = floats(levels)
        every = -np.sort(-np.hstack([own, np.tile(ladder, (len(own), 1))]))
        none = np.zeros(len(own))
        return cls(every, none, none, np.ones((*every.shape, len(MASS))), np.full(every.shape, np.inf))

    def look(
        self, fraction: Array, variance: Array, counts: Mask | bool = True, last: ArrayLike = False
    ) -> "Spending":
        """Advance to a look at this `fraction` of the plan, where the score sum has this `variance`.

        A batch that `counts` is a look if u grew by 0.01, or if it is the `last`, which spends what
        is left. The correlation of looks comes from the variance, not the count: one late large value
        makes two looks far less alike than their sizes suggest.
        """
        fraction = np.where(last, 1.0, np.minimum(fraction, 1))
        growth = fraction - self.fraction
        looks = counts & ((growth >= LOOK_STEP - 1e-9) | (np.asarray(last, dtype=bool) & (growth > 1e-12)))
        criticals = np.full(self.levels.shape, np.inf)
        if not looks.any():
            return replace(self, criticals=criticals)
        variance = np.where(looks, np.maximum(variance, self.variance), self.variance)
        carried = carry(self.survival[looks], divide(self.variance, variance)[looks])
        survival = self.survival.copy()
        now, before = (_log_spent(self.levels[looks], u[looks, None]) for u in (fraction, self.fraction))
        solved, survival[looks] = _solve(carried, now + np.log(-np.expm1(before - now)))
        criticals[looks] = np.maximum.accumulate(solved, axis=1)
        return Spending(self.levels, np.where(looks, fraction, self.fraction), variance, survival, criticals)

    @staticmethod
    def last_critical(level: ArrayLike) -> Array:
        """The last look's critical value after 14 to 100 even looks, fitted to within 0.05.

        That holds at levels from 0.05 to 1e-6. With fewer looks it is too high, by 0.22 at the most.
        """
        alone = -ndtri(floats(level))
        return floats(alone + 0.36 / np.maximum(alone, 1))

    def critical(self, level: ArrayLike) -> Array:
        looked, criticals = self._finite()
        between = _interpolate(-ndtri(floats(level) / 2), -ndtri(self.levels / 2), criticals)
        return np.where(looked, between, np.inf)

    def p_value(self, z: ArrayLike) -> Array:
        looked, criticals = self._finite()
        p = 2 * ndtr(-_interpolate(floats(z), criticals, -ndtri(self.levels / 2)))
        return np.where(looked & (floats(z) > 0), np.minimum(p, 1), 1.0)

    def _finite(self) -> tuple[Mask, Array]:
        looked = np.isfinite(self.criticals[:, 0])
        return looked, np.where(looked[:, None], self.criticals, 0.0)


def _interpolate(x: Array, xs: Array, ys: Array) -> Array:
    """Interpolate and extrapolate linearly, row by row. Critical z is nearly linear in z_{level/2}."""
    rows = np.arange(len(xs))
    x = x + np.zeros(len(xs))
    right = np.minimum((x[..., None] > xs).sum(axis=-1), xs.shape[1] - 1)
    inside = (right > 0) & (x <= xs[:, -1])
    # Past an end the slope is that of the whole row, which is defined even where levels repeat.
    low, high = np.where(inside, right - 1, 0), np.where(inside, right, -1)
    slope = divide(ys[rows, high] - ys[rows, low], xs[rows, high] - xs[rows, low])
    return floats(ys[rows, right] + slope * (x - xs[rows, right]))
