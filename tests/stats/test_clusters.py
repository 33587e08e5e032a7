import numpy as np
import pytest
from scipy import stats

from alphaledger.stats.clusters import compare_clusters
from alphaledger.stats.moments import Moments


@pytest.mark.parametrize(("pilot", "length"), [(1, 30), (3, 30), (6, 1), (30, 1)])
def test_a_pilot_in_a_few_skewed_stores_wins_falsely_within_the_level(pilot, length):
    """Of 60 stores, a few have the treatment in a pilot and half have it in a short phase after that."""
    rng, stores, runs, level = np.random.default_rng(pilot), 60, 2000, 0.005
    sizes, lasting = rng.lognormal(3, 0.7, (stores, runs)), rng.lognormal(0, 0.8, (stores, runs))
    rows, totals = np.zeros((stores, 2, 2, runs)), np.zeros((stores, 2, 2, runs, 4))
    arms = Moments.empty((2, 2, runs))
    for phase, (treated, days) in enumerate([(pilot, length), (30, 1)]):
        n = np.ceil(sizes * days)
        slots = np.stack([n * rng.normal(lasting + phase, n**-0.5), n, 0 * n, n], axis=-1)
        for arm, own in enumerate([slice(treated, None), slice(treated)]):
            rows[own, arm, phase], totals[own, arm, phase] = n[own], slots[own]
            arms[arm, phase] = Moments.of(*slots[own].T)
    found = compare_clusters(arms, rows, totals)
    assert found.units[:, 0].tolist() == [stores - pilot, 30]
    p = stats.t.sf(found.z(), found.freedom(np.ones(runs, bool)))
    assert (p <= level).sum() <= stats.binom.isf(0.01, runs, level)
