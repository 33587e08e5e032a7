"""The dashboard's pages in Chromium, at 10,000 experiments and at 200 metrics by 50 variants.

python -m benchmarks.dashboard [FOLDER]

The database is kept in FOLDER, if one is given, for the next run.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from alphaledger.context import Service
from alphaledger.experiments import finalize, register
from alphaledger.experiments.write.commit import write
from alphaledger.ingest import service as batch_service
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Finalization
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.tables.body import Body
from testkit.browser import Tab, chromium_path
from testkit.server import TOKEN, Server

EXPERIMENTS, RUNS = 10_000, 5
# Its address, what is there once it has loaded, and a button to press first.
PAGES = {
    "list, with what needs you today": ("experiments", "tbody tr", None),
    "list of wins": ("experiments?show=win", "tbody tr", None),
    "search that finds the oldest": ("experiments?q=number-0.", "tbody tr", None),
    "planner, with its plan": ("planner", ".figures", None),
    "report": ("report", ".figures", None),
    "ledger": ("ledgers/default", ".plot", None),
    "ledger, all entries": ("ledgers/default", f".plot[aria-valuemax='{EXPERIMENTS - 1}']", "Show all"),
    "2 variants, 3 metrics, 30 looks": ("experiments/usual", ".plot", None),
    "the same, and what finalizing records": ("experiments/usual", ".record .badge", "Finalize"),
    "50 variants, 200 metrics, 1 look": ("experiments/wide", ".plot", None),
    "50 variants, 3 metrics, 500 looks": ("experiments/long", ".plot", None),
}
PAINTED = """async (loaded) => {
  while (!document.querySelector(loaded)) await new Promise(requestAnimationFrame);
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  const sizes = performance.getEntriesByType("resource").map((each) => each.transferSize);
  return [performance.now() / 1000, sizes.reduce((a, b) => a + b, 0)];
}"""


def measured(service, random, id, variants, metrics, looks):
    guardrail = {"role": "guardrail", "better": "lower", "margin": {"relative": 0.05}}
    design = Design(
        id=id,
        variants=[f"v{index}" for index in range(variants)],
        feed="batches",
        metrics=[{"name": f"m{index}"} | (guardrail if index in (1, 2) else {}) for index in range(metrics)],
    )
    register.register(service, OPERATOR, design)
    for _ in range(looks):
        rows = [
            {"variant": arm, "metric": metric.name, "n": 400, "mean": random.normal(10, 0.2), "variance": 16}
            for arm in design.variants
            for metric in design.metrics
        ]
        body = Body(json.dumps(rows).encode(), "application/json")
        batch_service.ingest(
            service, OPERATOR, id, batch_service.Submission("summaries", body, BatchParams())
        )


def fill(url):
    """The old experiments are external, which is quick to store; the newest hundred have data."""
    service, random = Service.of(Settings(database_url=url, admin_token=TOKEN)), np.random.default_rng(0)
    start(service)
    for number in range(EXPERIMENTS - 3):
        id, ending = f"number-{number}.", Finalization()
        if number < EXPERIMENTS - 100:
            register.register(service, OPERATOR, Design(id=id, feed="external"))
            ending = Finalization(p_value=random.random() ** random.choice([1, 1, 1, 20]))
        else:
            measured(service, random, id, 2, 3, 1)
        write(service, OPERATOR, id, finalize.finalize, ending)
    for shape in ("usual", 2, 3, 30), ("long", 50, 3, 500), ("wide", 50, 200, 1):
        measured(service, random, *shape)
    service.database.close()


def visit(tab, path, loaded, button):
    """Seconds from following a link until the page is painted, and the bytes that it fetched."""
    # What the page before it still fetches below the fold would be charged to this one.
    tab.page.locator(".loading").first.wait_for(state="detached")
    page = tab.open("nowhere")
    page.wait_for_selector(".empty")
    return page.evaluate(
        """async ([path, loaded, label]) => {
          performance.clearResourceTimings();
          const start = performance.now();
          location.hash = `#/${path}`;
          do {
            await new Promise(requestAnimationFrame);
            const buttons = document.querySelectorAll("body:not(:has(dialog)) button");
            [...buttons].find((each) => each.textContent === label)?.click();
          } while (!document.querySelector(loaded));
          await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
          const sizes = performance.getEntriesByType("resource").map((each) => each.encodedBodySize);
          return [(performance.now() - start) / 1000, sizes.reduce((a, b) => a + b, 0)];
        }""",
        [path, loaded, button],
    )


def arrive(browser, url):
    """The list in a browser that has never seen the dashboard, and then in one that has."""
    tab, found = Tab(browser, url), []
    for address in f"{url}/#token={TOKEN}", f"{url}/":
        tab.page.goto("about:blank")
        tab.page.goto(address, wait_until="commit")
        found.append(tab.page.evaluate(PAINTED, "tbody tr"))
    tab.context.close()
    return found


def main(folder):
    database = Path(folder, "dashboard.db")
    if not database.exists():
        began = time.perf_counter()
        fill(f"sqlite:///{database}")
        print(f"filled in {time.perf_counter() - began:.0f} s")
    with Server(f"sqlite:///{database}") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(playwright))
        tab = Tab(browser, server.url).sign_in(TOKEN)
        rounds = [
            [*(visit(tab, *page) for page in PAGES.values()), *arrive(browser, server.url)]
            for _ in range(RUNS)
        ]
        assert not tab.errors, tab.errors
    print(f"{'page':40}{'median s':>10}{'best s':>8}{'kB':>8}")
    for name, runs in zip(
        [*PAGES, "first visit, to the list", "later visit, to the list"],
        zip(*rounds, strict=True),
        strict=True,
    ):
        seconds, sizes = zip(*runs, strict=True)
        print(f"{name:40}{statistics.median(seconds):10.2f}{min(seconds):8.2f}{sizes[0] / 1000:8,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else scratch)
