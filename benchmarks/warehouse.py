"""The warehouse aggregation against hand-written SQL on the same engine, and the caller's memory.

python -m benchmarks.warehouse [--connection URL] [--events 100000000] [--folder DIR]

The connection is duckdb://, pyspark://..., postgres://..., or `postgres` for a throwaway cluster. On Postgres
it creates and drops two tables, and also counts the scans that five experiments take.
"""

import argparse
import math
import resource
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import duckdb

from alphaledger.schemas.design import Design
from alphaledger.warehouse.engine import connect
from alphaledger.warehouse.extracts import Extracts
from alphaledger.warehouse.join.restatement import restate
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.source import Source
from testkit.postgres import Postgres

NOW = datetime(2026, 3, 1, tzinfo=UTC)
DESIGN = Design(
    id="benchmark", variants=["control", "treatment"], metrics=[{"name": "revenue"}], feed="batches"
)
# Twenty orders a unit over four weeks, a quarter of them inside its window. A fifth of the units return.
TABLES = {
    "bench_exposures": """
        SELECT i % {units} AS user_id, if(hash(i % {units}) % 2 = 0, 'control', 'treatment') AS arm,
               TIMESTAMP '2026-01-01' + to_seconds((hash(i, 1) % 1209600)::BIGINT) AS exposed_at
        FROM range({units} * 6 // 5) t(i)""",
    "bench_orders": """
        SELECT (hash(i) % {units})::BIGINT AS user_id,
               TIMESTAMP '2025-12-25' + to_seconds((hash(i, 2) % 2419200)::BIGINT) AS ordered_at,
               (hash(i, 3) % 10000) / 100.0 AS total
        FROM range({units} * 20) t(i)""",
}
POSTGRES = {
    "bench_exposures": "user_id bigint, arm text, exposed_at timestamp",
    "bench_orders": "user_id bigint, ordered_at timestamp, total float8",
}
FIRST = """WITH f AS (SELECT user_id, min(arm) AS arm, min(exposed_at) AS t FROM bench_exposures
                      GROUP BY user_id HAVING min(arm) = max(arm))"""
ON = "o.user_id = f.user_id AND ordered_at >= t AND ordered_at < t + INTERVAL '7' DAY"
# The two usual ways to write it. The faster one is the baseline.
BY_HAND = {
    "by hand, one left join": f"""{FIRST},
        u AS (SELECT arm, coalesce(sum(total), 0) AS x FROM f LEFT JOIN bench_orders o ON {ON}
              GROUP BY f.user_id, arm)
        SELECT count(*), avg(x), var_samp(x) FROM u GROUP BY arm ORDER BY arm""",
    "by hand, sum then join": f"""{FIRST},
        s AS (SELECT f.user_id, sum(total) AS x FROM f JOIN bench_orders o ON {ON} GROUP BY f.user_id)
        SELECT count(*), avg(coalesce(x, 0)), var_samp(coalesce(x, 0))
        FROM f LEFT JOIN s USING (user_id) GROUP BY arm ORDER BY arm""",
}


def load(backend, folder, events):
    for name, query in TABLES.items():
        path = folder / f"{name}.{'csv' if backend.name == 'postgres' else 'parquet'}"
        # In a process of its own, so that the data never counts toward this one's memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write, query.format(units=events // 20), path).result()
        if backend.name != "postgres":
            backend.read_parquet(path, table_name=name)
            continue
        with backend.begin() as cursor, path.open("rb") as file:
            cursor.execute(f"CREATE TABLE {name} ({POSTGRES[name]})")
            with cursor.copy(f"COPY {name} FROM STDIN (FORMAT csv, HEADER, FREEZE)") as copy:
                shutil.copyfileobj(file, copy)
            cursor.execute(f"ANALYZE {name}")


def write(query, path):
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(f"COPY ({query}) TO ?", [str(path)])


def compare(source, engine, repeats):
    def ours():
        summaries = restate(engine, Scope.of(source, DESIGN, {}, NOW)).restatement.rows
        return [(row.n, row.means[0], row.covariance[0][0]) for row in summaries if not row.segment]

    def by_hand(query):
        result = engine.backend.raw_sql(query)
        return result.collect() if engine.backend.name == "pyspark" else result.fetchall()

    runs = {"alphaledger": ours} | {name: partial(by_hand, query) for name, query in BY_HAND.items()}
    seconds, cpu = ({name: [] for name in runs} for _ in range(2))
    for _ in range(repeats):
        answers = []
        for name, run in runs.items():
            start, used = time.perf_counter(), time.process_time()
            answers.append([value for row in run() for value in row])
            seconds[name].append(time.perf_counter() - start)
            cpu[name].append(time.process_time() - used)
        if not all(math.isclose(min(same), max(same), rel_tol=1e-9) for same in zip(*answers, strict=True)):
            raise SystemExit(f"the answers differ: {answers}")
    show("elapsed", seconds)
    # DuckDB runs in this process, and its CPU time hardly depends on what else the machine is doing.
    if engine.backend.name == "duckdb":
        show("CPU", cpu)
    print(f"peak memory of this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


def count_scans(source, engine):
    def scans():
        engine.backend.raw_sql("SELECT pg_stat_force_next_flush()")
        query = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'bench_orders'"
        return engine.backend.raw_sql(query).fetchone()[0]

    # Postgres counts a parallel scan once for each worker.
    engine.backend.raw_sql("SET max_parallel_workers_per_gather = 0")
    scopes = [Scope.of(source, DESIGN.model_copy(update={"id": id}), {}, NOW) for id in "abcde"]
    for label, shared in ("with temporary tables (target: 4)", scopes), ("without them", []):
        extracts, before, start = Extracts(), scans(), time.perf_counter()
        extracts.make(engine, shared, dry_run=False)
        for scope in scopes:
            restate(extracts.engine_for(scope, engine), scope)
        print(f"five experiments {label}: {scans() - before} scans, {time.perf_counter() - start:.2f} s")


def show(clock, seconds):
    for name, times in seconds.items():
        print(f"{name:24} {clock}: best {min(times):7.2f} s, median {statistics.median(times):7.2f} s")
    best = min(min(seconds[name]) for name in BY_HAND)
    print(f"{clock}, ratio to the faster: {min(seconds['alphaledger']) / best:.2f} (target: 2)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connection", default="duckdb://")
    parser.add_argument("--events", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="for the generated files, 1.5 GB by default")
    options = parser.parse_args()
    orders = {"table": "bench_orders", "unit": "user_id", "time": "ordered_at", "value": "total"}
    source = Source(
        experiment="benchmark",
        assignments={"table": "bench_exposures", "unit": "user_id", "variant": "arm", "time": "exposed_at"},
        metrics={"revenue": {**orders, "aggregate": "sum", "window": "7d"}},
    )
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        Postgres() if options.connection == "postgres" else nullcontext() as cluster,
        connect(cluster.url() if cluster else options.connection, Path()) as engine,
    ):
        load(engine.backend, Path(folder), options.events)
        print(f"{engine.backend.name}, {options.events:,} events")
        try:
            compare(source, engine, options.repeats)
            if engine.backend.name == "postgres":
                count_scans(source, engine)
        finally:
            if engine.backend.name == "postgres":
                engine.backend.raw_sql(f"DROP TABLE {', '.join(TABLES)}")


if __name__ == "__main__":
    main()
