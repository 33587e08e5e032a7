"""Asking what a file or a finalize would do, which stores nothing."""

import gzip
import io

import polars as pl

from testkit.api import ok, refused
from tests.dashboard.kinds import KINDS, TIE, WIN, make

METRICS = [{"name": "bought", "type": "proportion"}, {"name": "value"}]
CLEAN = "Unit;variant;bought;value;city\nu1;control;0;1,5;Köln\nu2;treatment;yes;2;Bonn\nu3;control;1;3;\n"


def preview(api, content, name="rows.csv", headers=None, **params):
    return api.http.post(
        "/experiments/test/preview", content=content, headers=headers, params=params | {"name": name}
    )


def test_a_clean_file_shows_its_columns_and_stores_nothing(api):
    api.register(metrics=METRICS)
    found = ok(preview(api, CLEAN))
    assert (found["kind"], found["media_type"], found["rows"]) == ("observations", "text/csv", 3)
    assert (found["errors"], found["variants"]) == ([], {"control": 2, "treatment": 1})
    used = {column["name"]: bool(column["use"]) for column in found["columns"]}
    assert used == {"unit": True, "variant": True, "bought": True, "value": True, "city": False}
    assert found["columns"][-1]["examples"] == ["Köln", "Bonn", None]
    assert ok(preview(api, gzip.compress(CLEAN.encode()), "A.CSV.gz", {"Content-Encoding": "gzip"})) == found
    assert api.get()["units"] == 0


def test_errors_are_listed_by_row_and_hold_the_one_that_a_batch_gets(api):
    api.register(metrics=METRICS)
    lines = [f"u{number},control,0,1" for number in range(30_000)]
    lines[1], lines[4], lines[6], lines[25_000] = (
        "a,control,2,1",
        "b,Treated,0,1",
        "c,control,0,",
        "d,control,0,n/a",
    )
    text = "\n".join(["unit,variant,bought,value", *lines])
    errors = ok(preview(api, text))["errors"]
    places = [
        'row 2, column "bought"',
        'row 5, column "variant"',
        'row 7, column "value"',
        'row 25001, column "value"',
    ]
    assert [error.partition(": ")[0] for error in errors] == places
    assert api.response(text).json()["detail"] in errors


def test_a_column_that_is_wrong_throughout_gives_a_short_list(api):
    api.register()
    text = "unit,variant,value\n" + "".join(f"u{number},control,x\n" for number in range(5000))
    assert len(ok(preview(api, text))["errors"]) == 20


def test_a_file_that_the_service_refuses_has_that_error(api):
    api.register()
    for text in "unit,variant\nu1,control\n", "a,b\n1,2\n", "unit,variant,value\n", " ", "\0\1":
        assert ok(preview(api, text))["errors"][0] == api.response(text).json()["detail"]


def test_units_that_were_sent_before_are_refused_as_in_a_batch(api):
    api.register(metrics=METRICS)
    api.send(CLEAN)
    again = CLEAN + "u4;treatment;1;3;\n"
    assert ok(preview(api, again))["errors"] == [api.response(again).json()["detail"]]
    assert ok(preview(api, again, on_repeat="skip"))["errors"] == []
    assert (api.get()["units"], len(api.get("/batches")["items"])) == (3, 1)


def test_a_file_for_an_events_feed_holds_exposures(api):
    api.register(feed="events", metrics=[{"name": "orders", "events": {"event": "order", "window": "1d"}}])
    found = ok(
        preview(api, "unit,variant,time\nu1,control,2024-03-01\nu2,other,2024-03-01\nu3,control,soon\n")
    )
    assert found["kind"] == "exposures"
    assert [error.partition(":")[0] for error in found["errors"]] == [
        'row 2, column "variant"',
        'row 3, column "time"',
    ]


def test_totals_and_typed_formats_are_recognized(api):
    api.register()
    totals = ok(preview(api, pl.DataFrame(TIE).write_csv()))
    assert (totals["kind"], totals["errors"]) == ("summaries", [])
    file = io.BytesIO()
    pl.DataFrame({"unit": [7], "variant": ["control"], "value": [1.234], "tags": [["a"]]}).write_parquet(file)
    typed = ok(preview(api, file.getvalue(), "rows.parquet"))
    assert (typed["kind"], typed["errors"]) == ("observations", [])
    refused(preview(api, "x", "slides.pdf"), 415, ".csv")
    refused(preview(api, CLEAN, headers=api.token("read")), 403, "write")


def test_a_preview_of_finalizing_is_what_is_then_recorded(api, subtests):
    for id, kind in KINDS.items():
        given = dict(kind.given)
        end = given.pop("end", {"p_value": 0.5} if "feed" in given else {})
        make(api, id, kind._replace(given=given))
        with subtests.test(id):
            shown = ok(api.http.post(f"/experiments/{id}/finalize/preview", json=end))
            before = api.http.get(f"/experiments/{id}")
            assert (before.json()["status"], before.headers["etag"]) == ("running", shown["etag"])
            view = api.finalize(id, **end)
            assert (shown["decision"], shown["headline"]) == (view["decision"], view["headline"])
            counts = "counts a discovery" in " ".join(shown["consequences"])
            assert counts == bool(api.ledger(id)["discoveries"])


def test_ending_early_is_pointed_out(api):
    api.analyse(TIE)
    assert "keep it running" in ok(api.http.post("/experiments/test/finalize/preview"))["consequences"][0]
    api.analyse(WIN, "won")
    api.finalize("won")
    refused(api.http.post("/experiments/won/finalize/preview"), 409, "finalized")
