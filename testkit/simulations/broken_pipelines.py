"""A company's pipeline that breaks, one or two ways at a time, through rows, summaries and snapshots."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import polars as pl

from alphaledger.analysis.look import State, advance
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.view import opening_view, updated
from alphaledger.schemas.data import Summary
from alphaledger.schemas.design import Design
from alphaledger.tables.reduce.rows import reduce_rows, with_arms
from alphaledger.tables.reduce.summaries import stats_of_summaries
from testkit.simulations.experiments import START, setup_of

LEVEL, DAYS, UNITS_A_DAY = 0.025, 14, 4000
FEEDS = "rows", "summaries", "snapshots"
VARIANTS, METRICS = ["control", "treatment"], ["spend", "crashed"]


@dataclass
class Load:
    """One day's units, as the pipeline delivers them."""

    day: int
    phase: int
    arm: np.ndarray
    values: dict[str, np.ndarray]

    def keeping(self, kept: np.ndarray) -> "Load":
        return Load(self.day, self.phase, self.arm[kept], {k: v[kept] for k, v in self.values.items()})


@dataclass(frozen=True)
class Company:
    """`lift` is the primary's true effect, and `crashes` each arm's true rate. Weekends are quieter."""

    lift: float = 0.0
    crashes: tuple[float, float] = (0.04, 0.04)
    skipped: float = 0.0
    ramp: bool = False
    declares_ramp: bool = True
    apart: bool = False  # Summaries of the two metrics come in separate posts.
    window: int = 0  # Days until a crash is known.
    faults: list[Callable] = field(default_factory=list)

    def loads(self, rng: np.random.Generator) -> list[Load]:
        loads, weekday = [], rng.integers(7)
        for day in range(DAYS):
            weekend, ramping = (day + weekday) % 7 >= 5, self.ramp and day < 5
            n = rng.poisson(UNITS_A_DAY * (0.4 if weekend else 1) * rng.lognormal(0, 0.1))
            arm = (rng.random(n) < (0.1 if ramping else 0.5)).astype(int)
            season = (0.5 if weekend else 1) * (1 + 0.05 * day)
            spend = rng.exponential(season * (1 + self.lift * arm))
            spend[rng.random(n) < self.skipped] = np.nan
            crashed = (rng.random(n) < np.array(self.crashes)[arm]).astype(float)
            phase = int(self.ramp and self.declares_ramp and not ramping)
            loads.append(Load(day, phase, arm, {"spend": spend, "crashed": crashed}))
        for fault in self.faults:
            loads = list(fault(loads, rng.integers(1, 4), rng))
        return loads


def events_stop(loads, start, _, arms=(0, 1)):
    """The crash table stops loading, or its ids change so that nothing joins."""
    for load in loads:
        if load.day >= start and "crashed" in load.values:
            load.values["crashed"] *= ~np.isin(load.arm, arms)
        yield load


def one_arm_stops_logging(loads, start, rng):
    return events_stop(loads, start, rng, arms=(1,))


def events_pause(loads, start, rng):
    return [*events_stop(loads[: start + 6], start, rng), *loads[start + 6 :]]


def guardrail_is_no_longer_sent(loads, start, _):
    """The harm comes later than the guardrail's last post."""
    for load in loads:
        if load.day >= start:
            load.values.pop("crashed", None)
        elif "crashed" in load.values:
            load.values["crashed"] = np.resize(load.values["crashed"][load.arm == 0], len(load.arm))
        load.values["spend"] = load.values["spend"] * np.where(load.arm * (load.day < start + 1), 1 / 1.1, 1)
        yield load


def low_values_go_missing(loads, start, rng):
    for load in loads:
        low = (load.arm == 1) & (load.values["spend"] < 0.3) & (rng.random(len(load.arm)) < 0.5)
        load.values["spend"][low & (load.day >= start)] = np.nan
        yield load


def bounces_are_lost(loads, start, rng):
    for load in loads:
        bounced = (load.arm == 1) & (load.values["spend"] < 0.3) & (rng.random(len(load.arm)) < 0.5)
        yield load.keeping(~(bounced & (load.day >= start)))


def uploads_are_cut_short(loads, start, _):
    """The file is sorted by arm and then by falling spend, and its end never arrives."""
    for load in loads:
        order = np.lexsort([-load.values["spend"], load.arm])
        yield load.keeping(order[: int(len(order) * (0.9 if load.day >= start else 1))])


def a_load_repeats(loads, start, _):
    """A stuck job sends the same day again, under a new key."""
    for load in loads:
        stuck = loads[start] if load.day > start else load
        yield Load(load.day, stuck.phase, stuck.arm, {k: v.copy() for k, v in stuck.values.items()})


