"""A/A tests with five segment columns, in which no segment should differ."""

from datetime import timedelta

import numpy as np
import polars as pl

from alphaledger.analysis.look import State
from alphaledger.analysis.segments import segments
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.schemas.design import Design
from alphaledger.tables.reduce.rows import reduce_rows, with_arms
from testkit.simulations.experiments import START, setup_of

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
        tally = reduce_rows(setup, with_arms(setup, table(rng, units_a_look, kind), 0), 0)
        totals = totals.after(setup, BatchStats.of(tally), BatchStamp(look, START + timedelta(days=look)))
        now = segments(setup, totals)
        found |= [any(d.differs for d in now.differences), any(i.verdict != "undecided" for i in now.items)]
    return found
