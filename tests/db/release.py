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
from unittest.mock import patch

import numpy as np
import polars as pl
from fastapi.testclient import TestClient

from alphaledger import __version__, context
from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.context import Service
from alphaledger.experiments.write.upgrade import analyse_outdated
from alphaledger.policies import POLICIES
from alphaledger.server.app import create_app
from alphaledger.server.retention import sweep
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from testkit.api import GUARDRAIL, NO_IDS, VARIANTS, Api, design, ok, refused, rows, summaries
from testkit.load import until
from testkit.people import SIGN_ON, bearer, person, session
from testkit.postgres import Postgres, binaries
from testkit.receiver import receiver
from testkit.server import TOKEN, Server
from tests.assignment.shop import Shop, users
from tests.events.feed import BOUGHT, DAY, HOUR, MINUTE, REVENUE, Clock, Feed, event, exposure

ERASED = "member-4"
TRAIL = "/audit?limit=1000"
RELEASES = Path(__file__).with_name("releases")
LEDGERS = {policy: {"policy": policy} for policy in POLICIES} | {
    "fsr": {"controls": "fsr"},
    "fcr": {"controls": "fcr"},
    "gamma": {"gamma": [0.3, 0.2, 0.1, 0.1, 0.1], "initial": 0.02},
    "lag": {"lag": 1},
    "weighted": {"weighted": True},
    "memory": {"memory": 0.9},
    "teams": {"teams": {"växt": 0.6, "search": 0.4}},
    "preset": {"preset": "small"},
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

    ok(api.http.put("/exclusions", json={"where": {"is_staff": True}, "units": ["staff-1"]}))
    ok(api.http.put("/closed-days", json={"days": ["2025-12-25"], "time_zone": "Europe/London"}))
    api.finalize(started("rows-deleted"))
    service = Service.of(Settings(database_url=database_url, raw_rows_days=0))
    sweep(service)
    service.database.close()
    for name, rules in LEDGERS.items():
        ok(post("/ledgers", json={"name": name} | rules))
    for status, kind in (204, "json"), (410, "slack"), (500, "json"):
        hook = ok(post("/webhooks", json={"url": f"{hooks}/{status}", "format": kind, "ledgers": ["lord"]}))
    ok(post(f"/webhooks/{hook['id']}/secret"))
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
    api.analyse(summaries((3000, 0, 1), (2000, 0, 1)), "overridden")
    reason = {"check": "sample_ratio_mismatch", "reason": "The flag really splits 60/40"}
    ok(post("/experiments/overridden/overrides", json=reason))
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


def fill_from_events(feed, clock):
    """Leave an events experiment running, with history, links, an exclusion, a refusal and an erasure."""
    began = clock.time
    metric = REVENUE | {"events": REVENUE["events"] | {"window": "1h", "cuped": "7d"}}
    feed.register("linked", metrics=[metric], segments=["country"], exclude={"is_bot": True})
    clock.time += 4 * HOUR
    exposures, orders, links = [], [], []
    for at in range(300):
        user, device, time = f"member-{at}", f"device-{at}", began + at * MINUTE / 5
        properties = {"country": ("FR", "DE", "SE")[at % 3], "is_bot": at == 7}
        exposures.append(exposure(device if at % 3 else user, VARIANTS[at % 2], time) | properties)
        orders.append(event(user, time=time - (1 + at % 6) * DAY, id=f"before-{at}", total=10 + at % 11))
        orders.append(event(user, time=time + 30 * MINUTE, id=f"after-{at}", total=10 + at % 11 + at % 4))
        linked = time + (MINUTE if at % 5 else -MINUTE)
        links.append(
            {"type": "identify", "timestamp": linked.isoformat(), "userId": user, "anonymousId": device}
        )
    feed.events(orders)
    feed.expose([*exposures, exposures[0] | {"unit": "staff-1"}], "linked")
    ok(feed.http.post("/v1/batch", json={"batch": links}))
    refused(feed.post("/experiments/linked/exposures", [exposure("lost", "misspelt", began)]), 422)
    feed.refreshed("linked")
    ok(feed.http.delete(f"/units/{ERASED}"))
    assert feed.refreshed("linked")["results"][0]["traffic_saved"]


def fill_with_assignment(feed, clock):
    """Leave one assigned experiment paused, one launched and one stopped for harm. Return the app's key."""
    shop = Shop(feed, clock)
    ramped = {
        "traffic": 0.3,
        "layer": "cart",
        "force": {"qa-1": "treatment"},
    }
    ramped["values"] = {"control": {"steps": 3}, "treatment": {"steps": 1}}
    for id, assignment, rate in ("paused", ramped, 0.5), ("launched", {}, 0.9), ("harmful", {}, 0.1):
        metric = BOUGHT | {"events": {"event": id, "window": "1m"}}
        shop.register(id, assignment, metrics=[metric], lateness="1m")
        clock.time += MINUTE
        seen = shop.sdk().tested(users(400), id)
        rates = {"control": 0.5, "treatment": rate}
        buyers = [unit for at, unit in enumerate(seen) if at % 10 < 10 * rates[seen[unit]]]
        feed.expose([exposure(unit, variant, clock.time) for unit, variant in seen.items()], id)
        feed.events([event(unit, id, clock.time, id=unit) for unit in buyers])
        clock.time += 3 * MINUTE
        feed.refreshed(id)
    ok(shop.patch("paused", traffic=0.6))
    ok(shop.post("pause", "paused"))
    assert ok(feed.waited("/experiments/launched/finalize"))["shipped"] == "treatment"
    assert feed.refreshed("harmful")["serving"]["stops"]
    return shop.key


def fill_with_people(api, clock):
    """Store people, a group and reviews. Return the credentials that expire, by name."""
    http = api.http
    ok(http.post("/ledgers", json={"name": "reviewed", "review": True}))
    ok(http.put("/groups/analysts", json={"scope": "write", "teams": ["growth"]}))
    owner, reviewer = person(api.service, "dana"), session(api.service, "eve", ["analysts"])
    person(api.service, "gone")
    ok(http.delete("/people/gone@shop.example"))
    assumptions = {"baseline": {"mean": 5, "variance": 4}, "effect": {"relative": 0.05}, "units_per_day": 500}
    for id in "review-requested", "review-approved", "review-started", "review-deleted":
        ok(http.post("/experiments", json=design(id, ledger="reviewed", draft=True), headers=owner))
        ok(http.put(f"/experiments/{id}/assumptions", json=assumptions, headers=owner))
    for id in "review-approved", "review-started":
        ok(http.post(f"/experiments/{id}/approve", headers=reviewer))
    ok(http.post("/experiments/review-started/start", headers=owner))
    ok(http.delete("/experiments/review-deleted", headers=owner))
    expires = (clock.time + 6 * HOUR).isoformat()
    own = ok(http.post("/me/tokens", json={"name": "laptop", "scope": "read"}, headers=owner))
    return {"session": owner, "own": bearer(own["token"]), "company": api.token("read", expires=expires)}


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


def further_answers(http, key):
    """By path, what the API tells of the things that came with release 0.3.0."""
    paths = ["/people", "/groups", "/exclusions", "/closed-days", "/events", f"/api/features/{key}"]
    paths += [TRAIL, "/ledgers/default/imports", "/experiments/linked/segments?by=country"]
    paths += [f"/experiments/{id}/review" for id in ("review-requested", "review-approved")]
    paths += [f"/experiments/{id}/assignment?unit=user-1" for id in ("paused", "launched", "harmful")]
    found = {path: ok(http.get(path)) for path in paths}
    assert not found[TRAIL]["next"]
    for answer in found.values():
        answer.pop("code", None)  # The lines to paste are not stored, and may change.
    return found


@contextmanager
def stopped_clock(time):
    """Stop the service's clock, since sessions, tokens and the results of an events feed all age."""
    with patch.object(context, "simulated_time", Clock(time)) as clock:
        yield clock


@contextmanager
def with_refresher(api):
    with tempfile.TemporaryDirectory() as folder:
        feed = Feed(api.http, api.service, Path(folder, "refresher"))
        with closing(feed.refresher):
            yield feed


@contextmanager
def opened(database_url, **settings):
    """Started, but without its courier: the stored webhooks name a port that is no longer ours."""
    app = create_app(Settings(database_url=database_url, admin_token=TOKEN, **settings))
    start(app.state.service)
    analyse_outdated(app.state.service)
    api = Api(TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}))
    api.service = app.state.service
    with closing(api.service.database):
        yield api


def written(database_url):
    with receiver() as hooks, Server(database_url, webhooks_allow_private=True) as server:
        tokens = fill(Api(server.http), hooks, database_url)
    said = {"analysis_version": ANALYSIS_VERSION, "tokens": tokens}
    with stopped_clock(context.now()) as clock:
        with opened(database_url, **SIGN_ON) as api, with_refresher(api) as feed:
            fill_from_events(feed, clock)
            said["key"] = fill_with_assignment(feed, clock)
            said["expiring"] = fill_with_people(api, clock)
            feed.refreshed("linked")
        with opened(database_url, **SIGN_ON) as api:
            said["answers"] = answers(api.http) | further_answers(api.http, said["key"])
        said["time"] = clock.time.isoformat()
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
