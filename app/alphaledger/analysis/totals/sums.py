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
    """The statistics of one phase that only some designs need."""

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
    """The statistics of some units of one phase. Arrays are shaped (variant, metric)."""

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
        """Keep these metrics, and mark the others as absent."""
        moments = Moments.empty(self.units.shape)
        moments[:, metrics] = self.moments[:, metrics]
        units = np.where(metrics, self.units, ABSENT)
        return PhaseStats(units, moments, self.details.only(metrics), self.blank * metrics)


@dataclass(frozen=True)
class Sums:
    """The statistics of all phases. Arrays are shaped (phase, variant, metric)."""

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
        """Return one histogram for each phase."""
        found = (phase.histograms.get(metric) for phase in self.details)
        return [histograms[variant] if histograms else Histogram() for histograms in found]

    def extended(self, phases: int) -> "Sums":
        """Return a copy with this many phases. New ones have no units."""
        result, held = Sums.empty(phases, *self.units.shape[1:]), slice(len(self.units))
        result.units[held], result.blank[held], result.moments[held] = self.units, self.blank, self.moments
        result.details[held] = self.details
        return result

    def replacing(self, by_phase: dict[int, PhaseStats]) -> "Sums":
        """Return a copy in which these phases are replaced whole."""
        moments = Moments(*(part.copy() for part in vars(self.moments).values()))
        result = Sums(self.units.copy(), self.blank.copy(), moments, list(self.details))
        for index, stats in by_phase.items():
            result.units[index], result.blank[index] = np.maximum(stats.units, 0), stats.blank
            result.moments[index], result.details[index] = stats.moments, stats.details
        return result

    def __add__(self, other: "Sums") -> "Sums":
        return self.replacing({at: self.phase(at) + other.phase(at) for at in range(len(self.units))})
