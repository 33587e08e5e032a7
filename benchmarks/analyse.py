"""`alphaledger analyse` from start to exit, imports included.

python -m benchmarks.analyse [--rows 1000000] [--runs 3]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import polars as pl


def users(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": pl.Series(random.permutation(rows)).cast(pl.String).str.pad_start(12, "u"),
            "country": pl.Series(["DE", "FR", "US"]).gather(random.integers(0, 3, rows)),
            "variant": pl.Series(["control", "treatment"]).gather(random.integers(0, 2, rows)),
            "converted": random.binomial(1, 0.1, rows),
            "revenue": random.gamma(2, 10, rows).round(2),
            "latency": random.lognormal(5, 0.5, rows).round(1),
        }
    )


def write_cases(folder: Path, rows: int) -> dict[str, list[str]]:
    frame = users(rows)
    frame.write_csv(folder / "users.csv")
    frame.write_parquet(folder / "users.parquet")
    with zipfile.ZipFile(folder / "arms.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for (name,), arm in frame.group_by("variant"):
            archive.writestr(f"{name}.csv", arm.drop("variant").write_csv())
    owners = frame.select("user_id", "country", "variant")[
        np.random.default_rng(1).integers(0, rows // 4, rows)
    ]
    moved = pl.when(pl.row_index() % 2000 == 0).then(pl.lit("treatment")).otherwise("variant")
    seen = pl.from_epoch(1_770_000_000 + pl.row_index())
    frame.with_columns(owners).with_columns(variant=moved, seen=seen).write_csv(folder / "visits.csv")
    return {
        "CSV": ["users.csv"],
        "CSV, with a segment and `--html`": ["users.csv", "--segment", "country", "--html", "page.html"],
        "Parquet": ["users.parquet"],
        "a zip file, with a CSV file for each arm": ["arms.zip"],
        "CSV with four rows a user, some in both arms": ["visits.csv"],
    }


def timed(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    started, before = time.perf_counter(), os.times()
    command = [sys.executable, "-m", "alphaledger", "analyse", *arguments]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = os.times()
    spent = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - started, spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"| {options.rows:,} rows, 6 columns | time | processor time |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        for label, arguments in write_cases(Path(name), options.rows).items():
            clock, processor = min(timed(arguments, Path(name)) for _ in range(options.runs))
            print(f"| {label} | {clock:.1f} s | {processor:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
