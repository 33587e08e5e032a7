"""Databases written by earlier releases open whole, and go on working; also after a move to Postgres."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import psycopg
import pytest

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.cli import main
from alphaledger.server.verification import verify
from testkit.api import ok, refused
from testkit.people import SIGN_ON
from testkit.postgres import binaries
from tests.db.release import (
    ERASED,
    RELEASES,
    TRAIL,
    answers,
    conclude,
    further_answers,
    opened,
    send_sample,
    stopped_clock,
    with_refresher,
)
from tests.events.feed import event, exposure

FOLDERS = sorted(RELEASES.iterdir())


def assert_within(then, now, path=""):
    """A release may add fields, and nothing else."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_within(value, now[key], f"{path} {key}")
    elif isinstance(then, list):
        assert len(then) == len(now), path
        for place, pair in enumerate(zip(then, now, strict=True)):
            assert_within(*pair, f"{path}[{place}]")
    else:
        assert now == (pytest.approx(then, rel=1e-9) if isinstance(then, float) else then), path


def assert_events_go_on(api, time):
    with with_refresher(api) as feed:
        before, after = api.get(id="linked"), feed.refreshed("linked")
        assert_within(before["population"], after["population"])
        assert_within(before["results"][0]["estimate"], after["results"][0]["estimate"])
        assert not [row for kind in ("events", "links") for row in feed.stored(kind) if ERASED in row]
        # Copies of a stored event and of an erased one are both known again.
        copies = [event(unit, time=time, id=unit.replace("member", "after")) for unit in ("member-5", ERASED)]
        assert feed.events(copies) == {"stored": 0, "skipped": 2}
        feed.expose([exposure("newcomer", time=time)], "linked")
        assert feed.refreshed("linked")["units"] == before["units"] + 1
        ok(api.http.post("/experiments/paused/resume"))
        ok(api.http.post("/experiments/launched/rollback"))
        for id in "linked", "paused", "harmful":
            assert ok(feed.waited(f"/experiments/{id}/finalize"))["status"] == "finalized"


def assert_people_go_on(api, expiring, clock):
    owner = expiring["session"]
    refused(api.http.post("/experiments/review-requested/start", headers=owner), 409)
    ok(api.http.post("/experiments/review-approved/start", headers=owner))
    for headers in expiring.values():
        ok(api.http.get("/me", headers=headers))
    clock.time += timedelta(days=91)
    for headers in expiring.values():
        refused(api.http.get("/me", headers=headers), 401)


def assert_whole_and_working(database_url, file):
    said = json.loads(gzip.decompress(file.read_bytes()))
    expected, views = said["answers"], list(said["answers"]["/experiments"])
    running = [view for view in views if view["status"] == "running"]
    for view in views:
        if "headline" in view:  # An upgrade may word it anew, since it decides nothing.
            view["headline"] = {"badges": view["headline"]["badges"]}
    if said["analysis_version"] != ANALYSIS_VERSION:  # Those are analysed again; decisions never are.
        for view in running:
            del expected[f"/experiments/{view['id']}/history"]
            expected["/experiments"][views.index(view)] = {key: view[key] for key in ("id", "alpha", "units")}
    for ledger in expected["/ledgers"]:
        entries = expected[f"/ledgers/{ledger['name']}/entries"]
        ledger["weighted"] = any(entry["importance"] not in (None, 1) for entry in entries)
        if ledger["weighted"]:  # Its guarantee now says so.
            del ledger["guarantee"]
    time = datetime.fromisoformat(said["time"]) if "time" in said else None
    with stopped_clock(time) as clock, opened(database_url, **SIGN_ON) as api:
        found = answers(api.http)
        if "key" in said:
            found |= further_answers(api.http, said["key"])
            # Analysing again may add to the trail, but only at its end.
            del found[TRAIL]["items"][len(expected[TRAIL]["items"]) :]
        for path in filter(lambda path: path.endswith("/messages"), expected):
            # A gate that the new analysis has changed is announced, after the messages that were stored.
            stored = {message["id"] for message in expected[path]}
            new = {message["type"] for message in found[path] if message["id"] not in stored}
            assert new <= {"gate.changed", "outlook.changed", "health.flagged"}
            found[path] = [message for message in found[path] if message["id"] in stored]
        assert_within(expected, found)
        assert verify(api.service).differences == []
        for scope, headers in said["tokens"].items():
            ok(api.http.post("/experiments/lord-finalized/gate", headers=headers))
            assert api.http.get("/tokens", headers=headers).is_success == (scope == "admin")
        ok(send_sample(api, "mixture-running", 1), 200)
        refused(send_sample(api, "mixture-running", 1, key="again"), 409)
        ok(send_sample(api, "uploads", 5, upload="open"), 201)
        if "key" in said:
            assert_events_go_on(api, clock.time)
            assert_people_go_on(api, said["expiring"], clock)
        for view in filter(lambda view: view["feed"] != "events", running):
            if view["feed"] != "external":
                assert ok(send_sample(api, view["id"], 9), 201)["experiment"]["units"] >= max(
                    view["units"], 1
                )
            assert conclude(api, view["id"])["status"] == "finalized"
        # Every table that numbers its rows takes a new one.
        ok(api.http.post("/ledgers", json={"name": "new"}), 201)
        api.win("new", ledger="new")
        api.token("read")
        assert verify(api.service).differences == []


