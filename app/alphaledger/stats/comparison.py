"""Treatment against control: the estimate, and its variance at any null value."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, Mask, divide, floats
from alphaledger.stats.delta import adjust
from alphaledger.stats.moments import Moments

MIN_UNITS = 30
# Student's t allows as few as FEW_UNITS, if the arms' sizes are within a ratio of BALANCED, so skew cancels.
FEW_UNITS, BALANCED = 8, 1.6
# Two constant arms closer than this, relatively, differ by the rounding of a long sum.
SAME_CONSTANT = 1e-10
# Larger values raise the variance at least twice as fast as more events of the same size would.
STEEPEST_GROWTH = 2.5
ENDS = np.array([[-1.0], [1.0]])


def score_variance(n_c: Array, p_c: Array, n_t: Array, p_t: Array, null: Array) -> Array:
    """Var(p̂_t - p̂_c) at the most likely rates that differ by `null` (Miettinen and Nurminen, 1985).

    The rates are the closed-form root of a cubic (Farrington and Manning, 1990). Counts are positive.
    """
    n = n_c + n_t
    share = n_t / n
    pooled = p_c + share * (p_t - p_c)
    # The monic cubic x³ + 3b·x² + c·x + d in the treatment's rate.
    b = (1 + pooled + null * (1 + share)) / -3
    c = null * (share * (null + 2 * p_t) + 1) + pooled
    d = -share * p_t * null * (1 + null)
    v = b * (b * b - c / 2) + d / 2
    u = np.sqrt(np.maximum(b * b - c / 3, 1e-200))
    root = 2 * u * np.cos((np.pi + np.arccos(np.minimum(np.maximum(v / (u * u * u), -1), 1))) / 3) - b
    rate_t = np.where(
        null == 0, pooled, np.minimum(np.maximum(root, np.maximum(null, 0)), np.minimum(1 + null, 1))
    )
    rate_c = rate_t - null
    variance: Array = (rate_t * (1 - rate_t) / n_t + rate_c * (1 - rate_c) / n_c) * n / (n - 1)
    return np.maximum(variance, 0)


def score_interval(
    estimate: Array, critical: Array, variance: Callable[[Array], Array], step: Array
) -> Array:
    """The lowest and highest null in [-1, 1] with (estimate - null)² ≤ critical²·variance(null).

    Each round solves that quadratic with the variance taken as linear between the last two guesses,
    and bisects where that leaves the bracket. `step` is the first guess at the half-width.
    """
    side = np.array([-1.0, 1.0])[:, None]
    square = critical**2
    inside, outside = np.zeros((2, len(estimate))), 1 - side * estimate
    distance = np.minimum(step, outside)
    before = distance * 0.999
    variance_before, now = variance(estimate + side * np.stack([before, distance]))
    for _ in range(60):
        rejected = distance**2 > square * now
        inside, outside = np.where(rejected, inside, distance), np.where(rejected, distance, outside)
        half = square * divide(now - variance_before, distance - before) / 2
        guess = half + np.sqrt(np.maximum(half * (half - 2 * distance) + square * now, 0))
        settled = np.abs(guess - distance) <= 1e-7 * distance
        bracketed = settled | ((inside <= guess) & (guess <= outside))
        before, variance_before = distance, now
        distance = np.where(bracketed, guess, (inside + outside) / 2)
        if (np.abs(distance - before) <= 1e-7 * before).all():
            break
        now = variance(estimate + side * distance)
    return floats(np.clip(estimate + side * distance, -1, 1))


@dataclass(frozen=True)
class Comparison:
    """Treatment-control comparisons, one per entry of the last axis. `compare` builds them."""

    units: Array  # (arm, comparison), in the phases that have both arms.
    effective_units: Array  # The same, but fewer where some clusters carry most of the phases' weight.
    means: Array  # (arm, comparison)
    estimate: Array
    information: Array  # n_c·n_t/(n_c + n_t), summed over the phases.
    welch: Array  # Welch's variance of the estimate.
    variance: Array  # se² = max(Welch, pooled).
    arm_variance: Array  # (arm, comparison): each mean's part of `variance`.
    lift_variance: Array  # What CUPED's centring adds at a relative null r, per r².
    event: Array  # The size of one event, if the metric is a sum of rare events.
    growth: Array  # How fast the variance per unit may grow with the mean; at least `event`.
    largest_event: Array  # No value can lie further from the mean.
    saved: Array  # The share of the variance, and so of the units needed, that the covariate removes.
    variance_gap: Array  # The treatment's variance per unit, less the control's.
    defined: Mask  # False where a ratio has no denominator.
    binary: Mask
    strata: Array  # For the binary comparisons: n_c, p_c, n_t, p_t, explained variance and weight, by phase.
    least_event: Array | float = 0.0  # See `with_events`.

    @property
    def ready(self) -> Mask:
        """Whether there is enough data for the normal approximation."""
        return self.ready_with(False)

    def ready_with(self, few: Mask | bool) -> Mask:
        """Like `ready`, but where `few` is set, Student's t allows smaller arms if they are balanced."""
        least = self.units.min(axis=0)
        enough = (least >= MIN_UNITS) | (
            few & (least >= FEW_UNITS) & (self.units.max(axis=0) <= BALANCED * least)
        )
        return np.asarray(enough & self.defined & (self.binary | (self.variance > 0)))

    def freedom(self, few: Mask) -> Array:
        """Return the smaller arm's degrees of freedom, valid whatever the arms' variances (Hsu, 1938)."""
        return np.where(few, np.maximum(self.effective_units.min(axis=0) - 1 - (self.saved > 0), 1), np.inf)

    def z(self, null: ArrayLike = 0.0, relative: ArrayLike = False, margin: ArrayLike = False) -> Array:
        """Return (estimate - null)/se, with se taken at the null, or 0 if se is 0. `null` broadcasts.

        A `relative` null r is a share of the control's mean. Where the estimate lies beyond it, se² gains
        event·r·(estimate - null)/n, which makes it the score variance of a ratio of Poisson rates.
        Clearing a `margin` δ has to allow for the events that the null expects and the sample lacks,
        so it adds event·|δ|/n, or growth·|δ|/n if δ is absolute. The n is the smaller arm's, since either
        may be the one that lacks events.
        """
        null = floats(null) + np.zeros_like(self.estimate)
        relative = np.asarray(relative, dtype=bool)
        control = self.means[0]
        absolute = np.where(relative, 0.0, null)
        variance = self.variance + np.zeros_like(null)
        if self.binary.any():
            variance[..., self.binary] = self._binary_variance(absolute[..., self.binary])
        shift = (null - absolute) * np.sign(control)
        variance += shift * (2 * self.arm_variance[0] + shift * (self.arm_variance[0] + self.lift_variance))
        harm = np.maximum(self.growth, self.least_event) * np.abs(absolute * ~self.binary)
        harm += np.maximum(self.event, self.least_event) * np.abs(shift) * np.abs(self.means).max(axis=0)
        excess = self.estimate - absolute - shift * control
        unseen = self.event * np.maximum((null - absolute) * excess, 0) + harm * np.asarray(
            margin, dtype=bool
        )
        return divide(excess, np.sqrt(np.maximum(variance, 0) + divide(unseen, self.units.min(axis=0))))

    def interval(self, critical: Array) -> Array:
        """Return the interval for the difference. `critical` is finite, and may differ by end."""
        half = critical * np.sqrt(self.variance)
        ends = floats(self.estimate + ENDS * half)
        if self.binary.any():
            step = half + divide(critical**2, self.units.sum(axis=0))
            estimate, critical, step = (
                values[..., self.binary] for values in (self.estimate, critical, step)
            )
            ends[:, self.binary] = score_interval(estimate, critical, self._binary_variance, step)
        return ends

    def lift_interval(self, critical: Array) -> Array:
        """Return the interval for the relative lift, which is infinite while μ_c may be 0.

        It joins Fieller's (1954) interval for (μ_t - μ_c)/|μ_c| to the one with the score variance.
        Fieller's alone gives a treatment without events a lift of exactly -100%.
        """
        control = self.means[0]
        scale = divide(1, np.abs(control))
        with np.errstate(over="ignore", invalid="ignore"):
            lift, square = self.estimate * scale, (critical * scale) ** 2
            both = np.array([0, 1])[:, None, None]  # Without the score variance, and with it.
            score = both * critical**2 * scale * divide(self.event, self.units.min(axis=0))
            a = 1 - square * (self.arm_variance[0] + self.lift_variance) + score
            b = lift + square * self.arm_variance[0] * np.sign(control) + score * lift / 2
            root = np.sqrt(np.maximum(b * b - a * (lift * lift - square * self.variance), 0))
            ends = ENDS * (ENDS * divide(b + ENDS * root, a)).max(axis=0)
        ends = np.where(self.binary, np.maximum(ends, -1), ends)
        return np.where((a[0] > 0) & (control != 0) & (self.variance > 0), ends, [[-np.inf], [np.inf]])

    def reach(self, critical: Array) -> Array:
        """Return a closed-form half-width h, which solves h² = critical²·(se² + event·h/n)."""
        step = critical**2 * divide(np.maximum(self.event, self.binary), self.units.min(axis=0)) / 2
        return floats(step + np.hypot(step, critical * np.sqrt(self.variance)))

    def with_events(self, size: Array) -> "Comparison":
        """Return a copy whose margin tests allow for unobserved rare events of at least this size."""
        return replace(self, least_event=np.minimum(size, self.largest_event))

    def _binary_variance(self, null: Array) -> Array:
        n_c, p_c, n_t, p_t, explained, weight = self.strata
        by_phase = score_variance(n_c, p_c, n_t, p_t, np.minimum(np.maximum(null, -1), 1)[..., None, :])
        return floats(np.maximum((weight * (by_phase - explained)).sum(axis=-2), self.welch[self.binary]))


