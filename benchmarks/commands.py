"""The client and each command against a real server, on small and large inputs.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from alphaledger import Client
from benchmarks.reader import observations, seconds
from testkit.server import Server

METRICS = [{"name": "paid", "type": "proportion"}, {"name": "spend"}, {"name": "latency"}]
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURED = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL);"
    "print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def command(server, line, repeats=1):
    runs = []
    for _ in range(repeats):
        arguments = [sys.executable, "-c", MEASURED, sys.executable, "-m", "alphaledger", *line.split()]
        code, *figures = subprocess.check_output(arguments, env=server.environment).split()
        assert int(code) != 2, line
        runs.append([float(figure) for figure in figures])
    print(f"{line:52}{min(runs)[0]:8.2f} s{min(runs)[1]:7.0f} MiB", flush=True)


def register(client, id, **fields):
    design = {"id": id, "variants": ["control", "treatment"], "metrics": METRICS, "planned_units": 10**7}
    return client.register(design | fields).id


def ingests(server, client):
    for rows in 1000, 1_000_000, 10_000_000:
        frame = pl.concat(observations(min(rows, 10**6), seed) for seed in range(max(1, rows // 10**6)))
        for kind in "csv", "parquet":
            getattr(frame, f"write_{kind}")(f"{rows}.{kind}")
            command(server, f"ingest {register(client, f'{kind}-{rows}')} {rows}.{kind}")
        if rows <= 10**6:
            body = Path(f"{rows}.csv").read_bytes()
            path = f"/experiments/{register(client, f'post-{rows}')}/observations"
            start = time.perf_counter()
            server.http.post(path, content=body, headers={"Content-Type": "text/csv"}).raise_for_status()
            bare = time.perf_counter() - start
            ours = seconds(client.ingest, register(client, f"frame-{rows}"), frame)
            print(f"{f'Client.ingest, {rows:,} rows':52}{ours:8.3f} s; a bare POST of the CSV {bare:.3f} s")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(f"sqlite:///{folder}/alphaledger.db") as server,
        Client(server.url, server.token) as client,
    ):
        os.chdir(folder)
        client.ingest(register(client, "warm"), observations(1000))
        ingests(server, client)
        Path("design.yaml").write_text("id: new\nvariants: [a, b]\nmetrics: [{name: paid, type: proportion}]")
        for line in (
            *("gate warm", "status warm", "register design.yaml", "finalize new", "ledger default"),
            *("plan design.yaml --mean 0.1 --relative 0.1", "token list"),
        ):
            command(server, line, repeats=5)
        done = 0
        for count in 1000, 10_000:
            for number in range(done, done := count):
                register(client, f"e{number}")
            print(f"With {count:,} experiments")
            for line in "list", "export", "ledger --entries":
                command(server, line, repeats=2)


if __name__ == "__main__":
    main()
