"""Whatever a unit's history is like, adjusting for it keeps the interval valid and hardly wider."""

import numpy as np
import pytest

from alphaledger.stats.boundaries.boundary import Student
from alphaledger.stats.boundaries.mixture import Mixture
from alphaledger.stats.comparison import compare
from alphaledger.stats.moments import Moments

RUNS, CRITICAL = 1000, 1.96


def orders(rng, rate, days):
    """The count and the total of each unit's orders."""
    count = rng.poisson(rate * days)
    return count.astype(float), rng.gamma(count + 1e-12, 30) * (count > 0)


def history(rng, kind, rate):
    days = {"none": 0, "young log": 0.05, "full": 91, "one huge order": 91}.get(kind)
    if kind == "expired or late":  # Each unit has kept another part of its past.
        days = rng.uniform(0, 91, rate.shape) * (rng.random(rate.shape) < 0.3)
    count, total = orders(rng, rate, days)
    if kind == "one huge order":
        total[np.arange(RUNS), rng.integers(rate.shape[1], size=RUNS)] += 10 ** rng.uniform(3, 9, RUNS)
    return count, total


def arms(columns, control):
    both = [Moments.of(*(c if c is None else c[:, part] for c in columns)) for part in control]
    return Moments(*(np.stack([getattr(m, name) for m in both])[:, None] for name in vars(both[0])))


@pytest.mark.parametrize("sizes", [(300, 300), (540, 60)])
@pytest.mark.parametrize("kind", ["none", "young log", "expired or late", "one huge order", "full"])
def test_history_does_no_harm(kind, sizes):
    rng = np.random.default_rng([24, len(kind), *sizes])
    rate = rng.gamma(0.7, 0.1, (RUNS, sum(sizes)))
    (count, total), (past_count, past_total) = orders(rng, rate, 14), history(rng, kind, rate)
    parts = slice(sizes[0]), slice(sizes[0], None)
    metrics = {
        "sum": (total, None, past_total, None),
        "conversion": (1.0 * (count > 0), None, np.log1p(past_count), None),
        "ratio": (total, count, past_total, past_count),
    }
    for name, columns in metrics.items():
        plain, adjusted = (compare(arms(own, parts), name == "conversion") for own in (columns[:2], columns))
        (low, high), (plain_low, plain_high) = (
            c.interval(np.full(RUNS, CRITICAL)) for c in (adjusted, plain)
        )
        widths = (high - low) / (plain_high - plain_low)
        assert np.mean((low > 0) | (high < 0)) < 0.07, name  # 5%, and three standard errors.
        assert widths.max() <= 1.02, name
        if kind == "full" and name != "ratio":
            assert widths.mean() < 0.9, name


def test_with_few_clusters_a_useless_history_costs_no_degree_of_freedom():
    value, past = np.random.default_rng(24).normal(size=(2, RUNS, 16))
    parts, few, widths = (slice(8), slice(8, None)), np.ones(RUNS, bool), []
    for found in (compare(arms(own, parts)) for own in ([value], [value, None, past])):
        critical = Student(Mixture(np.full(RUNS, 4.0)), found.freedom(few)).critical(0.005)
        widths.append(critical * np.sqrt(found.variance))
    assert (widths[1] / widths[0]).max() <= 1.02
