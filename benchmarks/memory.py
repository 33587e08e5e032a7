"""A worker's peak memory when bodies at the default limits arrive together. Linux only."""

import gzip
import io
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from testkit.api import Api
from testkit.server import Server, peak

MIB = 2**20


def table(rows, metrics):
    number = pl.int_range(rows)
    return pl.select(
        unit=number.cast(pl.String),
        variant=pl.when(number % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("b")),
        **{f"m{metric}": (number // 2 + metric) % 10 for metric in range(metrics)},
    )


def bodies():
    """Each with its number of metrics and its headers."""
    csv = {"Content-Type": "text/csv"}
    yield "CSV, 8.4 million rows, 3 metrics", table(8_400_000, 3).write_csv().encode(), 3, csv
    yield (
        "JSON, 2.4 million rows, 3 metrics",
        table(2_400_000, 3).write_json().encode(),
        3,
        {"Content-Type": "application/json"},
    )
    wide, parquet = table(10_000_000, 9), io.BytesIO()
    yield (
        "gzipped CSV, 10 million rows, 9 metrics",
        gzip.compress(wide.write_csv().encode(), 1),
        9,
        csv | {"Content-Encoding": "gzip"},
    )
    wide.write_parquet(parquet)
    yield (
        "Parquet, 10 million rows, 9 metrics",
        parquet.getvalue(),
        9,
        {"Content-Type": "application/parquet"},
    )


def measure(body, metrics, headers, senders):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(f"sqlite:///{folder}/a.db", unit_cache_bytes=0) as server,
    ):
        api, ids = Api(server.http), [f"e{number}" for number in range(senders)]
        for id in ids:
            api.register(id, variants=["a", "b"], metrics=[{"name": f"m{m}"} for m in range(metrics)])
        with ThreadPoolExecutor(senders) as pool:
            statuses = Counter(pool.map(lambda id: api.response(body, id, headers=headers).status_code, ids))
        return f"{peak(server) / 2**30:.1f} GiB", ", ".join(
            f"{n} × {status}" for status, n in sorted(statuses.items())
        )


def main():
    print("| body | sent | one body | 16 at once | their answers |\n|---|---|---|---|---|")
    for name, body, metrics, headers in bodies():
        alone, together = (measure(body, metrics, headers, senders) for senders in (1, 16))
        print(f"| {name} | {len(body) / MIB:.0f} MiB | {alone[0]} | {' | '.join(together)} |", flush=True)


if __name__ == "__main__":
    main()
