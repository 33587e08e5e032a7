"""An empirical Bayes prior on true effects, fitted to past estimates, and the posteriors that it gives.

An effect is the log of a lift, signed so that above 0 is better. The prior is a mixture of fixed normals
(Stephens, 2017). Their log weights are a cautious default's plus a smooth curve, fitted by penalised maximum
likelihood (Efron, 2016). An estimate is taken as its effect plus normal noise of known size. Neither stopping
early nor picking winners changes that likelihood, so neither biases a posterior mean.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, softmax

from alphaledger.stats.arrays import Array, divide, floats

CONFIDENCE = 0.9
_TAIL_Z = ndtri(np.array([1 - CONFIDENCE, 1 + CONFIDENCE]) / 2)
# Where a posterior's distribution function is read, in each component's standard deviations.
_STEPS = np.array([-2.4, -1.2, 0, 1.2, 2.4])[:, None]

# A stored prior is its weights, so these components can never change. They run from 0.05% to 40-fold on
# each side, around one for changes that do next to nothing.
_SIZES = 0.0005 * 1.5 ** np.arange(23)
MEANS = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
VARIANCES = np.where(MEANS == 0, 0.0002, MEANS / 4) ** 2


def _cautious() -> Array:
    """Return the default weights: half of changes do nothing, and the rest help or harm by a median 2%."""
    side = (1 + (np.log(_SIZES / 0.02) / 1.2) ** 2 / 5) ** -3
    side /= 4 * side.sum()
    return np.concatenate([side[::-1], [0.5], side])


def _curves() -> Array:
    """Return the basis in which log weights depart from the default, with standard normal coefficients.

    Broad changes are shared by gains and losses of one size. Each side also moves alone, and in finer detail.
    """
    moves, size = MEANS != 0, np.log(np.abs(MEANS) + (MEANS == 0))
    gaps, same_side = (size[:, None] - size) ** 2, np.sign(MEANS[:, None]) == np.sign(MEANS)

    def smooth(deviation: float, reach: float) -> Array:
        return floats(deviation**2 * np.exp(-gaps / (2 * reach**2)))

    shared = smooth(5, 1) * np.outer(moves, moves)
    own = same_side * (0.5**2 + smooth(1.5, 1.5) + smooth(0.5, 0.6))
    variances, directions = np.linalg.eigh(shared + own)
    kept = variances > 0.2
    return floats(directions[:, kept] * np.sqrt(variances[kept]))


_LOG_DEFAULT, _CURVES = np.log(_cautious()), _curves()
# A metric's curve differs from its ledger's by this share of the variance by which ledgers differ.
_METRIC_VARIANCE = 0.3


@dataclass(frozen=True)
class Posterior:
    """The posteriors of several effects, each a normal mixture. Arrays are shaped (effect, component)."""

    weights: Array
    means: Array
    variances: Array

    @cached_property
    def mean(self) -> Array:
        return floats((self.weights * self.means).sum(axis=1))

    @property
    def variance(self) -> Array:
        return floats((self.weights * (self.variances + (self.means - self.mean[:, None]) ** 2)).sum(axis=1))

    @property
    def chance_above_zero(self) -> Array:
        return _chance(self.weights, self.means / np.sqrt(self.variances))

    def interval(self, at: int) -> Array:
        """The central interval at `CONFIDENCE`, from the distribution function around each component."""
        likely = self.weights[at] > 1e-4
        weights, means = self.weights[at, likely], self.means[at, likely]
        deviations = np.sqrt(self.variances[at, likely])
        points = np.sort(means + deviations * _STEPS, axis=None)
        below = ndtr((points[:, None] - means) / deviations) @ weights / weights.sum()
        return floats(np.interp(_TAIL_Z, ndtri(below), points))


@dataclass(frozen=True)
class Prior:
    weights: Array  # Of the components that `MEANS` and `VARIANCES` describe.

    def given(self, estimates: ArrayLike, errors: ArrayLike) -> Posterior:
        """Return the posterior of each effect, given its estimate and standard error."""
        estimates, noise = floats(estimates).reshape(-1, 1), floats(errors).reshape(-1, 1) ** 2
        joint = self.weights * _likelihoods(estimates, noise)
        total, data_weight = joint.sum(axis=1, keepdims=True), VARIANCES / (VARIANCES + noise)
        return Posterior(joint / total, MEANS + data_weight * (estimates - MEANS), data_weight * noise)

    def centred(self) -> "Prior":
        """The nearest prior that is symmetric about 0 and whose density falls as effects grow.

        Such a prior can only move an estimate toward 0 (Andrews, Arnold and Krutchkoff, 1972). The density
        falls at least as fast as 1/√size, which outweighs the ripple between neighbouring components.
        """
        from scipy.optimize import isotonic_regression  # It would add a sixth to every process's start.

        losses, nothing, gains = np.split(self.weights, [len(_SIZES), len(_SIZES) + 1])
        slowest = np.sqrt(_SIZES)
        side = (losses[::-1] + gains) / 2
        side = slowest * isotonic_regression(side / slowest, weights=slowest, increasing=False).x
        return Prior(np.concatenate([side[::-1], nothing, side]))

    def chance_above(self, size: ArrayLike) -> Array:
        return _chance(self.weights, (MEANS - floats(size)[..., None]) / np.sqrt(VARIANCES))

    def power(self, errors: ArrayLike, critical: ArrayLike) -> Array:
        """The chance, before any data, that an estimate with such an error has a z above `critical`."""
        errors, critical = floats(errors)[..., None], floats(critical)[..., None]
        return _chance(self.weights, (MEANS - critical * errors) / np.sqrt(VARIANCES + errors**2))

    def mean_of_wins(self, error: float, critical: float) -> float:
        """Return the mean true effect, given that an estimate with this error has a z above `critical`."""
        spread = np.sqrt(VARIANCES + error**2)
        ahead = (MEANS - critical * error) / spread
        gains = MEANS * ndtr(ahead) + VARIANCES / spread * np.exp(-(ahead**2) / 2) / math.sqrt(2 * math.pi)
        return float(divide(self.weights @ gains, self.weights @ ndtr(ahead)))

    def chance_at_the_end(
        self, estimate: ArrayLike, error: ArrayLike, z: ArrayLike, critical: ArrayLike, share: ArrayLike
    ) -> Array:
        """Return the predictive power: the chance that the final z reaches `critical`, under this prior.

        Let d be the effect less its estimate, in standard errors, and t the `share`. Given d, the last z is
        normal with mean (z + d·(1 − t))/√t and variance 1 − t.
        """
        after = self.given(estimate, error)
        estimate, error, z, critical, share = (
            floats(each).reshape(-1, 1) for each in (estimate, error, z, critical, share)
        )
        left = 1 - share
        ahead = z + (after.means - estimate) / error * left - critical * np.sqrt(share)
        spread = np.sqrt(left * (share + left * after.variances / error**2))
        return _chance(after.weights, ahead / spread)


CAUTIOUS = Prior(_cautious())


def shrunk(means: Array, estimates: ArrayLike) -> Array:
    """Keep posterior means between 0 and their estimates.

    A centred prior does that by itself, except for lifts under about 0.5%, where its components are coarse.
    """
    return floats(np.clip(means, np.minimum(estimates, 0), np.maximum(estimates, 0)))


def _chance(weights: Array, z: Array) -> Array:
    return floats(np.minimum((weights * ndtr(z)).sum(axis=-1), 1))


def _likelihoods(estimates: Array, noise: Array) -> Array:
    """Return likelihoods shaped (estimate, component). Each row is rescaled to avoid underflow."""
    variances = VARIANCES + noise
    distances = (estimates - MEANS) ** 2 / variances
    return floats(np.exp((distances.min(axis=1, keepdims=True) - distances) / 2) / np.sqrt(variances))


@dataclass(frozen=True)
class Sample:
    """Past estimates, losers and early stops included."""

    likelihoods: Array  # (estimate, component)
    counts: Array  # Estimates that share their units count as less than one each.

    @classmethod
    def of(cls, estimates: ArrayLike, errors: ArrayLike, counts: ArrayLike = 1.0) -> Self:
        likelihoods = _likelihoods(floats(estimates).reshape(-1, 1), floats(errors).reshape(-1, 1) ** 2)
        return cls(likelihoods, floats(counts) * np.ones(len(likelihoods)))

    def __getitem__(self, chosen: ArrayLike) -> "Sample":
        return Sample(self.likelihoods[np.asarray(chosen)], self.counts[np.asarray(chosen)])

    def log_likelihood(self, curve: Array) -> float:
        return float(self.counts @ np.log(self.likelihoods @ _weights(curve)))

    def slopes(self, curve: Array) -> tuple[Array, Array]:
        """The log likelihood's gradient, and the information: the sum of each estimate's squared gradient."""
        weights = _weights(curve)
        each = self.likelihoods @ (weights[:, None] * _CURVES) / (self.likelihoods @ weights)[:, None]
        each -= weights @ _CURVES
        return self.counts @ each, each.T @ (self.counts[:, None] * each)


def _weights(curve: Array) -> Array:
    return floats(softmax(_LOG_DEFAULT + _CURVES @ curve))


class Total(NamedTuple):
    expected: float
    error: float

    @property
    def interval(self) -> tuple[float, float]:
        """The central interval at `CONFIDENCE`."""
        reach = float(_TAIL_Z[1]) * self.error
        return self.expected - reach, self.expected + reach


@dataclass(frozen=True)
class Effects:
    """Posterior effects that can be summed. They are correlated through the error in the fitted prior."""

    means: Array
    variances: Array
    shared: Array  # (effect, source): how far a mean moves with each independent error in the prior.

    def total(self, rows: ArrayLike | slice = slice(None), scales: ArrayLike = 1.0) -> Total:
        """Return the sum of these rows, each multiplied by its scale, with its standard error."""
        at = rows if isinstance(rows, slice) else np.asarray(rows)
        means = self.means[at]
        scales = floats(scales) * np.ones(len(means))
        together = scales @ self.shared[at]
        return Total(float(scales @ means), math.sqrt(scales**2 @ self.variances[at] + together @ together))


@dataclass(frozen=True)
class Fit:
    """A fitted prior with its uncertainty: a normal approximation to the posterior of its coefficients."""

    curve: Array
    precision: Array

    @classmethod
    def of(cls, sample: Sample) -> "Fit":
        size = _CURVES.shape[1]
        return cls(np.zeros(size), np.eye(size))._after(sample)

    @cached_property
    def prior(self) -> Prior:
        return Prior(_weights(self.curve))

    def narrowed(self, part: Sample) -> "Fit":
        """Refit for one metric. Its estimates, `part`, are first taken out of this fit, to count once."""
        gradient, information = part.slopes(self.curve)
        others = np.linalg.inv(self.precision - information)
        loosened = np.linalg.inv(others + _METRIC_VARIANCE * np.eye(len(others)))
        return Fit(self.curve - others @ gradient, loosened)._after(part, self.curve)

    def effects(self, estimates: ArrayLike, errors: ArrayLike, centred: bool = False) -> Effects:
        """Return posterior effects, with the prior's own uncertainty propagated by the delta method."""
        after = (self.prior.centred() if centred else self.prior).given(estimates, errors)
        means = shrunk(after.mean, estimates) if centred else after.mean
        slopes = (after.weights * (after.means - after.mean[:, None])) @ _CURVES
        return Effects(means, after.variance, slopes @ np.linalg.cholesky(np.linalg.inv(self.precision)))

    def _after(self, sample: Sample, start: Array | None = None) -> "Fit":
        """Find the posterior mode by the steps of Berndt, Hall, Hall and Hausman (1974), halved as needed."""

        def height(curve: Array) -> float:
            away = curve - self.curve
            return sample.log_likelihood(curve) - float(away @ self.precision @ away) / 2

        curve = self.curve if start is None else start
        reached = height(curve)
        for _ in range(200):
            gradient, information = sample.slopes(curve)
            gradient = gradient - self.precision @ (curve - self.curve)
            step = np.linalg.solve(self.precision + information, gradient)
            if step @ gradient < 1e-3:
                break
            step /= max(1.0, np.abs(step).max())
            while (higher := height(curve + step)) < reached:
                step /= 2
            curve, reached = curve + step, higher
        return Fit(curve, self.precision + sample.slopes(curve)[1])
