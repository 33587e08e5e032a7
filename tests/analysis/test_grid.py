"""The statistics agree with statsmodels, and keep their level, in every cell of the grid."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pydantic import ValidationError
from scipy import stats

from alphaledger.analysis.grid import BETTER, CLEARED, WORSE
from alphaledger.analysis.results import results
from tests.analysis.grid import ACCEPTED, AMOUNTS, CELLS, LAYOUTS, SCALES, SIZES, looks, posts_of

SIGNS = {"higher": 1, "lower": -1}


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell.refusal], ids=str)
def test_a_combination_that_cannot_be_analysed_is_refused(cell):
    for amount in AMOUNTS:
        with pytest.raises(ValidationError, match=cell.refusal):
            cell.setup(amount)


def table_of(batches):
    rows = pd.concat([pd.DataFrame(frame.to_dict()).assign(phase=phase) for phase, frame in batches])
    return rows.assign(treated=(rows.variant == "treatment") * 1, one=1.0).reset_index(drop=True)


class LeastSquares:
    """statsmodels' regression on each arm in each phase and on the covariates, with robust errors.

    It has a row for each randomized unit in each phase. Ratios of a row's totals are linearised.
    """

    def __init__(self, cell, rows):
        sizes = rows.groupby(["phase", "treated"]).size().unstack()
        information = (sizes.prod(axis=1) / sizes.sum(axis=1)).to_numpy()
        self.weights, cluster = information / information.sum(), rows.store
        if not cell.layout.clustered:
            cluster = rows.index.to_series(name="store")
        units = rows.groupby([rows.phase, rows.treated, cluster])[["y0", "d0", "x0", "w0", "one"]].sum()
        means = units.groupby(["phase", "treated"]).transform("mean")

        def linear(top, bottom="one"):
            ratio = means[top] / means[bottom]
            return ratio + (units[top] - ratio * units[bottom]) / means[bottom]

        sides = {"none": [], "one": [["x0"]], "ratio": [["x0", "w0"]], "list": [["x0"], ["w0"]]}
        covariates = [linear(*each) for each in sides[cell.covariate]]
        covariates = [each - each.groupby("phase").transform("mean") for each in covariates]
        phase, treated, store = units.index.codes
        arms = np.eye(2 * len(sizes))[2 * phase + treated]
        columns = np.column_stack([arms, *covariates])
        value = linear("y0", "d0" if cell.type == "ratio" else "one").to_numpy()
        slopes = sm.OLS(value, columns).fit().params[arms.shape[1] :]
        # The errors take the slopes as known, as CUPED does.
        adjusted = value - columns[:, arms.shape[1] :] @ slopes
        self.fit = sm.OLS(adjusted, arms).fit(cov_type="cluster", cov_kwds={"groups": store.astype(int)})
        fewest = units.reset_index().groupby("treated").store.nunique().min()
        self.freedom = fewest - 1 - len(covariates) if cell.layout.clustered else np.inf

    def excess(self, relative=0.0, absolute=0.0):
        """The treatment's mean less what it would be with this effect, and the standard error of that."""
        test = self.fit.t_test(np.outer(self.weights, [-1 - relative, 1]).ravel())
        return test.effect.item() - absolute, test.sd.item()


def null_of(amount, better):
    """The row of the p-values that holds this claim, and the effect that lies exactly on its null."""
    if not amount:
        return BETTER, {}
    field, scale = amount
    sign = SIGNS[better] * (-1 if field == "margin" else 1)
    return CLEARED if field == "margin" else BETTER, {scale: sign * SIZES[scale]}


def one_look(cell, posts, amount, better, rows):
    """A plan that ends at its only look is an ordinary test, so its p-value gives its z."""
    setup = cell.setup(amount, better, max_units=rows)
    (standing,) = looks(setup, posts)
    return results(setup, standing)[0], standing.p[null_of(amount, better)[0], 0]


@pytest.mark.parametrize("cell", [cell for cell in ACCEPTED if cell.type != "quantile"], ids=str)
def test_estimates_errors_and_tests_are_those_of_statsmodels(cell):
    rows = 4000
    batches = cell.batches(np.random.default_rng(CELLS.index(cell)), rows, stores=120)
    posts, reference = posts_of(cell.setup(), batches), LeastSquares(cell, table_of(batches))
    estimate, error = reference.excess()
    for amount, better in product(AMOUNTS, SIGNS):
        result, p = one_look(cell, posts, amount, better, rows)
        # A list's slopes are fitted at the ratio of all rows, and not at each arm's.
        exact = (cell.type, cell.covariate) != ("ratio", "list")
        assert result.estimate == pytest.approx(estimate, abs=error * (1e-8 if exact else 0.05))
        # The service takes the larger of the robust and the pooled variance.
        assert 0.98 < result.standard_error / error < 1.15
        excess, its_error = reference.excess(**null_of(amount, better)[1])
        expected, z = SIGNS[better] * excess / its_error, stats.t.isf(p, reference.freedom)
        if expected > 0:
            # A margin also allows for rare events that the sample lacks, such as a whole cluster's failure.
            least = 0.4 if cell.layout.clustered and amount and amount[0] == "margin" else 0.8
            assert least * expected - 0.05 < z < 1.03 * expected + 0.05, (amount, better)
        else:
            assert z < 0.05, (amount, better)


