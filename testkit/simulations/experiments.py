"""Many simulated experiments at once, through the service's own analysis.

The analysis is vectorised over metrics, so each replication is one metric of one wide design.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
from scipy.special import ndtr, ndtri

from alphaledger.analysis.grid import BETTER, CLEARED, IS_MARGIN, WORSE
from alphaledger.analysis.look import LookResult, State, advance
from alphaledger.analysis.methods.normal import comparisons
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Phase
from alphaledger.stats.arrays import divide
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.moments import ABSENT, Moments

# Each kind of design: the field that holds its plan, and its feed.
DESIGNS = {
    "mixture": (None, "batches"),
    "planned": ("planned_units", "batches"),
    "spending": ("max_units", "batches"),
    "dated": ("duration", "batches"),
    "snapshots": ("planned_units", "snapshots"),
    "capped snapshots": ("max_units", "snapshots"),
    "dated snapshots": ("duration", "snapshots"),
}
SNAPSHOTS = tuple(kind for kind, (_, feed) in DESIGNS.items() if feed == "snapshots")
# Shares of the planned size at which data arrives: often at first, and on to three times the plan.
PEEKS = np.concatenate([np.geomspace(0.002, 0.03, 8), np.linspace(0.04, 1, 33), np.geomspace(1.05, 3, 9)])
CHUNK = 10_000
START, DURATION = datetime(2026, 1, 1, tzinfo=UTC), timedelta(days=28)


def evenly(looks: int) -> np.ndarray:
    return np.arange(1, looks + 1) / looks


def _shares(daily: np.ndarray) -> np.ndarray:
    return np.append(daily.cumsum()[:-1] / daily.sum(), 1)


# The share of the units that has come by the end of each day of `DURATION`.
ARRIVALS = {
    "steady": evenly(DURATION.days),
    "slowing down": _shares(np.arange(1, DURATION.days + 1) ** -0.7),
    "following the week": _shares(np.resize([1, 1, 1, 1, 1, 0.3, 0.3], DURATION.days)),
    "ramping up": _shares(np.repeat([0.1, 0.5, 1, 1], 7)),
}


@dataclass(frozen=True)
class Population:
    """Kinds of unit and their shares. A sample is a count of each kind, so its size costs nothing."""

    values: np.ndarray  # (kind, slot); or (look, kind, slot) if they accrue, NaN before a unit arrives.
    shares: np.ndarray

    @classmethod
    def of(cls, shares, *columns) -> "Population":
        slots = np.broadcast_arrays(*columns, *ABSENT[len(columns) :])
        return cls(np.stack(slots, axis=-1).astype(float), np.asarray(shares) / np.sum(shares))

    @property
    def mean(self) -> float:
        return float(np.divide(*(self.shares @ self.values[:, :2])))

    @property
    def variance(self) -> float:
        value, denominator = self.values[:, :2].T
        return float(self.shares @ (value - self.mean * denominator) ** 2 / (self.shares @ denominator) ** 2)

    def moments(self, counts: np.ndarray, look: int) -> Moments:
        values = self.values[look] if self.values.ndim == 3 else self.values
        arrived = ~np.isnan(values[:, 0])
        origin = values[arrived][self.shares[arrived].argmax()]
        counts, values = counts[..., arrived].astype(float), values[arrived] - origin
        n, sums = counts.sum(axis=-1), counts @ values
        products = counts @ (values[:, :, None] * values[:, None]).reshape(-1, 16)
        mean = divide(sums, n[..., None])
        return Moments(
            n, origin + mean, products.reshape(*n.shape, 4, 4) - sums[..., None] * mean[..., None, :]
        )


def conversion(rate: float) -> Population:
    return Population.of([1 - rate, rate], [0, 1])


def revenue(buyers: float, sigma: float, scale: float = 1.0) -> Population:
    """Most units spend nothing; the rest a log-normal amount, on a grid out to six standard deviations."""
    z = np.arange(-2.5, 6.1, 0.5)
    density = np.exp(-z * z / 2)
    return Population.of([1 - buyers, *buyers * density / density.sum()], [0, *scale * np.exp(sigma * z)])


Arms = tuple[Population, Population]


@dataclass(frozen=True)
class Scenario:
    """A two-arm experiment. `arms` may depend on the share of the planned units that has arrived."""

    metric: dict
    arms: Arms | Callable[[float], Arms]
    units: int
    weights: Sequence[float] = (1, 1)
    ramp: dict[float, Sequence[float]] = field(default_factory=dict)  # Other weights, until that share.
    looks: np.ndarray = field(default_factory=lambda: PEEKS)
    times: np.ndarray | None = None  # Of the looks, as shares of `DURATION`. Default: units come steadily.
    fields: dict = field(default_factory=dict)  # Of the design.
    harm: bool = False  # What counts is `worse`, rather than a win or a cleared margin.
    runs_on: bool = False  # Data keeps coming after the plan's last look.

    @property
    def accrues(self) -> bool:
        return not callable(self.arms) and self.arms[0].values.ndim == 3

    @property
    def test(self) -> int:
        return WORSE if self.harm else CLEARED if self.metric.get("margin") else BETTER

    @property
    def dates(self) -> np.ndarray:
        return self.looks if self.times is None else self.times

    def design(self, kind: str, plan: int | None = None) -> dict:
        if kind == "exact":
            fields = {"method": "exact"}
        else:
            planned, feed = DESIGNS[kind]
            size = DURATION if planned == "duration" else plan or self.units
            fields = {"feed": feed} | ({planned: size} if planned else {})
        metrics = [
            {"name": "value", "role": "guardrail" if self.test == CLEARED else "primary"} | self.metric
        ]
        common = {
            "id": "simulated",
            "variants": ["a", "b"],
            "weights": list(self.weights),
            "metrics": metrics,
        }
        return common | fields | self.fields

    def setup(self, kind: str, level: float, copies: int = 1, plan: int | None = None) -> Setup:
        """Each of the `copies` is tested at `level`."""
        design = Design(**self.design(kind, plan))
        design.metrics *= copies
        terms = Terms(level=level * copies, ledger_alpha=2 * level)
        return setup_of(design, terms, [*self.ramp.values(), self.weights])

    def draw(self, rng: np.random.Generator, copies: int) -> list["Batch"]:
        """Every replication is randomized by itself."""
        batches, counts = [], None
        totals = np.ceil(self.units * self.looks - 1e-6).astype(int)
        for look, (share, size) in enumerate(zip(self.looks, np.diff(totals, prepend=0), strict=True)):
            phase = sum(share > until for until in self.ramp)
            weights = np.array([*self.ramp.values(), self.weights][phase], dtype=float)
            weights /= weights.sum()
            arms = self.arms(share) if callable(self.arms) else self.arms
            if counts is None or not self.accrues:
                drawn = self.units if self.accrues else size
                treated = rng.binomial(drawn, weights[1], copies)
                sizes = drawn - treated, treated
                counts = [rng.multinomial(n, arm.shares) for n, arm in zip(sizes, arms, strict=True)]
            moments = Moments.empty((2, copies))
            for at, arm in enumerate(arms):
                moments[at] = arm.moments(counts[at], look)
            batches.append(Batch(phase, moments, self.dates[look]))
        return batches


@dataclass(frozen=True)
class Batch:
    phase: int
    moments: Moments  # (arm, replication)
    time: float = 1.0  # As a share of `DURATION`.

    def tally(self, chosen=slice(None)) -> PhaseStats:
        moments = self.moments[:, chosen]
        return PhaseStats(moments.n, moments)


def setup_of(design: Design, terms: Terms | None = None, phases: Sequence = ()) -> Setup:
    listed = [
        Phase(phase=number, weights=list(weights), started_at=START)
        for number, weights in enumerate(phases or [design.planned_weights], 1)
    ]
    return Setup.model_construct(design=design, terms=terms or Terms(), phases=listed)


def standings(
    setup: Setup, batches: list[Batch], chosen=slice(None), restate=False, runs_on=False
) -> Iterator[LookResult]:
    """The look after each batch, up to the design's last. With `restate`, batches are sent as snapshots."""
    state, held = State.start(setup), {}
    for number, batch in enumerate(batches, 1):
        tally, time = batch.tally(chosen), START + batch.time * DURATION
        if restate:
            tally = held[batch.phase] = held[batch.phase] + tally if batch.phase in held else tally
        standing = advance(setup, state, BatchStats.of(tally, batch.phase), BatchStamp(number, time, time))
        yield standing
        state = standing.state
        if standing.stage.reached.all() and not runs_on:
            return


