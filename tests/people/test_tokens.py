import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import select

from alphaledger.db.schema import tokens
from alphaledger.errors import Conflict
from alphaledger.people import store as token_store
from alphaledger.people.access import OPERATOR
from alphaledger.people.service import revoke
from testkit.api import design, ok, refused


@pytest.mark.parametrize("header", ["Bearer wrong", "Bearer", "Basic !!!", "Basic /w==", "Token x"])
def test_wrong_credentials_are_401_even_for_what_does_not_exist(api, header):
    response = api.http.get("/experiments/none", headers={"Authorization": header})
    refused(response, 401)
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_a_token_is_shown_once_stored_hashed_and_can_be_revoked(api):
    issued = ok(api.http.post("/tokens", json={"name": "ci", "scope": "read"}), 201)
    headers = {"Authorization": f"Bearer {issued['token']}"}
    with api.service.database.read() as connection:
        assert (
            issued["token"]
            not in str(connection.execute(select(tokens)).all()) + api.http.get("/tokens").text
        )
    ok(api.http.get("/ledgers", headers=headers))
    ok(api.http.delete(f"/tokens/{issued['id']}"), 204)
    refused(api.http.get("/ledgers", headers=headers), 401)
    refused(api.http.delete(f"/tokens/{issued['id']}"), 404)


def test_the_last_admin_token_stays(api):
    (admin,) = ok(api.http.get("/tokens"))["items"]
    refused(api.http.delete(f"/tokens/{admin['id']}"), 409, "last admin")
    ok(api.http.get("/tokens"))


def test_a_token_tied_to_a_ledger_reaches_nothing_else(api):
    ok(api.http.post("/ledgers", json={"name": "own"}))
    api.win()
    api.register("rehearsal", ledger=None)
    refused(api.http.post("/tokens", json={"name": "x", "scope": "read", "ledgers": ["none"]}), 422, "none")
    api.http.headers.update(api.token("admin", ledgers=["own"]))
    api.register("mine", ledger="own")
    assert [item["id"] for item in ok(api.http.get("/experiments"))["items"]] == ["mine"]
    assert [item["name"] for item in ok(api.http.get("/ledgers"))["items"]] == ["own"]
    paths = "", "/gate", "/history", "/batches", "/allocation", "/quantiles"
    calls = [("GET", path, None) for path in paths] + [
        ("PATCH", "", {"owner": "Dana"}),
        ("POST", "/finalize", {}),
        ("POST", "/summaries", []),
        ("POST", "/phases", {"weights": [1, 2]}),
        ("POST", "/batches/1/void", {"reason": "Bots"}),
        ("DELETE", "/uploads/open", None),
    ]
    for id in "test", "rehearsal", "none":
        for method, path, body in calls:
            response = api.http.request(method, f"/experiments/{id}{path}", json=body)
            refused(response, 404)
            assert response.json()["detail"] == f'there is no experiment "{id}"'
    for path in "/ledgers/default", "/ledgers/none", "/ledgers/default/entries", "/tokens", "/webhooks":
        refused(api.http.get(path), 403)
    for path, body in [
        ("/experiments", design("other")),
        ("/tokens", {"name": "wider", "scope": "admin"}),
        ("/ledgers", {"name": "another"}),
    ]:
        refused(api.http.post(path, json=body), 403)
    refused(api.http.post("/experiments", json=design(ledger="own")), 409, "is taken")


@pytest.mark.storage
def test_two_admins_revoked_at_once_leave_one(api, monkeypatch):
    api.token("admin")
    ids = [each["id"] for each in ok(api.http.get("/tokens"))["items"]]
    both_have_looked, any_admin = threading.Barrier(2, timeout=0.5), token_store.any_admin

    def look_together(connection):
        found = any_admin(connection)
        with suppress(threading.BrokenBarrierError):
            both_have_looked.wait()
        return found

    monkeypatch.setattr(token_store, "any_admin", look_together)
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(revoke, api.service, OPERATOR, id) for id in ids]
    assert {type(call.exception()) for call in calls} == {type(None), Conflict}
