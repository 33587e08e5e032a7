"""Release 0.1.0 counted some data differently, and stored less about an experiment.

That release wrote `analysis-0.1.0.db.gz`, with a running and a finalized experiment of two kinds. "snapshots"
got both of its metrics for 100 and 101 units, and then only the first for 200 and 201. "ratio" has a cap of
10, and each arm got the values 4, 8 and 40 over 1, 2 and 4 visits, 40 times.
"""

import gzip
from pathlib import Path

import pytest
from sqlalchemy import select

from alphaledger.db.schema import batches
from alphaledger.experiments import records
from alphaledger.people.access import OPERATOR
from alphaledger.server.verification import verify
from alphaledger.tables.reduce.rows import from_blob, to_blob
from testkit.api import ok
from tests.db.release import RELEASES, opened
from tests.db.test_releases import unpacked


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    file = tmp_path_factory.mktemp("old") / "old.db"
    file.write_bytes(gzip.decompress(Path(__file__).with_name("analysis-0.1.0.db.gz").read_bytes()))
    with opened(f"sqlite:///{file}") as api:
        yield api


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with opened(f"sqlite:///{unpacked(RELEASES / '0.1.0', tmp_path_factory.mktemp('release'))}") as api:
        yield api


def stored(api, id):
    with api.service.database.read() as connection:
        return records.load(connection, OPERATOR, id)


def test_what_was_converted_verifies(old):
    assert verify(old.service).differences == []


@pytest.mark.parametrize("id", ["snapshots-running", "snapshots-finalized"])
def test_each_metric_has_the_units_of_its_own_latest_snapshot(old, id):
    assert stored(old, id).state.totals.closed.units.tolist() == [[[200, 100], [201, 101]]]


def test_a_running_ratio_is_capped_by_todays_rule_and_a_decided_one_stands(old):
    running, decided = (old.get(id=f"ratio-{end}")["results"][0]["mean"] for end in ("running", "finalized"))
    assert decided == pytest.approx((4 + 8 + 10) / (1 + 2 + 4))
    assert running == pytest.approx((4 + 8 + 10) / (1 + 2 + 1))


def test_views_get_a_headline_and_a_start_and_a_void_counts_as_seen(release):
    for brief in True, False:
        for view in ok(release.http.get("/experiments", params={"limit": 1000, "brief": brief}))["items"]:
            assert view["headline"]["title"]
            assert view["started_at"] == view["created_at"]
    assert [stored(release, id).setup.seen for id in ("voided", "empty")] == ["counted", "nothing"]


def test_verify_finds_wrong_rows_in_an_experiment_that_was_decided_then(release):
    own = batches.c.experiment == stored(release, "lord-finalized").number
    with release.service.database.write() as connection:
        rows = from_blob(connection.scalar(select(batches.c.data).where(own)))
        damaged = to_blob(rows.with_columns(value=rows["value"] + 1))
        connection.execute(batches.update().where(own).values(data=damaged))
    assert verify(release.service).differences == [
        'experiment "lord-finalized": the rows of batch 1 do not give its stored moments'
    ]
