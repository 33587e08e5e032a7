"""What the service does in pieces once it is large gives what the whole would."""

import numpy as np
import polars as pl
import pytest
from sqlalchemy import event, select

from alphaledger.db import queries
from alphaledger.ingest import store as batch_store
from alphaledger.tables.reduce import rows as reduction
from alphaledger.tables.reduce.repeats import SeenUnits
from testkit.api import ok, refused, rows, summaries


def pages(api, path):
    found, cursor = [], {}
    while cursor.get("cursor", True):
        page = ok(api.http.get(path, params=cursor))
        found.append(page["items"])
        cursor = {"cursor": page["next"]}
    return found


def test_a_page_of_large_items_ends_early_and_loses_none(api, monkeypatch):
    for id in "abcde":
        api.register(id)
        api.send(summaries((100, 0, 1), (100, 0, 1)), "a")
    for path, sizes in ("/experiments", [2, 2, 1]), ("/experiments/a/history", [1] * 5):
        monkeypatch.undo()
        (whole,) = pages(api, path)
        one_view = len(api.http.get("/experiments/b").content)
        monkeypatch.setattr(queries, "PAGE_BYTES", 1.5 * one_view if path == "/experiments" else 1)
        parts = pages(api, path)
        assert [len(part) for part in parts] == sizes
        assert [item for part in parts for item in part] == whole


@pytest.mark.parametrize("cells", [1, 250, 10**6])
def test_metrics_reduced_together_keep_their_own_columns_and_rules(api, monkeypatch, cells):
    monkeypatch.setattr(reduction, "CELLS_AT_ONCE", cells)
    a, b, c = np.random.default_rng(0).uniform(1, 9, (3, 2, 50))
    c[:, :5] = np.nan
    metrics = {
        "a": ({}, a.mean(axis=1)),
        "ratio": ({"type": "ratio", "column": "a", "denominator": "b"}, a.sum(axis=1) / b.sum(axis=1)),
        "capped": ({"column": "b", "cap": 4}, np.minimum(b, 4).mean(axis=1)),
        "skipped": ({"column": "c", "missing": "skip"}, np.nanmean(c, axis=1)),
        "zeroed": ({"column": "c", "missing": "zero"}, np.nansum(c, axis=1) / 50),
        "inverse": ({"type": "ratio", "column": "b", "denominator": "a"}, b.sum(axis=1) / a.sum(axis=1)),
        "b": ({"bounds": [0, 10]}, b.mean(axis=1)),
    }
    declared = [{"name": name} | fields for name, (fields, _) in metrics.items()]
    results = api.analyse(rows(a=a, b=b, c=c).sample(fraction=1, shuffle=True, seed=0), metrics=declared)
    for result, (_, means) in zip(results, metrics.values(), strict=True):
        assert [result["control_mean"], result["mean"]] == pytest.approx(means)
    b[1, 6] = 11
    refused(api.response(rows(100, a=a, b=b, c=c)), 422, 'row 57, column "b"', '[0, 10] of metric "b"')


def test_a_process_that_saw_no_batch_finds_a_repeat_in_any_of_them(api, monkeypatch):
    monkeypatch.setattr(batch_store, "UNITS_AT_ONCE", 25)
    api.register()
    for first in range(0, 70, 10):
        api.send(rows(first, value=[[1] * 5, [2] * 5]))
    monkeypatch.setattr(api.service.seen, "get", lambda _: SeenUnits())
    for first in range(0, 70, 10):
        refused(api.response(rows(first, value=[[1]])), 409, f'"u{first}"')
    assert api.send(rows(70, value=[[1], [2]]))["units"] == 72


def test_a_file_that_repeats_many_batches_takes_a_few_queries(api):
    api.register()
    table, statements = rows(value=[range(100), range(100)]), []
    for part in table.iter_slices(4):
        api.send(part)
    event.listen(
        api.service.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2])
    )
    refused(api.response(table), 409, "200 units")
    assert sum("FROM batches" in statement for statement in statements) < 10
    receipt = ok(api.response(pl.concat([table, rows(200, value=[[1], [2]])]), on_repeat="skip"), 201)
    assert (receipt["rows"], receipt["skipped"]) == (2, 200)


def test_a_snapshot_s_rows_go_once_it_is_superseded_and_its_moments_stay(api):
    def holding_rows():
        with api.service.database.read() as connection:
            return sorted(
                connection.scalars(select(batch_store.c.number).where(batch_store.c.data.is_not(None)))
            )

    api.register(feed="snapshots")
    first = api.send(rows(value=[[1, 2], [3, 5]]), as_of="2026-01-01", phase=1)
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1]}))
    api.send(rows(50, value=[[1], [3]]), as_of="2026-01-02", phase=2)
    api.send(rows(value=[[1, 2, 3]]), as_of="2026-01-03", phase=1, upload="day", more=True)
    assert holding_rows() == [1, 2, 3]
    api.send(rows(3, value=[[], [3, 5, 9]]), as_of="2026-01-03", phase=1, upload="day")
    assert holding_rows() == [2, 3, 4]
    for number in 2, 4:
        view = ok(api.http.post(f"/experiments/test/batches/{number}/void", json={"reason": "Bots"}))
    assert (view["units"], view["results"][0]["mean"]) == (4, first["results"][0]["mean"])


def test_a_part_of_an_open_upload_leaves_the_view_and_state_unwritten(api):
    api.register()
    statements = []
    event.listen(
        api.service.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2])
    )
    api.send(rows(value=[[1], [2]]), upload="day", more=True)
    (update,) = (statement for statement in statements if statement.startswith("UPDATE experiments"))
    assert "view" not in update
    assert "state" not in update
