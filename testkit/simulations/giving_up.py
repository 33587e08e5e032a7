"""The daily course of experiments that have a duration and follow the outlook."""

from dataclasses import dataclass

import numpy as np

from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.outlook.forecast import Forecast, Remainder, gives_up
from alphaledger.schemas.design import Design
from alphaledger.stats.boundaries.power import chance_at_the_end
from alphaledger.stats.moments import Moments
from testkit.simulations.error_rates import ALPHA
from testkit.simulations.experiments import (
    DURATION,
    SNAPSHOTS,
    Batch,
    Scenario,
    conversion,
    evenly,
    may_cross,
    paths_of,
    standings,
)

EXPERIMENTS, UNITS, RUNNING, CONVERSION = 500, 500_000, 20, 0.1
DAYS, FUTILITY = evenly(DURATION.days), Design.model_fields["futility"].default


def draw(rng: np.random.Generator, effects: np.ndarray, size: float) -> tuple[Scenario, list[Batch]]:
    daily = round(size * UNITS / 2 / len(DAYS))
    lifts = effects * np.sqrt(4 * CONVERSION * (1 - CONVERSION) / UNITS)
    rates = rng.binomial(daily, CONVERSION + np.stack([0 * lifts, lifts]), (len(DAYS), 2, len(lifts))) / daily
    batches = [
        Batch(0, Moments.summarized(daily + 0 * rate, rate, rate * (1 - rate) * daily / (daily - 1)), day)
        for rate, day in zip(rates, DAYS, strict=True)
    ]
    arms = (conversion(CONVERSION),) * 2
    return Scenario({"type": "proportion"}, arms, 2 * daily * len(DAYS), looks=DAYS), batches


@dataclass(frozen=True)
class Courses:
    """What the service shows of each experiment if it runs to its end, shaped (day, experiment).

    None of it depends on the level, which the ledger sets later from the experiments before.
    """

    method: str
    p: np.ndarray
    z: np.ndarray
    share: np.ndarray
    early: np.ndarray

    @classmethod
    def of(cls, scenario: Scenario, batches: list[Batch], kind: str) -> "Courses":
        count = batches[0].moments.n.shape[1]
        # Its forecast has the same z and share as on batches, and its boundary costs far less to follow.
        setup, seen = scenario.setup("dated snapshots", ALPHA, count), []
        for standing in standings(setup, batches, restate=True):
            (remainder,) = Remainder.each(setup, standing.state.totals.arrivals)
            forecast = Forecast.of(setup, standing, remainder)
            seen.append([standing.p[BETTER], forecast.z, forecast.share, standing.stage.early])
        p, z, share, early = np.swapaxes(seen, 0, 1)
        if kind not in SNAPSHOTS:
            chosen = np.flatnonzero(may_cross(scenario, kind, ALPHA, *paths_of(scenario, batches)))
            setup, p = scenario.setup(kind, 0.0025, len(chosen)), np.ones_like(p)
            p[:, chosen] = [standing.p[BETTER] for standing in standings(setup, batches, chosen)]
        return cls(setup.method, p, z, share, early > 0)

    def chance(self, at: int, level: float) -> np.ndarray:
        critical = METHODS[self.method].final_critical(None, None, np.array(level), None)
        return chance_at_the_end(self.z[:, at], critical, self.share[:, at])

    def last_day(self, at: int, level: float, futility: float | None) -> int:
        stops = gives_up(self.chance(at, level), self.share[:, at], futility) & ~self.early[:, at]
        return int(np.append((stops | (self.p[:, at] <= level))[:-1], True).argmax())
