"""Every kind of experiment, in the words and under the badges that its stored gates call for."""

import gzip

import pytest

from testkit.api import ok, refused, summaries
from tests.dashboard.kinds import ARMS, DOWN, FLAT, KINDS, MARGIN, UP, WIN, errors, make, several
from tests.db.release import RELEASES, opened


def listed(api, **filters):
    return ok(api.http.get("/experiments", params=filters | {"brief": True}))["items"]


def badges(view):
    return [badge["name"] for badge in view["headline"]["badges"]]


def highlights(view):
    return [(each["variant"], each["metric"], each["change"]) for each in view["headline"]["highlights"]]


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
def test_each_kind_has_its_title_and_is_found_under_exactly_its_badges(api, subtests):
    for id, kind in KINDS.items():
        view = make(api, id, kind)
        with subtests.test(id):
            assert (view["headline"]["title"], badges(view)) == (kind.title, kind.badges.split())
            assert (view["headline"]["tone"] == "good") == any(g["launch"] for g in view["gates"].values())
            assert api.get(id=id)["headline"] == view["headline"]
    counts = ok(api.http.get("/badges"))
    for badge in counts["items"]:
        expected = {id for id, kind in KINDS.items() if badge["name"] in kind.badges.split()}
        assert {view["id"] for view in listed(api, badge=badge["name"])} == expected
        assert badge["count"] == len(expected)
    urgent = listed(api, badge=[badge["name"] for badge in counts["items"] if badge["needs_attention"]])
    assert (counts["total"], counts["need_attention"]) == (len(KINDS), len(urgent))
    assert {view["id"] for view in listed(api, due=True)} <= {view["id"] for view in urgent}
    refused(api.http.get("/experiments?badge=good"), 422, "badge")


def test_harm_leads_though_another_treatment_looks_well(api):
    api.analyse(several((1000, 5, 1), (1000, 10.02, 1))["data"], variants=ARMS)
    (view,) = listed(api)
    assert highlights(view) == [("a", "value", "−50.0%"), ("b", "value", "+0.20%")]
    assert "Switch off “a”" in view["headline"]["next_step"]
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 0, 1]}))
    assert badges(api.get()) == ["running", "harm_stopped"]
    assert ok(api.http.get("/badges"))["need_attention"] == 0


def test_every_winner_is_named_and_the_reason_for_a_refusal_comes_first(api):
    api.analyse(several(UP, (1000, 12, 1))["data"], "winners", variants=ARMS)
    assert highlights(api.get(id="winners")) == [("b", "value", "+20.0%"), ("a", "value", "+10.0%")]
    primaries = [{"name": "value"}, {"name": "visits", "role": "primary"}]
    api.analyse(WIN + summaries(FLAT, DOWN, metric="visits"), "mixed", metrics=primaries)
    api.analyse(WIN + errors(FLAT, UP), "guarded", metrics=[{"name": "value"}, MARGIN])
    guarded, mixed = (highlights(view) for view in listed(api, badge="harm"))
    assert mixed == [("treatment", "visits", "−10.0%"), ("treatment", "value", "+10.0%")]
    assert guarded == [("treatment", "errors", "+10.0%"), ("treatment", "value", "+10.0%")]


def test_a_win_stays_in_sight_among_many_harmful_treatments(api):
    variants = [f"v{number}" for number in range(8)]
    api.analyse(summaries(FLAT, *[DOWN] * 6, UP, variants=variants), variants=variants)
    headline = api.get()["headline"]
    assert headline["title"] == "Stop “v1”, “v2”, “v3” and 3 more: they do harm. Ship “v7”"
    assert [each["tone"] for each in headline["highlights"]] == ["bad", "bad", "bad", "good"]
    assert headline["more_highlights"] == 3


def test_a_win_says_that_a_secondary_is_worse(api):
    data = WIN + summaries(FLAT, (1000, 7, 1), metric="revenue")
    api.analyse(data, metrics=[{"name": "value"}, {"name": "revenue"}])
    headline = api.get()["headline"]
    assert headline["tone"] == "good"
    assert headline["cautions"][0].startswith("“revenue” is worse: −30.0%")


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
def test_wins_are_listed_by_their_time_and_without_rollouts(api):
    for id in "abc":
        api.win(id)
    api.analyse(errors(FLAT, FLAT), "rollout", metrics=[MARGIN])
    for id in "c", "a", "rollout", "b":
        assert api.finalize(id)["decision"] == "win"
    assert [view["id"] for view in ok(api.http.get("/ledgers/default/wins"))["items"]] == ["b", "a", "c"]
    refused(api.http.get("/ledgers/none/wins"), 404, "none")


def test_a_token_counts_only_what_it_reaches(api):
    ok(api.http.post("/ledgers", json={"name": "own"}))
    api.win("own", ledger="own")
    api.win("other")
    api.win("rehearsal", ledger=None)
    headers = api.token("read", ledgers=["own"])
    for query, total in ("", 1), ("?ledger=own", 1), ("?ledger=default", 0):
        assert ok(api.http.get(f"/badges{query}", headers=headers))["total"] == total
    assert not api.http.get("/ledgers/default/wins", headers=headers).is_success
    access = ok(api.http.get("/me", headers=headers))
    assert (access["scope"], access["ledgers"]) == ("read", ["own"])


def test_what_release_0_1_0_finalized_is_found_under_its_decision(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((RELEASES / "0.1.0/sqlite.db.gz").read_bytes()))
    with opened(f"sqlite:///{tmp_path}/old.db") as api:
        finalized = listed(api, status="finalized")
        assert len({view["decision"] for view in finalized}) > 1
        for view in finalized:
            (badge,) = badges(view)
            assert badge == view["decision"] or badge == "safe" or not view["gates"]
            assert view in listed(api, badge=badge)
