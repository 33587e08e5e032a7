"""One result reads the same in the gate, the headline, the readout and the client."""

import pytest

from alphaledger.client.views import Experiment
from alphaledger.schemas.formats import lift
from testkit.api import summaries

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.mark.parametrize(
    ("metric", "arms", "change", "relative"),
    [
        ({"type": "proportion"}, [(1000, 200), (1000, 362)], "+16.2 pp", "+81.0%"),
        ({"type": "proportion", "format": "number"}, [(1000, 200), (1000, 362)], "+0.162", "+81.0%"),
        ({"format": "EUR cents"}, [(1000, 2000, 900), (1000, 2050, 900)], "+€0.500", "+2.5%"),
        ({}, [(1000, 50_000, 9e6), (1000, 51_234, 9e6)], "+1,234", "+2.5%"),
    ],
)
def test_a_change_and_its_lift_read_the_same_everywhere(api, metric, arms, change, relative):
    api.analyse(summaries(*arms), metrics=[{"name": "value"} | metric])
    view, readout = api.get(), api.http.get("/experiments/test/readout").text
    said = change if {"format", "type"} & set(metric) else relative
    assert f"is better: {said}, between " in api.get("/gate")["reasons"][0]
    assert view["headline"]["highlights"][0]["change"] == relative
    row = next(line for line in str(Experiment(**view)).splitlines() if line.startswith("value  "))
    for figure in change, relative:
        assert f"| {figure} (" in readout
        assert f"  {figure}  " in row


def test_a_lift_has_two_significant_digits_or_more(database_url):
    shares = [0, 0.0000123, -0.005, 0.02, 0.0996, 0.162, -1, 12.345]
    assert " ".join(map(lift, shares)) == "0% +0.0012% -0.50% +2.0% +10.0% +16.2% -100% +1,234%"


def test_a_fading_effect_is_given_in_the_metrics_format(api):
    api.register(duration="14d", starts="2026-03-01", metrics=[{"name": "value", "format": "EUR"}])
    for day, effect in ("2026-03-08", 3), ("2026-03-15", 1):
        view = api.send(summaries((7000, 20, 100), (7000, 20 + effect, 100)), as_of=day)
    (detail,) = (flag["detail"] for flag in view["health"] if flag["check"] == "fading")
    assert "was +15.0% (+€3.00) for the first week's units, and +5.0% (+€1.00) for those since" in detail
    assert any("larger in the first week" in caution for caution in api.get()["headline"]["cautions"])
