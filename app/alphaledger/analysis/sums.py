"""Units reduced to counts and moments."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments

ABSENT = -1.0


@dataclass(frozen=True)
class Tally:
    """Some units of one phase. Arrays are shaped (variant, metric)."""

    units: Array  # Assigned, with or without a value; `ABSENT` for a metric that is left out.
    moments: Moments
    histograms: dict[int, list[Histogram]] = field(default_factory=dict)  # By metric, then by variant.
    blank: Array = field(default_factory=lambda: np.zeros(()))  # Empty cells that were counted as 0.

    @classmethod
    def absent(cls, variants: int, metrics: int) -> Self:
        return cls(np.full((variants, metrics), ABSENT), Moments.empty((variants, metrics)))

    @property
    def present(self) -> Mask:
        return np.asarray(self.units[0] >= 0)

    def __add__(self, other: "Tally") -> "Tally":
        histograms = self.histograms | other.histograms
        for metric in self.histograms.keys() & other.histograms.keys():
            pairs = zip(self.histograms[metric], other.histograms[metric], strict=True)
            histograms[metric] = [first + second for first, second in pairs]
        units = np.maximum(self.units, 0) + np.maximum(other.units, 0)
        units = np.where(self.present | other.present, units, ABSENT)
        return Tally(units, self.moments + other.moments, histograms, self.blank + other.blank)

    def only(self, metrics: Mask) -> "Tally":
        """The other metrics are left out."""
        moments = Moments.empty(self.units.shape)
        moments[:, metrics] = self.moments[:, metrics]
        histograms = {metric: held for metric, held in self.histograms.items() if metrics[metric]}
        return Tally(np.where(metrics, self.units, ABSENT), moments, histograms, self.blank * metrics)


@dataclass(frozen=True)
class Sums:
    """The units of all phases. Arrays are shaped (phase, variant, metric)."""

    units: Array
    blank: Array
    moments: Moments
    histograms: list[dict[int, list[Histogram]]]  # By phase, then as in a tally.

    @classmethod
    def empty(cls, phases: int, variants: int, metrics: int) -> Self:
        shape = phases, variants, metrics
        return cls(np.zeros(shape), np.zeros(shape), Moments.empty(shape), [{} for _ in range(phases)])

    def phase(self, index: int) -> Tally:
        return Tally(self.units[index], self.moments[index], self.histograms[index], self.blank[index])

    def histograms_of(self, metric: int, variant: int) -> list[Histogram]:
        """One for each phase."""
        return [held[metric][variant] if metric in held else Histogram() for held in self.histograms]

    def extended(self, phases: int) -> "Sums":
        """A copy, with no units in any new phases."""
        result, held = Sums.empty(phases, *self.units.shape[1:]), slice(len(self.units))
        result.units[held], result.blank[held], result.moments[held] = self.units, self.blank, self.moments
        result.histograms[held] = self.histograms
        return result

    def replacing(self, tallies: dict[int, Tally]) -> "Sums":
        """With these phases replaced whole."""
        result = self.extended(len(self.units))
        for index, tally in tallies.items():
            result.units[index], result.blank[index] = np.maximum(tally.units, 0), tally.blank
            result.moments[index], result.histograms[index] = tally.moments, tally.histograms
        return result

    def __add__(self, other: "Sums") -> "Sums":
        return self.replacing({at: self.phase(at) + other.phase(at) for at in range(len(self.units))})