HARMFUL = {"lift": 0.1, "crashes": (0.04, 0.055)}
BROKEN = {
    "events stop, or their ids change": Company(**HARMFUL, faults=[events_stop]),
    "events pause for six days": Company(**HARMFUL, faults=[events_pause]),
    "one arm stops logging": Company(**HARMFUL, faults=[one_arm_stops_logging]),
    "the guardrail is no longer sent": Company(**HARMFUL, faults=[guardrail_is_no_longer_sent]),
    "one arm's low values go missing": Company(faults=[low_values_go_missing]),
    "one arm's bounces are lost": Company(faults=[bounces_are_lost]),
    "uploads are cut short": Company(faults=[uploads_are_cut_short]),
    "a load repeats": Company(faults=[a_load_repeats]),
    "a ramp is not declared": Company(ramp=True, declares_ramp=False),
}
HEALTHY = {
    "weekends": Company(lift=0.1),
    "rare events": Company(lift=0.1, crashes=(0.0005, 0.0005)),
    "metrics posted apart": Company(lift=0.1, apart=True),
    "a guardrail that lags by its window": Company(lift=0.1, window=5),
    "even skipping": Company(lift=0.1, skipped=0.3),
    "a declared ramp": Company(lift=0.1, ramp=True),
}


def pairs() -> dict[str, Company]:
    """A fault of the crashes with one of the primary; the crashes really rise."""
    firsts, seconds = [events_stop, events_pause, one_arm_stops_logging], [bounces_are_lost, a_load_repeats]
    both = itertools.product(firsts, [*seconds, low_values_go_missing])
    return {f"{a.__name__} and {b.__name__}": Company(**HARMFUL, faults=[a, b]) for a, b in both}


def _summaries(loads: list[Load], metric: str) -> list[Summary]:
    arm, values = (
        np.concatenate(each) for each in zip(*((x.arm, x.values[metric]) for x in loads), strict=True)
    )
    found = []
    for at, variant in enumerate(VARIANTS):
        kept = (own := values[arm == at])[~np.isnan(own)]
        moments = {"mean": kept.mean(), "variance": kept.var(ddof=1)}
        found.append(Summary(variant=variant, metric=metric, n=len(kept), units=len(own), **moments))
    return found


def posts(setup, company: Company, loads: list[Load], feed: str) -> Iterator[tuple[BatchStats, int]]:
    """Each with its day."""
    for at, load in enumerate(loads):
        if feed == "rows":
            frame = pl.DataFrame({"variant": np.array(VARIANTS)[load.arm], **load.values}).fill_nan(None)
            tally = reduce_rows(setup, with_arms(setup, frame, load.phase), load.phase)
            yield BatchStats.of(tally, load.phase).fingerprinted(), load.day
            continue
        rows = []
        for metric, lag in zip(METRICS, (0, company.window), strict=True):
            if at >= lag and metric in loads[at - lag].values:
                due = loads[at - lag]
                sent = (
                    [x for x in loads[: at - lag + 1] if x.phase == due.phase]
                    if feed == "snapshots"
                    else [due]
                )
                rows.append([(due.phase, summary) for summary in _summaries(sent, metric)])
        for part in rows if company.apart else [list(itertools.chain(*rows))]:
            post = stats_of_summaries(setup, part)
            yield post if feed == "snapshots" else post.fingerprinted(), load.day


def applies(company: Company, feed: str) -> bool:
    """A row has all its columns. A snapshot is computed from a table, where nothing tells a repeat apart."""
    if feed == "rows":
        return not (company.apart or company.window or guardrail_is_no_longer_sent in company.faults)
    return feed != "snapshots" or a_load_repeats not in company.faults


def outcome(company: Company, feed: str, rng: np.random.Generator) -> tuple[bool, bool]:
    """Whether the gate ever passes, and whether a flag ever blocks it."""
    margin = None if guardrail_is_no_longer_sent in company.faults else {"absolute": 0.01}
    guardrail = {"type": "proportion", "role": "guardrail", "better": "lower", "margin": margin}
    design = Design(
        id="simulated",
        variants=VARIANTS,
        feed="snapshots" if feed == "snapshots" else "batches",
        columns={"unit": None},
        planned_units=40_000,
        metrics=[
            {"name": "spend", "missing": "skip"},
            {"name": "crashed", "window": timedelta(days=company.window) or None} | guardrail,
        ],
    )
    setup = setup_of(design, phases=[(9, 1), (1, 1)] if company.ramp and company.declares_ramp else ())
    state, view, passed, blocked = State.start(setup), opening_view(setup, START), False, False
    for number, (post, day) in enumerate(posts(setup, company, company.loads(rng), feed), 1):
        time = START + timedelta(days=day + 1)
        standing = advance(setup, state, post, BatchStamp(number, time, time))
        state, view = standing.state, updated(setup, view, standing)
        passed |= view.gates["treatment"].launch
        blocked |= any(flag.blocks for flag in view.health)
    return passed, blocked


def rates(companies: list[Company], runs: int, seed: int = 0) -> np.ndarray:
    """The shares that ever pass and that are ever blocked, taking companies and feeds in turn."""
    rng = np.random.default_rng(seed)
    cases = itertools.cycle([(c, feed) for c in companies for feed in FEEDS if applies(c, feed)])
    return np.mean([outcome(*next(cases), rng) for _ in range(runs)], axis=0)