def phase_weights(sizes: Array) -> Array:
    """Return each phase's share of the information, from sizes shaped (arm, phase, comparison)."""
    information = divide(sizes[0] * sizes[1], sizes.sum(axis=0))
    return divide(information, information.sum(axis=0))


def compare(arms: Moments, binary: ArrayLike = False, sizes: Array | None = None) -> Comparison:
    """Compare moments shaped (arm, phase, comparison), the control first.

    Each phase is estimated by itself and weighted by its information I = n_c·n_t/(n_c + n_t), since
    pooling phases with different splits gives Simpson's paradox. se² = max(Welch, pooled): with
    unequal arms and rare events Welch alone is far too small. Where each arm is constant, the
    variance is that of both together. Given `sizes`, the phases are weighted by those instead of n.

    `binary` marks proportions. The score variance at the null replaces the pooled one where each unit is
    one trial, which a cluster's share is not, and the part that a covariate explains is taken off it. It also
    serves where all values are the same, since no value between 0 and 1 varies more than a single trial does.
    """
    adjusted = adjust(arms)
    information = divide(arms.n[0] * arms.n[1], arms.n.sum(axis=0))
    weight = phase_weights(arms.n if sizes is None else sizes)
    n = np.maximum(arms.n, 1)
    both = n.sum(axis=0)
    units = (arms.n * (weight > 0)).sum(axis=1)

    gap = adjusted.mean[1] - adjusted.mean[0]
    within = adjusted.squares.sum(axis=0)
    constant = within == 0
    gap = np.where(constant & (np.abs(gap) <= SAME_CONSTANT * np.abs(adjusted.mean[0])), 0.0, gap)
    overall = (within + gap**2 * information) / (both - 1)
    pooled = np.where(constant, overall, adjusted.pooled / np.maximum(both - 2, 1))

    square = weight**2
    welch_parts = (square * adjusted.squares / (n * np.maximum(n - 1, 1))).sum(axis=1)
    pooled_parts = (square * pooled / n).sum(axis=1)
    welch = welch_parts.sum(axis=0)
    at_zero = (square * overall * both / (n[0] * n[1])).sum(axis=0)
    ratio = (arms.mean[..., 1] != 1).any(axis=(0, 1))
    is_plain = adjusted.slope == 0
    is_binary = np.asarray(binary, dtype=bool) & (~ratio | (is_plain & (at_zero == 0)))
    variance = np.maximum(welch, np.where(is_binary & is_plain, at_zero, pooled_parts.sum(axis=0)))
    # Scaled so that the relative test at 0 is the absolute one.
    parts = np.where(welch > 0, welch_parts, pooled_parts)
    arm_variance = divide(parts, parts.sum(axis=0)) * variance

    # With no phase in common, each arm still has a mean to show.
    shown = np.where(weight.any(axis=0), weight, divide(arms.n, arms.n.sum(axis=1, keepdims=True)))
    defined = (adjusted.defined | (shown == 0)).all(axis=1) & shown.any(axis=1)
    centre = adjusted.mean[0] + gap * n[1] / both
    event, growth, largest = _event_sizes(weight, centre, overall, both, ratio)
    # An adjusted proportion's values are no longer 0 or 1, but its events still can't grow larger.
    growth = np.where(is_binary & ~is_plain, event, growth)
    rates = np.clip(adjusted.mean, 0, 1)
    explained = (adjusted.unadjusted - adjusted.squares).sum(axis=0) / (n[0] * n[1])
    return Comparison(
        units=units,
        effective_units=units,
        means=np.where(defined, (shown * adjusted.mean).sum(axis=1), np.nan),
        estimate=(weight * gap).sum(axis=0),
        information=information.sum(axis=0),
        welch=welch,
        variance=variance,
        arm_variance=arm_variance,
        lift_variance=(square * adjusted.shared).sum(axis=0),
        event=event,
        growth=growth,
        largest_event=largest,
        saved=divide(
            (adjusted.unadjusted - adjusted.squares).sum(axis=(0, 1)), adjusted.unadjusted.sum(axis=(0, 1))
        ),
        variance_gap=(weight * (adjusted.squares[1] / n[1] - adjusted.squares[0] / n[0])).sum(axis=0),
        defined=defined.all(axis=0),
        binary=is_binary,
        strata=np.stack([n[0], rates[0], n[1], rates[1], explained, square])[..., is_binary],
    )


