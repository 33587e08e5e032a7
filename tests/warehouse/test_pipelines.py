"""Simulated pipelines: a broken one never passes, and a healthy one is left alone."""

from dataclasses import replace

import ibis
import numpy as np
import pyarrow as pa
import pytest

from alphaledger.warehouse.checks.activity import ActivityCheck
from alphaledger.warehouse.checks.hourly import HourlyCounts
from alphaledger.warehouse.checks.silence import age_classes
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join.units import Join
from testkit.simulations import broken_sync as simulation
from testkit.simulations.broken_sync import BREAKS, DAY, MONDAY, TRAITS
from tests.warehouse import shop

VISIBLE = [damage for damage in BREAKS if damage is not simulation.half_of_some_loads]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(VISIBLE)), ids=[damage.__name__ for damage in VISIBLE])
def test_a_broken_pipeline_is_blocked_and_never_passes(server, client, seed):
    firm = simulation.broken(np.random.default_rng(seed), [VISIBLE[seed]])
    verdicts, blocks = simulation.through_sync(server, client, firm, every=7)
    assert "pass" not in verdicts
    assert blocks & {"stale_source", "unmatched_ids", "repeated_events", "refused"}


def test_a_healthy_pipeline_passes_unblocked(server, client):
    firm = simulation.company(np.random.default_rng(0), ["no weekends", "ramp"], lift=0.7)
    verdicts, blocks = simulation.through_sync(server, client, firm, every=5)
    assert (verdicts[-1], blocks) == ("pass", set())


@pytest.mark.slow
@pytest.mark.parametrize("trait", TRAITS)
def test_daily_runs_find_nothing_in_a_healthy_table(trait):
    firms = (
        simulation.healthy(np.random.default_rng([seed, TRAITS.index(trait)]), trait) for seed in range(6)
    )
    assert [simulation.daily_checks(firm)[0] for firm in firms] == [False] * 6


def test_a_holiday_blocks_until_the_source_trusts_it():
    firm = simulation.company(np.random.default_rng(1))
    holiday = MONDAY + 15 * DAY
    firm = firm.events(firm.at // DAY != holiday // DAY)
    now = firm.mornings()[-1]
    scope, counts = simulation.scope(firm, now), simulation.Counts(firm, now)
    [finding] = ActivityCheck(scope, counts, counts.seen).findings()["crashes"]
    assert "2026-03-17" in finding.detail
    trusting = replace(
        scope, columns={"crashes": scope.columns["crashes"].model_copy(update={"trusted": ["2026-03-17"]})}
    )
    assert ActivityCheck(trusting, counts, counts.seen).findings() == {"crashes": []}


def test_the_engine_counts_by_hour_as_the_simulation_does():
    firm = simulation.company(np.random.default_rng(4), ["heavy users"])
    firm = simulation.repeats(firm, firm.start + DAY)
    now, backend = firm.mornings()[9], ibis.duckdb.connect()
    simulation.load(backend, firm, now)
    scope, since = simulation.scope(firm, now), simulation.moment(firm.start - DAY)
    ages = age_classes(firm.window // 3600)

    def answers(counts):
        events = counts.events(scope.columns, 1, ages)["crashes"]
        people = [counts.people("crashes", since, with_units=choice) for choice in (True, False)]
        tables = counts.exposures(1), events, counts.table("crashes", since), *people
        return [np.array(sorted(np.column_stack([*table.values()]).tolist())) for table in tables]

    ours, theirs = answers(HourlyCounts(Join(scope, Engine(backend)))), answers(simulation.Counts(firm, now))
    for engine, simulated in zip(ours, theirs, strict=True):
        assert len(engine) > 100
        np.testing.assert_allclose(engine, simulated)


@pytest.mark.parametrize("hours", [0, 8])
def test_the_first_sample_of_a_large_experiment_misses_no_short_gap_in_one_arm(hours):
    rng, start = np.random.default_rng(hours), np.datetime64("2026-03-01", "s")
    unit = np.arange(60_000)
    first = start + rng.integers(0, 21 * DAY, len(unit))
    at = first + rng.integers(0, DAY, len(unit))
    lost = (unit % 2 == 1) & (at >= start + 9 * DAY) & (at < start + 9 * DAY + 3600 * hours)
    backend = ibis.duckdb.connect()
    backend.con.register("units", pa.table({"who": unit, "arm": np.where(unit % 2, "b", "a"), "at": first}))
    backend.con.register("events", pa.table({"who": unit[~lost], "at": at[~lost]}))
    source = {
        "assignments": {"table": "units", "unit": "who", "variant": "arm", "time": "at"},
        "metrics": {
            "x": {"table": "events", "unit": "who", "time": "at", "aggregate": "any", "window": "1d"}
        },
    }
    found = shop.findings(shop.restated(source, shop.design([{"name": "x"}], ["a", "b"]), backend=backend))
    assert [(each.check, each.variant) for each in found] == [("stale_source", "b")] * bool(hours)
