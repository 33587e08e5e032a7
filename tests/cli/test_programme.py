"""`import`, `report` and `readout`, and the client's side of them, against a real server."""

import csv
import io
import json
import uuid
from datetime import UTC, datetime

import polars as pl
import pytest

from alphaledger import Client
from testkit.api import design
from tests.cli.test_commands import run  # noqa: F401
from tests.programme.test_programme import arms, past


@pytest.fixture
def client(server):
    with Client(server.url, server.token) as client:
        yield client


@pytest.fixture
def ledger(client):
    return client.create_ledger(f"l-{uuid.uuid4().hex}").name


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_one_file_serves_audit_and_import(run, client, ledger, suffix):  # noqa: F811
    frame = pl.DataFrame(past(0.02, 30, p_value=0.2, started=datetime(2024, 5, 1, tzinfo=UTC).date()))
    getattr(frame, "write_excel" if suffix == "xlsx" else f"write_{suffix}")(f"past.{suffix}")
    assert run(f"audit past.{suffix}")[0] == 0
    line = f"import past.{suffix} --ledger {ledger}"
    assert run(line) == (0, "30 added, 0 corrected, 0 unchanged. Imported in all: 30.\n", "")
    assert json.loads(run(f"{line} --json")[1])["unchanged"] == 30
    assert client.programme.import_results(frame.to_pandas(), ledger).added == 0
    assert run(f"import --forget --ledger {ledger}")[0] == 0
    assert client.programme.report(ledger).imported == 0
    assert run("import")[0] == 2


def test_reports_and_readouts_are_the_services(run, client, ledger):  # noqa: F811
    client.register(design(ledger, ledger=ledger, team="ads"))
    client.summaries(ledger, arms(0.06))
    view = client.finalize(ledger)
    expected, day = view.results[0].expected.relative, view.finalized_at.date()
    assert run(f"readout {ledger}") == (0, client.readout(ledger), "")
    assert f"{expected:+.1%}" in client.readout(ledger)._repr_markdown_()
    assert "1 test ran, and 1 won" in run(f"report {ledger} --from {day} --to {day} --team ads --team x")[1]
    assert json.loads(run(f"report {ledger} --team x --from 2020-01-01 --json")[1])["from"].startswith("2020")
    assert client.programme.report(ledger, day, day, team="ads").tests.won == 1
    assert client.ledger(ledger).next_alpha_reason in run(f"ledger {ledger}")[1]
    (row,) = csv.DictReader(io.StringIO(run(f"export {ledger}")[1]))
    assert float(row["expected_lift"]) == expected
