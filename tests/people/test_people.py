"""People's rights, their sessions and their own tokens."""

from datetime import timedelta

import pytest
from pydantic import ValidationError
from sqlalchemy import select

from alphaledger.db.schema import tokens
from alphaledger.errors import Forbidden
from alphaledger.people.service import save_uses
from alphaledger.settings import Settings
from testkit.api import ok, refused
from testkit.people import SIGN_ON, bearer, person, session

DANA = "dana@shop.example"


def rights(api, headers):
    me = ok(api.http.get("/me", headers=headers))
    return me["scope"], me["ledgers"]


def own_token(api, headers, scope="write", **fields):
    return api.http.post("/me/tokens", json={"name": "cli", "scope": scope} | fields, headers=headers)


@pytest.mark.storage
def test_rights_come_from_groups_or_an_admin_and_apply_at_once(api):
    ok(api.http.post("/ledgers", json={"name": "growth"}))
    with pytest.raises(Forbidden, match="no access yet"):
        session(api.service, "dana", ["/eng/growth", "staff"])
    assert [(each["name"], each["scope"]) for each in ok(api.http.get("/people"))["items"]] == [(DANA, None)]
    ok(api.http.put("/groups/staff", json={"scope": "read"}))
    dana = session(api.service, "dana", ["/eng/growth", "staff"])
    assert rights(api, dana) == ("read", None)
    # Reading everywhere and writing on one ledger do not add up to writing everywhere.
    ok(
        api.http.put(
            "/groups/%2Feng%2Fgrowth", json={"scope": "write", "ledgers": ["growth"], "teams": ["g"]}
        )
    )
    assert rights(api, dana) == ("write", ["growth"])
    assert ok(api.http.get("/me", headers=dana))["teams"] == ["/eng/growth", "g", "staff"]
    ok(api.http.put("/people/Dana@Shop.example", json={"scope": "read", "ledgers": ["default"]}))
    assert rights(api, dana) == ("read", ["default"])
    ok(api.http.put(f"/people/{DANA}", json={}))
    assert rights(api, dana) == ("write", ["growth"])
    session(api.service, "dana", ["staff"])
    assert rights(api, dana) == ("read", None)
    ok(api.http.delete("/groups/staff"), 204)
    refused(api.http.get("/me", headers=dana), 401, "no longer")
    refused(api.http.put("/groups/x", json={"scope": "read", "ledgers": ["none"]}), 422, "none")
    refused(api.http.put("/people/Dana", json={"scope": "read"}), 404, "email")


def test_a_person_is_an_issuer_and_a_subject_and_only_a_verified_email_counts(api):
    ok(api.http.put(f"/people/{DANA}", json={"scope": "admin"}))
    with pytest.raises(Forbidden):
        session(api.service, "dana", subject="unverified", verified_email=None, full_name=DANA)
    assert rights(api, session(api.service, "dana", verified_email="DANA@shop.example")) == ("admin", None)
    for other in {"subject": "her successor"}, {"issuer": "http://127.0.0.1:9/other"}:
        with pytest.raises(Forbidden):
            session(api.service, "dana", **other)
    renamed = session(api.service, "dana", verified_email="dana.new@shop.example")
    assert ok(api.http.get("/me", headers=renamed))["name"] == DANA


def test_a_token_of_ones_own_never_has_more_than_its_owner(api):
    ok(api.http.post("/ledgers", json={"name": "growth"}))
    dana = person(api.service, "dana", ledgers=["default", "growth"])
    refused(own_token(api, dana, "admin"), 403, '"write"')
    refused(own_token(api, dana, ledgers=["other"]), 403, "limited")
    refused(own_token(api, None), 409, "company")
    refused(own_token(api, dana, "events"), 422, "the company's")
    issued = ok(own_token(api, dana), 201)
    cli = bearer(issued["token"])
    assert (issued["owner"], rights(api, cli)) == (DANA, ("write", ["default", "growth"]))
    refused(own_token(api, cli, expires="2999-01-01"), 422, "outlast")
    assert ok(own_token(api, cli))["expires"] == issued["expires"]
    narrow = bearer(ok(own_token(api, dana, "read", ledgers=["default"]))["token"])
    refused(own_token(api, narrow, "write"), 403)
    ok(api.http.put(f"/people/{DANA}", json={"scope": "admin"}))
    assert rights(api, cli) == ("write", ["default", "growth"])
    ok(api.http.put(f"/people/{DANA}", json={"scope": "read", "ledgers": ["growth"]}))
    assert rights(api, cli) == ("read", ["growth"])
    refused(api.http.get("/ledgers", headers=narrow), 401)
    eve = person(api.service, "eve")
    assert ok(api.http.get("/me/tokens", headers=eve))["items"] == []
    refused(api.http.delete(f"/me/tokens/{issued['id']}", headers=eve), 404)
    ok(api.http.delete(f"/me/tokens/{issued['id']}", headers=dana), 204)
    refused(api.http.get("/me", headers=cli), 401)


