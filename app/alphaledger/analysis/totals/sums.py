"""Units reduced to counts and moments."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from alphaledger.analysis.totals.groups import Groups, Histograms, added, joined
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.stats.regression import Regressors

ABSENT = -1.0


@dataclass(frozen=True)
class Details:
    """What only some designs need to know of some units of one phase."""

    histograms: Histograms = field(default_factory=dict)
    regressors: dict[int, Regressors] = field(default_factory=dict)  # By metric, if it lists its covariates.
    segments: Groups | None = None
    clusters: Groups | None = None

    def __add__(self, other: "Details") -> "Details":
        ours, theirs = self.regressors, other.regressors
        return Details(
            joined(self.histograms, other.histograms),
            ours | theirs | {metric: ours[metric] + theirs[metric] for metric in ours.keys() & theirs.keys()},
            added(self.segments, other.segments),
            added(self.clusters, other.clusters),
        )

    def only(self, metrics: Mask) -> "Details":
        return Details(
            {metric: held for metric, held in self.histograms.items() if metrics[metric]},
            {metric: held for metric, held in self.regressors.items() if metrics[metric]},
            self.segments and self.segments.only(metrics),
            self.clusters and self.clusters.only(metrics),
        )


@dataclass(frozen=True)
class PhaseStats:
    """Some units of one phase. Arrays are shaped (variant, metric)."""

    units: Array  # Assigned, with or without a value; `ABSENT` for a metric that is left out.
    moments: Moments
    details: Details = field(default_factory=Details)
    blank: Array = field(default_factory=lambda: np.zeros(()))  # Empty cells that were counted as 0.

    @classmethod
    def absent(cls, variants: int, metrics: int) -> Self:
        return cls(np.full((variants, metrics), ABSENT), Moments.empty((variants, metrics)))

    @property
    def histograms(self) -> Histograms:
        return self.details.histograms

    @property
    def present(self) -> Mask:
        return np.asarray(self.units[0] >= 0)

    def __add__(self, other: "PhaseStats") -> "PhaseStats":
        units = np.maximum(self.units, 0) + np.maximum(other.units, 0)
        units = np.where(self.present | other.present, units, ABSENT)
        return PhaseStats(
            units, self.moments + other.moments, self.details + other.details, self.blank + other.blank
        )

    def only(self, metrics: Mask) -> "PhaseStats":
        """The other metrics are left out."""
        moments = Moments.empty(self.units.shape)
        moments[:, metrics] = self.moments[:, metrics]
        units = np.where(metrics, self.units, ABSENT)
        return PhaseStats(units, moments, self.details.only(metrics), self.blank * metrics)


@dataclass(frozen=True)
class Sums:
    """The units of all phases. Arrays are shaped (phase, variant, metric)."""

    units: Array
    blank: Array
    moments: Moments
    details: list[Details]  # By phase.

    @classmethod
    def empty(cls, phases: int, variants: int, metrics: int) -> Self:
        shape = phases, variants, metrics
        return cls(np.zeros(shape), np.zeros(shape), Moments.empty(shape), [Details() for _ in range(phases)])

    def phase(self, index: int) -> PhaseStats:
        return PhaseStats(self.units[index], self.moments[index], self.details[index], self.blank[index])

    def histograms_of(self, metric: int, variant: int) -> list[Histogram]:
        """One for each phase."""
        found = (phase.histograms.get(metric) for phase in self.details)
        return [histograms[variant] if histograms else Histogram() for histograms in found]

    def extended(self, phases: int) -> "Sums":
        """A copy, with no units in any new phases."""
        result, held = Sums.empty(phases, *self.units.shape[1:]), slice(len(self.units))
        result.units[held], result.blank[held], result.moments[held] = self.units, self.blank, self.moments
        result.details[held] = self.details
        return result

    def replacing(self, tallies: dict[int, PhaseStats]) -> "Sums":
        """With these phases replaced whole."""
        moments = Moments(*(part.copy() for part in vars(self.moments).values()))
        result = Sums(self.units.copy(), self.blank.copy(), moments, list(self.details))
        for index, tally in tallies.items():
            result.units[index], result.blank[index] = np.maximum(tally.units, 0), tally.blank
            result.moments[index], result.details[index] = tally.moments, tally.details
        return result

    def __add__(self, other: "Sums") -> "Sums":
        return self.replacing({at: self.phase(at) + other.phase(at) for at in range(len(self.units))})
