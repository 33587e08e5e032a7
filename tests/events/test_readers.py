"""Every reader and subscriber is told the same about an experiment, whatever state it is in."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import select

from alphaledger.db.schema import experiments, outbox, refreshes
from alphaledger.reporting.markdown import sentence
from alphaledger.schemas.experiment import Experiment
from alphaledger.webhooks.announcements import announce_holds
from testkit.api import GUARDRAIL, ok, refused, summaries
from testkit.receiver import receiver
from tests.events.feed import BOUGHT, on_sqlite
from tests.reporting.consistency import check_advice

ARMS = ["control", "a", "b"]


@pytest.fixture
def changed():
    return {"webhooks_allow_private": True}


@pytest.fixture
def subscribed(feed):
    with receiver() as url:
        ok(feed.http.post("/webhooks", json={"url": f"{url}/204"}))
        yield feed


def heard(feed, id="test"):
    """The events in the outbox, in the order of their delivery."""
    query = select(outbox.c.body).where(outbox.c.experiment == id).order_by(outbox.c.number)
    with feed.service.database.read() as connection:
        return [json.loads(body) for body in connection.scalars(query)]


def changes(feed):
    return [
        (event["type"], (event["data"]["gate"] or {}).get("verdict"))
        for event in heard(feed)
        if event["type"] != "outlook.changed"
    ]


def announce_on_replicas(feed):
    with ThreadPoolExecutor() as pool:
        list(pool.map(announce_holds, [feed.service] * 3))


def update(feed, table, *where, **values):
    with feed.service.database.write() as connection:
        connection.execute(table.update().where(*where).values(values))


def register_company(feed, draw):
    """Register experiments of every feed, with one treatment or two, that win, lose, wait or are blocked.

    Return the batch that each experiment on that feed was sent.
    """
    for number, rates in enumerate([(0.2, 0.6), draw.choice([(0.6, 0.2), (0.3, 0.3)])]):
        feed.register(f"events-{number}", metrics=[BOUGHT | {"events": {"event": "order", "window": "1h"}}])
        shop = {"units": 600, "first": 600 * number, "seed": draw.random()}
        feed.fill(f"events-{number}", rates=rates, **shop)
    batches = {}
    for number in range(6):
        id, arms = f"batches-{number}", ARMS[: draw.choice([2, 3])]
        ledger = draw.choice(["default", "default", None]) if number else "default"
        metrics = [{"name": "value"}, GUARDRAIL]
        feed.register(id, feed="batches", variants=arms, metrics=metrics, ledger=ledger)
        units = [1000 + number] * len(arms)
        units[0] *= draw.choice([1, 1, 1, 2]) if number else 1
        effects = {"value": [1, 1, 0, -1], "errors": [0, 0, 1]} if number else {"value": [1], "errors": [0]}
        rows = []
        for metric, choices in effects.items():
            means = [0, *(draw.choice(choices) + draw.random() / 100 for _ in arms[1:])]
            cells = [(n, mean, 1) for n, mean in zip(units, means, strict=True)]
            rows += summaries(*cells, metric=metric, variants=arms)
        feed.send(rows, id, key="first")
        batches[id] = rows
    feed.register("draft", draft=True)
    feed.register("empty")
    ok(feed.http.post("/experiments", json={"id": "external", "feed": "external"}))
    feed.refreshed("events-0")
    return batches


def listed(feed, **params):
    """Pages are short, so that filters have to apply before the paging does."""
    found, cursor = {}, {}
    while True:
        page = ok(feed.http.get("/experiments", params={"limit": 4} | params | cursor))
        found |= {view["id"]: view for view in page["items"]}
        if not page["next"]:
            return found
        cursor = {"cursor": page["next"]}


def badges(view):
    return {badge["name"] for badge in view["headline"]["badges"]}


def check_readers(feed, id, view, brief, etags):
    polled = feed.http.get(f"/experiments/{id}")
    assert polled.json() == view
    assert etags.setdefault(polled.headers["ETag"], view) == view
    for etag in [etag for etag, known in etags.items() if known["id"] == id][-2:]:
        status = feed.http.get(f"/experiments/{id}", headers={"If-None-Match": etag}).status_code
        assert status == (304 if etags[etag] == view else 200)
    for field in "headline", "health", "outlook", "status":
        assert brief[field] == view[field]
    assert brief["gates"] == {name: gate | {"reasons": []} for name, gate in view["gates"].items()}
    readout = feed.http.get(f"/experiments/{id}/readout").text
    assert sentence(view["headline"]["title"]) in readout
    for variant, gate in view["gates"].items():
        assert feed.get("/gate", id, **{"variant": variant} if variant else {}) == gate
        line = f"The gate{variant and ' for '}{variant} says **{gate['verdict']}**"
        assert line in readout or view["status"] == "draft"
    assert ("Ship “" in readout) == bool(Experiment(**view).passing and not view["decision"])
    check_advice(Experiment(**view), readout)


def check_subscriber(feed, id, view):
    verdicts = dict.fromkeys(view["gates"], "wait")
    for data in (event["data"] for event in heard(feed, id) if event["type"] == "gate.changed"):
        variant = data["variant"] or ""
        assert verdicts[variant] == data["previous"] != data["gate"]["verdict"]
        verdicts[variant] = data["gate"]["verdict"]
    assert verdicts == {variant: gate["verdict"] for variant, gate in view["gates"].items()}


def check_lists(feed, views):
    for count in ok(feed.http.get("/badges"))["items"]:
        having = {id for id, view in views.items() if count["name"] in badges(view)}
        assert count["count"] == len(having)
        if having or count["name"] == "ship":
            assert set(listed(feed, badge=count["name"], brief=True)) == having
    due = set(listed(feed, due=True, brief=True))
    assert set(listed(feed, due=False, brief=True)) == set(views) - due
    for id, view in views.items():
        advice = {each["advice"] for each in (view["outlook"] or {}).values()}
        assert (id in due) == (view["status"] == "running" and ("ship" in advice or advice == {"stop"}))


@pytest.mark.parametrize(
    ("database_url", "seed"), [("sqlite", 1), ("postgres", 2)], indirect=["database_url"]
)
def test_all_readers_and_subscribers_agree_in_every_state(subscribed, clock, seed):
    feed, draw, etags = subscribed, random.Random(seed), {}
    batches = register_company(feed, draw)
    to_finalize = draw.sample(list(batches)[1:], 2)
    unheld = listed(feed)
    stale, outdated, withheld = set(), set(), set()

    def fall_behind():
        clock.time += timedelta(seconds=61)
        stale.update(["events-0", "events-1"])
        refused(feed.http.post("/experiments/events-0/finalize/preview"), 409, "The results lack")

    def fail_to_refresh():
        update(feed, refreshes, problem="a value is out of bounds")
        stale.update(["events-0", "events-1"])

    def refresh():
        clock.time += timedelta(seconds=61)
        feed.refreshed("events-0")
        outdated.difference_update(stale | {"events-0", "events-1"})
        stale.clear()

    def upgrade():
        update(feed, experiments, analysis_version=0)
        outdated.update(unheld)
        receipt = ok(feed.response(batches["batches-1"], "batches-1", key="first"))
        assert receipt["experiment"] == feed.get(id="batches-1")

    def amend():
        for id in draw.sample([id for id in unheld if id != "draft"], 4):
            answer = ok(feed.http.patch(f"/experiments/{id}", json={"owner": f"owner {draw.random()}"}))
            outdated.discard(id)
            assert answer == feed.get(id=id)

    def finalize():
        id = to_finalize.pop()
        preview = ok(feed.http.post(f"/experiments/{id}/finalize/preview"))
        assert preview["headline"] == feed.finalize(id)["headline"]

    steps = [fall_behind, fail_to_refresh, refresh, refresh, upgrade, amend, amend, finalize, finalize]
    draw.shuffle(steps)
    for step in steps:
        step()
        announce_on_replicas(feed)
        views, briefs = listed(feed), listed(feed, brief=True)
        check_lists(feed, views)
        for id, view in views.items():
            check_readers(feed, id, view, briefs[id], etags)
            check_subscriber(feed, id, view)
            if view["status"] != "running":
                continue
            for variant, gate in view["gates"].items():
                found = unheld[id]["gates"][variant]["verdict"]
                is_withheld = id in stale | outdated and found != "fail"
                assert gate["verdict"] == ("wait" if is_withheld else found), (step.__name__, id)
                if is_withheld and found == "pass":
                    withheld.add(id)
    assert withheld >= {"events-0", "batches-0"}


def test_subscribers_hear_once_that_a_pass_went_stale_and_once_that_it_is_back(subscribed, clock):
    feed = subscribed
    feed.register()
    feed.fill()
    feed.refreshed()
    clock.time += timedelta(seconds=61)
    announce_on_replicas(feed)
    clock.time += timedelta(seconds=61)
    announce_on_replicas(feed)
    feed.refreshed()
    announce_on_replicas(feed)
    assert changes(feed) == [
        ("gate.changed", "pass"),
        ("health.flagged", None),
        ("gate.changed", "wait"),
        ("gate.changed", "pass"),
    ]


@on_sqlite
def test_the_allocation_names_no_best_treatment_while_its_pass_is_withheld(feed):
    feed.win(feed="batches", metrics=[{"name": "value"}])
    before = feed.get("/allocation")
    update(feed, experiments, analysis_version=0)
    held = feed.get("/allocation")
    assert (before["best"], held) == ("treatment", before | {"best": None, "summary": held["summary"]})
    assert "not proven best" in held["summary"]
    ok(feed.http.patch("/experiments/test", json={"owner": "Dana"}))
    assert feed.get("/allocation") == before
