"""Backups, the deletion of raw rows, and who may read the file."""

import os
import re
import shutil
import stat
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select

from alphaledger.context import now
from alphaledger.db.schema import batches, experiments
from alphaledger.server import retention
from alphaledger.server.app import create_app
from alphaledger.server.verification import verify
from testkit.api import Api, ok
from testkit.load import Load, assert_counted_once, batch, stored, until
from testkit.postgres import binaries
from testkit.server import Server
from tests.db.release import METRICS, answers, opened, send_sample

MANUAL = Path(__file__).parents[2] / "docs/reference/operations.md"


def run_from_manual(title, folder, **environment):
    """The commands that stand under this comment in the manual."""
    script = re.search(rf"^# {title}\n(.+?)\n(\n|```)", MANUAL.read_text(), re.M | re.S)[1]
    environment["PATH"] = os.pathsep.join([str(binaries() or ""), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | environment, check=True)


def test_a_backup_taken_under_load_restores_to_one_moment(database_url, tmp_path, request):
    kind = "SQLite" if database_url.startswith("sqlite") else "Postgres"
    if kind == "SQLite" and not shutil.which("sqlite3"):
        pytest.skip("the sqlite3 command is not installed")
    with Server(database_url) as server:
        Api(server.http).register()
        with Load(server) as load:
            load.advance()
            before = set(load.acknowledged)
            run_from_manual(f"Back up {kind}", tmp_path, DATABASE_URL=database_url)
            load.advance()
        server.process.kill()  # Leaves a write-ahead log, which the restore must not pick up.
    if kind == "Postgres":
        database_url = request.getfixturevalue("postgres").new_database()
    run_from_manual(f"Restore {kind}", tmp_path, DATABASE_URL=database_url)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir() if file.is_file()} == {0o600}
    with opened(database_url) as api:
        assert verify(api.service).differences == []
        assert before <= {int(each["key"]) for each in stored(api)} < set(load.acknowledged)
        for number in load.acknowledged:
            ok(api.response(batch(number), key=str(number)))
        assert_counted_once(api, load.acknowledged)


def test_the_sqlite_file_and_its_logs_are_private(tmp_path):
    umask = os.umask(0)
    try:
        with opened(f"sqlite:///{tmp_path}/a.db"):
            modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    finally:
        os.umask(umask)
    assert modes == dict.fromkeys(["a.db", "a.db-wal", "a.db-shm"], 0o600)


def raw_rows(service):
    query = select(experiments.c.id, batches.c.units, batches.c.data).join_from(batches, experiments)
    with service.database.read() as connection:
        return {(id, blob) for id, *blobs in connection.execute(query) for blob in blobs if blob}


def holders(service):
    return {id for id, _ in raw_rows(service)}


def fill(api):
    for id, count in ("running", 1), ("recent", 1), ("old", 20):
        api.register(id, metrics=METRICS)
        for number in range(1, count + 1):
            ok(send_sample(api, id, number))
    ok(api.http.post("/experiments/old/batches/3/void", json={"reason": "Its rows go too"}))
    for id, days in ("recent", 29), ("old", 31):
        api.finalize(id)
        with api.service.database.write() as connection:
            change = experiments.update().where(experiments.c.id == id)
            connection.execute(change.values(finalized_at=now() - timedelta(days=days)))


@pytest.mark.parametrize("settings", [{"raw_rows_days": 30}])
def test_raw_rows_go_after_their_days_and_everything_else_stays(api):
    fill(api)
    before = answers(api.http), api.get("/quantiles", "old")
    turns = iter([False, True])
    retention.sweep(api.service, lambda: next(turns))
    assert "old" in holders(api.service)
    retention.sweep(api.service)
    assert holders(api.service) == {"running", "recent"}
    assert (answers(api.http), api.get("/quantiles", "old")) == before
    assert ok(send_sample(api, "old", 1), 200)["batch"] == 1
    assert api.finalize("old", invalid="Found out later")["decision"] == "invalid"


def test_raw_rows_stay_by_default_and_a_server_with_the_setting_wipes_them_from_the_file(tmp_path):
    file = tmp_path / "a.db"
    with opened(f"sqlite:///{file}") as api:
        fill(api)
        retention.sweep(api.service)
        held = raw_rows(api.service)
    kept = b"".join(blob for id, blob in held if id != "old")
    traces = [blob[-100:-20] for id, blob in held if id == "old" and blob[-100:-20] not in kept]
    assert any(trace in file.read_bytes() for trace in traces)
    app = create_app(api.service.settings.model_copy(update={"raw_rows_days": 30}))
    with TestClient(app):
        until(lambda: holders(app.state.service) == {"running", "recent"})
    assert not any(trace in file.read_bytes() for trace in traces)