def test_removing_a_person_stops_their_tokens_but_not_the_companys(api):
    ok(api.http.put("/groups/admins", json={"scope": "admin"}))
    dana = session(api.service, "dana", ["admins"])
    cli = bearer(ok(own_token(api, dana, "admin"))["token"])
    pipeline = bearer(
        ok(api.http.post("/tokens", json={"name": "ci", "scope": "read"}, headers=dana))["token"]
    )
    refused(api.http.delete("/tokens/configured", headers=dana), 409, "last admin")
    ok(api.http.delete(f"/people/{DANA}"), 204)
    with pytest.raises(Forbidden):
        session(api.service, "dana", ["admins"])
    ok(api.http.put(f"/people/{DANA}", json={}))
    for headers in dana, cli:
        refused(api.http.get("/me", headers=headers), 401)
    assert rights(api, pipeline) == ("read", None)
    assert rights(api, session(api.service, "dana", ["admins"])) == ("admin", None)


@pytest.mark.storage
def test_tokens_and_sessions_expire_and_show_their_last_use(api, clock):
    api.register()
    start, dana = clock.time, person(api.service, "dana")
    refused(
        api.http.post("/tokens", json={"name": "x", "scope": "gate", "expires": "2001-01-01"}), 422, "future"
    )
    gate = api.token("gate", expires=(start + timedelta(days=1)).isoformat())
    cli = bearer(ok(own_token(api, dana))["token"])

    def last_uses():
        return {each["name"]: each["last_used_at"] for each in ok(api.http.get("/tokens"))["items"]}

    assert (last_uses()["gate"], set(last_uses())) == (None, {"admin", "gate", "cli"})
    clock.time = start + timedelta(hours=13)
    ok(api.http.get("/experiments/test/gate", headers=gate))
    refused(api.http.get("/experiments/test", headers=dana), 401, "session expired")
    shown = last_uses()["gate"]
    save_uses(api.service)
    with api.service.database.read() as connection:
        assert connection.scalar(select(tokens.c.last_used_at).where(tokens.c.name == "gate")) == clock.time
    assert shown == last_uses()["gate"] is not None
    clock.time = start + timedelta(days=89)
    refused(api.http.get("/experiments/test/gate", headers=gate), 401, "token expired")
    ok(api.http.get("/me", headers=cli))
    save_uses(api.service)
    refused(api.http.get("/me", headers=dana), 401, "unknown")
    clock.time = start + timedelta(days=91)
    refused(api.http.get("/me", headers=cli), 401, "expired")


def test_signing_out_ends_only_that_session(api):
    first, second = person(api.service, "dana"), session(api.service, "dana")
    ok(api.http.delete("/session", headers=first), 204)
    refused(api.http.get("/me", headers=first), 401)
    ok(api.http.get("/me", headers=second))
    refused(api.http.delete("/session"), 409, "not a session")


@pytest.mark.parametrize("settings", [{}])
def test_without_a_provider_there_is_no_sign_on(api):
    assert ok(api.http.get("/sign-in")) == {"enabled": False}
    refused(api.http.post("/sign-in"), 409, "not set up")
    with pytest.raises(ValidationError, match="also needs ALPHALEDGER_PUBLIC_URL"):
        Settings(**SIGN_ON | {"public_url": None})
