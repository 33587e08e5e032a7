"""Batches that wait together share a transaction and a look, and are otherwise as if each came alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import polars as pl
import pytest

from alphaledger.errors import Conflict, Unavailable
from alphaledger.experiments.store import rows as store_rows
from alphaledger.experiments.write import commit, rebuild
from alphaledger.ingest import service as batch_service
from alphaledger.ingest import store as batch_store
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.data import BatchParams
from alphaledger.server.retention import sweep
from alphaledger.server.verification import verify
from alphaledger.tables.body import Body
from testkit.api import NO_IDS, ok, refused, rows, summaries
from testkit.load import until


def sample(number):
    return rows(10 * number, value=np.random.default_rng(number).normal([[0], [1]], 1, (2, 5)))


@pytest.fixture
def together(api, monkeypatch):
    """Makes these calls wait in this order, behind a batch that is then refused; returns the responses."""

    def send(*calls):
        go_on, store, queues = threading.Event(), batch_service.store, api.http.app.state.writes._waiting
        entered = threading.Event()
        with monkeypatch.context() as patch, ThreadPoolExecutor(len(calls) + 1) as pool:
            patch.setattr(
                batch_service, "store", lambda *given: entered.set() or (go_on.wait(60) and store(*given))
            )
            pool.submit(api.response, "not a table")
            entered.wait(60)
            sent = []
            for call in calls:
                sent.append(pool.submit(call))
                until(lambda: len(queues[store_rows.subject("test")]) == len(sent))
            go_on.set()
        return [each.result() for each in sent]

    return send


def posts(api, bodies, **options):
    return [partial(api.response, body, **options) for body in bodies]


def assert_same_totals(api, frames):
    (alone,), (result,) = api.analyse(pl.concat(frames), f"alone-{len(frames)}"), api.get()["results"]
    for field in "units", "control_units", "mean", "control_mean", "standard_error":
        assert result[field] == pytest.approx(alone[field])


FORMS = {
    "csv": (pl.DataFrame.write_csv, "text/csv"),
    "quoted": (partial(pl.DataFrame.write_csv, quote_style="always"), "text/csv"),
    "json": (pl.DataFrame.write_json, "application/json"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_gets_its_own_answer_from_one_look(api, together, form):
    api.register()
    frames, (write, media_type) = [sample(number)[: 3 + number] for number in range(6)], FORMS[form]
    calls = [
        partial(api.response, write(frame), key=f"{at}", headers={"Content-Type": media_type})
        for at, frame in enumerate(frames)
    ]
    receipts = [ok(response, 201) for response in together(*calls)]
    assert [(each["batch"], each["rows"]) for each in receipts] == [(n + 1, n + 3) for n in range(6)]
    assert all(each["experiment"] == api.get() for each in receipts)
    assert api.get()["looks"] == 1
    assert_same_totals(api, frames)
    assert [ok(call(), 200) for call in calls] == receipts
    for frame in frames:
        refused(api.response(frame[:1]), 409, frame["unit"][0])


def test_a_bad_one_fails_alone_with_its_own_row(api, together):
    api.register()
    api.send(sample(0), key="stored")
    broken, good = sample(9).write_csv().replace("treatment", "other"), [sample(n) for n in range(1, 6)]
    cases = [
        (partial(api.response, good[0], key="twice"), 201, ""),
        (partial(api.response, broken), 422, "row 6"),
        (partial(api.response, good[1]), 201, ""),
        (partial(api.response, good[1]), 409, "repeated"),
        (partial(api.response, good[0], key="twice"), 200, ""),
        (partial(api.response, sample(8), key="stored"), 422, "Idempotency-Key"),
        (partial(api.response, sample(0)), 409, "repeated"),
        (partial(api.response, pl.concat([sample(0), good[2]]), on_repeat="skip"), 201, '"skipped":10'),
        (partial(api.response, sample(7), headers={"Authorization": "Bearer wrong"}), 401, ""),
        (partial(api.response, sample(7), headers=api.token("read")), 403, ""),
        (partial(api.response, good[3], headers=api.token("write")), 201, ""),
        (partial(api.response, good[4]), 201, ""),
    ]
    for response, (_, status, words) in zip(together(*(case[0] for case in cases)), cases, strict=True):
        assert (response.status_code, words in response.text) == (status, True), response.text
    assert_same_totals(api, [sample(0), *good])


def test_identical_bodies_without_ids_or_keys_count_once(api, together):
    api.register(**NO_IDS)
    responses = together(*posts(api, [sample(1), sample(2), sample(1)], key=None))
    assert [response.status_code for response in responses] == [201, 201, 409]


def test_none_is_acknowledged_or_stored_unless_all_are_committed(api, together, monkeypatch):
    def lost(*_):
        raise Unavailable("lost")

    api.register()
    with monkeypatch.context() as patch:
        patch.setattr(commit, "announce_change", lost)
        for response in together(*posts(api, map(sample, range(4)))):
            refused(response, 503, "lost")
    assert api.get("/batches")["items"] == []
    assert api.send(sample(0))["units"] == 10


@pytest.mark.parametrize("settings", [{"raw_rows_days": 0}])
@pytest.mark.parametrize("voided", [[1], [2], [4], [4, 2], [1, 2, 3, 4]])
def test_voiding_one_leaves_the_others(api, together, voided):
    api.register()
    frames = {number: sample(number)[: 6 + number] for number in range(1, 5)}
    together(*posts(api, frames.values()))
    last = rows(100, value=np.random.default_rng(5).normal([[0], [1]], 1, (2, 30)))
    api.send(last)
    for number in voided:
        ok(api.http.post(f"/experiments/test/batches/{number}/void", json={"reason": "Bots"}))
        assert verify(api.service).differences == []
    kept = [frame for number, frame in frames.items() if number not in voided]
    assert_same_totals(api, [*kept, last])
    assert api.get()["looks"] == 1 + bool(kept)
    for forgetful in False, True:
        for number, frame in frames.items():
            if forgetful:
                api.service.forget()
            status = 201 if number in voided else 409
            assert api.response(frame[forgetful : forgetful + 1]).status_code == status
    api.finalize()
    sweep(api.service)  # The fixture then verifies it without the rows.


def test_summaries_share_a_look_and_are_voided_apart(api, together):
    api.register()
    together(*posts(api, [summaries((n, 0, 1), (n, 1, 1)) for n in (10, 20, 40)]))
    assert (api.get()["looks"], api.get()["units"]) == (1, 140)
    assert ok(api.http.post("/experiments/test/batches/3/void", json={"reason": "Bots"}))["units"] == 60


def test_only_batches_of_one_phase_share_a_look(api, together):
    api.analyse(sample(0))
    ok(api.http.post("/experiments/test/phases", json={"weights": [2, 3]}))
    together(*(partial(api.response, sample(n), phase=phase) for n, phase in enumerate([1, 2, 1, 2, 2], 1)))
    view = api.get()
    assert (view["looks"], [phase["units"] for phase in view["phases"]]) == (3, [[15, 15], [15, 15]])


def test_snapshots_are_never_added_up(api, together):
    api.register(feed="snapshots")
    together(*posts(api, [sample(1), sample(2), sample(3)[:8]], as_of="2026-01-01"))
    assert (api.get()["looks"], api.get()["units"]) == (3, 8)


def test_a_batch_that_repeats_an_earlier_one_under_a_new_key_is_flagged_in_a_group_too(api, together):
    frames = [rows(value=np.random.default_rng(seed).normal(0, 1, (2, 200))) for seed in range(3)]
    api.analyse(frames[0], **NO_IDS)
    together(*posts(api, frames[::-1]))
    assert (api.get()["looks"], [flag["check"] for flag in api.get()["health"]]) == (2, ["repeated_batch"])


def test_one_of_a_group_is_voided_by_a_replay_in_another_process(api, together, monkeypatch):
    api.register()
    together(*posts(api, map(sample, range(4))))
    monkeypatch.setattr(rebuild, "RESULTS_A_LOOK", 0.001)  # Every replay is then long.
    for number in 4, 2:
        ok(api.http.post(f"/experiments/test/batches/{number}/void", json={"reason": "Bots"}))
    assert_same_totals(api, [sample(0), sample(2)])


def test_one_body_s_decimal_mark_does_not_change_how_another_is_read(api, together):
    api.register()
    header = "unit,variant,value\n"
    together(*posts(api, [header + 'a,control,"1,5"\n', header + "b,treatment,1.200\n"]))
    (result,) = api.get()["results"]
    assert (result["control_mean"], result["mean"], api.get()["looks"]) == (1.5, 1.2, 1)


def test_a_cluster_cannot_enter_two_variants_through_batches_that_share_a_look(api, together):
    api.register(columns={"cluster": "store"})
    bodies = [
        f"unit,variant,value,store\n{row}\n"
        for row in ("a,control,1,x", "b,treatment,1,x", "c,treatment,1,y")
    ]
    assert [response.status_code for response in together(*posts(api, bodies))] == [201, 409, 201]


def parsed(api, frame, key=None, **delivery):
    """Parses a batch now, and returns the function that stores it later."""
    body = Body(frame.write_csv().encode(), "text/csv")
    submission = batch_service.Submission("observations", body, BatchParams(**delivery), key)
    waiting = batch_service.parse(api.service, OPERATOR, "test", [submission])
    return lambda: batch_service.store(api.service, OPERATOR, "test", waiting)[0]


def test_a_batch_that_was_parsed_before_a_change_of_design_is_read_under_the_new_one(api):
    api.register()
    store = parsed(api, rows(value=[[1, 9], [3, 9]]))
    ok(api.http.patch("/experiments/test", json={"metrics": [{"name": "value", "cap": 5}]}))
    assert store().new
    assert api.get()["results"][0]["mean"] == 4


def test_a_parsed_batch_is_checked_against_what_is_stored_when_its_turn_comes(api):
    api.register()
    api.send(sample(0))
    freed, taken = parsed(api, sample(0), on_repeat="skip"), parsed(api, sample(1))
    copy, late = parsed(api, sample(1), key="first"), parsed(api, sample(2))
    ok(api.http.post("/experiments/test/batches/1/void", json={"reason": "Bots"}))
    api.send(sample(1), key="first")
    assert (freed().batch.rows, taken().code) == (10, "unit_repeated")
    api.finalize()
    assert (copy().new, late().status) == (False, 409)


def test_an_error_that_one_batch_causes_in_the_look_does_not_fail_the_others(api, together, monkeypatch):
    def add(connection, experiment, added, with_rows):
        if any(each.batch.key == "breaks" for each in added):
            raise Conflict("this one breaks the commit")
        original(connection, experiment, added, with_rows)

    api.register()
    original = batch_store.add
    monkeypatch.setattr(batch_store, "add", add)
    calls = [partial(api.response, sample(n), key=key) for n, key in enumerate(["a", "breaks", "c"])]
    assert [response.status_code for response in together(*calls)] == [201, 409, 201]
    assert api.get()["units"] == 20


def test_a_stored_batch_is_acknowledged_even_if_the_steps_after_its_look_fail(api, monkeypatch):
    api.register()
    monkeypatch.setattr(batch_service, "finalize_if_settled", lambda *_: 1 / 0)
    assert ok(api.response(sample(0)), 201)["experiment"]["units"] == 10


def test_a_batch_that_did_not_fit_the_cache_of_units_is_still_searched(api):
    api.register()
    api.service.seen.capacity = 200  # A unit takes 12 bytes, so only the first and the last fit.
    for frame in sample(0), sample(1), sample(2)[:2]:
        api.send(frame)
    for number in range(3):
        refused(api.response(sample(number)[:1]), 409, "repeated")
