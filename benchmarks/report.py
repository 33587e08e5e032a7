"""How long a ledger's report takes, and what its prior costs a registration and a post.

python -m benchmarks.report [--experiments N] [--metrics N] [--database URL]

One real experiment is copied into a history with made-up results: 20 teams, and one test in five shipped.
The database must be empty; the default is a temporary SQLite file. Times are medians, of wall and CPU time.
"""

import argparse
import tempfile
import time
from datetime import timedelta

import numpy as np
from fastapi.testclient import TestClient
from msgspec.structs import replace

from alphaledger.analysis.programme.outcomes import Score, decode, encode
from alphaledger.db.schema import experiments, outcomes
from alphaledger.programme import learning
from alphaledger.server.app import create_app
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.stats.lift import LogLift
from testkit.api import Api, ok, summaries
from testkit.server import TOKEN

BATCH = summaries((1000, 10, 100), (1000, 10.1, 100))


def add_history(api: Api, service, count: int, metrics: int) -> None:
    api.analyse(BATCH, "first", max_units=10**6)
    api.finalize("first")
    rng, rows, kept = np.random.default_rng(0), [], []
    with service.database.write() as connection:
        row = connection.execute(experiments.select().where(experiments.c.id == "first")).one()._asdict()
        first = decode(connection.execute(outcomes.select()).one().summary)
        for at, z in enumerate((rng.standard_t(3, count) + rng.normal(size=count)).clip(-50, 50).tolist()):
            id, number, ended = f"e{at}", 10**6 + at, row["finalized_at"] - timedelta(hours=at)
            rows.append(row | {"number": number, "id": id, "finalized_at": ended})
            results = {"lift": LogLift.of(10, z / 10, 0.1), "score": Score(z, 10_000, False)}
            primary = replace(first.primaries[0], metric=f"m{at % metrics}", **results)
            shipped = {"decision": "win", "shipped": primary.variant} if z > 1.35 else {}
            made = {
                "id": id,
                "ended": ended.timestamp(),
                "team": f"t{rng.integers(20)}",
                "primaries": (primary,),
            }
            kept.append({"experiment": number, "summary": encode(replace(first, **made, **shipped))})
        connection.execute(experiments.insert(), rows)
        connection.execute(outcomes.insert(), kept)


def timed(label: str, call, times: int) -> None:
    taken = []
    for at in range(times):
        wall, cpu = time.perf_counter(), time.process_time()
        call(at)
        taken.append((time.perf_counter() - wall, time.process_time() - cpu))
    print(label, *(f"{1000 * seconds:.1f} ms" for seconds in np.median(taken, axis=0)), sep=" | ", flush=True)


def measure(api: Api, service, count: int, metrics: int) -> None:
    def refitted(at):
        learning._history.cache_clear()
        api.register(f"fresh{at}", max_units=10**8, metrics=[{"name": "m0"}])

    timed("registration, new ledger", lambda at: api.register(f"new{at}", max_units=10**8), 20)
    add_history(api, service, count - 1, metrics)
    timed("registration, first after a finalize", refitted, 10)
    timed("registration, otherwise", lambda at: api.register(f"old{at}", max_units=10**8), 20)
    for label, id in ("default prior", "new0"), ("learned prior", "old0"):
        timed(f"a post, {label}", lambda _, id=id: api.send(BATCH, id), 200)
    timed(f"report on {count:,}", lambda _: api.http.get("/ledgers/default/report"), 5)
    assert ok(api.http.get("/ledgers/default/report"))["tests"]["run"] == count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=10_000)
    parser.add_argument("--metrics", type=int, default=100)
    parser.add_argument("--database")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        url = options.database or f"sqlite:///{folder}/report.db"
        app = create_app(Settings(database_url=url, admin_token=TOKEN))
        start(app.state.service)
        with TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            measure(Api(http), app.state.service, options.experiments, options.metrics)


if __name__ == "__main__":
    main()
