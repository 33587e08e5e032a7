"""The report as one table, by team and quarter, whose figures agree in every form."""

import csv
import io
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from alphaledger.reporting.markdown import text
from testkit.api import ok, refused, rows, summaries

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
SALES = "=sales"


@pytest.fixture
def company(api, monkeypatch):
    def finish(id, time, data=None, end=None, metric="value", **fields):
        moment = datetime.fromisoformat(time).replace(tzinfo=UTC)
        monkeypatch.setattr("alphaledger.context.simulated_time", SimpleNamespace(get=lambda: moment))
        won = summaries((1000, 10, 1), (1000, 11 + len(id) / 100, 1), metric=metric)
        api.analyse(won if data is None else data, id, **{"metrics": [{"name": metric}]} | fields)
        api.finalize(id, **end or {})

    finish("unshipped", "2025-12-31T23:59:59", team=SALES, end={"shipped": None})
    tie = summaries((1000, 10, 1), (1000, 10, 1))
    finish("tie", "2026-01-01T00:00", tie, {"shipped": "treatment"}, team=SALES)
    for number in range(4):
        finish(f"web-{number}", "2026-02-01", team="web", metric=f"m{number}")
    times = np.random.default_rng(1).exponential(1, (2, 3000)) * [[1], [0.5]]
    slowest = {"name": "time", "type": "quantile", "quantile": 0.9, "better": "lower"}
    finish("faster", "2026-03-31T23:59", rows(time=times), team="web", metrics=[slowest])
    finish("holdout", "2026-03-31T23:59", metric="m0", holdout_of=["web-0"])
    return api


def test_the_table_the_readout_the_spreadsheet_and_the_ledger_agree(company):
    report = ok(company.http.get("/ledgers/default/report"))
    slide = report["slide"]
    cells = {row["label"]: row["cells"] for row in slide["rows"]}
    assert slide["columns"][:4] == ["Tests", "Wins", "Wins shipped", "Shipped without a win"]
    assert {label: row[:4] for label, row in cells.items()} == {
        "All": ["7", "6", "5", "1"],
        SALES: ["2", "1", "0", "1"],
        "web": ["5", "5", "5", "0"],
        "2025-Q4": ["1", "1", "0", "0"],
        "2026-Q1": ["6", "5", "5", "1"],
    }
    assert "m3: +" in cells["web"][-1]
    assert "time (lower is better): 1 launch of unknown size" in cells["web"][-1]
    assert company.ledger()["discoveries"] == report["tests"]["won"] + report["tests"]["holdouts_won"] == 7
    assert any("also counts 1 holdout, with 1 win" in note for note in slide["notes"])

    readout = company.http.get("/ledgers/default/readout").text
    for label, row in cells.items():
        assert f"| {' | '.join(map(text, [label, *row]))} |" in readout
    assert "| time (lower is better) | 1 |" in readout

    sheet = company.http.get("/ledgers/default/report/export").content.decode("utf-8-sig")
    lines = list(csv.DictReader(io.StringIO(sheet)))
    assert [line["Group"] for line in lines] == ["All", f"'{SALES}", "web", "2025-Q4", "2026-Q1"]
    assert [list(line.values())[1:6] for line in lines] == [row[:5] for row in cells.values()]
    assert cells["web"][6] == f"{float(lines[2]['m0: expected lift']):+.1%}"


def test_a_quarter_is_its_dates_in_utc(company):
    def report(**params):
        return company.http.get("/ledgers/default/report", params=params)

    assert ok(report(quarter="2026-Q1")) == ok(report(**{"from": "2026-01-01", "to": "2026-03-31"}))
    assert ok(report(quarter="2025-q4"))["tests"]["run"] == 1
    assert (
        ok(report(quarter="2025-Q4"))["slide"]["period"]
        == "Finalized from 2025-10-01 up to 2025-12-31 (UTC)."
    )
    refused(report(quarter="Q1"), 422, "2026-Q1")
    refused(report(quarter="2026-Q1", to="2026-02-01"), 422, "not both")
