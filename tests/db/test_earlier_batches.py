"""Release 0.2.0 stored batches that came together with the last of them, and long columns as integers.

That release wrote the database here. Each of its experiments got `sample` 1 to 3 together, then 4 alone, and
then 5 and 6 together, each under its number as its key. "voided" then lost batch 3, "amended" got a second
metric, and two were finalized, of which "rows-deleted" went through retention.
"""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from alphaledger.experiments.store import rows as store_rows
from alphaledger.ingest import store as batch_store
from alphaledger.ingest.stored_rows import with_rows
from alphaledger.server.verification import verify
from testkit.api import ok, refused, rows
from tests.db.release import opened

NUMBERS = range(1, 7)


def sample(number, size=30):
    place = np.arange(size) + number
    return rows(100_000 * number, value=[(place % 7 * 1.25 + 0.01).round(2), (place % 5 * 2.1).round(2)])


@pytest.fixture
def old(tmp_path_factory):
    file = tmp_path_factory.mktemp("old") / "old.db"
    file.write_bytes(gzip.decompress(Path(__file__).with_name("batches-0.2.0.db.gz").read_bytes()))
    with closing(sqlite3.connect(file)) as connection:
        counts = "SELECT sum(length(tally) = 0), sum(instr(data, CAST('scale' AS BLOB)) > 0) FROM batches"
        assert connection.execute(counts).fetchone() == (16, 3)
    with opened(f"sqlite:///{file}") as api:
        yield api
        assert verify(api.service).differences == []


def assert_holds(view, numbers, size=30):
    sent, result = pl.concat(sample(number, size) for number in numbers), view["results"][0]
    means = [sent.filter(variant=variant)["value"].mean() for variant in ("control", "treatment")]
    assert view["units"] == sent.height
    assert [result["control_mean"], result["mean"]] == pytest.approx(means)


def test_each_batch_has_exactly_the_rows_that_were_sent(old):
    for id in "running", "finalized", "amended", "voided", "scaled", "rows-deleted":
        assert_whole(old, id)


def assert_whole(old, id):
    size, numbers = 5001 if id == "scaled" else 30, [n for n in NUMBERS if (id, n) != ("voided", 3)]
    with old.service.database.read() as connection:
        experiment = store_rows.head(connection, id).number
        stored = list(with_rows(connection, experiment, batch_store.live_batches(connection, experiment)))
    for number, batch in zip(numbers, stored, strict=True):
        if id == "rows-deleted":
            assert batch.rows is None
        else:
            columns = ["variant", "value"] if id == "scaled" else ["unit", "variant", "value"]
            assert batch.rows[columns].equals(sample(number, size)[columns])
    assert_holds(old.get(id=id), numbers, size)
    assert old.get(id=id)["looks"] == 3


def test_one_batch_of_an_earlier_group_can_be_voided_and_sent_again(old):
    refused(old.response(sample(2), "amended"), 409, "repeated")
    view = ok(old.http.post("/experiments/amended/batches/2/void", json={"reason": "Bots"}))
    assert_holds(view, [1, 3, 4, 5, 6])
    assert_holds(old.send(sample(2), "amended"), NUMBERS)
