"""ASOS's experiments as snapshots, through the analysis and over HTTP, beside gbstats and t-tests.

Run as `python -m benchmarks.asos FOLDER [--http]`, where the folder has asos.parquet. Each metric of each
treatment is a rehearsal of its own, so it is judged at two-sided 0.05.
"""

import argparse
import re
import tempfile
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import ttest_ind_from_stats

from alphaledger.analysis.grid import BETTER, WORSE
from alphaledger.analysis.outlook.forecast import Forecast, Remainder, gives_up
from alphaledger.schemas.design import Design
from alphaledger.schemas.duration import written
from alphaledger.stats.moments import Moments
from benchmarks import peers
from benchmarks.giving_up import BANDS
from testkit.api import VARIANTS, Api, design, ok
from testkit.server import Server
from testkit.simulations.experiments import DURATION, START, Batch, setup_of, standings

LEVEL, PLANS = 0.025, ("duration", "planned_units", None)
METRICS = [{"name": "1", "type": "proportion"}, {"name": "2"}, {"name": "3"}, {"name": "4"}]
CONTROL, TREATMENT = (["count" + arm, "mean" + arm, "variance" + arm] for arm in ("_c", "_t"))


def fields(rows: pl.DataFrame, plan: str | None, slack=0.02) -> dict:
    """The file has no designs. A split is taken as even unless it ended more than two points off."""
    counts = rows.select("count_c", "count_t").row(-1)
    weights = [1, 1] if abs(counts[0] / sum(counts) - 0.5) <= slack else list(counts)
    sizes = {"duration": written(timedelta(rows["time_since_start"][-1])), "planned_units": int(sum(counts))}
    return {"feed": "snapshots", "weights": weights, "starts": START.isoformat()} | (
        {plan: sizes[plan]} if plan else {}
    )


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


def over_http(api: Api, rows: pl.DataFrame, tally: Counter) -> None:
    id = f"{rows['experiment_id'][0]}-{rows['variant_id'][0]}"
    api.register(id, ledger=None, metrics=METRICS, **fields(rows, "duration"))
    views = [send(api, id, snapshot, tally) for snapshot in rows.partition_by("time_since_start")]
    tally["detected"] += any(view["results"][0]["verdict"] != "undecided" for view in views)
    tally["mismatch at some look"] += any(
        flag["check"] == "sample_ratio_mismatch" for view in views for flag in view["health"]
    )


def replay(rows: pl.DataFrame, plan: str | None, advised: Counter, slack=0.02) -> bool:
    """Whether one metric is ever decided. For a duration, `advised` counts what its outlook said."""
    metric = METRICS[rows["metric_id"][0] - 1]
    setup = setup_of(Design(**design(metrics=[metric], **fields(rows, plan, slack))))
    arms = np.stack([rows.select(columns).to_numpy().T for columns in (CONTROL, TREATMENT)], axis=1)
    moments, days = Moments.summarized(*arms), rows["time_since_start"].to_list()
    batches = [Batch(0, moments[:, [look]], day / DURATION.days) for look, day in enumerate(days)]
    won, worse, ended, gave_up, chances = False, False, None, False, []
    for day, standing in zip(days, standings(setup, batches), strict=False):
        won |= standing.p[BETTER, 0] <= LEVEL
        worse |= standing.p[WORSE, 0] <= LEVEL
        if won or worse:
            ended = ended or day
        elif (
            plan == "duration"
            and not standing.stage.early[0]
            and standing.health.trusted[0]
            and day < days[-1]
        ):
            forecast = Forecast.of(setup, standing, *Remainder.each(setup, standing.state.totals.arrivals))
            chances.append(forecast.chance[0])
            if not ended and gives_up(forecast.chance, forecast.share, setup.design.futility)[0]:
                ended, gave_up = day, True
    if plan == "duration":
        advised.update({"days": days[-1], "days used": ended or days[-1]})
        advised.update({"wins": int(won), "wins given up on": int(won and gave_up)})
        for low, high in BANDS:
            given = sum(low <= chance <= high for chance in chances)
            advised.update(
                {f"snapshots given {low} to {high}": given, f"of those from {low}, won": given * won}
            )
    return won or worse


def others(first: pl.DataFrame) -> dict[str, bool]:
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
    parser.add_argument("--http", action="store_true", help="Also post every snapshot to a server")
    options = parser.parse_args()
    table = pl.read_parquet(options.folder / "asos.parquet").sort("time_since_start", "metric_id")
    usable = table.fill_nan(None).drop_nulls().filter(pl.col("count_c") > 1, pl.col("count_t") > 1)
    found, advised = defaultdict(Counter), Counter()
    for rows in usable.partition_by("experiment_id", "variant_id", "metric_id"):
        ours = {f"alphaledger, {plan or 'no plan'}": replay(rows, plan, advised) for plan in PLANS}
        ours["alphaledger, duration, weights as the split ended"] = replay(rows, "duration", Counter(), 0)
        for name, detected in (ours | others(rows)).items():
            found[name][rows["metric_id"][0]] += int(detected)
    print("effects found | metric 1 | 2 | 3 | 4 | all")
    for name, counts in found.items():
        print(name, *(counts[metric] for metric in range(1, 5)), counts.total(), sep=" | ")
    print(*(f"{name}: {count:.0f}" for name, count in advised.items()), sep="\n", flush=True)
    if options.http:
        with tempfile.TemporaryDirectory() as folder, Server(f"sqlite:///{folder}/asos.db") as server:
            tally = Counter()
            for rows in table.partition_by("experiment_id", "variant_id"):
                over_http(Api(server.http), rows, tally)
            print("over HTTP, with a duration:", dict(tally))


if __name__ == "__main__":
    main()
