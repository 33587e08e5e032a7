import numpy as np
import pytest

from alphaledger.analysis.programme.priors import Priors
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.prior import Fit, Sample
from testkit.api import ok, summaries

RATE = [{"name": "value", "type": "proportion"}]


def result(api, id, units, control, treatment):
    return api.analyse(summaries((units, control), (units, treatment)), id, metrics=RATE)[0]


def earlier_wins(api, count):
    for number in range(count):
        result(api, f"earlier-{number}", 200_000 + number, 20_000, 24_000)
        assert api.finalize(f"earlier-{number}")["decision"] == "win"


@pytest.mark.parametrize("treatment", [2158, 2010, 1980])
def test_after_one_large_win_the_expected_lift_lies_between_0_and_the_observed(api, treatment):
    earlier_wins(api, 1)
    found = result(api, "test", 20_000, 2000, treatment)
    assert 0 < found["expected"]["relative"] / found["relative"]["estimate"] < 0.95
    assert found["expected"]["reason"] is None

    api.finalize(shipped="treatment")
    report = ok(api.http.get("/ledgers/default/report"))
    assert all(0 < each["expected"] / each["observed"] < 1 for each in report["launches"])
    (gain,) = report["gains"]
    compounded = np.prod([1 + each["expected"] for each in report["launches"]]) - 1
    assert gain["expected"]["relative"] == pytest.approx(compounded)
    assert (gain["expected"]["relative"] < gain["observed"]["relative"]) == (treatment > 2000)
    assert ("gains and losses" in (gain["expected"]["reason"] or "")) == (treatment < 2000)


def test_a_long_history_that_expects_more_than_was_observed_says_why(api):
    earlier_wins(api, MIN_EXPERIMENTS)
    found = result(api, "test", 20_000, 2000, 2158)
    assert found["expected"]["relative"] > found["relative"]["estimate"]
    assert "better than the observed one because the ledger's 20 experiments" in found["expected"]["reason"]
    assert "usually turn out better" in api.http.get("/experiments/test/readout").text

    api.finalize(shipped="treatment")
    (gain,) = ok(api.http.get("/ledgers/default/report"))["gains"]
    assert gain["expected"]["relative"] > gain["observed"]["relative"]
    assert "the ledger's 21 experiments" in gain["expected"]["reason"]


@pytest.mark.parametrize("past", [-0.5, 0.003, 0.03, 0.2])
@pytest.mark.parametrize("count", [1, 5, MIN_EXPERIMENTS - 1])
def test_any_short_history_only_shrinks(count, past):
    fit, rng = (
        Fit.of(Sample.of(np.full(count, past), np.full(count, abs(past) / 10))),
        np.random.default_rng(0),
    )
    estimates = rng.choice([-1, 1], 500) * np.geomspace(1e-5, 2, 500)
    errors = np.abs(estimates) * rng.lognormal(-1, 1.5, 500)
    shares = fit.effects(estimates, errors, centred=True).means / estimates
    assert ((shares >= 0) & (shares <= 1)).all()
    # The prior itself does so, and so the interval and the chance to beat control agree with the mean.
    shares = Priors.of(count, fit.prior, {}).on("value").given(estimates, errors).mean / estimates
    assert ((shares > 0) & (shares < 1))[np.abs(estimates) > 0.005].all()
