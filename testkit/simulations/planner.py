"""The power and the duration that the real analysis gives a planned design."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from alphaledger.analysis.grid import WORSE
from alphaledger.analysis.look import State, advance
from alphaledger.analysis.planning.planner import plan
from alphaledger.analysis.setup import Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.sums import Details, PhaseStats
from alphaledger.analysis.view import opening_view, updated
from alphaledger.schemas.design import Design
from alphaledger.schemas.plan import PlanRequest
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from testkit.simulations.experiments import (
    SNAPSHOTS,
    START,
    Scenario,
    conversion,
    evenly,
    revenue,
    setup_of,
    standings,
)

LEVEL = 0.05 / 21  # A new ledger's first.
PROPORTION = {"type": "proportion"}


def case(metric, arms, weights=(1, 1)):
    return Scenario(metric, tuple(arms), 1000, weights, looks=evenly(14))


def rates(*values):
    return map(conversion, values)


CASES = {
    "10% to 10.5%": case(PROPORTION, rates(0.1, 0.105)),
    "10% to 15%": case(PROPORTION, rates(0.1, 0.15)),
    "0.1% to 0.15%": case(PROPORTION, rates(0.001, 0.0015)),
    "10% to 11%, 90/10": case(PROPORTION, rates(0.1, 0.11), (9, 1)),
    "1% to 1.3%, 10/90": case(PROPORTION, rates(0.01, 0.013), (1, 9)),
    "1% to 0.7%, 90/10": case(PROPORTION | {"better": "lower"}, rates(0.01, 0.007), (9, 1)),
    "revenue, +3%": case({}, [revenue(0.05, 1), revenue(0.05, 1, 1.03)]),
    "revenue, +3%, 90/10": case({}, [revenue(0.05, 1), revenue(0.05, 1, 1.03)], (9, 1)),
    "revenue, +10%": case({}, [revenue(0.05, 1), revenue(0.05, 1, 1.1)]),
    "revenue, 20% more buyers": case({}, [revenue(0.05, 1), revenue(0.06, 1)]),
    "absolute min_effect": case(PROPORTION | {"min_effect": {"absolute": 0.005}}, rates(0.1, 0.11)),
    "relative min_effect": case(PROPORTION | {"min_effect": {"relative": 0.05}}, rates(0.1, 0.11)),
    "safe rollout, 1% errors": case(
        PROPORTION | {"better": "lower", "margin": {"absolute": 0.002}}, rates(0.01, 0.01), (9, 1)
    ),
    "safe rollout, latency": case({"better": "lower", "margin": {"relative": 0.02}}, [revenue(1, 0.7)] * 2),
    "safe rollout, revenue": case(
        {"better": "higher", "margin": {"absolute": 0.004}}, [revenue(0.05, 1)] * 2
    ),
}


def power(scenario: Scenario, kind: str, runs: int) -> float:
    """How often the gate passes at some look of an experiment with the planned units."""
    control, treatment = scenario.arms
    level = 0.025 if scenario.metric.get("margin") else LEVEL
    request = PlanRequest(
        **scenario.design(kind),
        baseline={"mean": control.mean, "variance": control.variance},
        effect={"relative": abs(treatment.mean / control.mean - 1)},
    )
    sized = replace(scenario, units=plan(scenario.setup(kind, level), request).units)
    batches = sized.draw(np.random.default_rng(0), runs)
    looks = standings(sized.setup(kind, level, runs), batches, restate=kind in SNAPSHOTS)
    return np.any([(s.p[sized.test] <= level) & (s.p[WORSE] > level) for s in looks], axis=0).mean()


PURCHASED = {"name": "purchased", "type": "proportion"}
LATENCY = {"name": "latency", "role": "guardrail", "better": "lower", "margin": {"absolute": 4}}
TAIL = {"name": "p95", "type": "quantile", "quantile": 0.95, "better": "lower"}
TODAY = {"purchased": {"mean": 0.1}, "latency": {"mean": 300, "variance": 8100}}
TODAY["p95"] = {"quantiles": {0.9: 200 * np.exp(0.7 * 1.2816), 0.95: 200 * np.exp(0.7 * 1.6449)}}
# Each asks what two weeks can find.
WHOLE = {
    "a rate": {"metrics": [PURCHASED]},
    "a rate, snapshots": {"metrics": [PURCHASED], "feed": "snapshots"},
    "a rate and a margin": {"metrics": [PURCHASED, LATENCY], "guardrails": {"latency": TODAY["latency"]}},
    "a 95th percentile": {"metrics": [TAIL]},
}


def _day(rng, metrics: list[dict], units: int, lift: float) -> PhaseStats:
    moments, histograms = Moments.empty((2, len(metrics))), {}
    for at, metric in enumerate(metrics):
        gains = np.array([[0], [lift]])
        if metric is TAIL:
            values = rng.lognormal(np.log(200 * (1 - gains)), 0.7, (2, units))
            histograms[at] = list(map(Histogram.of, values))
        else:
            binary = metric is PURCHASED
            values = rng.random((2, units)) < 0.1 * (1 + gains) if binary else rng.normal(300, 90, (2, units))
        moments[:, at] = Moments.summarized(
            np.full(2, units), values.mean(axis=1), values.var(axis=1, ddof=1)
        )
    return PhaseStats(moments.n, moments, Details(histograms))


def followed(name: str, runs: int, days=14, daily=2000) -> np.ndarray:
    """Told and found, for teams that follow the outlook: power, and days with and without the effect."""
    fields = {"id": "a", "variants": ["a", "b"], "feed": "batches", "duration": f"{days}d"} | WHOLE[name]
    request = PlanRequest(**fields, baseline=TODAY[fields["metrics"][0]["name"]], units_per_day=daily)
    fields.pop("guardrails", None)
    setup, rng = setup_of(Design(**fields), Terms(level=LEVEL)), np.random.default_rng(0)
    told, opening = plan(setup, request), opening_view(setup, START)

    def run(lift: float) -> tuple[bool, int]:
        state, held = State.start(setup), None
        for day in range(1, days + 1):
            tally, time = _day(rng, fields["metrics"], daily // 2, lift), START + timedelta(day)
            held = held + tally if held and setup.design.feeding.restates else tally
            standing = advance(setup, state, BatchStats.of(held), BatchStamp(day, time, time))
            state = standing.state
            if not standing.stage.early.any():
                advice = updated(setup, opening, standing).outlook["b"].advice
                if advice != "continue":
                    break
        return advice == "ship", day

    real, idle = (np.mean([run(lift) for _ in range(runs)], axis=0) for lift in (told.effect.relative, 0))
    expected = told.expected
    return np.array(
        [[expected.power, expected.with_effect.days, expected.without_effect.days], [*real, idle[1]]]
    )
