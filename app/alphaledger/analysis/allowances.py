"""Stricter nulls for wins and margins, against bias from identity links and dilution by mixed units.

An identity link (such as a sign-in) made after the exposure adds events to its unit, which are the unit's
"gain". A treatment that links more units also has more "silent" ones, which are linked and gained nothing. If
the units that it links gain no more than other linked units, each extra silent unit comes with the gain per
silent unit that both arms show. For a conversion, that is the odds of converting among linked units.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alphaledger.analysis.claims import ABSOLUTE, RELATIVE
from alphaledger.analysis.grid import BETTER, CLEARED, WORSE, Grid
from alphaledger.analysis.health.serving import served_share
from alphaledger.analysis.health.split import undiluted_share
from alphaledger.analysis.methods.evidence import Evidence
from alphaledger.analysis.methods.normal import comparisons
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals
from alphaledger.schemas.restatement import LinkBias
from alphaledger.stats.arrays import Array, divide
from alphaledger.stats.comparison import phase_weights

SMALLEST_LEVEL = 1e-12


@dataclass(frozen=True)
class LinkSums:
    """Sums over the units of the control and one treatment, shaped (arm, phase, ...)."""

    units: Array
    silent: Array
    gain: Array
    gain_squares: Array


@dataclass(frozen=True)
class LinkEffect:
    """The part of an effect that arises only because one arm links more units."""

    excess: Array  # The treatment's share of silent units, less the control's.
    excess_error: Array
    effect: Array  # The part of the effect that this excess explains.
    gain_error: Array  # The standard error of the difference in gains.
    noise: Array  # How much subtracting `effect` adds to that standard error.

    def bias(self, slack: float) -> LinkBias:
        """Return the bias of one comparison, which may be off by `slack` either way."""
        return LinkBias(float(self.effect - slack), float(self.effect + slack), float(self.noise))


def difference(counts: Array, units: Array) -> Array:
    """Return the treatment's share of its units less the control's, from arrays shaped (arm, phase, ...)."""
    shares = divide(counts, units)
    return np.asarray((phase_weights(units) * (shares[1] - shares[0])).sum(axis=0))


def estimate_link_effect(sums: LinkSums) -> LinkEffect:
    """Estimate the part of an effect that more links explain.

    The added noise is that of the gains alone. Other events add the same variance with and without the
    correction, so they can only make the difference between the standard errors smaller.
    """
    n, weight = sums.units, phase_weights(sums.units)

    def error(total: Array, squares: Array) -> Array:
        variance = np.maximum(divide(squares, n) - divide(total, n) ** 2, 0)
        return np.asarray(np.sqrt(divide(weight**2 * variance, n).sum(axis=(0, 1))))

    excess, gain_error = difference(sums.silent, n), error(sums.gain, sums.gain_squares)
    odds = divide(sums.gain.sum(axis=(0, 1)), sums.silent.sum(axis=(0, 1)))
    corrected = error(sums.gain - odds * sums.silent, sums.gain_squares + odds**2 * sums.silent)
    noise = np.maximum(corrected - gain_error, 0)
    return LinkEffect(excess, error(sums.silent, sums.silent), excess * odds, gain_error, noise)


def max_link_bias(sums: LinkSums, unclaimed: float) -> float:
    """Bound the bias of one comparison by the number of ids with events that a link could have moved.

    What links reveal in one arm is still in the log for the other arm, under ids that are no unit's. Where
    only buyers sign in there are no such ids, although the silent units are too few to say anything.
    """
    if not (total := abs(sums.gain.sum())):
        return np.inf
    # The count's upper end is four standard errors of a Poisson count away, and large gains weigh more.
    ids, gain = (np.sqrt(unclaimed) + 2) ** 2, abs(sums.gain_squares.sum()) / total
    return float(ids * gain / sums.units.sum(axis=1).min())


@dataclass(frozen=True)
class Allowances:
    """The allowances of each comparison. The test for harm gets none, since that could hide harm."""

    planned: Grid
    undiluted: float  # The share of an effect that survives units who saw both variants, and pauses.
    bias: Array  # The most that links may have moved the effect to the better side.
    noise: Array
    control: Array  # The size of the control's mean, wherever there is a bias or noise.

    @classmethod
    def of(cls, setup: Setup, totals: Totals) -> Self:
        grid, variants = setup.grid, setup.design.variants
        bias, noise, control = np.zeros((3, len(grid.index)))
        origins = totals.origins if totals.restated else None
        if origins and any(origin.link_bias for origin in origins):
            control = np.abs(np.nan_to_num(comparisons(totals.weighed, grid).means[0]))
            for at in grid.index:
                if found := origins[grid.metric[at]].link_bias.get(variants[grid.treatment[at]]):
                    bias[at] = found.high if grid.side[BETTER, at] > 0 else -found.low
                    noise[at] = found.noise
        return cls(grid, undiluted_share(totals) * served_share(setup, totals), bias, noise, control)

    @property
    def grid(self) -> Grid:
        """The comparisons, with the nulls that this look has to reject."""
        grid = self.planned
        if self.undiluted == 1 and not self.control.any() and not self.bias.any():
            return grid
        shift = grid.side * self._shift(grid.levels)
        shift[WORSE] = 0
        null = grid.null.copy()
        null[CLEARED] *= self.undiluted
        return replace(grid, null=null + np.where(grid.relative, divide(shift, self.control), shift))

    def widened(self, evidence: Evidence) -> Evidence:
        """Return the evidence with intervals that agree with the test for a win."""
        if not (self.bias.any() or self.noise.any()):
            return evidence

        def intervals(levels: Array) -> Array:
            shift = self.planned.side[BETTER] * self._shift(levels[BETTER])
            ends, moved = evidence.intervals(levels).copy(), self.planned.by_end(shift, np.zeros_like(shift))
            ends[ABSOLUTE] -= moved
            ends[RELATIVE] -= divide(moved, self.control)
            return ends

        return replace(evidence, intervals=intervals)

    def _shift(self, levels: Array) -> Array:
        """The added noise counts √(2·log(1/level)) times, which is near a sequential critical value."""
        critical = np.sqrt(-2 * np.log(np.clip(levels, SMALLEST_LEVEL, 1)))
        return np.asarray(np.maximum(self.bias + critical * self.noise, 0))
