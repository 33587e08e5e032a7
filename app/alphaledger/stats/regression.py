"""Regression adjustment: reduce any number of covariates to their best linear predictor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from alphaledger.stats.arrays import Array, divide, floats
from alphaledger.stats.moments import Moments, merged

OUTCOMES = 2  # The value and its denominator come before the covariates.
MOST_COLUMNS = 64
# With fewer units for each column than this, fitting the slopes would add more noise than it removes.
MIN_UNITS_PER_COLUMN = 10


@dataclass(frozen=True)
class Regressors:
    """Each arm's count, means and centred sums of products of value, denominator and named columns.

    A column that one sample lacks is 0 in all its units, as an indicator is where its value never occurs.
    """

    names: list[str]
    n: Array  # (arm,)
    mean: Array  # (arm, column)
    comoment: Array  # (arm, column, column)

    @classmethod
    def of(cls, names: list[str], arms: Sequence[Array]) -> Self:
        """Compute the moments from one array per arm, shaped (column, unit)."""
        means = [own.mean(axis=1) if own.size else np.zeros(len(own)) for own in arms]
        centred = [own - mean[:, None] for own, mean in zip(arms, means, strict=True)]
        counts = floats([own.shape[1] for own in arms])
        return cls(names, counts, np.array(means), np.array([own @ own.T for own in centred]))

    def over(self, names: list[str]) -> "Regressors":
        if names == self.names:
            return self
        places = {name: at for at, name in enumerate(self.names, OUTCOMES)}
        chosen = [*range(OUTCOMES), *(places.get(name, -1) for name in names)]
        mean, comoment = np.pad(self.mean, [(0, 0), (0, 1)]), np.pad(self.comoment, [(0, 0), (0, 1), (0, 1)])
        return Regressors(names, self.n, mean[:, chosen], comoment[:, chosen][:, :, chosen])

    def __add__(self, other: "Regressors") -> "Regressors":
        """Merge, dropping the rarest indicators past `MOST_COLUMNS`. Any pre-assignment column is valid."""
        names = list(dict.fromkeys(self.names + other.names))
        first, second = self.over(names), other.over(names)
        both = Regressors(
            names, *merged(first.n, first.mean, first.comoment, second.n, second.mean, second.comoment)
        )
        if len(names) <= MOST_COLUMNS:
            return both
        spread = both.comoment.sum(axis=0).diagonal()[OUTCOMES:]
        rank = np.where(["=" in name for name in names], spread, np.inf)
        return both.over([names[at] for at in np.sort(np.argsort(-rank, kind="stable")[:MOST_COLUMNS])])


def predicted(phases: Sequence[Regressors]) -> Moments:
    """Return moments shaped (phase, arm) whose covariate is the least-squares prediction from all columns.

    The slopes come from within the arms and phases, so the effect is that of a regression on the columns and
    an indicator of the arm. A ratio is linearised at its overall value. With k columns and n units, the
    residual variance is raised by (1 + k/(n − k − 3))·(n − 2)/(n − k − 2) for the fitting (Cox and
    McCullagh, 1982).
    """
    names = list(dict.fromkeys(name for phase in phases for name in phase.names))
    n, mean, comoment = (
        np.array([getattr(p.over(names), part) for p in phases]) for part in ("n", "mean", "comoment")
    )
    within, units = comoment.sum(axis=(0, 1)), n.sum()
    value, denominator = (n[..., None] * mean[..., :OUTCOMES]).sum(axis=(0, 1))
    outcome = np.array([1.0, -float(divide(value, denominator))])
    spread, size = within.diagonal()[OUTCOMES:], (n[..., None] * mean[..., OUTCOMES:] ** 2).sum(axis=(0, 1))
    scale = divide(1, np.sqrt(np.where(spread > 1e-24 * size, spread, 0)))
    correlations = within[OUTCOMES:, OUTCOMES:] * scale * scale[:, None]
    slopes, _, rank, _ = np.linalg.lstsq(
        correlations, within[OUTCOMES:, :OUTCOMES] @ outcome * scale, rcond=1e-10
    )
    fits = units >= MIN_UNITS_PER_COLUMN * (rank + 1)
    weights = np.zeros((4, OUTCOMES + len(names)))
    weights[0, 0], weights[1, 1], weights[2, OUTCOMES:] = 1, 1, slopes * scale * fits
    moments = Moments(n, mean @ weights.T, weights @ comoment @ weights.T)
    moments.mean[..., 3] = 1
    if fits:
        residual = np.array([*outcome, -1, 0])
        excess = (1 + rank / (units - rank - 3)) * (units - 2) / (units - rank - 2) - 1
        moments.comoment[..., 0, 0] += excess * np.maximum(residual @ moments.comoment @ residual, 0)
    return moments