def _event_sizes(weight: Array, mean: Array, variance: Array, n: Array, ratio: Mask) -> tuple[Array, ...]:
    """Return `event`, `growth` and `largest_event`, from each phase's pooled mean, variance and size.

    An event's size is s²/|mean|, and no value can exceed s·√n. In what may be a share near 1, such as
    successes over requests, the rare event is a failure and 1 - mean takes the mean's place. Values other
    than 0 and 1 may get larger as well as more frequent, so where s²/mean² shows skew, `growth` is larger.
    """
    unused = weight == 0
    # Values that are all 0 or 100 are a share in percent.
    in_percent = np.abs(variance * (n - 1) / n - mean * (100 - mean)) <= 1e-3 * variance
    unit = np.where((unused | in_percent).all(axis=0), 100.0, 1.0)
    mean, variance = mean / unit, variance / unit**2
    spread, centre = (weight * variance).sum(axis=0), (weight * mean).sum(axis=0)
    beyond_binary = variance * (n - 1) / n - mean * (1 - mean)
    share = (centre < 1) & (ratio | (unused | (beyond_binary <= 0.1 * variance)).all(axis=0))
    zero_or_one = (unused | (np.abs(beyond_binary) <= 1e-3 * variance)).all(axis=0)
    rare = np.maximum(np.minimum(np.abs(centre), np.where(share, 1 - centre, np.inf)), 1e-100)
    largest = np.sqrt(spread) * np.sqrt((n * ~unused).sum(axis=0))
    event = np.where(spread < rare * largest, spread / rare, largest)
    skew = np.where(zero_or_one, 1, np.clip(event / rare, 1, STEEPEST_GROWTH))
    return event * unit, np.minimum(event * skew, largest) * unit, largest * unit
