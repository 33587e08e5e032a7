"""Upworthy's headline tests through one ledger over HTTP, in date order, beside gbstats and online-fdr.

Run as `python -m benchmarks.upworthy FOLDER [--only unplanned|planned|peer] [--policy NAME]`, where the
folder has upworthy.parquet. Each test is one batch of final counts; its first arm is the control.
"""

import argparse
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import norm

from benchmarks import peers
from testkit.api import Api, ok, summaries
from testkit.server import Server

LEDGER = "headlines"
BROKEN = date(2013, 6, 25), date(2014, 1, 10)


def load(folder: Path) -> pl.DataFrame:
    return (
        pl.read_parquet(folder / "upworthy.parquet")
        .sort("created_at", "test_id", "arm")
        .group_by("test_id", maintain_order=True)
        .agg("impressions", "clicks", broken=pl.col("created_at").first().dt.date().is_between(*BROKEN))
    )


def replay(api: Api, tests: pl.DataFrame, planned: bool) -> pl.DataFrame:
    ends = []
    for id, impressions, clicks, _ in tests.iter_rows():
        variants = [str(arm) for arm in range(len(clicks))]
        plan = sum(impressions) if planned else ...
        metrics = [{"name": "value", "type": "proportion"}]
        api.register(id, ledger=LEDGER, variants=variants, metrics=metrics, planned_units=plan)
        api.send(summaries(*zip(impressions, clicks, strict=True), variants=variants), id)
        view = api.finalize(id)
        ends.append({"decision": view["decision"], "fitted": view["mixing_fitted"]})
    return tests.hstack(pl.DataFrame(ends))


def ours(tests: pl.DataFrame, planned: bool, policy: str) -> None:
    with tempfile.TemporaryDirectory() as folder, Server(f"sqlite:///{folder}/upworthy.db") as server:
        api = Api(server.http)
        ok(server.http.post("/ledgers", json={"name": LEDGER, "policy": policy}), 201)
        ends, ledger = replay(api, tests, planned), api.ledger(LEDGER)
    flagged, wins = pl.col("decision") == "invalid", pl.col("decision") == "win"
    print(
        "planned" if planned else "unplanned", {k: ledger[k] for k in ("discoveries", "spent", "fdp_bound")}
    )
    counts = {"tests": pl.len(), "flagged": flagged.sum(), "wins": wins.sum(), "fitted": pl.sum("fitted")}
    print(*ends.group_by("broken").agg(**counts).sort("broken").to_dicts(), sep="\n", flush=True)


def win_p_value(control, treatment, difference: str) -> float:
    with np.errstate(over="ignore"):
        result = peers.sequential_test(control, treatment, difference=difference).compute_result()
    return result.p_value if result.expected > 0 else 1.0


def peer(tests: pl.DataFrame) -> None:
    """The best treatment's p-value times the number of treatments, as on our ledger."""
    p_values, naive = {"relative": [], "absolute": []}, []
    for _, impressions, clicks, _ in tests.iter_rows():
        control, *others = map(peers.proportion, impressions, clicks)
        for difference, found in p_values.items():
            best = min(win_p_value(control, arm, difference) for arm in others)
            found.append(min(1, len(others) * best))
        n, rate = np.array(impressions), np.divide(clicks, impressions)
        variance = rate * (1 - rate) / n
        naive.append((rate[1:] - rate[0] > norm.isf(0.025) * np.sqrt(variance[1:] + variance[0])).any())
    broken = tests["broken"].to_numpy()

    def show(name, wins):
        print(name, (wins & ~broken).sum(), (wins & broken).sum(), sep=" | ", flush=True)

    print("method | wins outside the broken period | inside")
    show("any arm at p < 0.05, uncorrected", np.array(naive))
    for difference, found in p_values.items():
        for policy in peers.POLICIES:
            show(f"gbstats, {difference}, {policy}", peers.discoveries(policy, found))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["unplanned", "planned", "peer"])
    parser.add_argument("--policy", default="lord")
    options = parser.parse_args()
    tests = load(options.folder)
    for name in [options.only] if options.only else ["unplanned", "planned", "peer"]:
        if name == "peer":
            peer(tests)
        else:
            ours(tests, name == "planned", options.policy)


if __name__ == "__main__":
    main()
