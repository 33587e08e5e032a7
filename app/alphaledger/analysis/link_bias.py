"""How much of an effect may only have been revealed by links that the treatment caused.

A link made after the exposure adds events to its unit: the unit's gain. A treatment that links more units
also has more that are linked and gained nothing, the silent ones. If those whom it links gain no more than
other linked units, each extra silent unit comes with the gain per silent unit that both arms show. For a
conversion, that is the odds of converting among linked units.
"""

from dataclasses import dataclass

import numpy as np

from alphaledger.schemas.restatement import LinkBias
from alphaledger.stats.arrays import Array, divide


@dataclass(frozen=True)
class LinkSums:
    """Sums over the units of the control and one treatment, shaped (arm, phase, ...)."""

    units: Array
    silent: Array
    gain: Array
    gain_squares: Array


@dataclass(frozen=True)
class Revealed:
    excess: Array
    """The treatment's share of silent units, less the control's."""
    excess_error: Array
    effect: Array
    """The part of the effect that this excess explains."""
    gain_error: Array
    """The standard error of the difference in gains."""
    noise: Array
    """What taking that part away adds to it."""

    def bias(self, slack: float) -> LinkBias:
        """Return the bias of one comparison, which may be off by `slack` either way."""
        return LinkBias(float(self.effect - slack), float(self.effect + slack), float(self.noise))


def _weights(units: Array) -> Array:
    """Weigh the phases as the effect's estimate does."""
    information = divide(units[0] * units[1], units.sum(axis=0))
    return divide(information, information.sum(axis=0))


def difference(counts: Array, units: Array) -> Array:
    """Return the treatment's share of its units less the control's, from arrays shaped (arm, phase, ...)."""
    shares = divide(counts, units)
    return np.asarray((_weights(units) * (shares[1] - shares[0])).sum(axis=0))


def revealed(sums: LinkSums) -> Revealed:
    """Estimate the part of an effect that more links explain.

    The added noise is that of the gains alone. Other events add the same variance with and without the
    correction, so they can only make the difference between the standard errors smaller.
    """
    n, weight = sums.units, _weights(sums.units)

    def error(total: Array, squares: Array) -> Array:
        variance = np.maximum(divide(squares, n) - divide(total, n) ** 2, 0)
        return np.asarray(np.sqrt(divide(weight**2 * variance, n).sum(axis=(0, 1))))

    excess, gain_error = difference(sums.silent, n), error(sums.gain, sums.gain_squares)
    odds = divide(sums.gain.sum(axis=(0, 1)), sums.silent.sum(axis=(0, 1)))
    corrected = error(sums.gain - odds * sums.silent, sums.gain_squares + odds**2 * sums.silent)
    noise = np.maximum(corrected - gain_error, 0)
    return Revealed(excess, error(sums.silent, sums.silent), excess * odds, gain_error, noise)


def most_revealed(sums: LinkSums, unclaimed: float) -> float:
    """Bound the bias of one comparison by the number of ids with events that a link could have moved.

    What links reveal in one arm is still in the log for the other arm, under ids that are no unit's. Where
    only buyers sign in there are no such ids, although the silent units are too few to say anything.
    """
    if not (total := abs(sums.gain.sum())):
        return np.inf
    # The count's upper end is four standard errors of a Poisson count away, and large gains weigh more.
    ids, gain = (np.sqrt(unclaimed) + 2) ** 2, abs(sums.gain_squares.sum()) / total
    return float(ids * gain / sums.units.sum(axis=1).min())