@pytest.mark.parametrize("cell", [cell for cell in ACCEPTED if cell.type == "quantile"], ids=str)
def test_a_quantile_is_that_of_statsmodels_and_its_claims_follow_its_interval(cell):
    rows, claims = 20_000, set()
    for effect in -0.12, 0, 0.12:
        batches = cell.batches(np.random.default_rng(0), rows, absolute=effect)
        posts, table = posts_of(cell.setup(), batches), table_of(batches)
        columns = np.column_stack([table.treated, pd.get_dummies(table.phase, dtype=float)])
        fit = sm.QuantReg(table.y0.to_numpy(), columns).fit(0.75)
        for amount, better in product(AMOUNTS, SIGNS):
            result, p = one_look(cell, posts, amount, better, rows)
            assert result.estimate == pytest.approx(fit.params[0], abs=fit.bse[0])
            assert 1.96 < np.ptp(result.interval) / 2 / fit.bse[0] < 6
            ((scale, null),) = null_of(amount, better)[1].items() or [("absolute", 0)]
            ends = result.relative.interval if scale == "relative" else result.interval
            assert (p <= 0.025) == all(SIGNS[better] * (end - null) > 0 for end in ends)
            claims.add((amount, better, p <= 0.025))
    assert len(claims) == len(AMOUNTS) * len(SIGNS) * 2


def false_claims(cell, scale, sign, runs, level, posts=1, rows=1200, stores=40, **plan):
    """The shares of runs that ever make each of two claims, when the truth lies exactly on their null.

    With no `scale` it is an A/A test, and the claims are a win and harm. Otherwise they are that the effect
    exceeds `min_effect`, and that it is within the `margin`.
    """
    rng = np.random.default_rng([CELLS.index(cell), [None, *SCALES].index(scale), sign + 1])
    effect = {scale: sign * SIZES[scale]} if scale else {}
    batches = cell.batches(rng, rows, runs, stores=stores, posts=posts, **effect)
    sent, (gain, harm) = posts_of(cell.setup(runs=runs), batches), list(SIGNS)[::sign]
    claims = [(None, gain, [BETTER, WORSE])]
    if scale:
        claims = [(("min_effect", scale), gain, [BETTER]), (("margin", scale), harm, [CLEARED])]
    shares = []
    for amount, better, tests in claims:
        standings = list(looks(cell.setup(amount, better, runs, level, **plan), sent, peek=posts > 1))
        assert standings[-1].counted.mean() > 0.95
        shares += (np.min([each.p[tests] for each in standings], axis=0) <= level).mean(axis=1).tolist()
    return shares


def most(level, runs, tests):
    """The share of false claims that chance exceeds in any of so many tests one time in a hundred."""
    return stats.binom.isf(0.01 / tests, runs, level) / runs


@pytest.mark.parametrize("scale", [None, *SCALES])
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_one_look_uses_its_level_and_no_more(layout, scale):
    runs, level, rows = 20, 0.2, 600
    cells = [cell for cell in ACCEPTED if cell.layout == layout]
    shares = [false_claims(cell, scale, 1, runs, level, rows=rows, max_units=rows) for cell in cells]
    assert np.max(shares) <= most(level, runs, 6 * len(ACCEPTED))
    assert level / 2 < np.mean(shares, axis=0).min()
    assert np.mean(shares, axis=0).max() <= most(level, runs * len(cells), 6 * len(LAYOUTS))


@pytest.mark.slow
@pytest.mark.parametrize("cell", ACCEPTED, ids=str)
def test_daily_looks_keep_their_level(cell):
    runs, level, posts = 200, 0.05, 4 // len(cell.layout.shares)
    nulls = [(None, 1), *product(SCALES, SIGNS.values())]
    plan = {"duration": "4d"} if cell.layout.clustered else {"planned_units": 1200}
    shares = [false_claims(cell, *null, runs, level, posts, stores=24, **plan) for null in nulls]
    print(f"\n{cell} | {shares}")
    assert np.max(shares) <= most(level, runs, np.size(shares) * len(ACCEPTED))
    assert np.mean(shares) <= most(level, runs * np.size(shares), len(ACCEPTED))