def paths_of(scenario: Scenario, batches: list[Batch], few=False) -> tuple[np.ndarray, np.ndarray]:
    """z, and the share of the planned information, shaped (look, replication)."""
    setup = scenario.setup("mixture", 0.025, batches[0].moments.n.shape[1])
    grid, sums, test, paths = setup.grid, State.start(setup).totals.closed, scenario.test, []
    for batch in batches:
        tally = batch.tally() if scenario.accrues else sums.phase(batch.phase) + batch.tally()
        sums = sums.replacing({batch.phase: tally})
        now = comparisons(sums, grid)
        z = grid.side[test] * now.z(grid.null[test], grid.relative[test], IS_MARGIN[test])
        paths.append([z * now.ready_with(few), now.information / (scenario.units * grid.information_share)])
    return tuple(np.swapaxes(paths, 0, 1))


def may_cross(
    scenario: Scenario, kind: str, level: float, z: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Replications that reach a floor under the boundary. Analysing the others would only cost time."""
    always_valid = (z >= Planned(1).critical(level)).any(axis=0)
    planned = DESIGNS[kind][0]
    if planned not in ("max_units", "duration"):
        return always_valid
    if scenario.accrues:  # Its units come at their own pace, so any look may be the last.
        return (ndtr(-z) <= level).any(axis=0)
    shares = (scenario.dates if planned == "duration" else scenario.looks)[:, None]
    fraction = np.where(shares >= 1, 1, shares if planned == "duration" else np.clip(information, 1e-9, 1))
    spent = 2 * ndtr(ndtri(level / 2) / np.sqrt(fraction))
    last = scenario.dates[min(np.searchsorted(shares[:, 0], 1), len(shares) - 1)]
    spends = (ndtr(-z) <= 1.05 * spent)[scenario.dates <= last].any(axis=0)
    return spends | (always_valid & (scenario.harm or kind in SNAPSHOTS))


def win_rates(
    scenario: Scenario, kinds: Sequence[str], levels: Sequence[float], runs: int, seed=0
) -> np.ndarray:
    """How often a replication wins, or clears its margin, at some look; shaped (kind, level)."""
    rng, wins = np.random.default_rng(seed), np.zeros((len(kinds), len(levels)))
    for done in range(0, runs, CHUNK):
        batches = scenario.draw(rng, min(CHUNK, runs - done))
        paths = paths_of(scenario, batches)
        for row, kind in enumerate(kinds):
            # Only spending follows a boundary of its own for each level; other p-values serve every level.
            spends = scenario.setup(kind, levels[0]).method == "spending"
            for column, level in enumerate(levels):
                if spends or not column:
                    judged = level if spends else max(levels)
                    chosen = np.flatnonzero(may_cross(scenario, kind, judged, *paths))
                    p = least_p(scenario, batches, kind, judged, chosen) if len(chosen) else np.ones(0)
                wins[row, column] += (p <= level).sum()
    return wins / runs


def least_p(scenario: Scenario, batches: list[Batch], kind: str, level: float, chosen=slice(None), plan=None):
    """For each chosen replication, its smallest p-value at any look."""
    setup = scenario.setup(kind, level, batches[0].moments.n[:, chosen].shape[1], plan)
    looks = standings(setup, batches, chosen, kind in SNAPSHOTS and not scenario.accrues, scenario.runs_on)
    return np.min([standing.p[scenario.test] for standing in looks], axis=0)


def won(scenario: Scenario, batches: list[Batch], kind: str, level: float, chosen=slice(None), plan=None):
    return least_p(scenario, batches, kind, level, chosen, plan) <= level
