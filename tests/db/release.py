"""Write `releases/VERSION/`: each kind of database with one of everything, and what the API said of it.

Run `python -m tests.db.release` once for each release. Never write an old release's folder again.
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import tempfile
import zlib
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from fastapi.testclient import TestClient

from alphaledger import __version__
from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.context import Service
from alphaledger.experiments.write.upgrade import analyse_outdated
from alphaledger.policies import POLICIES
from alphaledger.server.app import create_app
from alphaledger.server.retention import sweep
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from testkit.api import GUARDRAIL, NO_IDS, Api, ok, rows, summaries
from testkit.load import until
from testkit.postgres import Postgres, binaries
from testkit.receiver import receiver
from testkit.server import TOKEN, Server

RELEASES = Path(__file__).with_name("releases")
LEDGERS = {policy: {"policy": policy} for policy in POLICIES} | {
    "fsr": {"controls": "fsr"},
    "fcr": {"controls": "fcr"},
    "gamma": {"gamma": [0.3, 0.2, 0.1, 0.1, 0.1], "initial": 0.02},
    "lag": {"lag": 1},
    "weighted": {"weighted": True},
    "memory": {"memory": 0.9},
    "teams": {"teams": {"växt": 0.6, "search": 0.4}},
}
METRICS = [
    {"name": "value", "covariate": "before", "cap": 9, "min_effect": {"relative": 0.01}},
    {"name": "bought", "type": "proportion", "missing": "zero"},
    {"name": "rate", "type": "ratio", "column": "value", "denominator": "visits"},
    {"name": "median", "column": "visits", "type": "quantile", "quantile": 0.5},
    GUARDRAIL | {"margin": {"absolute": 0.5}},
]
# Each is registered twice: to be left running, and to be finalized.
DESIGNS = {
    "mixture": {"metrics": METRICS, "tags": ["a", "ü"], "owner": "Dana", "description": "Two\nlines 🙂"},
    "planned": {"planned_units": 2000, "stake": 2, "importance": 2, "ledger": "weighted"},
    "spending": {"max_units": 5000},
    "exact": {"method": "exact", "metrics": [{"name": "value", "bounds": [0, 20]}]},
    "quantile": {"metrics": [{"name": "value", "type": "quantile", "quantile": 0.9}]},
    "rollout": {"metrics": [GUARDRAIL | {"margin": {"absolute": 0.5}}]},
    "rehearsal": {"ledger": None},
    "anonymous": NO_IDS,
    "snapshots": {"feed": "snapshots"},
    "dated": {"duration": "5d", "starts": "2025-12-31"},
    "dated-snapshots": {"feed": "snapshots", "duration": "2d", "starts": "2025-12-31"},
    "segments": {
        "segments": ["visits"],
        "metrics": [{"name": "value", "covariate": ["before", "bought"], "cap": {"quantile": 0.99}}],
    },
    "three": {"variants": ["control", "treatment", "other"], "weights": [1, 1, 1]},
}


def sample(number, variants=("control", "treatment"), size=120):
    """The same rows in every release, so that a batch can be sent again."""
    place = np.arange(size) + number
    arms = range(len(variants))
    columns = {"before": place % 5, "bought": place % 2, "visits": place % 3 + 1, "errors": place % 2}
    value = [place % 7 + 3 * arm for arm in arms]
    return rows(1000 * number, variants, value=value, **{k: [v] * len(arms) for k, v in columns.items()})


def send_sample(api, id, number, **options):
    view = api.get(id=id)
    if view["feed"] == "snapshots" or view.get("duration"):
        options["as_of"] = f"2026-01-{number:02}T00:00:00Z"
    options = {"key": f"sample-{number}", "phase": len(view["phases"])} | options
    # Those that are decided get values of their own, since the same rows win only once.
    shift = zlib.crc32(id.encode()) / 2**32 if id.endswith("-finalized") else 0
    body = sample(number, view["variants"])
    return api.response(body.with_columns(pl.col("value") + shift) if shift else body, id, **options)


def conclude(api, id):
    view = api.get(id=id)
    rules = api.ledger(view["ledger"] or "default")
    if view["feed"] == "external":
        return api.finalize(id, **({"e_value": 1e6} if "e_lond" in rules["policy"] else {"p_value": 1e-6}))
    return api.finalize(id, **({"report": True} if rules["controls"] == "fcr" else {}))


def fill(api, hooks, database_url):
    """Returns the tokens that it issued, by scope."""
    post = api.http.post

    def started(id, **fields):
        api.register(id, **fields)
        ok(send_sample(api, id, 1), 201)
        return id

    api.finalize(started("rows-deleted"))
    service = Service.of(Settings(database_url=database_url, raw_rows_days=0))
    sweep(service)
    service.database.close()
    for name, rules in LEDGERS.items():
        ok(post("/ledgers", json={"name": name} | rules))
    for status, kind in (204, "json"), (410, "slack"), (500, "json"):
        ok(post("/webhooks", json={"url": f"{hooks}/{status}", "format": kind, "ledgers": ["lord"]}))
    for name, rules in LEDGERS.items():
        team = {"team": "växt"} if "teams" in rules else {}
        conclude(api, started(f"{name}-finalized", ledger=name, **team))
        started(f"{name}-running", ledger=name, **team)
    for name, fields in DESIGNS.items():
        for end in "running", "finalized":
            ok(send_sample(api, started(f"{name}-{end}", **fields), 2), 201)
        conclude(api, f"{name}-finalized")
    for ledger in "default", "e_lond":
        conclude(api, api.external(f"external-{ledger}-finalized", ledger=ledger)["id"])
        api.external(f"external-{ledger}-running", ledger=ledger)

    api.register("empty")
    ok(post(f"/experiments/{started('phases', metrics=METRICS)}/phases", json={"weights": [1, 1.1]}))
    ok(send_sample(api, "phases", 2))
    for number, upload, more in (2, "whole", True), (3, "whole", False), (4, "open", True):
        ok(
            send_sample(
                api, started("uploads") if number == 2 else "uploads", number, upload=upload, more=more
            )
        )
    ok(send_sample(api, started("voided"), 2))
    ok(post("/experiments/voided/batches/2/void", json={"reason": "From staging"}))
    api.send(pl.concat([sample(1).head(3), sample(2)]), started("skipped"), on_repeat="skip")
    api.register("summaries")
    api.send(summaries((1000, 5, 4), (1000, 5.1, 4)), "summaries", until="2026-01-02T00:00:00Z")
    api.register("histogram", **DESIGNS["quantile"])
    buckets = [{"low": value, "high": value, "count": 100} for value in (-1, 0, 2.5)]
    arms = [
        {"variant": v, "metric": "value", "n": 300, "histogram": buckets} for v in ("control", "treatment")
    ]
    api.send(arms, "histogram")
    for id, arms in {
        "loss": [(1000, 1, 1), (1000, 0, 1)],
        "inconclusive": [(1000, 0, 1), (1000, 0, 1)],
        "mismatch": [(3000, 0, 1), (1000, 0, 1)],
    }.items():
        api.analyse(summaries(*arms), id)
        api.finalize(id)
    api.finalize(started("invalid"), invalid="Tracking was broken")
    api.finalize(started("withdrawn"))
    api.finalize("withdrawn", invalid="Found out later")

    fill_from_raw_data(api)

    def tried(hook):
        first = ok(api.http.get(f"/webhooks/{hook['id']}/messages"))["items"][-1]
        return first["error"] or first["status"] == "delivered"

    until(lambda: all(map(tried, ok(api.http.get("/webhooks"))["items"])))
    api.token("write", ledgers=["teams"])
    return {scope: api.token(scope) for scope in ("gate", "read", "write", "admin")}


def fill_from_raw_data(api):
    """The library, an events feed, a restatement, clusters, imports, and designs that changed."""
    post = api.http.post
    ok(
        api.http.put(
            "/library/spent", json={"event": "order", "value": "total", "aggregate": "sum", "window": "1d"}
        )
    )
    api.register("raw-events", feed="events", metrics=[{"use": "spent"}], starts="2026-01-01")
    units = [(f"u{at}", f"2026-01-01T{at % 24:02}:00:00Z", at) for at in range(200)]
    ok(
        post(
            "/events",
            json=[{"unit": u, "event": "order", "time": t, "id": u, "total": at % 7} for u, t, at in units],
        )
    )
    seen = [{"unit": u, "variant": ("control", "treatment")[at % 2], "time": t} for u, t, at in units]
    ok(post("/experiments/raw-events/exposures", json=seen))
    ok(post("/experiments/raw-events/refresh"))
    api.finalize("raw-events", note="Nothing came of it")

    api.register("restated")
    closed = summaries((1000, 5, 4), (1000, 5.1, 4))
    rows = closed + [row | {"open": True} for row in closed]
    body = {"as_of": "2026-01-02", "rows": rows, "metrics": {"value": {"definition": {"table": "orders"}}}}
    ok(post("/experiments/restated/restatements", json=body))
    api.finalize("restated")
    api.register("clusters", columns={"cluster": "store"})
    api.send(sample(1).with_columns(store=pl.col("variant") + pl.col("before").cast(pl.String)), "clusters")
    api.finalize("clusters")

    api.register("draft", draft=True, hypothesis="It helps", follows="restated")
    api.register("amended")
    ok(send_sample(api, "amended", 1))
    ok(api.http.patch("/experiments/amended", json={"metrics": [GUARDRAIL], "segments": ["visits"]}))
    ok(send_sample(api, "amended", 2))
    past = [
        {"id": f"p{at}", "estimate": at % 5 - 2, "standard_error": 2, "control_mean": 100} for at in range(30)
    ]
    ok(post("/ledgers/default/imports", json=past))
    api.register("learned")


def answers(http):
    """By path, everything that the API tells of what is stored."""
    found = {}

    def items(path):
        found[path] = ok(http.get(path, params={"limit": 500}))["items"]
        return found[path]

    for ledger in items("/ledgers"):
        items(f"/ledgers/{ledger['name']}/entries")
    for hook in items("/webhooks"):
        items(f"/webhooks/{hook['id']}/messages")
    for token in items("/tokens"):
        token.pop("last_used_at", None)  # Asking for it changes it.
    items("/library")
    for view in items("/experiments"):
        items(f"/experiments/{view['id']}/batches")
        items(f"/experiments/{view['id']}/history")
        items(f"/experiments/{view['id']}/log")
    return found


@contextmanager
def opened(database_url):
    """Started, but without its courier: the stored webhooks name a port that is no longer ours."""
    app = create_app(Settings(database_url=database_url, admin_token=TOKEN))
    start(app.state.service)
    analyse_outdated(app.state.service)
    api = Api(TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}))
    api.service = app.state.service
    with closing(api.service.database):
        yield api


def written(database_url):
    with receiver() as hooks, Server(database_url, webhooks_allow_private=True) as server:
        tokens = fill(Api(server.http), hooks, database_url)
    with opened(database_url) as api:
        said = {"analysis_version": ANALYSIS_VERSION, "tokens": tokens, "answers": answers(api.http)}
    return gzip.compress(json.dumps(said).encode())


def main():
    target = RELEASES / __version__
    if target.exists():
        raise SystemExit(f"{target} exists, and later releases are held to it")
    with tempfile.TemporaryDirectory() as scratch, Postgres() as cluster:
        folder, file = Path(scratch, "release"), Path(scratch, "a.db")
        folder.mkdir()
        (folder / "sqlite.json.gz").write_bytes(written(f"sqlite:///{file}"))
        with closing(sqlite3.connect(file)) as connection:
            connection.execute("VACUUM")
        (folder / "sqlite.db.gz").write_bytes(gzip.compress(file.read_bytes()))
        (folder / "postgres.json.gz").write_bytes(written(cluster.url()))
        dump = [binaries() / "pg_dump", "--format=custom", "--file", folder / "postgres.dump", cluster.url()]
        subprocess.run(dump, check=True)
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main()
