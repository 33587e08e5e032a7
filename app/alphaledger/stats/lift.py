"""A difference of means as the log of their ratio, the scale on which experiments can be pooled."""

import math
from typing import NamedTuple, Self

_LARGEST_EXPONENT = 700.0
# Errors are squared and divided by, so they stay between this and its inverse.
_LEAST_ERROR = 1e-12


class LogLift(NamedTuple):
    """A log ratio of means, signed so that above 0 is better. Its error preserves the difference's z."""

    estimate: float
    error: float
    # The means' difference for each unit of log lift: their logarithmic mean, negative if lower is better.
    scale: float
    growth: float  # 1 if better is further from 0, and -1 if it is nearer.

    @classmethod
    def of(cls, control: float, difference: float, error: float, sign: float = 1.0) -> Self:
        """Convert a difference. Both means must have the same sign, and `sign` is -1 if lower is better."""
        change = difference / control
        size = abs(control) * (change / math.log1p(change) if change else 1.0)
        error = min(max(error / size, _LEAST_ERROR), 1 / _LEAST_ERROR)
        return cls(sign * difference / size, error, sign * size, sign * math.copysign(1, control))

    def relative(self, effect: float) -> float:
        """Convert a log lift back to a difference divided by the absolute control mean."""
        grown = math.expm1(min(self.growth * effect, _LARGEST_EXPONENT))
        return math.copysign(1, self.scale) * self.growth * grown
