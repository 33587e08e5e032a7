"""How a test's units grow with its days, and its information with its units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.schemas.plan import Baseline
from alphaledger.stats.arrays import Array, floats

FORECAST_DAYS = 7, 14, 21, 28, 42, 56, 84, 126, 182, 365
"""The lengths that are tried with measured arrivals, which are not extended past the last."""
# The least exponent of a curve's extension, and the least rise of each step, which keep it invertible.
FLATTEST, LEAST_RISE = 0.02, 1e-6


@dataclass(frozen=True)
class PowerCurve:
    """A rising function through some points, which is a straight line between them on log-log scales.

    Below the first point it is proportional. Past the last it keeps the exponent of its second half, as the
    count of distinct words in a text does (Heaps' law).
    """

    log_x: Array
    log_y: Array

    @classmethod
    def through(cls, x: ArrayLike, y: ArrayLike) -> "PowerCurve":
        log_x, log_y = (np.log(np.maximum.accumulate(floats(each))) for each in (x, y))
        log_x, log_y = (each + LEAST_RISE * np.arange(len(each)) for each in (log_x, log_y))
        half = (len(log_x) - 1) // 2
        exponent = (log_y[-1] - log_y[half]) / (log_x[-1] - log_x[half]) if len(log_x) > 1 else 1
        far, exponent = 40, np.clip(exponent, FLATTEST, 1)
        return cls(
            np.r_[log_x[0] - far, log_x, log_x[-1] + far],
            np.r_[log_y[0] - far, log_y, log_y[-1] + far * exponent],
        )

    def at(self, x: ArrayLike) -> Array:
        return floats(np.exp(np.interp(np.log(floats(x)), self.log_x, self.log_y)))

    def inverse(self, y: ArrayLike) -> Array:
        return PowerCurve(self.log_y, self.log_x).at(y)


@dataclass(frozen=True)
class Proportional:
    rate: float = 1.0

    def at(self, x: ArrayLike) -> Array:
        return self.rate * floats(x)

    def inverse(self, y: ArrayLike) -> Array:
        return floats(y) / self.rate


Growth = PowerCurve | Proportional


def measured_arrivals(new_units: list[float]) -> PowerCurve:
    """Return the units of a test by its days."""
    return PowerCurve.through(np.arange(1, len(new_units) + 1), np.cumsum(new_units))


def equivalent_units(arrivals: Growth, baseline: Baseline, by_week: list[Baseline], relative: bool) -> Growth:
    """Map a test's units to the number of units like the `baseline` that hold as much information.

    Regulars enter first. Those who follow may buy so seldom that they add mostly noise to a relative lift.
    """
    if not by_week:
        return Proportional()
    means, variances = np.array([(each.mean, each.variance) for each in [baseline, *by_week]], float).T
    precision = (means**2 if relative else 1) / variances
    units = arrivals.at(7 * np.arange(1, len(by_week) + 1))
    return PowerCurve.through(units, units * precision[1:] / precision[0])
