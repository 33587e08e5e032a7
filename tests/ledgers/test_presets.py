"""Ready-made rules for a ledger, and the sentence that states each ledger's guarantee."""

import numpy as np
import pytest
from scipy.stats import norm

from alphaledger.policies import Ledger
from alphaledger.policies.presets import PRESETS
from testkit.api import ok, refused


def test_a_preset_sets_the_rules_and_the_first_level(api):
    first_levels = {"standard": 0.05 / 21, "strict": 0.01 / 51, "small": 0.1 / 6}
    assert api.ledger()["preset"] == "standard"
    for preset in ok(api.http.get("/presets")):
        name = preset["name"]
        ledger = ok(api.http.post("/ledgers", json={"name": name, "preset": name, "max_stake": 2}), 201)
        ok(api.http.post("/ledgers", json={"name": name, "preset": name, "max_stake": 2}), 200)
        assert (ledger["preset"], ledger["promise"], ledger["max_stake"]) == (name, preset["promise"], 2)
        assert f"at most {100 * ledger['alpha']:g} in 100 wins are false" in ledger["promise"]
        assert api.register(name, ledger=name)["alpha"] == preset["first_alpha"]
        assert preset["first_alpha"] == pytest.approx(first_levels.pop(name))
    assert not first_levels


def test_a_preset_changes_until_the_first_draw_and_takes_no_rule_that_contradicts_it(api):
    def patch(**changes):
        return api.http.patch("/ledgers/default", json=changes)

    assert ok(patch(memory=0.99))["preset"] is None
    assert ok(patch(preset="strict"))["policy"] == "lond"
    assert [ok(patch(alpha=0.02))[field] for field in ("preset", "pace")] == [None, 50]
    refused(patch(preset="small", alpha=0.05), 422, "alpha", "preset")
    refused(api.http.post("/ledgers", json={"name": "x", "preset": "small", "memory": 0.9}), 422, "memory")
    refused(patch(preset="tiny"), 422, "preset")
    assert ok(patch(preset="small"))["alpha"] == 0.1
    api.register()
    refused(patch(preset="standard"), 409)


def test_a_ledger_with_memory_promises_only_what_it_holds(api):
    promise = ok(api.http.post("/ledgers", json={"name": "recent", "memory": 0.99}))["promise"]
    assert "recent wins" in promise
    assert "the share can be higher" in promise


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_finds_what_it_says_and_keeps_its_promise(name):
    preset, random, shape = PRESETS[name], np.random.default_rng(3), (300, 24)
    real = random.random(shape) < 0.25
    wins = np.zeros(shape, dtype=bool)
    for run, p_values in enumerate(norm.sf(random.normal(real * random.gamma(4, 0.7, shape)))):
        ledger = Ledger(preset.rules)
        wins[run] = [ledger.judge(ledger.register(), p_value=p) for p in p_values]
    assert 100 * wins[real].mean() == pytest.approx(preset.on_little_traffic[0], abs=4)
    assert (wins & ~real).sum() <= preset.rules.alpha * wins.sum()
