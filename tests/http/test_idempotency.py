"""Every write may be sent again under its Idempotency-Key."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select

from alphaledger.context import now, simulated_time
from alphaledger.db.schema import metadata
from alphaledger.errors import Unavailable
from alphaledger.http import idempotency
from alphaledger.server import retention
from testkit.api import design, ok, refused, rows

KEY = {"Idempotency-Key": "first"}
TOKEN = {"name": "ci", "scope": "read"}
HOOK = {"url": "http://127.0.0.1:9/never-called", "ledgers": ["spare"]}
# Doing these twice comes to the same as doing them once.
REPEATABLE = (
    "/experiments/{id}/refresh",
    "/experiments/{id}/preview",
    "/units/{id}",
    "/exclusions",
    "/closed-days",
)
pytestmark = pytest.mark.parametrize("settings", [{"webhooks_allow_private": True}])


def everything(api):
    with api.service.database.read() as connection:
        return {table.name: connection.execute(select(table)).all() for table in metadata.sorted_tables}


def writes(api):
    """By route: a path, a body, and another body."""
    api.analyse(rows(value=[[1, 2], [3, 4]]))
    ok(api.response(rows(9, value=[[1], [2]]), upload="open", more=True))
    ok(api.http.post("/ledgers", json={"name": "spare"}))
    token, hook = ok(api.http.post("/tokens", json=TOKEN)), ok(api.http.post("/webhooks", json=HOOK))
    return [
        ("POST", "/experiments", design("new"), design("other")),
        ("PATCH", "/experiments/test", {"owner": "Dana"}, {"owner": "Eli"}),
        ("DELETE", "/experiments/test/uploads/open", None, None),
        ("POST", "/experiments/test/phases", {"weights": [1, 2]}, {"weights": [1, 3]}),
        ("POST", "/experiments/test/batches/1/void", {"reason": "Staging"}, {"reason": "Bots"}),
        ("POST", "/experiments/test/finalize", {}, {"invalid": "Broken"}),
        ("POST", "/ledgers", {"name": "new"}, {"name": "other"}),
        ("PATCH", "/ledgers/spare", {"alpha": 0.1}, {"alpha": 0.2}),
        ("POST", "/tokens", TOKEN, TOKEN | {"scope": "admin"}),
        ("DELETE", f"/tokens/{token['id']}", None, None),
        ("POST", "/webhooks", HOOK, HOOK | {"format": "slack"}),
        ("DELETE", f"/webhooks/{hook['id']}", None, None),
    ]


def test_every_write_takes_a_key(api):
    for path, operations in ok(api.http.get("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            changes = method != "get" and operation.get("x-scope") in ("write", "admin")
            if operation.get("x-stores", changes) and path not in REPEATABLE:
                assert "Idempotency-Key" in [each["name"] for each in operation["parameters"]], (method, path)


def test_a_retry_gets_the_first_answer_and_another_body_is_refused(api):
    for method, path, body, other in writes(api):
        first = api.http.request(method, path, json=body, headers=KEY)
        ok(first)
        before = everything(api)
        again = api.http.request(method, path, json=body and dict(reversed(body.items())), headers=KEY)
        assert again.status_code == (200 if first.status_code == 201 else first.status_code), path
        assert (again.content, again.headers.get("Location")) == (
            first.content,
            first.headers.get("Location"),
        )
        assert again.headers["Idempotent-Replayed"] == "true"
        if other:
            refused(api.http.request(method, path, json=other, headers=KEY), 422, "Idempotency-Key")
        assert everything(api) == before


def test_a_write_whose_answer_is_not_kept_is_not_stored(api, monkeypatch):
    def lost(*_):
        raise Unavailable("lost")

    for method, path, body, _ in writes(api):
        before = everything(api)
        with monkeypatch.context() as patch:
            patch.setattr(idempotency, "add", lost)
            refused(api.http.request(method, path, json=body, headers=KEY), 503, "lost")
        assert everything(api) == before, path
        ok(api.http.request(method, path, json=body, headers=KEY))


def test_copies_that_come_at_once_are_carried_out_once(api):
    for method, path, body, _ in writes(api):
        with ThreadPoolExecutor(4) as pool:
            sent = [pool.submit(api.http.request, method, path, json=body, headers=KEY) for _ in range(4)]
        responses = [each.result() for each in sent]
        assert [ok(response) for response in responses] == [ok(responses[0])] * 4
        assert sum("Idempotent-Replayed" not in response.headers for response in responses) == 1, path
    assert len(api.get()["phases"]) == 2


def test_a_new_token_is_not_stored_in_clear_nor_shown_to_another_caller(api):
    issued = ok(api.http.post("/tokens", json=TOKEN, headers=KEY), 201)
    assert issued["token"] not in str(everything(api))
    assert ok(api.http.post("/tokens", json=TOKEN, headers=KEY | api.token("admin")), 201) != issued


def test_a_refusal_leaves_the_key_free(api):
    refused(api.http.post("/tokens", json=TOKEN | {"ledgers": ["none"]}, headers=KEY), 422, "none")
    ok(api.http.post("/tokens", json=TOKEN, headers=KEY), 201)


def test_an_answer_is_kept_for_a_day(api):
    ok(api.http.post("/tokens", json=TOKEN, headers=KEY), 201)
    for hours, status in (23, 200), (25, 201):
        present = simulated_time.set(now() + timedelta(hours=hours))
        retention.sweep(api.service)
        simulated_time.reset(present)
        ok(api.http.post("/tokens", json=TOKEN, headers=KEY), status)
