"""The checked reader against Polars' bare typed read of the same body.

python -m benchmarks.reader
python -m benchmarks.reader refusals  # what wrong and forged bodies cost; Linux only
"""

import io
import sys
import time

import numpy as np
import polars as pl

from alphaledger.tables.read import Column, read_table
from testkit import forgeries

COLUMNS = [
    Column("unit", "text"),
    Column("variant", "text"),
    Column("paid", "binary"),
    Column("spend", "number"),
    Column("latency", "number"),
]
SCHEMA = {column.name: pl.String if column.kind == "text" else pl.Float64 for column in COLUMNS}
FORMATS = {
    "text/csv": ("write_csv", lambda body: pl.read_csv(body, schema=SCHEMA)),
    "application/vnd.apache.parquet": ("write_parquet", pl.read_parquet),
    "application/vnd.apache.arrow.stream": ("write_ipc_stream", pl.read_ipc_stream),
    "application/json": ("write_json", lambda body: pl.read_json(body, schema=SCHEMA)),
    "application/x-ndjson": ("write_ndjson", lambda body: pl.read_ndjson(body, schema=SCHEMA)),
}


def observations(rows, seed=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "unit": "u" + pl.Series(np.arange(rows) + seed * rows).cast(pl.String),
            "variant": pl.Series(["control", "treatment"]).gather(random.integers(0, 2, rows)),
            "paid": random.integers(0, 2, rows),
            "spend": random.exponential(20, rows).round(2),
            "latency": random.normal(300, 30, rows).round(1),
        }
    )


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main():
    print(f"{'format':38}{'rows':>10}{'reader ms':>11}{'Polars ms':>11}{'ratio':>7}")
    for rows, repeats in (10, 300), (100_000, 30), (1_000_000, 5):
        frame = observations(rows)
        for media_type, (write, bare) in FORMATS.items():
            getattr(frame, write)(out := io.BytesIO())
            body = out.getvalue()
            pairs = [
                (seconds(read_table, body, media_type, COLUMNS), seconds(bare, body)) for _ in range(repeats)
            ]
            ours, theirs = 1000 * np.min(pairs, axis=0)
            print(f"{media_type:38}{rows:10,}{ours:11.2f}{theirs:11.2f}{ours / theirs:7.1f}")


def refusals():
    """Each in a fresh process, at the default limits. The forged files stand for 1,800 MiB."""
    limits = {"observations": 1024 * forgeries.MIB, "summaries": 32 * forgeries.MIB}
    cases = [
        *(
            (name, "summaries", "application/json", make())
            for name, make in forgeries.WRONG_SUMMARIES.items()
        ),
        *((name, "observations", *case) for name, case in forgeries.EMPTINESS.items()),
        *((forge.__name__, "observations", *forge(1800)) for forge in forgeries.FORGERIES),
    ]
    print(
        f"{'body':32}{'to':14}{'bytes':>12}{'status':>7}{'ms':>7}{'stall ms':>9}{'MiB':>6}{'child MiB':>10}"
    )
    for name, route, media_type, body in cases:
        seen = forgeries.measured(route, media_type, body, limits[route])
        print(
            f"{name:32}{route:14}{len(body):12,}{seen['status']:7}{1000 * seen['seconds']:7.0f}"
            f"{1000 * seen['stall']:9.0f}{seen['own']:6.0f}{seen['child']:10.0f}"
        )


if __name__ == "__main__":
    refusals() if sys.argv[1:] == ["refusals"] else main()
