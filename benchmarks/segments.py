"""Segments: false differences on A/A data, what they cost a batch, and Hillstrom's e-mail test.

Run as `python -m benchmarks.segments [--runs N] [--data FOLDER]`, where the folder has hillstrom.csv.gz.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from testkit.api import Api, ok
from testkit.server import Server
from testkit.simulations.segments import COLUMNS, VALUES, design, ever_differs, table


def cost(api, rows=100_000, repeats=9):
    """The median seconds of a batch and of a poll, without segments and with them. The file is the same."""
    rng, seconds = np.random.default_rng(0), {}
    for id, by in ("plain", []), ("segmented", COLUMNS):
        ok(api.http.post("/experiments", json=design(f"{id}-{rows}", by)))
    for repeat in range(repeats):
        body = table(rng, rows, first=repeat * rows).write_csv()
        for id in "plain", "segmented":
            started = time.perf_counter()
            ok(api.response(body, f"{id}-{rows}"))
            sent = time.perf_counter()
            for _ in range(20):
                api.get(id=f"{id}-{rows}")
            seconds.setdefault(id, []).append((sent - started, (time.perf_counter() - sent) / 20))
    return {
        id: [statistics.median(each) for each in zip(*times, strict=True)] for id, times in seconds.items()
    }


def hillstrom(api, folder):
    fields = {
        "variants": ["No E-Mail", "Womens E-Mail", "Mens E-Mail"],
        "columns": {"unit": None, "variant": "segment"},
        "metrics": [{"name": "visit", "type": "proportion"}],
        "segments": ["womens", "channel"],
    }
    api.register("hillstrom", **fields)
    api.send((folder / "hillstrom.csv.gz").read_bytes(), "hillstrom", headers={"Content-Encoding": "gzip"})
    found = api.get("/segments", "hillstrom", variant="Womens E-Mail", by=fields["segments"])
    for item in found["items"]:
        print(f"{item['by']} = {item['value']}: {item['estimate']:.5f} ({item['standard_error']:.5f})")
    for each in found["differences"]:
        print(f"{each['by']}: p = {each['p_value']:.2g}, differs: {each['differs']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    for seed, kind in enumerate(VALUES if options.runs else []):
        rng = np.random.default_rng(seed)
        differs, decided = np.mean([ever_differs(rng, kind) for _ in range(options.runs)], axis=0)
        print(f"{kind}: a column ever differs in {differs:.1%}, a segment is ever decided in {decided:.1%}")
    with tempfile.TemporaryDirectory() as folder, Server(f"sqlite:///{folder}/segments.db") as server:
        api = Api(server.http)
        for rows in 100_000, 1_000_000:
            (plain, poll), (segmented, own_poll) = cost(api, rows, 9 if rows < 10**6 else 3).values()
            print(
                f"{rows:,} rows: {plain * 1e3:.0f} ms, with segments {segmented / plain:.2f}x; polls"
                f" {own_poll / poll:.2f}x"
            )
        if options.data:
            hillstrom(api, options.data)


if __name__ == "__main__":
    main()
