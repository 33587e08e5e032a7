"""Every other feature on two services: one of usual size, and one ten times that in each direction."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from alphaledger import Client
from benchmarks.speed.ratios import LARGE, MILLION, Ratio, posting
from benchmarks.speed.rig import Http, Rig, shown, side_by_side, timed
from benchmarks.speed.workload import METRICS, design, encoded, rows, variant_names
from testkit.server import Server

WITH_DATA = 100
PLAN = {"baseline": {"mean": 0.1}, "effect": {"relative": 0.1}}


@dataclass
class Site:
    server: Server
    http: Http
    client: Client
    scale: int
    experiments: int = 0

    @property
    def shape(self) -> dict[str, int]:
        return {"variants": 5 * self.scale, "metrics": 20 * self.scale}

    def grow(self, experiments: int) -> None:
        """Add finalized experiments, a third of them wins. The last have data; the others are external."""
        for number in range(self.experiments, experiments):
            id, won = f"past-{number}", number % 3 == 0
            labels = {"description": f"Change number {number}", "tags": [f"area-{number % 50}"]}
            if number < experiments - WITH_DATA:
                self.http.post("/experiments", {"id": id, "feed": "external"} | labels)
                self.http.post(f"/experiments/{id}/finalize", {"p_value": 1e-9 if won else 0.5})
                continue
            self.http.post("/experiments", design(id, metrics=1) | labels)
            arms = zip(variant_names(2), (1000, 1500 if won else 1000 + number % 40), strict=True)
            sums = [{"variant": arm, "metric": "purchased", "n": 10_000, "successes": k} for arm, k in arms]
            self.http.post(f"/experiments/{id}/summaries", sums)
            self.http.post(f"/experiments/{id}/finalize", {})
        self.experiments = experiments

    def get(self, path: str) -> bytes:
        return self.http.get(path)

    def send(self, id: str, number: int, size: int, **shape: int) -> Callable[[], object]:
        body = encoded(rows(size, number * size, **shape))
        return partial(self.http.post, f"/experiments/{id}/observations", body, "text/csv")

    def void(self, id: str, batch: int) -> None:
        self.http.post(f"/experiments/{id}/batches/{batch}/void", {"reason": "To time it"})

    def run(self, line: str) -> None:
        command = [sys.executable, "-m", "alphaledger", *line.split()]
        done = subprocess.run(command, env=self.server.environment, capture_output=True, text=True)
        if done.returncode not in ((0, 3) if line.startswith("gate") else (0,)):
            raise RuntimeError(f"{line}: {done.stdout[-300:]}{done.stderr[-300:]}")


@contextmanager
def site(rig: Rig, scale: int) -> Iterator[Site]:
    with Server(rig.cluster.new_database()) as server, Client(server.url, server.token) as client:
        yield Site(server, Http(server), client, scale)


def compared(sites: list[Site], work: str, act: Callable[[Site, int], object], rounds: int = 5) -> str:
    """With no `rounds`, it is a single call of each."""
    tasks = {f"{each.scale}": lambda number, each=each: partial(act, each, number) for each in sites}
    usual, large = (
        side_by_side(tasks, rounds).values() if rounds else [timed(task(0)) for task in tasks.values()]
    )
    return _line(work, usual, large)


def _line(work: str, usual: float, large: float) -> str:
    return f"| {work} | {shown(usual)} | {shown(large)} | {large / usual:.1f}x |"


def _heading(usual: str, large: str) -> str:
    return f"\n| work | {usual} | {large} | growth |\n|---|---|---|---|"


def many(rig: Rig) -> Iterator[Ratio | str]:
    with site(rig, 1) as usual, site(rig, 10) as large:
        usual.grow(100)
        large.grow(10_000)
        for method, fields in ("planned", {}), ("mixture", {"method": "mixture"}):

            def register(http: Http, number: int, method: str = method, fields: dict = fields) -> partial:
                return partial(http.post, "/experiments", design(f"{method}-{number}", **fields))

            took = side_by_side(
                {"few": partial(register, usual.http), "all": partial(register, large.http)}, 15
            )
            yield Ratio(f"register, `{method}`, at 10,000", took["all"], "at 100", took["few"], at_most=3)
        usual.grow(1000)
        line = partial(compared, [usual, large])
        yield _heading("1,000 experiments", "10,000")
        for work, path in {
            "a page of 100 experiments": "/experiments",
            "those running": "/experiments?status=running&limit=20",
            "those due, as the dashboard asks": "/experiments?due=true&brief=true",
            "those with a tag": "/experiments?tag=area-7&limit=20",
            "a search that matches one": "/experiments?q=past-777%20777",
            "the ledger": "/ledgers/default",
            "a page of its entries": "/ledgers/default/entries",
            "`/metrics`": "/metrics",
        }.items():
            yield line(work, lambda at, _, path=path: at.get(path))
        yield line("plan", lambda at, _: at.http.post("/plan", design("plan") | PLAN))
        yield line("finalize", lambda at, number: at.http.post(f"/experiments/planned-{number}/finalize", {}))
        yield line("client: every experiment", lambda at, _: list(at.client.experiments()), 0)
        yield line("client: every entry", lambda at, _: list(at.client.entries()), 0)
        for command in "list", "ledger default", "export", "verify":
            yield line(f"`alphaledger {command}`", lambda at, _, command=command: at.run(command), 0)


def kinds(rig: Rig) -> Iterator[str]:
    bounded = [metric | {"bounds": [0, 10_000]} for metric in METRICS[1:]]
    designs = {
        "CSV": {},
        "a ratio with CUPED": {
            "metrics": [
                {"name": "revenue", "type": "ratio", "denominator": "latency"}
                | {"covariate": "purchased", "covariate_denominator": "latency"}
            ]
        },
        "a quantile": {"metrics": [{"name": "latency", "type": "quantile", "quantile": 0.9}]},
        "`exact`": {"metrics": [METRICS[0], *bounded], "method": "exact"},
    }
    yield _heading("100,000 rows", "1,000,000")
    for number, (work, fields) in enumerate(designs.items()):
        tasks = {}
        for size in LARGE, MILLION:
            rig.ours.post("/experiments", design(f"kind-{number}-{size}") | fields)
            tasks[f"{size}"] = posting(rig.ours, f"kind-{number}-{size}", size)
        yield _line(work, *side_by_side(tasks, 3).values())


def wide(rig: Rig) -> Iterator[str]:
    with site(rig, 1) as usual, site(rig, 10) as large:
        line = partial(compared, [usual, large])
        yield _heading("20 metrics, 5 variants (80 results)", "200 and 50 (9,800 results)")
        yield line("register", lambda at, n: at.http.post("/experiments", design(f"e{n}", **at.shape)), 3)
        yield line("plan", lambda at, _: at.http.post("/plan", design("plan", **at.shape) | PLAN), 3)
        tasks = {f"{at.scale}": partial(at.send, "e0", size=10_000, **at.shape) for at in (usual, large)}
        yield _line("a batch of 10,000 rows", *side_by_side(tasks, 9).values())
        for work, path in {
            "GET": "/experiments/e0",
            "the gate": "/experiments/e0/gate?variant=treatment",
            "history of 10 looks": "/experiments/e0/history",
            "allocation": "/experiments/e0/allocation",
            "a list of 4, `brief`": "/experiments?brief=true",
        }.items():
            yield line(work, lambda at, _, path=path: at.get(path))
        yield line("client: the experiment", lambda at, _: at.client.experiment("e0"), 3)
        for command in "status e0", "gate e0 --variant treatment", "export e0", "verify":
            yield line(f"`alphaledger {command}`", lambda at, _, command=command: at.run(command), 0)
        yield line("void one of 10 batches", lambda at, number: at.void("e0", number + 1), 0)
        yield line("finalize", lambda at, number: at.http.post(f"/experiments/e{number}/finalize", {}), 3)


def long(rig: Rig) -> Iterator[str]:
    with site(rig, 1) as usual, site(rig, 10) as large:
        line = partial(compared, [usual, large])
        yield _heading("100 looks", "1,000")
        for at in usual, large:
            at.http.post("/experiments", design("long"))
            for number in range(100 * at.scale):
                at.send("long", number, 100)()
        yield line("history", lambda at, _: at.get("/experiments/long/history"))
        yield line("one metric's history", lambda at, _: at.get("/experiments/long/history?metric=latency"))
        yield line("a page of batches", lambda at, _: at.get("/experiments/long/batches"))
        yield line("client: history", lambda at, _: list(at.client.history("long")))
        yield line("client: every batch", lambda at, _: list(at.client.batches("long")))
        yield line("void a batch", lambda at, number: at.void("long", number + 1), 1)