def unpacked(folder, tmp_path):
    file = tmp_path / "old data.db"
    file.write_bytes(gzip.decompress((folder / "sqlite.db.gz").read_bytes()))
    return file


def move(file, target):
    with patch.dict(os.environ, DATABASE_URL=target), pytest.raises(SystemExit) as stop:
        main(["move", str(file)])
    return stop.value.code


def tables(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    file = unpacked(FOLDERS[-1], tmp_path_factory.mktemp("upgraded"))
    with opened(f"sqlite:///{file}"):
        pass
    return file


@pytest.fixture
def file(upgraded, tmp_path):
    """A SQLite database at this release."""
    return Path(shutil.copy(upgraded, tmp_path))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_sqlite_database_of_an_earlier_release_opens_whole(folder, tmp_path):
    assert_whole_and_working(f"sqlite:///{unpacked(folder, tmp_path)}", folder / "sqlite.json.gz")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_postgres_database_of_an_earlier_release_opens_whole(folder, postgres):
    url = postgres.new_database()
    subprocess.run([binaries() / "pg_restore", "--no-owner", "-d", url, folder / "postgres.dump"], check=True)
    assert_whole_and_working(url, folder / "postgres.json.gz")


def test_a_move_carries_everything_and_leaves_the_file_alone(file, postgres, capsys):
    url, before = postgres.new_database(), file.read_bytes()
    assert move(file, url) == 0
    assert "No differences" in capsys.readouterr().out
    assert file.read_bytes() == before
    assert_whole_and_working(url, FOLDERS[-1] / "sqlite.json.gz")
    with psycopg.connect(url) as connection, pytest.raises(psycopg.Error, match="append-only"):
        connection.execute("DELETE FROM entries")


def test_a_move_refuses_a_target_that_holds_data(file, postgres, capsys):
    url = postgres.new_database()
    with opened(url) as api:
        api.register()
        before = answers(api.http)
        assert move(file, url) == 2
        assert "holds data already" in capsys.readouterr().err
        assert answers(api.http) == before


def test_a_move_refuses_a_file_that_is_in_use_absent_or_no_database(file, postgres, tmp_path, capsys):
    url = postgres.new_database()
    with opened(f"sqlite:///{file}"):
        assert move(file, url) == 2
    assert "stop its server first" in capsys.readouterr().err
    assert move(tmp_path / "absent.db", url) == 2
    assert "there is no database" in capsys.readouterr().err
    (tmp_path / "rows.csv").write_text("unit,variant\n" * 100)
    assert move(tmp_path / "rows.csv", url) == 2
    assert "not a database" in capsys.readouterr().err
    assert move(file, f"sqlite:///{tmp_path}/other.db") == 2
    assert "set DATABASE_URL" in capsys.readouterr().err
    assert not tables(url)


def test_a_move_that_fails_midway_leaves_the_target_empty(file, postgres):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("INSERT INTO tags VALUES (999999, 'of no experiment')")
    url = postgres.new_database()
    assert move(file, url) == 2
    assert not tables(url)


def test_a_move_reports_damage_that_the_file_had(file, postgres, capsys):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("DELETE FROM batches WHERE number = 2")
    assert move(file, postgres.new_database()) == 1
    assert "do not add up" in capsys.readouterr().out
