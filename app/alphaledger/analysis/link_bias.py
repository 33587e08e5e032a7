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
    noise: Array
    """What taking that part away adds to the effect's standard error."""

    def bias(self, slack: float = 0.0) -> LinkBias:
        """Return the bias of one comparison, which may be off by `slack` either way."""
        return LinkBias(float(self.effect - slack), float(self.effect + slack), float(self.noise))


def revealed(sums: LinkSums) -> Revealed:
    """Weigh the phases as the effect's estimate does.

    The added noise is that of the gains alone. Other events add the same variance with and without the
    correction, so they can only make the difference between the standard errors smaller.
    """
    n = sums.units
    information = divide(n[0] * n[1], n.sum(axis=0))
    weight = divide(information, information.sum(axis=0))

    def error(total: Array, squares: Array) -> Array:
        variance = np.maximum(divide(squares, n) - divide(total, n) ** 2, 0)
        return np.asarray(np.sqrt(divide(weight**2 * variance, n).sum(axis=(0, 1))))

    shares = divide(sums.silent, n)
    excess = (weight * (shares[1] - shares[0])).sum(axis=0)
    odds = divide(sums.gain.sum(axis=(0, 1)), sums.silent.sum(axis=(0, 1)))
    corrected = error(sums.gain - odds * sums.silent, sums.gain_squares + odds**2 * sums.silent)
    noise = np.maximum(corrected - error(sums.gain, sums.gain_squares), 0)
    return Revealed(excess, error(sums.silent, sums.silent), excess * odds, noise)
