"""A family of comparisons beyond the design's own: two-sided, corrected together, and valid at any look."""

from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from alphaledger.analysis.results import RESULTS, interval_of, known
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.randomized import compared, row_counts
from alphaledger.analysis.totals.running import Totals
from alphaledger.analysis.totals.sums import Sums
from alphaledger.errors import Invalid
from alphaledger.schemas.breakdowns import ComparisonFilter, PairResult
from alphaledger.schemas.experiment import Result
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.boundaries.boundary import Boundary, Student
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, FEW_PRIOR_INFORMATION, Mixture
from alphaledger.stats.comparison import ENDS, MIN_UNITS
from alphaledger.stats.mismatch import THRESHOLD, mismatch_log_e_values
from alphaledger.stats.multiple import family_level
from alphaledger.stats.quantiles import QuantileComparison

MOST_PAIRS = 2500
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Pairs:
    """The results of one family. Comparisons run along the last axis."""

    metric: Indices
    arms: Indices  # (arm, comparison): the one compared against comes first.
    units: Array  # (arm, comparison)
    means: Array  # (arm, comparison)
    estimate: Array
    error: Array
    information: Array  # 0 where it is not judged, or has no standard error.
    sound: Mask  # The split follows the weights.
    p: Array  # Two-sided.
    level: float  # The level of each test after the family's correction.
    intervals: Array  # (absolute or relative, low or high, comparison)
    worse: Mask

    def only(self, kept: Mask) -> "Pairs":
        """Select some comparisons, which keep the whole family's level."""
        return replace(
            self, **{name: values[..., kept] for name, values in vars(self).items() if name != "level"}
        )

    def results(self, setup: Setup) -> list[Result]:
        design, found = setup.design, []
        with np.errstate(all="ignore"):
            lifts = (self.estimate / np.abs(self.means[0])).tolist()
        units, means = self.units.T.tolist(), self.means.T.tolist()
        intervals = self.intervals.transpose(2, 0, 1).tolist()
        for at, (metric, variant) in enumerate(zip(self.metric.tolist(), self.arms[1].tolist(), strict=True)):
            (interval, lift_interval), decided = map(interval_of, intervals[at]), self.p[at] <= self.level
            reason = (
                "too few units, or no variance, to judge by"
                if self.sound[at]
                else "its split does not follow the weights"
            )
            relative = {"estimate": lifts[at], "interval": lift_interval}
            found.append(
                {
                    "metric": design.metrics[metric].name,
                    "variant": design.variants[variant],
                    "role": design.metrics[metric].role,
                    "alpha": self.level,
                    "control_units": units[at][0],
                    "units": units[at][1],
                    "control_mean": known(means[at][0]),
                    "mean": known(means[at][1]),
                    "estimate": known(self.estimate[at]),
                    "standard_error": known(self.error[at]),
                    "interval": interval,
                    "relative": None if known(lifts[at]) is None else relative,
                    "p_value": self.p[at],
                    "verdict": "worse" if self.worse[at] else "better" if decided else "undecided",
                    "cleared": None,
                    "reason": None if interval else reason,
                }
            )
        return RESULTS.validate_python(found)


