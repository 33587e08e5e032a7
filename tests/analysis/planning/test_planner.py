import numpy as np
import pytest
from scipy.stats import lognorm, norm

from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.methods.spending import SpendingMethod
from alphaledger.analysis.outlook.forecast import Forecast, Remainder
from alphaledger.analysis.planning.planner import plan
from alphaledger.errors import Invalid
from alphaledger.schemas.plan import PlanRequest
from alphaledger.stats.boundaries.spending import Spending
from testkit.api import design
from testkit.simulations.experiments import evenly, setup_of, standings
from testkit.simulations.giving_up import Courses, draw
from testkit.simulations.no_plan import mistakes
from testkit.simulations.planner import CASES, followed, power

QUANTILE = {"name": "value", "type": "quantile", "quantile": 0.95}


def planned(**fields):
    request = PlanRequest(**design(baseline={"mean": 10, "variance": 4}, effect={"relative": 0.01}) | fields)
    return plan(setup_of(request), request)


def test_one_look_at_max_units_is_the_textbook_sample_size():
    found = planned(max_units=1, looks=1)
    textbook = 4 * 4 * ((norm.ppf(0.975) + norm.ppf(0.8)) / 0.1) ** 2
    assert found.fixed_horizon_units == pytest.approx(textbook, abs=1)
    assert found.units == pytest.approx(textbook, rel=1e-3)


@pytest.mark.parametrize(("field", "ratio"), [("max_units", 1.04), ("planned_units", 1.27)])
def test_fourteen_looks_cost_what_an_independent_integration_gave(field, ratio):
    found = planned(**{field: 1}, units_per_day=1000)
    assert found.units / found.fixed_horizon_units == pytest.approx(ratio, abs=0.01)
    assert (found.days - 1) * 1000 < found.units <= found.days * 1000


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("0.1% to 0.15%", "mixture"),
        ("10% to 11%, 90/10", "planned"),
        ("revenue, +10%", "planned"),
        ("relative min_effect", "snapshots"),
        ("10% to 10.5%", "dated snapshots"),
        ("safe rollout, 1% errors", "planned"),
    ],
)
def test_the_planned_units_give_eighty_percent_power(name, kind):
    assert power(CASES[name], kind, runs=3000) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"effect": {"absolute": 0}}, "above 0"),
        ({"effect": {"absolute": -1}}, "higher is better"),
        ({"effect": {"absolute": 1e-12}}, "so small an effect"),
        ({"baseline": {"mean": 10}}, "variance"),
        ({"metrics": [{"name": "value", "min_effect": {"relative": 0.02}}]}, "min_effect"),
        ({"metrics": [{"name": "value", "type": "proportion"}]}, "inside"),
        ({"effect": None}, "units_per_day"),
        ({"baseline": {"mean": 0.1, "variance": 1e200}, "effect": None, "max_units": 10**6}, "too far apart"),
        ({"effect": None, "max_units": 20}, "too few"),
        ({"baseline": {"variance": 4}}, '"mean"'),
        ({"guardrails": {"value": {"mean": 1}}}, "not a guardrail"),
        ({"metrics": [QUANTILE], "baseline": {"mean": 10}}, 'two "quantiles"'),
        ({"metrics": [QUANTILE], "baseline": {"quantiles": {0.5: 9, 0.9: 8}}}, "must rise"),
    ],
)
def test_an_impossible_plan_is_refused_with_its_cause(fields, cause):
    with pytest.raises(Invalid, match=cause):
        planned(**fields)


def test_how_long_and_what_effect_are_the_same_question():
    found = planned(duration="21d", units_per_day=700, effect=None)
    assert (found.units, found.days, found.power) == (14_700, 21, pytest.approx(0.8, abs=1e-3))
    textbook = 2 * 2 * (norm.ppf(0.975) + norm.ppf(0.8)) / 14_700**0.5
    assert textbook < found.effect.absolute < 1.04 * textbook
    back = planned(duration="21d", units_per_day=700, effect={"absolute": found.effect.absolute})
    assert back.units == pytest.approx(14_700, rel=0.002)
    assert back.stated.power == pytest.approx(0.8, abs=1e-3)


