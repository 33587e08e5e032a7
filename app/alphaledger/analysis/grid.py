"""A design as arrays: one comparison for each metric and treatment."""

from collections import Counter
from dataclasses import dataclass, fields
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.metric import Amount
from alphaledger.stats.arrays import Array, Mask

# Every comparison runs three one-sided tests, along the first axis of their arrays.
BETTER, WORSE, CLEARED = range(3)
IS_MARGIN = np.array([False, False, True])[:, None]
Values = TypeVar("Values", Array, Mask)
NOTHING = Amount(absolute=0)


@dataclass(frozen=True)
class Grid:
    """Comparisons run along the last axis: metric by metric, and within a metric by treatment."""

    index: NDArray[np.intp]
    metric: NDArray[np.intp]
    arms: NDArray[np.intp]  # (arm, comparison): the variants compared, the control first.
    primary: Mask
    secondary: Mask
    has_margin: Mask
    binary: Mask
    levels: Array  # (test, comparison). A secondary's are set at each look.
    null: Array  # (test, comparison)
    relative: Mask  # (test, comparison): whether the null is a share of the control's mean.
    side: Array  # (test, comparison): 1 where the test claims an effect above its null, -1 below.
    information_share: Array  # The information that one unit of the plan brings.

    @classmethod
    def of(cls, design: Design, win_level: float, harm_level: float, ledger_alpha: float) -> "Grid":
        """Lay out the comparisons. All primary ones share `win_level`, and likewise `harm_level`."""
        treatments = len(design.variants) - 1
        index = np.arange(len(design.metrics) * treatments)
        metric, treatment = np.divmod(index, treatments)

        def each(values: list[object]) -> NDArray[np.generic]:
            return np.array(values).T[..., metric]

        roles = Counter(m.role for m in design.metrics)
        primaries, margin_level = treatments * max(roles["primary"], 1), ledger_alpha / (2 * treatments)
        levels = {
            "primary": [win_level / primaries, harm_level / primaries, margin_level],
            "guardrail": [*[ledger_alpha / (2 * max(roles["guardrail"], 1))] * 2, margin_level],
            "secondary": [ledger_alpha / 2, ledger_alpha / 2, margin_level],
        }
        amounts = [(m.min_effect or NOTHING, NOTHING, m.margin or NOTHING) for m in design.metrics]
        sign = np.array([m.sign for m in design.metrics])[metric]
        weights = np.array(design.planned_weights) / sum(design.planned_weights)
        return cls(
            index=index,
            metric=metric,
            arms=np.stack([np.zeros_like(treatment), treatment + 1]),
            primary=each([m.role == "primary" for m in design.metrics]).astype(bool),
            secondary=each([m.role == "secondary" for m in design.metrics]).astype(bool),
            has_margin=each([m.margin is not None for m in design.metrics]).astype(bool),
            binary=each([m.type == "proportion" for m in design.metrics]).astype(bool),
            levels=each([levels[str(m.role)] for m in design.metrics]).astype(float),
            null=each([[a.size for a in row] for row in amounts]).astype(float) * sign * [[1], [0], [-1]],
            relative=each([[bool(a.relative) for a in row] for row in amounts]).astype(bool),
            side=sign * np.array([[1], [-1], [1]]),
            information_share=(weights[0] * weights[1:] / (weights[0] + weights[1:]))[treatment],
        )

    @property
    def treatment(self) -> NDArray[np.intp]:
        return np.asarray(self.arms[1])

    def by_end(self, win: Values, harm: Values) -> Values:
        """Order two arrays as (low end, high end). Where higher is better, a win rests on the low end."""
        return cast(Values, np.where(self.side[:2] > 0, win, harm))

    def __getitem__(self, chosen: Mask) -> "Grid":
        return Grid(*(getattr(self, field.name)[..., chosen] for field in fields(self)))
