"""Segments: false differences on A/A data, what they cost a batch, and Hillstrom's e-mail test.

Run as `python -m benchmarks.segments [--runs N] [--data FOLDER]`, where the folder has hillstrom.csv.gz.
"""

import argparse
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from alphaledger.analysis.look import State
from alphaledger.analysis.post import Post, Stamp
from alphaledger.analysis.segments import segments
from alphaledger.schemas.design import Design
from alphaledger.tables.rows import tally_rows, with_arms
from benchmarks.simulation import START, setup_of
from tests.harness.api import Api, ok
from tests.harness.server import Server

COLUMNS = ["country", "device", "plan", "source", "age"]
VALUES = {
    "conversions of 2%": lambda rng, n, scale: (rng.random(n) < 0.02 * scale).astype(float),
    "revenue": lambda rng, n, scale: (rng.random(n) < 0.1) * rng.lognormal(0, 1.5, n) * scale,
    "normal": lambda rng, n, scale: rng.normal(scale, scale, n),
}


def table(rng, n, kind="revenue", first=0):
    """Five columns of ten values, some rare. The first moves the metric, in both arms alike."""
    shares = 0.7 ** np.arange(10)
    codes = rng.choice(10, (len(COLUMNS), n), p=shares / shares.sum())
    columns = {
        name: np.array([f"{name}-{at}" for at in range(10)])[own]
        for name, own in zip(COLUMNS, codes, strict=True)
    }
    variant = np.array(["control", "treatment"])[rng.integers(0, 2, n)]
    value = VALUES[kind](rng, n, 0.3 + 0.4 * codes[0])
    return pl.DataFrame({"unit": np.arange(first, first + n), "variant": variant, "value": value} | columns)


def design(id="segments", by=COLUMNS):
    return {"id": id, "variants": ["control", "treatment"], "metrics": [{"name": "value"}], "segments": by}


def ever_differs(rng, kind, looks=14, units_a_look=4000):
    """Whether, at any look of an A/A test, a column differs; and whether a segment is better or worse."""
    setup = setup_of(Design(**design()))
    totals, found = State.start(setup).totals, np.zeros(2, dtype=bool)
    for look in range(1, looks + 1):
        tally = tally_rows(setup, with_arms(setup, table(rng, units_a_look, kind), 0), 0)
        totals = totals.after(setup, Post.of(tally), Stamp(look, START + timedelta(days=look)))
        now = segments(setup, totals)
        found |= [any(d.differs for d in now.differences), any(i.verdict != "undecided" for i in now.items)]
    return found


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
