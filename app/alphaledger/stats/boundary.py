"""What every boundary offers. A level is the error probability of one side."""

from typing import Protocol

from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array


class Boundary(Protocol):
    """A boundary at one look, for any number of comparisons along the last axis."""

    def critical(self, level: ArrayLike) -> Array:
        """Return the z that rejects at this level, or infinity if this look cannot reject."""

    def p_value(self, z: ArrayLike) -> Array:
        """Return the smallest level at which this z rejects."""
