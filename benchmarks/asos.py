"""ASOS's experiments as snapshots over HTTP, beside gbstats and a t-test at every snapshot.

Run as `python -m benchmarks.asos FOLDER`, where the folder has asos.parquet. Each treatment is a
rehearsal of its own, so metric 1 is judged at two-sided 0.05.
"""

import argparse
import re
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import ttest_ind_from_stats

from alphaledger.analysis.grid import BETTER, WORSE
from alphaledger.schemas.design import Design
from alphaledger.stats.moments import Moments
from benchmarks import peers
from benchmarks.simulation import Batch, setup_of, standings
from tests.harness.api import VARIANTS, Api, design, ok
from tests.harness.server import Server

START = datetime(2020, 1, 1, tzinfo=UTC)
METRICS = [{"name": "1", "type": "proportion"}, {"name": "2"}, {"name": "3"}, {"name": "4"}]
CONTROL, TREATMENT = (["count" + arm, "mean" + arm, "variance" + arm] for arm in ("_c", "_t"))


def fields(rows: pl.DataFrame, planned: bool) -> dict:
    """The file has no designs. A split is taken as even unless it ended more than two points off."""
    counts = rows.select("count_c", "count_t").row(-1)
    weights = [1, 1] if abs(counts[0] / sum(counts) - 0.5) <= 0.02 else list(counts)
    return {"feed": "snapshots", "weights": weights, "planned_units": int(sum(counts)) if planned else ...}


def send(api: Api, id: str, snapshot: pl.DataFrame, tally: Counter) -> dict:
    """Posts a snapshot, each time without the rows that were refused, which have to be the bad ones."""
    as_of = (START + timedelta(snapshot["time_since_start"][0])).isoformat()
    rows = [
        {"variant": variant, "metric": str(metric), "n": int(n), "mean": mean, "variance": variance}
        for variant, columns in zip(VARIANTS, (CONTROL, TREATMENT), strict=True)
        for metric, n, mean, variance in snapshot.select("metric_id", *columns).iter_rows()
    ]
    tally["snapshots"] += 1
    while (response := api.response(rows, id, as_of=as_of)).status_code == 422:
        detail = response.json()["detail"]
        bad = rows[int(re.match(r"row (\d+)", detail)[1]) - 1]
        assert bad["variance"] is None, detail
        assert f'metric "{bad["metric"]}" in variant "{bad["variant"]}"' in detail, detail
        rows = [row for row in rows if row["metric"] != bad["metric"]]
        tally["refusals that name a row without a variance"] += 1
    assert all(row["variance"] is not None for row in rows)
    return ok(response, 201)["experiment"]


def over_http(api: Api, rows: pl.DataFrame, planned: bool, tally: Counter) -> None:
    id = f"{rows['experiment_id'][0]}-{rows['variant_id'][0]}-{planned}"
    api.register(id, ledger=None, metrics=METRICS, **fields(rows, planned))
    views = [send(api, id, snapshot, tally) for snapshot in rows.partition_by("time_since_start")]
    tally["detected"] += any(view["results"][0]["verdict"] != "undecided" for view in views)
    tally["mismatch at some look"] += any(view["health"] for view in views)


def unchecked(first: pl.DataFrame, planned: bool) -> bool:
    """Whether metric 1 is ever decided when the mismatch check is shown no units."""
    setup = setup_of(Design(**design(metrics=METRICS[:1], **fields(first, planned))))
    arms = np.stack([first.select(columns).to_numpy().T for columns in (CONTROL, TREATMENT)], axis=1)
    moments = Moments.summarized(*arms)
    batches = [Batch(0, moments[:, [look]], (look + 1) / len(first)) for look in range(len(first))]
    return any((standing.p[[BETTER, WORSE]] <= 0.025).any() for standing in standings(setup, batches))


def others(first: pl.DataFrame) -> dict[str, bool]:
    first = first.filter(pl.col("count_c") > 0)
    arms = [first.select(columns).rows() for columns in (CONTROL, TREATMENT)]
    pairs = [[peers.mean(*arm) for arm in pair] for pair in zip(*arms, strict=True)]
    size = first["count_c"][-1] + first["count_t"][-1]

    def sequential(tuning):
        with np.errstate(over="ignore"):
            return any(peers.sequential_test(*pair, tuning).compute_result().p_value < 0.05 for pair in pairs)

    (n_c, mean_c, variance_c), (n_t, mean_t, variance_t) = map(np.transpose, arms)
    p = ttest_ind_from_stats(mean_c, variance_c**0.5, n_c, mean_t, variance_t**0.5, n_t, equal_var=False)[1]
    return {
        "gbstats": sequential(peers.DEFAULT_TUNING),
        "gbstats, tuned to the final size": sequential(size),
        "t-test at every snapshot": bool((p < 0.05).any()),
        "t-test at the last": bool(p[-1] < 0.05),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    table = pl.read_parquet(parser.parse_args().folder / "asos.parquet").sort("time_since_start", "metric_id")
    treatments, found = table.partition_by("experiment_id", "variant_id"), Counter()
    for rows in treatments:
        first = rows.filter(pl.col("metric_id") == 1)
        found.update(
            {"planned": unchecked(first, True), "unplanned": unchecked(first, False)} | others(first)
        )
    print(f"detections among {len(treatments)}, with no mismatch check:", dict(found), flush=True)
    with tempfile.TemporaryDirectory() as folder, Server(f"sqlite:///{folder}/asos.db") as server:
        for planned in (True, False):
            tally = Counter()
            for rows in treatments:
                over_http(Api(server.http), rows, planned, tally)
            print("over HTTP,", "planned:" if planned else "unplanned:", dict(tally), flush=True)


if __name__ == "__main__":
    main()
