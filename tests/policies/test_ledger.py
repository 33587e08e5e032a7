import math

import numpy as np
import pytest

from alphaledger.policies import POLICIES, Ledger, Rules


def gamma(j):
    return 20 / ((19 + j) * (20 + j))


def ledger_after(p_values, **rules):
    ledger, draws = Ledger(Rules(**rules)), []
    for p_value in p_values:
        draws.append(ledger.register())
        ledger.finalize(draws[-1], p_value=p_value, discovery=p_value == 0)
    return ledger, draws


def test_a_new_ledger_offers_a_21st_of_alpha_and_asking_draws_nothing():
    ledger = Ledger()
    assert ledger.level() == ledger.next_level == pytest.approx(0.05 / 21)
    assert (ledger.registered, ledger.spent, ledger.wealth, ledger.fdp_bound()) == (0, 0, 0.05, None)


def test_half_of_a_stream_is_spent_after_pace_experiments():
    ledger, _ = ledger_after([1] * 50, pace=50)
    assert (ledger.spent, ledger.wealth) == pytest.approx((0.025, 0.025))


@pytest.mark.parametrize("rules", [{}, {"policy": "e_lond"}, {"gamma": (0.4, 0.3, 0.2, 0.1)}])
def test_a_stake_takes_the_slots_of_that_many_experiments(rules):
    plain, draws = ledger_after([1, 1, 1], **rules)
    staked = Ledger(Rules(**rules))
    assert staked.register(stake=3).level == pytest.approx(min(0.05, sum(draw.level for draw in draws)))
    assert staked.level() == pytest.approx(plain.level())


def test_importance_divides_the_level_and_multiplies_the_reward():
    ledger = Ledger(Rules(weighted=True))
    draw = ledger.register(importance=4)
    assert draw.level == pytest.approx(0.05 * gamma(1) / 4)
    ledger.judge(draw, p_value=0)
    assert ledger.level() == pytest.approx(0.05 * gamma(2) + 3 * 0.05 * gamma(1))


def test_no_level_passes_alpha():
    ledger, _ = ledger_after([0] * 40, policy="alpha_investing", weighted=True)
    assert ledger.level(stake=5, importance=0.1) == 0.05


def test_teams_keep_what_they_earn_and_only_the_first_discovery_is_docked():
    ledger = Ledger(Rules(teams={"search": 0.25, "ads": 0.75}, initial=0.04))
    for team in ("search", "ads"):
        ledger.judge(ledger.register(team=team), p_value=0)
    assert ledger.level(team="search") == pytest.approx(0.01 * gamma(2) + 0.01 * gamma(1))
    assert ledger.level(team="ads") == pytest.approx(0.03 * gamma(2) + 0.05 * gamma(1))
    assert ledger.next_level is None


def test_memory_fades_old_wins_and_keeps_a_floor():
    ledger, _ = ledger_after([0, 1, 1], memory=0.99)
    assert ledger.level() == pytest.approx(0.025 * gamma(4) + 0.025 * 0.99**3 * gamma(3))
    assert ledger_after([0] + [1] * 2000, memory=0.99)[0].level() == pytest.approx(0.025 * 0.01)


def test_r_lond_divides_by_the_harmonic_number():
    ledger, _ = ledger_after([0, 1], policy="r_lond")
    assert ledger.level() == pytest.approx(0.05 * gamma(3) * 2 / (1 + 1 / 2 + 1 / 3))


@pytest.mark.parametrize(
    ("policy", "uniform", "gain"),
    [
        ("ue_lond", 0.3, 1 / 0.3),
        ("ur_lond", 0.3, 6 / 2),
        ("ur_lond", 0.9, 1),
        ("ur_lond", 0.0, 10 / 2),
        ("ue_lond", None, 1),
        ("e_lond", 0.3, 1),
    ],
)
def test_a_uniform_raises_only_a_randomized_level(policy, uniform, gain):
    ledger, _ = ledger_after([0] + [1] * 8, policy=policy)
    draw = ledger.register()
    assert ledger.final_level(draw, uniform) == pytest.approx(draw.level * gain)


def test_a_raised_level_stops_at_alpha():
    ledger = Ledger(Rules(policy="ue_lond"))
    assert ledger.final_level(ledger.register(), 0.0) == 0.05


@pytest.mark.parametrize(("e_value", "won"), [(421, True), (419, False), (0, False), (math.inf, True)])
def test_an_e_value_wins_from_the_inverse_of_the_level(e_value, won):
    ledger = Ledger(Rules(policy="e_lond"))
    assert ledger.judge(ledger.register(), e_value=e_value) is won


def test_the_bound_follows_katsevich_and_ramdas():
    ledger, _ = ledger_after([0] * 30)
    assert ledger.fdp_bound() == pytest.approx((1 + ledger.spent) / 30 * 2.16263, rel=1e-5)
    assert ledger_after([0])[0].fdp_bound() == 1


