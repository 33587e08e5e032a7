"""Random interleavings of register and finalize, checked against sums kept outside the ledger."""

import json
from dataclasses import asdict, dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from alphaledger.policies import POLICIES, Draw, Ledger, Rules

STREAMS = ["lord", "saffron", "addis", "alpha_investing"]
TEAMS = {"a": 0.7, "b": 0.3}
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


@dataclass
class Experiment:
    draw: Draw
    p_value: float | None = None
    won: bool = False


@st.composite
def rules(draw, policy, memory=None):
    initial = draw(st.sampled_from([None, 0.005])) if policy in STREAMS else None
    schedule = draw(st.sampled_from([{"pace": 1}, {"pace": 20}, {"gamma": (0.4, 0.3) + (0.001,) * 300}]))
    lag, teams = draw(st.sampled_from([None, 1, 4])), draw(st.sampled_from([None, TEAMS]))
    weighted = policy in STREAMS and memory is None
    return Rules(
        policy=policy, initial=initial, lag=lag, teams=teams, memory=memory, weighted=weighted, **schedule
    )


def entries(rules, rng, ledger, experiments, steps=70):
    """Yield after each random entry. Results include wins, vetoed wins, and p-values in every band."""
    winning = rng.random()
    for _ in range(steps):
        running = [experiment for experiment in experiments if experiment.p_value is None]
        if running and rng.random() < 0.5:
            experiment = rng.choice(running)
            experiment.won = rng.random() < winning
            experiment.p_value = 0.0 if experiment.won else rng.choice([0.0, 0.2, 0.4, 0.9])
            ledger.finalize(experiment.draw, p_value=experiment.p_value, discovery=experiment.won)
        else:
            request = {"team": rng.choice("ab"), "lag": rng.choice([None, None, 6])}
            if rules.memory is None:
                request["stake"] = rng.choice([1, 1, 2, 5])
                request["importance"] = rng.choice([0.1, 1, 1, 10]) if rules.policy in STREAMS else 1
            quoted = ledger.level(**request)
            experiments.append(Experiment(ledger.register(**request)))
            assert 0 < quoted == experiments[-1].draw.level <= rules.alpha
        yield


def cost(policy, experiment):
    level, p = experiment.draw.level, experiment.p_value
    return {
        "lord": level,
        "saffron": level / 0.5 * (p is None or p > 0.5),
        "addis": level / 0.25 * (p is None or 0.25 < p <= 0.5),
        "alpha_investing": level / (1 - level) * (not experiment.won),
    }[policy]


@pytest.mark.parametrize(("policy", "memory"), [*((name, None) for name in STREAMS), ("lord", 0.8)])
@seeded
@given(data=st.data(), rng=st.randoms(use_true_random=True))
def test_estimated_errors_never_pass_alpha_times_discoveries(policy, memory, data, rng):
    chosen, experiments = data.draw(rules(policy, memory)), []
    ledger = Ledger(chosen)
    for _ in entries(chosen, rng, ledger, experiments):
        weights = [
            e.draw.importance * (memory or 1) ** (len(experiments) - e.draw.index) for e in experiments
        ]
        paid = sum(w * cost(policy, e) for w, e in zip(weights, experiments, strict=True))
        earned = max(1, sum(w * e.won for w, e in zip(weights, experiments, strict=True)))
        assert paid + ledger.wealth <= 0.05 * earned * (1 + 1e-9)
        assert ledger.wealth >= 0
        assert ledger.fdp_estimate == pytest.approx(paid / earned, abs=1e-12)
        assert ledger.spent == pytest.approx(sum(e.draw.level for e in experiments))
        assert ledger.discoveries == sum(e.won for e in experiments)


@pytest.mark.parametrize("policy", [name for name in POLICIES if name not in STREAMS])
@seeded
@given(data=st.data(), rng=st.randoms(use_true_random=True))
def test_lond_levels_over_known_discoveries_sum_to_at_most_alpha(policy, data, rng):
    chosen, experiments, total, counted = data.draw(rules(policy)), [], 0.0, 0
    ledger = Ledger(chosen)
    for _ in entries(chosen, rng, ledger, experiments):
        if len(experiments) > counted:
            counted, new = len(experiments), experiments[-1].draw
            known = sum(e.won and e.draw.index < new.index - new.lag for e in experiments)
            harmonic = sum(1 / i for i in range(1, counted + 1)) if policy.endswith("r_lond") else 1
            total += new.level * harmonic / (known + 1)
        assert total <= ledger.fdp_estimate * (1 + 1e-9) <= 0.05 * (1 + 2e-9)


@pytest.mark.parametrize("policy", STREAMS)
@seeded
@given(data=st.data(), rng=st.randoms(use_true_random=True), lag=st.integers(4, 9))
def test_a_level_does_not_depend_on_results_within_its_lag(policy, data, rng, lag):
    chosen = data.draw(rules(policy))
    teams = [rng.choice("ab") for _ in range(16)]
    results = [rng.choice([0.0, 0.0, 0.4, 0.9]) for _ in teams]
    order = rng.sample(range(16), 16)
    levels = set()
    for hidden in (0.0, 0.4, 0.9, None):
        ledger = Ledger(chosen)
        draws = [ledger.register(team=team, stake=2) for team in teams]
        for index in order:
            if (p_value := results[index] if index < 16 - lag else hidden) is not None:
                ledger.judge(draws[index], p_value=p_value)
        levels.add(round(ledger.level(team="a", lag=lag), 14))
    assert len(levels) == 1


@pytest.mark.parametrize("policy", ["lord", "saffron", "ur_lond"])
@seeded
@given(data=st.data(), rng=st.randoms(use_true_random=True))
def test_a_restored_ledger_is_the_same_ledger(policy, data, rng):
    chosen, experiments = data.draw(rules(policy)), []
    ledger = Ledger(chosen)
    for _ in entries(chosen, rng, ledger, experiments):
        done = [experiment for experiment in experiments if experiment.p_value is not None]
        if done and rng.random() < 0.1:
            ledger.invalidate(Draw(**json.loads(json.dumps(asdict(rng.choice(done).draw)))))
        copy = Ledger.from_bytes(Rules(**json.loads(json.dumps(asdict(chosen)))), ledger.to_bytes())
        assert copy.level(team="b", lag=7) == ledger.level(team="b", lag=7)
        assert (copy.wealth, copy.fdp_estimate) == (ledger.wealth, ledger.fdp_estimate)
        assert copy.to_bytes() == ledger.to_bytes()
