"""A request that rests on an out-of-date reading is refused, and a preview refuses what its action would."""

import pytest

from testkit.api import NO_IDS, ok, refused, rows

BATCH = rows(value=[[0, 1, 2], [0, 1, 2]])
REVENUE = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}


def as_read(api, path="/experiments/test"):
    return {"If-Match": api.http.get(path).headers["ETag"]}


def patch(api, headers, **fields):
    return api.http.patch("/experiments/test", json=fields, headers=headers)


@pytest.mark.parametrize("draft", [False, True])
def test_a_patch_of_a_design_that_somebody_else_has_changed_says_who_did(api, draft):
    api.register(draft=draft)
    stale = as_read(api)
    ok(patch(api, stale | api.token("write", name="dana"), owner="Dana"))
    refused(patch(api, stale, owner="Eli"), 412, '"dana" changed it', "(owner)")
    assert api.get()["owner"] == "Dana"
    assert ok(patch(api, as_read(api), owner="Eli"))["owner"] == "Eli"


def test_new_data_does_not_make_a_patch_stale(api):
    api.analyse(BATCH, **NO_IDS)
    before = as_read(api)
    api.send(BATCH)
    assert as_read(api) != before
    assert ok(patch(api, before, owner="Dana"))["owner"] == "Dana"


def test_a_corrected_note_makes_a_patch_stale(api):
    api.register()
    api.finalize(note="First")
    stale = as_read(api)
    assert ok(patch(api, stale, note="Second", owner="Dana"))["note"] == "Second"
    ok(patch(api, stale := as_read(api), note="Third"))
    refused(patch(api, stale, note="Fourth"), 412, "(note)")


def test_the_second_of_two_edits_of_one_definition_is_refused(api):
    def put(headers, name="revenue", **fields):
        return api.http.put(f"/library/{name}", json=REVENUE | fields, headers=headers)

    ok(put({}), 201)
    stale = as_read(api, "/library/revenue")
    first = put(stale | api.token("write", name="dana"), window="14d")
    assert (ok(first)["by"], first.headers["ETag"]) == ("dana", '"2"')
    refused(put(stale, description="Gross"), 412, 'version 2 was stored by "dana"')
    assert ok(api.http.get("/library/revenue"))["version"] == 2
    refused(put(stale, name="absent"), 412, 'no "absent"')


def test_an_open_upload_refuses_a_finalize_and_its_preview_alike(api):
    api.analyse(BATCH, **NO_IDS)
    api.send(BATCH, upload="day", more=True)
    for path in "finalize/preview", "finalize":
        refused(api.http.post(f"/experiments/test/{path}"), 409, '"day" is still open')


@pytest.mark.storage
def test_a_preview_changes_nothing_even_under_an_idempotency_key(api):
    api.win()
    before = api.get(), api.ledger()
    preview = ok(api.http.post("/experiments/test/finalize/preview", headers={"Idempotency-Key": "look"}))
    assert (api.get(), api.ledger()) == before
    assert preview["decision"] == api.finalize()["decision"] == "win"
