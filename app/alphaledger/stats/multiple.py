"""Corrections for a fixed family of tests."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import floats


def family_level(p_values: ArrayLike, alpha: float, method: Literal["by", "bh", "bonferroni"]) -> float:
    """Return the adjusted level: a p-value of the family is rejected if it is at or below it.

    Benjamini and Hochberg (1995) reject the R smallest of m, for the largest R with p_(R) ≤ α·R/m.
    Benjamini and Yekutieli (2001) divide α by 1 + 1/2 + … + 1/m, which holds under any dependence
    and so at any stopping time. Intervals at the returned level match the rejections.
    """
    p = np.sort(floats(p_values))
    ranks = np.arange(1, len(p) + 1)
    step = alpha / len(p) / ((1 / ranks).sum() if method == "by" else 1)
    if method == "bonferroni":
        return float(step)
    return float(step * ranks[p <= step * ranks].max(initial=1))
