"""Library metrics with covariates, limits, segments and clusters give on events what they give on rows."""

import polars as pl
import pytest

from testkit.api import ok
from tests.events.feed import DAY
from tests.warehouse.shop import ESTIMATES, START
from tests.warehouse.test_slices import world

SPEND = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d", "cap": {"quantile": 0.99}}


@pytest.mark.parametrize(
    ("covariate", "design"),
    [(["age", "land", "member"], {"segments": ["land", "city"]}), (None, {"columns": {"cluster": "store"}})],
)
def test_events_give_what_rows_give(feed, clock, covariate, design):
    (tables, rows), clock.time = world(), START + 40 * DAY
    ok(feed.http.put("/library/spend", json=SPEND | {"covariate": covariate}))
    design = design | {
        "variants": ["a", "b"],
        "metrics": [{"use": "spend", "covariate": covariate}],
        "ledger": None,
    }
    feed.register(starts=START.isoformat(), **design)
    names = {"user": "unit", "at": "time"}
    feed.events(pl.DataFrame(tables["bills"]).rename(names).with_columns(event=pl.lit("order")).write_csv())
    feed.expose(pl.DataFrame(tables["people"]).rename(names | {"arm": "variant"}).write_csv())
    joined = feed.refreshed()
    feed.register("rows", feed="batches", **design)
    feed.send(pl.DataFrame(rows, infer_schema_length=None), "rows")
    posted = feed.get(id="rows")
    assert joined["metrics"][0]["cap"] == pytest.approx(posted["metrics"][0]["cap"])
    assert joined["metrics"][0]["cap"]["value"]
    pairs = [(joined["results"], posted["results"])]
    for by in design.get("segments", []):
        pairs.append([feed.get("/segments", id, by=by)["items"] for id in ("test", "rows")])
    for ours, theirs in (pair for lists in pairs for pair in zip(*lists, strict=True)):
        assert {name: ours[name] for name in ESTIMATES} == pytest.approx(
            {name: theirs[name] for name in ESTIMATES}
        )