def test_the_bound_of_ur_lond_counts_the_level_that_a_uniform_gives_on_average():
    ledger, draws = ledger_after([0, 1, 1] * 10, policy="ur_lond")
    grid = (np.arange(2000) + 0.5) / 2000
    risked = sum(np.mean([ledger.final_level(draw, uniform) for uniform in grid]) for draw in draws)
    assert risked > 1.5 * ledger.spent
    assert ledger.fdp_bound() == pytest.approx((1 + risked) / 10 * 2.16263, rel=2e-4)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("withdrawn", [0, 1, 2])
def test_an_invalid_experiment_counts_as_if_it_were_still_running(policy, withdrawn):
    results = [0, 0, 0.1, 0]
    ledger, draws = ledger_after(results, policy=policy)
    ledger.invalidate(draws[withdrawn], p_value=results[withdrawn], discovery=results[withdrawn] == 0)
    ledger.invalidate(draws[withdrawn])
    never = Ledger(ledger.rules)
    for index, p_value in enumerate(results):
        draw = never.register()
        if index != withdrawn:
            never.finalize(draw, p_value=p_value, discovery=p_value == 0)
    assert (ledger.level(), ledger.discoveries) == pytest.approx((never.level(), never.discoveries))


def test_the_next_discoveries_repay_what_an_invalid_win_funded():
    ledger, draws = ledger_after([0, 0] + [1] * 40)
    ledger.invalidate(draws[1])
    assert ledger.spent > 0.05 * ledger.discoveries
    ledger.judge(ledger.register(), p_value=0)
    assert ledger.spent + ledger.wealth == pytest.approx(0.05 * 2)
    ledger.judge(ledger.register(), p_value=0)
    assert ledger.spent + ledger.wealth == pytest.approx(0.05 * 3)


def test_past_the_end_of_gamma_registration_is_refused_until_a_discovery():
    ledger = Ledger(Rules(gamma=(0.5, 0.5), initial=0.01))
    first, _ = ledger.register(), ledger.register()
    with pytest.raises(ValueError, match="past the end of its gamma"):
        ledger.register()
    assert (ledger.registered, ledger.next_level) == (2, None)
    ledger.judge(first, p_value=0)
    assert ledger.level() == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("rules", "result", "reason"),
    [
        ({}, {"p_value": math.nan}, "p_value must be from 0 to 1"),
        ({}, {"p_value": -0.1}, "p_value must be from 0 to 1"),
        ({}, {"e_value": math.nan}, "e_value must be at least 0"),
        ({}, {}, "either p_value or e_value"),
        ({"policy": "e_lond"}, {"p_value": 0.01}, "1/p is not one"),
        ({"policy": "ue_lond"}, {"e_value": 3, "uniform": 2}, "uniform must be"),
        ({"controls": "fcr"}, {"p_value": 0.01}, "you choose what to report"),
    ],
)
def test_a_bad_result_is_refused_and_changes_nothing(rules, result, reason):
    ledger = Ledger(Rules(**rules))
    draw = ledger.register()
    before = ledger.to_bytes()
    with pytest.raises(ValueError, match=reason):
        ledger.judge(draw, **result)
    assert ledger.to_bytes() == before


def test_a_result_is_credited_once_and_to_its_own_ledger():
    ledger, [draw] = ledger_after([0])
    with pytest.raises(ValueError, match="already finalized"):
        ledger.judge(draw, p_value=0)
    with pytest.raises(ValueError, match="another result"):
        ledger.invalidate(draw, p_value=0.9, discovery=False)
    with pytest.raises(ValueError, match="no experiment 1"):
        Ledger().judge(draw, p_value=0)


def test_state_in_format_1_still_loads():
    stored = bytes.fromhex(
        "014bc270b70400000004000000143881133881733f143881133881733f143881133881733f0000000000000000030000"
        "000300000001010003000000010000000000030000000300000000000000010000000200000003000000030000000100"
        "00000200000003000000030000000100000000000300000001000000010000000300000001000000000000000000f03f"
        "03000000010000000000000000000000"
    )
    ledger = Ledger.from_bytes(Rules(policy="saffron"), stored)  # after p-values of 0, 0 and 0.9
    assert (ledger.registered, ledger.discoveries) == (3, 2)
    assert ledger.level() == pytest.approx(0.5 * 2 * 0.05 * gamma(2))


def test_damaged_or_newer_state_is_refused():
    stored = ledger_after([0, 1])[0].to_bytes()
    for data in (b"", stored[:-1], stored[:-1] + b"\x01"):
        with pytest.raises(ValueError, match="damaged"):
            Ledger.from_bytes(Rules(), data)
    with pytest.raises(ValueError, match="format 2"):
        Ledger.from_bytes(Rules(), b"\x02" + stored[1:])
    with pytest.raises(ValueError, match="other teams"):
        Ledger.from_bytes(Rules(teams={"a": 0.5, "b": 0.5}), stored)


def test_state_takes_twelve_bytes_a_discovery():
    assert len(ledger_after([0, 1, 1] * 1000)[0].to_bytes()) < 12 * 1000 + 200
