"""A vectorised root finder, which solves whole arrays of equations at once."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, floats

_TOLERANCE = 1e-11
_STEPS = 200


def crossing(excess: Callable[[Array], Array], inside: ArrayLike, outside: ArrayLike) -> Array:
    """Find where `excess` rises through 0 between `inside` and `outside`, element by element.

    The answer errs toward `outside`, so an interval that ends there is never too narrow. It is `outside`
    where `excess` never reaches 0, and `inside` where it starts at 0 or above. The method is Chandrupatla's
    (1997): inverse quadratic steps where they are safe, otherwise bisection.
    """
    with np.errstate(all="ignore"):
        a, b = floats(inside), floats(outside)
        a, b, fa, fb = np.broadcast_arrays(a, b, excess(a), excess(b))
        answer = np.where(np.isnan(fa + np.sign(fb)), np.nan, np.where(fa >= 0, a, b))
        active = (fa < 0) & (fb > 0)
        step = np.where(np.isfinite(fa - fb), np.clip(fa / (fa - fb), 0.05, 0.95), 0.5)
        for _ in range(_STEPS):
            if not active.any():
                break
            x = np.where(active, a + step * (b - a), answer)
            fx = excess(x)
            answer = np.where(fx >= 0, x, answer)
            # (a, b) brackets the root, a is the newest point and c the one just dropped.
            same = (fx < 0) == (fa < 0)
            c, fc = np.where(same, a, b), np.where(same, fa, fb)
            b, fb = np.where(same, b, a), np.where(same, fb, fa)
            a, fa = x, fx
            least = _TOLERANCE * np.abs(answer) / np.abs(b - a)
            active = active & (least < 0.5) & ~((fx >= 0) & (fx < _TOLERANCE))
            span, rise = (a - b) / (c - b), (fa - fb) / (fc - fb)
            quadratic = fa / (fb - fc) * (fc / (fb - fa) - (c - a) / (b - a) * fb / (fc - fa))
            step = np.where((rise**2 < span) & ((1 - rise) ** 2 < 1 - span), quadratic, 0.5)
            step = np.minimum(np.maximum(step, least), 1 - least)
    return answer