def test_no_plan_is_shorter_than_its_min_duration():
    found = planned(duration="14d", units_per_day=10**6)
    assert (found.days, found.expected.with_effect.days) == (7, 7)
    assert planned(duration="14d", min_duration=None, units_per_day=10**6).days == 1


def test_a_generous_duration_is_cheaper_without_an_effect_than_a_tight_one_run_to_its_end():
    found = planned(duration="14d", units_per_day=500)
    assert found.recommended.duration.days == 56
    assert found.recommended.power > 0.97
    assert found.recommended.expected.without_effect.units < 1.1 * found.units
    never = planned(duration="14d", units_per_day=500, futility=None)
    assert never.expected.without_effect.units > 0.98 * never.units


def test_a_design_with_no_plan_is_told_what_a_duration_saves():
    found, dated = planned(), planned(duration="7d")
    assert found.saving == pytest.approx(1 - dated.units / found.units, abs=0.01)
    assert f"{found.saving:.0%} fewer" in " ".join(found.advice)
    assert dated.saving is planned(method="mixture").saving is None


def test_a_guardrail_as_hard_as_the_primary_needs_the_root_of_the_power_from_each():
    guardrail = {"name": "speed", "role": "guardrail", "better": "higher", "margin": {"absolute": 0.1}}
    fields = {"metrics": [{"name": "value"}, guardrail], "max_units": 1, "looks": 1}
    both = planned(**fields, guardrails={"speed": {"mean": 1e6, "variance": 4}})
    assert both.units == pytest.approx(16 * ((norm.ppf(0.975) + norm.ppf(0.8**0.5)) / 0.1) ** 2, rel=2e-3)
    assert 'leaves out the margin of "speed"' in planned(**fields).advice[-1]


def test_a_quantiles_baseline_may_be_two_quantiles_or_a_mean_and_variance():
    shape = lognorm(0.7, scale=200)
    baselines = (
        {"quantiles": {q: shape.ppf(q) for q in (0.5, 0.99)}},
        {"mean": shape.mean(), "variance": shape.var()},
    )
    first, second = (
        planned(metrics=[QUANTILE], baseline=each, effect={"relative": 0.1}) for each in baselines
    )
    assert first.units == pytest.approx(second.units, rel=1e-3)
    assert first.effect.absolute == pytest.approx(0.1 * shape.ppf(0.95))


@pytest.mark.parametrize("name", ["a rate and a margin", "a 95th percentile"])
def test_teams_that_follow_the_outlook_get_what_the_planner_told(name):
    told, found = followed(name, runs=60, days=9)
    assert found[0] == pytest.approx(told[0], abs=0.12)
    assert found[1:] == pytest.approx(told[1:], abs=0.3)


@pytest.mark.parametrize("level", [0.05, 0.025, 0.0025, 1e-4, 1e-6])
def test_the_forecasts_last_critical_value_is_near_the_integrated_one(level):
    for looks in 14, 100:
        shares = evenly(looks)
        exact = SpendingMethod.criticals(None, level, shares, shares, shares > 0)[-1]
        assert Spending.last_critical(level) == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("kind", ["dated", "dated snapshots"])
def test_the_benchmarks_shortcut_gives_the_services_own_forecast_and_wins(kind):
    scenario, batches = draw(np.random.default_rng(0), np.linspace(0, 5, 20), 1)
    courses, setup = Courses.of(scenario, batches, kind), scenario.setup(kind, 0.002, 20)
    chances = np.transpose([courses.chance(at, 0.002) for at in range(20)])
    for day, standing in enumerate(standings(setup, batches[:-1], restate=kind != "dated")):
        forecast = Forecast.of(setup, standing, *Remainder.each(setup, standing.state.totals.arrivals))
        assert forecast.chance == pytest.approx(chances[day], abs=1e-6)
        assert ((standing.p[BETTER] <= 0.002) == (courses.p[day] <= 0.002)).all()


def test_a_design_with_no_plan_seldom_gives_up_on_what_it_would_find_in_eight_weeks():
    lost, idle = mistakes(weeks=8, daily=20_000, runs=500)
    assert lost < 0.04
    assert idle > 0.9
