"""History, what lasts and interactions, on a real server: in the client, the commands and the page."""

import os
import re
from datetime import UTC, datetime

import numpy as np
import polars as pl
from playwright.sync_api import expect

from alphaledger.client import Client
from testkit import forked
from testkit.api import VARIANTS, design
from tests.events.feed import DAY, Feed


def test_every_interface_shows_the_days_saved_a_fading_gain_and_an_interaction(tab, server, name, ledger):
    rng, size, start = np.random.default_rng(24), 3000, datetime.now(UTC) - 12 * DAY
    units, entered = np.array([f"{name}-{n}" for n in range(size)]), rng.uniform(0, 4, size)
    other, ours = rng.random((2, size)) < 0.5
    days = np.arange(-8, 7)
    lift = 2 * np.outer(ours & ~other, (days >= 0) & (days < 4))
    unit, day = (rng.random(lift.shape) < rng.choice([0.01, 0.33], (size, 1)) * (1 + lift)).nonzero()

    def rows(units, days, **columns):
        return pl.DataFrame(
            {"unit": units, "time": [start + float(d) * DAY for d in days]} | columns
        ).write_csv()

    feed, own = Feed(server.http), ledger()
    feed.events(rows(units[unit], entered[unit] + days[day] + rng.random(len(day)), event=[name] * len(day)))
    metrics = [{"name": "orders", "events": {"event": name, "aggregate": "count", "window": "4d"}}]
    for id, arms in (f"{name}-other", other), (name, ours):
        feed.register(id, metrics=metrics, ledger=own)
        feed.expose(rows(units, entered, variant=np.array(VARIANTS)[1 * arms]), id)
    feed.refreshed(name)

    with Client(server.url, server.token) as client:
        [found] = client.interactions(name).items
        assert (found.experiment, found.undoes) == (f"{name}-other", True)
        replaced = client.replace(name, design(name, feed="events", metrics=metrics, ledger=own))
        assert replaced.metrics[0].covariate == "orders_before_91d"
    environment = os.environ | {"ALPHALEDGER_URL": server.url, "ALPHALEDGER_TOKEN": server.token}
    assert "they undo each other" in forked.run(["interactions", name], environment).stdout
    printed = forked.run(["segments", name, "--by", "days_since_exposure"], environment).stdout
    assert re.search(r"(?s)really differs.*0-1.*better.*4-6.*not proven", printed)

    page = tab.open(f"experiments/{name}")
    expect(page.locator("main")).to_contain_text("Don't ship: the gain fades")
    expect(tab.section("All metrics")).to_contain_text(
        re.compile(r"saves .* of the traffic, or about \d+ day")
    )
    expect(tab.section("Segments")).to_contain_text(re.compile("Days 0-1.*Better.*Days 4-6.*Undecided"))
    expect(tab.section("Beside other experiments")).to_contain_text("They undo each other")
    for id in name, f"{name}-other":
        feed.finalize(id)
