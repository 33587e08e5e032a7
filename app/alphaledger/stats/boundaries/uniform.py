"""Time-uniform boundaries for a centred sum s with accumulated variance v.

The formulas are those of Howard, Ramdas, McAuliffe and Sekhon, "Time-uniform, nonparametric, nonasymptotic
confidence sequences" (2021). Arguments and parameters broadcast.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from alphaledger.stats.arrays import Array, floats, require_between, require_not_negative
from alphaledger.stats.boundaries.mixture import Mixture
from alphaledger.stats.roots import crossing


def _variance(v: ArrayLike) -> Array:
    return require_not_negative("v", v)


def tuned_prior(variance: ArrayLike, level: ArrayLike = 0.025) -> Array:
    """The `prior` that makes a mixture about tightest at this accumulated variance and level.

    ρ = v/(L + ln(1 + L)), with L = −2·ln(2·level).
    """
    log = -2 * np.log(2 * require_between("level", level, 0, 0.5))
    return floats(variance / (log + np.log1p(log)))


class UniformBoundary(ABC):
    """P(s ever reaches `bound(v, level)`) ≤ level; with two `sides`, P(|s| ever does) ≤ 2·level."""

    sides: Literal[1, 2] = 1

    @abstractmethod
    def bound(self, v: ArrayLike, level: ArrayLike) -> Array:
        """The sum at which the boundary is crossed."""

    @abstractmethod
    def p_value(self, s: ArrayLike, v: ArrayLike) -> Array:
        """The always-valid p-value at this look: `sides` times the least level whose bound s reaches."""

    def _threshold(self, level: ArrayLike) -> Array:
        return floats(-np.log(self.sides * require_between("level", level, 0, 1 / self.sides)))


class Supermartingale(UniformBoundary):
    """A boundary drawn where an e-process reaches 1/level (Ville's inequality)."""

    @abstractmethod
    def log_e(self, s: ArrayLike, v: ArrayLike) -> Array:
        """The logarithm of the e-value."""

    def p_value(self, s: ArrayLike, v: ArrayLike) -> Array:
        return floats(np.exp(-np.maximum(self.log_e(s, v), 0)))


@dataclass(frozen=True)
class Sprt(Supermartingale):
    """Wald's test for sub-Gaussian sums: ln e = λ·s − λ²·v/2.

    For normal data the `rate` λ is (alternative − null)/σ², and e is the likelihood ratio.
    """

    rate: float | Array

    def __post_init__(self) -> None:
        require_between("rate", self.rate)

    def log_e(self, s: ArrayLike, v: ArrayLike) -> Array:
        return self.rate * (floats(s) - self.rate / 2 * _variance(v))

    def bound(self, v: ArrayLike, level: ArrayLike) -> Array:
        return self._threshold(level) / self.rate + self.rate / 2 * _variance(v)


@dataclass(frozen=True)
class NormalMixture(Supermartingale):
    """The normal mSPRT for sub-Gaussian sums: Wald's test averaged over λ ~ N(0, 1/ρ), ρ the `prior`.

    With two sides e = √(ρ/(v + ρ))·exp(s²/(2(v + ρ))). With one, λ > 0 and e gains 2·Φ(s/√(v + ρ)).
    """

    prior: float | Array
    sides: Literal[1, 2] = 1

    def __post_init__(self) -> None:
        require_between("prior", self.prior)

    def log_e(self, s: ArrayLike, v: ArrayLike) -> Array:
        if self.sides == 1:
            sd, mixture = self._standardized(v)
            return mixture.log_e_value(floats(s) / sd)
        total = _variance(v) + self.prior
        return floats((np.square(s) / total - np.log(total / self.prior)) / 2)

    def bound(self, v: ArrayLike, level: ArrayLike) -> Array:
        threshold = self._threshold(level)
        if self.sides == 1:
            sd, mixture = self._standardized(v)
            return sd * mixture.critical(level)
        total = _variance(v) + self.prior
        return floats(np.sqrt(total * (np.log(total / self.prior) + 2 * threshold)))

    def _standardized(self, v: ArrayLike) -> tuple[Array, Mixture]:
        v = np.maximum(_variance(v), 1e-30 * self.prior)
        return np.sqrt(v), Mixture(v / self.prior)


@dataclass(frozen=True)
class GammaExponential(Supermartingale):
    """The mixture for sub-exponential sums of `scale` c, and so for empirical-Bernstein ones.

    It averages exp(λ·s − ψ(λ)·v), ψ(λ) = (−ln(1 − cλ) − cλ)/c², over λ in [0, 1/c) with density
    proportional to (1 − cλ)^(ρ/c² − 1)·exp(λρ/c), ρ the `prior`.
    """

    prior: float | Array
    scale: float | Array

    def __post_init__(self) -> None:
        require_between("prior", self.prior)
        require_between("scale", self.scale)

    def log_e(self, s: ArrayLike, v: ArrayLike) -> Array:
        shape = floats(self.prior / self.scale**2)
        posterior = _log_gamma_integral(shape + _variance(v) / self.scale**2, floats(s) / self.scale)
        return posterior - _log_gamma_integral(shape, np.zeros(()))

    def bound(self, v: ArrayLike, level: ArrayLike) -> Array:
        threshold, total = self._threshold(level), _variance(v) + self.prior
        # The normal mixture's bound with Bernstein's correction is near; doubling covers the odd cases.
        log = threshold + np.log(total / self.prior) / 2
        far = np.sqrt(2 * total * log) + self.scale * log
        while (short := self.log_e(far, v) < threshold).any():
            far = np.where(short, 2 * far, far)
        return crossing(lambda s: self.log_e(s, v) - threshold, np.sqrt(total * threshold) / 2, far)


def _log_gamma_integral(a: Array, excess: Array) -> Array:
    """ln ∫₀¹ (1 − u)^(a − 1)·exp(z·u) du, with z = a + excess."""
    a, excess = np.broadcast_arrays(a, excess)
    z = a + excess
    # Far below a the incomplete gamma function underflows; there its continued fraction converges fast.
    far = (excess < -4 * np.sqrt(a)) | (z <= 0)
    result = np.empty(z.shape)
    shape, point = a[~far], z[~far]
    result[~far] = (
        special.gammaln(shape) + np.log(special.gammainc(shape, point)) - shape * np.log(point) + point
    )
    if far.any():
        gap, point = -excess[far], z[far]
        fraction = gap + 20
        for k in range(20, 0, -1):
            fraction = gap + (k - 1) + k * point / fraction
        result[far] = -np.log(fraction)
    return result


@dataclass(frozen=True)
class BetaBinomial(Supermartingale):
    """The mixture for values in [0, 1] with `mean` p: s = Σx − n·p and v = n·p(1 − p).

    It averages the Bernoulli likelihood ratio over Beta(κp, κ(1 − p)), κ the `prior_units`; with one side,
    over the part above p. It is tightest near κ = `tuned_prior(n)` − 1.
    """

    mean: float | Array
    prior_units: float | Array
    sides: Literal[1, 2] = 1

    def __post_init__(self) -> None:
        require_between("mean", self.mean, 0, 1)
        require_between("prior_units", self.prior_units)

    def log_e(self, s: ArrayLike, v: ArrayLike) -> Array:
        units = _variance(v) / (self.mean * (1 - self.mean))
        prior = self._log_integral(np.zeros(()), floats(self.prior_units))
        return self._log_integral(floats(s), units + self.prior_units) - prior

    def _log_integral(self, s: Array, units: Array) -> Array:
        """ln ∫ exp(λ·s − units·ψ(λ)) dλ, where ψ is the cumulant function of a centred Bernoulli."""
        p, q = self.mean, 1 - self.mean
        a, b = units * p + s, units * q - s
        whole = special.betaln(a, b) - a * np.log(p) - b * np.log1p(-p)
        if self.sides == 2:
            return floats(whole)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # Where the tail underflows, ψ(λ) ≤ λ²/8 and Jensen's inequality give a close lower bound.
            floor = np.where(s < 0, -np.log(-s) - units / (4 * s * s), -np.inf)
            tail = special.betainc(b, a, q)
            return np.where(tail < 1e-280, floor, whole + np.log(tail))

    def bound(self, v: ArrayLike, level: ArrayLike) -> Array:
        """The sum at which the boundary is crossed, or the greatest possible sum if that is less."""
        threshold, spread = self._threshold(level), self.mean * (1 - self.mean)
        greatest = _variance(v) / self.mean
        total = _variance(v) + (self.prior_units + 1) * spread
        log = threshold + np.log(total / (self.prior_units * spread)) / 2
        far = np.minimum(np.sqrt(2 * total * log) + log / 2, greatest)
        near = np.where(self.log_e(far * 0.7, v) < threshold, far * 0.7, 0)
        far = np.where(self.log_e(far, v) < threshold, greatest, far)
        return crossing(lambda s: self.log_e(s, v) - threshold, near, far)


@dataclass(frozen=True)
class Stitched(UniformBoundary):
    """The polynomial stitched boundary for sub-gamma sums of `scale` c, which grows like √(v·ln ln v).

    bound = √(k₁²·v·ℓ + (k₂·c·ℓ)²) + k₂·c·ℓ, where v is at least `start`, η is the `spacing`, r the
    `exponent`, ℓ = r·ln ln(η·v/start) + ln(ζ(r)/(level·ln^r η)), k₁ = (η^¼ + η^−¼)/√2 and k₂ = (√η + 1)/2.
    """

    start: float | Array
    scale: float | Array = 0.0
    exponent: float = 1.4
    spacing: float = 2.0

    def __post_init__(self) -> None:
        require_between("start", self.start)
        require_between("exponent and spacing", [self.exponent, self.spacing], 1)
        require_not_negative("scale", self.scale)

    def _terms(self, v: ArrayLike) -> tuple[Array, Array, Array]:
        """k₁²·v, k₂·c and ℓ + ln(level)."""
        v, root = np.maximum(_variance(v), self.start), np.sqrt(self.spacing)
        epoch = np.log(v * (self.spacing / self.start)) / np.log(self.spacing)
        price = self.exponent * np.log(epoch) + np.log(special.zeta(self.exponent))
        return (root + 2 + 1 / root) / 2 * v, (root + 1) / 2 * self.scale, price

    def bound(self, v: ArrayLike, level: ArrayLike) -> Array:
        variance, scale, price = self._terms(v)
        log = price + self._threshold(level)
        linear = scale * log
        return floats(np.sqrt(variance * log + linear * linear) + linear)

    def p_value(self, s: ArrayLike, v: ArrayLike) -> Array:
        variance, scale, price = self._terms(v)
        s = np.maximum(s, 0)
        return floats(np.exp(np.minimum(price - s * s / (variance + 2 * scale * s), 0)))
