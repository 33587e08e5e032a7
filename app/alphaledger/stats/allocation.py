"""The next phase's weights, chosen by confidence bounds, and the best arm once it is identified.

This is the inner loop of MAB-FDR (Yang, Ramdas, Jamieson and Wainwright, 2017), in phases. Each arm is
compared with the leader, within phases, by a confidence sequence at level/(arms − 1). A wrong arm is named
only if the best arm is beaten at some time, so with probability at most `level`, however often this is
called.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, Mask, floats, probabilities, require_between
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, Mixture
from alphaledger.stats.comparison import compare
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.stats.quantiles import QuantileComparison

# This share of the traffic is split equally among the control and the live arms.
EXPLORATION = 0.2
# A beaten control still serves guardrails and estimates: it gets this much of what the leader earns.
BEATEN_CONTROL = 0.25

# (reference arm, live arms, level) -> each live arm's estimate, lower bound and upper bound against it.
Against = Callable[[int, Mask, float], Array]


@dataclass(frozen=True)
class Allocation:
    """The next phase's traffic split. Arrays have one entry per arm, the control first."""

    weights: Array  # They sum to 1, and are 0 for a treatment that is beaten now or was dropped before.
    beaten: Mask  # By the leader, at this look. A beaten control keeps some weight.
    leader: int
    best: int | None  # The leader, once it is the only arm neither beaten nor dropped.


def allocate_by_mean(
    moments: Moments,
    live: ArrayLike,
    level: float,
    *,
    higher_is_better: bool = True,
    binary: bool = False,
    prior_information: float = DEFAULT_PRIOR_INFORMATION,
) -> Allocation:
    """Allocate for a mean, ratio or (`binary`) proportion, from moments shaped (arm, phase).

    `live` marks the arms not yet dropped; the latest phase's weights will do. The guarantee rests on the
    central limit theorem, and no arm is beaten until it and the leader have 30 units each in phases they
    share.
    """

    def against(reference: int, arms: Mask, share: float) -> Array:
        others = np.flatnonzero(arms)
        pairs = np.stack([np.full_like(others, reference), others])[:, None, :]
        comparison = compare(moments[pairs, np.arange(moments.n.shape[1])[:, None]], binary)
        ready = comparison.ready
        critical = Mixture(np.where(ready, comparison.information / prior_information, 1)).critical(share)
        return np.where(ready, [comparison.estimate, *comparison.interval(critical)], np.nan)

    return _allocate(against, len(moments.n), live, level, higher_is_better)


def allocate_by_quantile(
    histograms: Sequence[Sequence[Histogram]],
    weights: ArrayLike,
    quantile: float,
    level: float,
    *,
    higher_is_better: bool = True,
) -> Allocation:
    """Allocate for a quantile, from histograms by arm and phase, and `weights` shaped (phase, arm).

    An arm with no weight in the last phase has been dropped. Arms whose quantiles tie are never told apart.
    """
    shares = probabilities(np.atleast_2d(floats(weights)))

    def against(reference: int, arms: Mask, share: float) -> Array:
        comparisons = (
            QuantileComparison.of(
                histograms[reference], histograms[arm], shares[:, [reference, arm]], quantile
            )
            for arm in np.flatnonzero(arms).tolist()
        )
        return np.transpose([(each.estimate, *each.interval(share)) for each in comparisons])

    return _allocate(against, len(histograms), shares[-1], level, higher_is_better)


def _allocate(
    against: Against, arms: int, live: ArrayLike, level: float, higher_is_better: bool
) -> Allocation:
    live = floats(live) > 0
    if arms < 2 or live.shape != (arms,):
        raise ValueError("allocation needs two or more arms, and one weight for each")
    live[0] = True
    share = float(require_between("level", level, 0, 1)) / (arms - 1)

    # Follow the best estimate from the control. Arms that met in different phases can form a cycle.
    leader, tried = 0, set()
    while True:
        tried.add(leader)
        estimate, low, high = against(leader, live, share)
        gain, upside = np.full((2, arms), -np.inf)
        gain[live] = np.nan_to_num(estimate if higher_is_better else -estimate)
        upside[live] = high if higher_is_better else -low
        if gain.max() <= 0 or int(gain.argmax()) in tried:
            break
        leader = int(gain.argmax())

    # An arm's upside is the most by which it may still exceed the leader; NaN while nothing is known.
    beaten = live & (upside < 0)
    rivals = live & ~beaten
    rivals[leader] = False
    score = np.zeros(arms)
    score[rivals] = 1
    if 0 < upside.max(where=rivals, initial=0) < np.inf:
        # The arm with the highest upper bound gets as much as the leader, as in LUCB.
        score[rivals] = (upside[rivals] / upside[rivals].max()) ** 2
    score[leader] = 1
    score[0] = BEATEN_CONTROL if beaten[0] and rivals.any() else 1
    kept = live & ~beaten
    kept[0] = True
    weights = EXPLORATION * probabilities(kept) + (1 - EXPLORATION) * probabilities(score)
    return Allocation(weights, beaten, leader, None if rivals.any() else leader)