def weigh_pairs(setup: Setup, sums: Sums, column: Indices, arms: Indices, sound: Mask, alpha: float) -> Pairs:
    """Test a family. `column` is each comparison's index among the sums' metrics, which may repeat."""
    design = setup.design
    metric = column % len(design.metrics)
    binary = setup.grid.binary[metric * (len(design.variants) - 1)]
    now = compared(sums, arms, column, binary)
    few = np.full(len(column), bool(design.columns.cluster))
    ready = sound & now.ready_with(few)
    boundary: Boundary = Mixture(now.information * ready / DEFAULT_PRIOR_INFORMATION)
    if few.any():
        boundary = Student(Mixture(now.information * ready / FEW_PRIOR_INFORMATION), now.freedom(few))
    z = np.where(ready, now.z(), 0.0)
    means, estimate = now.means, np.where(now.defined & (now.information > 0), now.estimate, np.nan)
    p, information = np.minimum(2 * boundary.p_value(np.abs(z)), 1), now.information * ready

    quantiles = {}
    for at in np.flatnonzero([design.metrics[index].type == "quantile" for index in metric]).tolist():
        control, treatment = (sums.histograms_of(column[at], arm) for arm in arms[:, at])
        weights, quantile = setup.weights[:, arms[:, at]], design.metrics[metric[at]].quantile or 0
        quantiles[at] = each = QuantileComparison.of(control, treatment, weights, quantile)
        ready[at] = sound[at] and min(each.control.n, each.treatment.n) >= MIN_UNITS
        means[:, at], estimate[at], information[at] = each.quantiles, each.estimate, 0
        p[at] = min(2 * each.p_value(0, 1), 2 * each.p_value(0, -1), 1) if ready[at] else 1

    level = family_level(p, alpha, design.correction)
    critical = boundary.critical(level / 2)
    bounded = ready & np.isfinite(critical)
    critical = np.where(bounded, critical, 1.0)
    intervals = np.where(bounded, [now.interval(critical), now.lift_interval(critical)], ENDS * np.inf)
    for at, each in quantiles.items():
        ends = [each.interval(level / 2, relative) for relative in (False, True)]
        intervals[..., at] = ends if ready[at] else ENDS.T * np.inf
    sign = np.array([each.sign for each in design.metrics])[metric]
    return Pairs(
        metric=metric,
        arms=arms,
        units=row_counts(sums)[arms, column],
        means=means,
        estimate=estimate,
        error=np.where(information > 0, np.sqrt(now.variance), np.nan),
        information=information,
        sound=sound,
        p=p,
        level=level,
        intervals=intervals,
        worse=(p <= level) & (sign * estimate < 0),
    )


def between_treatments(setup: Setup, totals: Totals, wanted: ComparisonFilter) -> list[PairResult]:
    """Compare all treatments in pairs, both ways round. Each metric is a family with its share of α."""
    design, sums = setup.design, totals.weighed
    pairs = list(combinations(range(1, len(design.variants)), 2))
    metrics = np.flatnonzero(_among([each.name for each in design.metrics], wanted.metric))
    if len(metrics) * len(pairs) > MOST_PAIRS:
        raise Invalid(f"that is more than {MOST_PAIRS:,} comparisons; name the metrics that you want")
    if not pairs:
        return []
    arms, found = np.array(pairs).T, []
    sound = np.array([_follows_weights(setup, sums.units[..., metrics], pair, len(pairs)) for pair in pairs])
    alpha = setup.terms.ledger_alpha / len(design.metrics)
    for (at, metric), order in product(enumerate(metrics), (arms, arms[::-1])):
        kept = (
            _among(design.variants, wanted.against)[order[0]]
            & _among(design.variants, wanted.variant)[order[1]]
        )
        family = weigh_pairs(setup, sums, np.full(len(pairs), metric), order, sound[:, at], alpha)
        found += [
            PairResult(**dict(result), against=design.variants[against])
            for against, result in zip(order[0, kept], family.only(kept).results(setup), strict=True)
        ]
    return found


def _follows_weights(setup: Setup, units: Array, pair: tuple[int, int], tests: int) -> Mask:
    """Check the pair's split for each metric. A phase where neither arm has weight has no units."""
    weights = setup.weights[:, pair]
    weights = np.where(weights.any(axis=1, keepdims=True), weights, 1)
    evidence = mismatch_log_e_values(units[:, pair].transpose(2, 0, 1), weights)
    return np.less(evidence, np.log(THRESHOLD * tests))


def _among(names: list[str], wanted: list[str]) -> Mask:
    return np.array([not wanted or name in wanted for name in names])
