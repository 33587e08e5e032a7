from testkit.api import ok, refused, summaries

PHASES = "/experiments/test/phases"


def weights(api):
    return [phase["weights"] for phase in api.get()["phases"]]


def test_only_the_designs_own_weights_are_ever_replaced(api):
    api.register()
    for posted in [95, 5], [50, 50]:
        ok(api.http.post(PHASES, json={"weights": posted}), 201)
    assert weights(api) == [[95, 5], [50, 50]]
    api.send(summaries((9500, 20, 4), (500, 21, 4)), phase=1)
    (result,) = api.send(summaries((5000, 10, 4), (5000, 11, 4)), phase=2)["results"]
    assert abs(result["estimate"] - 1) < 1e-9


def test_a_posted_phase_equal_to_the_design_is_not_replaced_either(api):
    api.register(weights=[1, 1])
    for posted in [1, 1], [1, 3]:
        ok(api.http.post(PHASES, json={"weights": posted}), 201)
    ok(api.http.patch("/experiments/test", json={"weights": [1, 2]}))
    assert weights(api) == [[1, 1], [1, 3]]


def test_a_phase_that_starts_after_the_design_follows_its_weights(api):
    api.register(weights=[95, 5], starts="2026-03-01")
    phase = ok(api.http.post(PHASES, json={"weights": [1, 1], "starts": "2026-03-08"}), 201)
    assert (phase["phase"], phase["started_at"]) == (2, "2026-03-08T00:00:00Z")
    refused(api.http.post(PHASES, json={"weights": [1, 2], "starts": "2026-03-07"}), 422, "before phase 2")


def test_a_phase_can_be_corrected_until_it_has_data(api):
    api.register()
    api.send(summaries((1000, 0, 1), (1000, 0, 1)))
    ok(api.http.post(PHASES, json={"weights": [1, 9]}), 201)
    ok(api.http.patch(f"{PHASES}/2", json={"weights": [9, 1], "starts": "2026-03-08"}))
    assert api.send(summaries((900, 0, 1), (100, 0, 1)), phase=2)["health"] == []
    for number in 1, 2:
        refused(api.http.patch(f"{PHASES}/{number}", json={"weights": [1, 2]}), 409, "has data")
    refused(api.http.patch(f"{PHASES}/3", json={}), 404, "no phase 3")
