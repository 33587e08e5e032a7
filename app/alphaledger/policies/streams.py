"""Alpha-wealth as streams, the accounting that every policy shares.

The initial wealth is a stream that starts at the first experiment, and each discovery's reward starts
another. A stream is paid out in slots, and slot c is worth reward·γ(c). An experiment takes the next free
slot of every stream. If it turns out not to pay (see `catalogue`), it returns its slots and later ones move
up. As γ never increases, paying experiments never hold more than the reward. A running experiment counts as
paying, which gives the asynchronous procedures of Zrnic, Ramdas and Jordan (2021).
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphaledger.policies.rules import Rules


@dataclass
class Streams:
    """Columns with a row per stream, in order of `start`. The first rows are the teams' initial wealth."""

    source: NDArray[np.int64]  # the experiment that earned it; 0 for initial wealth
    start: NDArray[np.int64]  # the first experiment that may draw on it
    team: NDArray[np.int64]
    used: NDArray[np.int64]  # slots held
    importance: NDArray[np.float64]  # of the discovery; 0 for initial wealth
    docked: NDArray[np.float64]  # withheld from the reward to repay an overdraft

    @classmethod
    def initial(cls, teams: int) -> "Streams":
        zeros = np.zeros(teams, np.int64)
        return cls(zeros, zeros + 1, np.arange(teams), zeros.copy(), np.zeros(teams), np.zeros(teams))

    def stored(self) -> list[NDArray[Any]]:
        # Initial wealth is stored with importance 1, which leaves most ledgers a column of equal values.
        importance = self.importance + (self.source == 0)
        return [self.source, self.start, self.team, self.used, importance, self.docked]

    @classmethod
    def restore(cls, stored: list[NDArray[Any]]) -> "Streams":
        source, start, team, used = (column.astype(np.int64) for column in stored[:4])
        return cls(source, start, team, used, stored[4] * (source > 0), stored[5].copy())

    def open(self, source: int, start: int, team: int, importance: float) -> int:
        """Add a discovery's stream and return its row."""
        row = int(self.start.searchsorted(start, side="right"))
        for column, value in zip(fields(self), (source, start, team, 0, importance, 0.0), strict=True):
            old = getattr(self, column.name)
            setattr(self, column.name, np.concatenate((old[:row], [value], old[row:])))
        return row

    def close(self, source: int) -> None:
        kept = self.source != source
        for column in fields(self):
            setattr(self, column.name, getattr(self, column.name)[kept])

    def hold(self, index: int, team: int, slots: int) -> None:
        """Experiment `index` takes slots of its team's streams, or hands them back if `slots` is negative."""
        self.used += slots * ((self.start <= index) & (self.team == team))

    def rewards(self, rules: Rules, known: NDArray[np.bool_] | bool = True) -> NDArray[np.float64]:
        """What each stream is worth when only the `known` discoveries count.

        A discovery earns the rise in α·max(1, Σ importance), which stands at w₀ before the first. That is
        convex, so leaving a discovery out never raises the reward of another. With memory each earns α − w₀.
        """
        initial = rules.initial_wealth
        if rules.memory is None:
            total = (self.importance * known).cumsum()
            ceiling = np.where(total > 0, np.maximum(1.0, total), initial / rules.alpha)
            rewards = np.zeros(len(ceiling))
            rewards[1:] = np.maximum(0.0, rules.alpha * (ceiling[1:] - ceiling[:-1]) - self.docked[1:])
        else:
            rewards = (rules.alpha - initial) * self.importance * known
        rewards[: len(rules.shares)] = initial * rules.shares
        return rewards

    def available(
        self,
        rules: Rules,
        index: int,
        team: int,
        stake: int,
        known: NDArray[np.bool_],
        used: NDArray[np.int64],
    ) -> float:
        """Return x, the total wealth that experiment `index` would draw from its team's streams."""
        portions = rules.portion(used, stake)
        if rules.memory is not None:
            floor = max(portions[team], 1 - rules.memory)
            portions *= rules.memory ** (index - self.source)
            portions[team] = floor
        # Not a BLAS dot product: levels must replay to the last bit whatever the thread count.
        return float((self.rewards(rules, known) * portions * (self.team == team)).sum())
