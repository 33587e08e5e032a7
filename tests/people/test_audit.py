"""The audit trail."""

import csv
import io
import json

import pytest
from sqlalchemy import exc, text

from alphaledger.audit import store, trail
from alphaledger.ingest import service as batch_service
from alphaledger.ingest.preparation import Submission
from alphaledger.people.access import OPERATOR, Caller
from alphaledger.schemas.data import BatchParams
from alphaledger.tables.body import Body
from testkit.api import ok, refused, rows, summaries
from testkit.people import SIGN_ON, person

DANA = "dana@shop.example"
DEFINITION = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}


def entries(api, **filters):
    return ok(api.http.get("/audit", params=filters))["items"]


@pytest.mark.storage
def test_a_deleted_drafts_entries_stay_but_are_no_part_of_a_namesakes_log(api):
    api.register(draft=True, hypothesis="First")
    ok(api.http.delete("/experiments/test", headers=person(api.service, "dana")))
    api.win()
    api.finalize()
    found = entries(api, subject="experiments/test")
    assert [each["action"] for each in found] == ["register", "delete", "register", "batch", "finalize"]
    assert entries(api, subject="test") == found
    assert (found[1]["by"], found[1]["person"], found[1]["before"]["hypothesis"]) == (DANA, True, "First")
    assert (found[3]["by"], found[3]["token"], found[3]["after"]["batch"]) == ("admin", "configured", 1)
    shown = [{name: found[at][name] for name in ("at", "by", "action", "before", "after")} for at in (2, 4)]
    assert api.get("/log")["items"] == [{"number": 1} | shown[0], {"number": 2} | shown[1]]
    for statement in "UPDATE audit SET action = 'amend'", "DELETE FROM audit":
        with pytest.raises(exc.DBAPIError, match="append-only"), api.service.database.write() as connection:
            connection.execute(text(statement))


@pytest.mark.storage
def test_it_can_be_filtered_and_exported(api, clock):
    clock.time = clock.time.replace(year=2040, month=1, day=1)
    dana = person(api.service, "dana", "admin")
    ok(api.http.put("/library/revenue", json=DEFINITION, headers=dana))
    ok(api.http.put("/library/revenue", json=DEFINITION | {"window": "3d"}, headers=dana))
    clock.time = clock.time.replace(year=2041)
    formula = api.token("admin", name="=1+1, “Zoë”")
    ok(api.http.patch("/ledgers/default", json={"alpha": 0.1}, headers=formula))
    [change] = entries(api, by=DANA, subject="library", action="amend")
    assert (change["before"], change["after"]) == (
        {"version": 1, "window": "7d"},
        {"version": 2, "window": "3d"},
    )
    assert [each["subject"].split("/")[0] for each in entries(api, since="2041-01-01")] == [
        "tokens",
        "ledgers",
    ]
    assert len(entries(api, since="2040-01-01", until="2041-01-01")) == 4
    assert entries(api, newest_first=True, limit=1)[0]["after"] == {"alpha": 0.1}
    with api.service.database.write() as connection:
        trail.record_all(connection, OPERATOR, "units", [trail.LogLine("erase", {}, {})] * 1000)
    lines = list(
        csv.DictReader(
            io.StringIO(api.http.get("/audit/export?since=2041-01-01").content.decode("utf-8-sig"))
        )
    )
    assert (len(lines), lines[1]["by"], json.loads(lines[1]["before"])) == (
        1002,
        "'=1+1, “Zoë”",
        {"alpha": 0.05},
    )


@pytest.mark.parametrize("settings", [SIGN_ON | {"webhooks_allow_private": True, "refresh_events": False}])
def test_it_holds_no_secret_and_no_units_id(api):
    dana = person(api.service, "dana", "admin")
    token = ok(api.http.post("/me/tokens", json={"name": "cli", "scope": "read"}, headers=dana))
    hook = ok(
        api.http.post("/webhooks", json={"url": "http://127.0.0.1:9/secret-path", "ledgers": ["default"]})
    )
    exclude = {"any_of": [{"buyer": "u-41"}, {"userId": {"not": ["u-42"]}}, {"country": "FR"}]}
    api.register(columns={"unit": "buyer"}, exclude=exclude)
    ok(api.http.put("/exclusions", json={"units": ["u-43"], "where": {"email": "u-44"}}))
    ok(api.http.delete("/units/u-45"))
    whole = api.http.get("/audit/export").text
    assert all(word in whole for word in ("FR", "erase", "exclusions", token["id"], hook["id"]))
    secrets = token["token"], hook["secret"], "secret-path", dana["Authorization"][7:], "admin-token", "u-4"
    assert [each for each in secrets if each in whole] == []


@pytest.mark.storage
def test_a_write_whose_entry_fails_is_not_stored(api, monkeypatch):
    api.register()

    def fail(*_):
        raise exc.OperationalError("", {}, Exception("the disk is full"))

    with monkeypatch.context() as patch:
        patch.setattr(store, "add", fail)
        refused(api.http.post("/tokens", json={"name": "x", "scope": "read"}), 503)
        refused(api.http.put("/closed-days", json={"weekdays": ["sunday"]}), 503)
        refused(api.response(summaries((10, 0, 1), (10, 1, 1))), 503)
    assert (len(ok(api.http.get("/tokens"))["items"]), api.get()["units"]) == (1, 0)
    assert ok(api.http.get("/closed-days"))["weekdays"] == []


def test_a_write_that_describes_nothing_is_recorded_by_its_route(api, monkeypatch):
    record = trail.record
    monkeypatch.setattr(trail, "record", lambda *given: given[3] == "request" and record(*given))
    ok(api.http.patch("/ledgers/default", json={"alpha": 0.1}))
    [entry] = entries(api, action="request")
    assert (entry["subject"], entry["after"]) == ("ledgers/default", {"route": "PATCH /ledgers/{name}"})


def test_a_group_of_batches_names_each_sender_in_one_statement(api, monkeypatch):
    api.register()
    statements, add = [], store.add
    monkeypatch.setattr(store, "add", lambda *given: (statements.append(given), add(*given)))
    bodies = [Body(rows(10 * at, value=[[0, 1], [1, 2]]).write_csv().encode(), "text/csv") for at in range(3)]
    sent = [
        Submission("observations", body, BatchParams(), sender=Caller(name, "write"))
        for name, body in zip("abc", bodies, strict=True)
    ]
    batch_service.store(
        api.service, OPERATOR, "test", batch_service.parse(api.service, OPERATOR, "test", sent)
    )
    assert ([each["by"] for each in api.get("/batches")["items"]], len(statements)) == (["a", "b", "c"], 1)


def test_if_match_any_does_not_create_a_definition(api):
    any_version = {"If-Match": "*"}
    refused(api.http.put("/library/revenue", json=DEFINITION, headers=any_version), 412, "revenue")
    ok(api.http.put("/library/revenue", json=DEFINITION), 201)
    replaced = ok(api.http.put("/library/revenue", json=DEFINITION | {"window": "3d"}, headers=any_version))
    assert (replaced["version"], replaced["by"]) == (2, "admin")
