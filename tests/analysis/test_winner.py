import pytest

from testkit.api import ok, summaries

VARIANTS = "control", "small", "big", "bad"


def four_arms(api, better="higher", variants=VARIANTS):
    rates = dict(zip(VARIANTS, [0.1, 0.118, 0.16, 0.08], strict=True))
    arms = [(24_000, round(24_000 * (rates[v] if better == "higher" else 1 - rates[v]))) for v in variants]
    api.register(variants=variants, metrics=[{"name": "value", "type": "proportion", "better": better}])
    return api.send(summaries(*arms, variants=variants))


@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize("variants", [VARIANTS, VARIANTS[:3], ("control", "bad", "big", "small")])
def test_the_headline_the_readout_and_what_ships_name_one_winner(api, better, variants):
    headline = four_arms(api, better, variants)["headline"]
    assert headline["title"].endswith("Ship “big”")
    assert "small" not in headline["next_step"]
    assert [name for name in headline["variants"] if name != "bad"] == ["big", "small"]
    assert any("“small” also passed" in remark for remark in headline["remarks"])
    assert "Ship “big”" in api.http.get("/experiments/test/readout").text
    assert api.finalize()["shipped"] == "big"


def test_the_headline_follows_a_passing_treatment_that_was_shipped_in_the_winners_place(api):
    four_arms(api)
    assert api.finalize(shipped="small")["headline"]["title"] == "Win: “small” shipped"
    corrected = ok(api.http.patch("/experiments/test", json={"shipped": "big"}))
    assert corrected["headline"]["title"] == "Win: “big” shipped"
