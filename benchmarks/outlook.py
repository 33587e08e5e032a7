"""What the outlook adds to the CPU time of a batch, from the HTTP request to the commit, on SQLite.

Run as `python -m benchmarks.outlook`. It fails above 15%. Small batches are the hardest case.
"""

import sys
import tempfile
import time
from datetime import timedelta
from unittest.mock import patch

import numpy as np
from fastapi.testclient import TestClient

from alphaledger.analysis import view
from alphaledger.server.app import create_app
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from testkit.api import Api, summaries
from testkit.server import TOKEN
from testkit.simulations.experiments import START

MOST, POSTS = 0.15, 200
DATED = {"duration": f"{POSTS + 1}d"}
# Variants, guardrails with a margin, and the plan.
CASES = {
    "one metric, duration": (2, 0, DATED),
    "one metric, no plan": (2, 0, {}),
    "one metric, planned_units": (2, 0, {"planned_units": 2000 * POSTS}),
    "5 variants, 10 margins, duration": (5, 10, DATED),
    "5 variants, 10 margins, no plan": (5, 10, {}),
}


def added(api: Api, id: str, arms: int, margins: int, plan: dict) -> tuple[float, float]:
    """The CPU seconds of a batch without its outlook, and those of the outlook."""
    rng, variants, spent = np.random.default_rng(0), [f"v{n}" for n in range(arms)], []
    guardrail = {"role": "guardrail", "better": "lower", "margin": {"absolute": 0.001}}
    metrics = [{"name": "value"}, *({"name": f"guardrail {n}"} | guardrail for n in range(margins))]
    api.register(id, variants=variants, metrics=metrics, starts=START.isoformat(), min_duration="1d", **plan)

    def timed(*given, outlooks=view.outlooks):
        began = time.thread_time()
        found = outlooks(*given)
        spent.append(time.thread_time() - began)
        return found

    whole = []
    with patch.object(view, "outlooks", timed):
        for day in range(1, POSTS + 1):
            rows = []
            for metric in metrics:
                means = rng.normal(10, 1000**-0.5, arms)
                rows += summaries(
                    *((1000, mean, 1) for mean in means), metric=metric["name"], variants=variants
                )
            began = time.process_time()
            api.response(rows, id, as_of=(START + timedelta(day)).isoformat()).raise_for_status()
            whole.append(time.process_time() - began)
    return np.median(whole) - np.median(spent), np.median(spent)


def main():
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        app = create_app(Settings(database_url=f"sqlite:///{folder}/outlook.db", admin_token=TOKEN))
        start(app.state.service)
        with TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            print("summaries | batch, ms | outlook, ms | added")
            for number, (name, case) in enumerate(CASES.items()):
                batch, outlook = added(Api(http), f"case-{number}", *case)
                worst = max(worst, outlook / batch)
                print(
                    name, f"{1000 * batch:.2f}", f"{1000 * outlook:.2f}", f"{outlook / batch:.1%}", sep=" | "
                )
    sys.exit(int(worst > MOST))


if __name__ == "__main__":
    main()
