"""Fading and interactions are rarely flagged by chance, however often one looks."""

import math
from dataclasses import replace

import numpy as np
import pytest

from alphaledger.analysis.interactions import interactions
from alphaledger.analysis.lasting import PERIODS, what_lasts
from alphaledger.analysis.look import State
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.totals.batch import Origin
from alphaledger.experiments.register import first_phase
from alphaledger.schemas.design import Design
from alphaledger.schemas.follow_up import Effect, FollowUp, Overlap, Period
from alphaledger.stats.moments import Moments
from alphaledger.stats.paired import lift_change, paired_means
from testkit.api import design

DESIGN = Design(**design())
SETUP = Setup(design=DESIGN, terms=Terms(), phases=first_phase(DESIGN))
RUNS = [pytest.param(60, 6, id="quick"), pytest.param(400, 14, marks=pytest.mark.slow, id="long")]


def totals(**found):
    return replace(
        State.start(SETUP).totals, restated=True, origins=[Origin({}, 0, follow_up=FollowUp(**found))]
    )


def effect(control, treatment):
    arms = control, treatment
    errors = (math.sqrt((arm @ arm / len(arm) - arm.mean() ** 2) / (len(arm) - 1)) for arm in arms)
    return Effect(tuple(map(len, arms)), tuple(arm.mean() for arm in arms), tuple(errors))


def paired(late, early):
    return effect(*late), effect(*early), [np.corrcoef(a, b)[0, 1] for a, b in zip(late, early, strict=True)]


def overlap(values, ours, theirs, name="other", other_first=True):
    alone, together = (effect(values[own & ~ours], values[own & ours]) for own in (~theirs, theirs))
    return Overlap("treatment", name, "default", "treatment", False, other_first, alone, together)


@pytest.mark.parametrize(("runs", "looks"), RUNS)
def test_under_5_percent_of_aa_tests_with_20_neighbours_are_ever_flagged(runs, looks):
    rng, flagged = np.random.default_rng(24), 0
    for _ in range(runs):
        size = 1500 * looks
        revenue = (rng.random(size) < 0.2) * rng.lognormal(3, 1, size)
        ours, *others = rng.random((21, size)) < 0.5
        flagged += any(
            each.differs
            for n in range(1500, size + 1, 1500)
            for overlaps in [
                [overlap(revenue[:n], ours[:n], own[:n], str(i)) for i, own in enumerate(others)]
            ]
            for each in interactions(SETUP, totals(overlaps=overlaps))
        )
    assert flagged / runs <= 0.05


@pytest.mark.parametrize(
    ("both", "differs", "undoes"),
    [(0.12, True, True), (0.18, False, False), (0.196, False, False), (0.3, True, False)],
)
def test_effects_that_add_up_or_multiply_do_not_interact(both, differs, undoes):
    rng = np.random.default_rng(24)
    ours, theirs = rng.random((2, 1_000_000)) < 0.5
    bought = 1.0 * (rng.random(len(ours)) < np.array([0.1, 0.14, both])[1 * ours + theirs])
    [found] = interactions(SETUP, totals(overlaps=[overlap(bought, ours, theirs)]))
    assert (found.differs, found.undoes) == (differs, undoes)


def test_a_treatment_that_sends_other_users_to_a_neighbour_does_not_interact_with_it():
    rng = np.random.default_rng(24)
    ours, theirs, keen = rng.random((3, 200_000)) < 0.5
    bought = 1.0 * (rng.random(len(ours)) < np.where(keen, 0.3, 0.05))
    met = keen | (ours & (rng.random(len(ours)) < 0.8))
    [found] = interactions(
        SETUP, totals(overlaps=[overlap(bought[met], ours[met], theirs[met], other_first=False)])
    )
    assert not found.differs
    assert found.effect_of == "other"
    assert abs(found.alone.relative) < 0.05 > abs(found.together.relative)


@pytest.mark.parametrize(("treated", "blocks"), [(5000, False), (3000, True)])
def test_a_gain_beside_a_launch_does_not_count_if_the_treatment_chose_who_met_it(treated, blocks):
    alone, together = (Effect((5000, treated), means, (0.005, 0.005)) for means in ((0.2, 0.5), (0.4, 0.45)))
    found = totals(overlaps=[Overlap("treatment", "other", None, "treatment", True, False, alone, together)])
    found.closed.moments.n[...] = 20_000
    assert [each.blocks for each in interactions(SETUP, found)] == [blocks]


def test_the_variance_of_a_change_in_lift_is_that_of_repeated_samples():
    rng, changes, variances = np.random.default_rng(24), [], []
    for _ in range(400):
        arms = Moments.empty((2, 2))
        for at, size in np.ndenumerate([[300, 100], [300, 400]]):
            rate, basket = rng.gamma(1, 2 + at[1], size), rng.gamma(4, 10, size)
            counts = rng.poisson(rate, (2, size))
            spent = rng.gamma(counts + 1e-9, basket)
            arms[at] = Moments.of(spent[0], counts[0], spent[1], counts[1])
        means, covariance = paired_means(arms)
        errors = np.sqrt(covariance.diagonal(0, 1, 2))
        change, variance = lift_change(
            means.T.ravel(), errors.T.ravel(), covariance[:, 0, 1] / errors.prod(axis=1)
        )
        changes.append(change)
        variances.append(variance)
    assert np.mean(variances) == pytest.approx(np.var(changes), rel=0.2)


@pytest.mark.parametrize(("runs", "looks"), RUNS)
def test_a_steady_gain_is_rarely_said_to_fade_though_activity_falls_with_age(runs, looks):
    rng, flagged = np.random.default_rng(25), 0
    activity = np.array([0, *np.cumsum(0.1 + 0.5 ** np.arange(28))])
    edges = sorted({*np.ravel(PERIODS), *(end - start for start, end in PERIODS)})
    for _ in range(runs):
        rate = rng.gamma(0.5, 1, (2, 400 * looks)) * [[1], [1.3]]
        steps = rng.poisson(np.diff(activity[edges])[:, None, None] * rate).cumsum(axis=0)
        by_day = dict(zip(edges, [0, *1.0 * steps], strict=True))

        def period(start, end, n, by_day=by_day):
            late, early = (by_day[end] - by_day[start])[:, :n], by_day[end - start][:, :n]
            after, before, correlations = paired(late**0.5, early**0.5)
            roots = lift_change(before.means + after.means, before.errors + after.errors, correlations)
            return Period("treatment", start, end, *paired(late, early), roots)

        seen = ([period(*span, 400 * look) for span in PERIODS[1:]] for look in range(1, looks + 1))
        flagged += any(what_lasts(SETUP, totals(periods=each))["value", "treatment"].faded for each in seen)
    assert flagged / runs <= 0.05
