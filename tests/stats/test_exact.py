import numpy as np
import pytest

from alphaledger.stats.boundaries.uniform import tuned_prior
from alphaledger.stats.exact import ExactComparison, exact_sums, predicted_sums
from alphaledger.stats.moments import Moments

UNIT = (0, 1)


def by_arm(arm, arms, values, covariate=0.0):
    """Moments (..., arms) of units along the last axis."""
    inside = (arm[..., None, :] == np.arange(arms)[:, None]).astype(float)
    columns = np.stack(np.broadcast_arrays(values, 1.0, covariate, 1.0), -1)
    n = inside.sum(-1)
    mean = inside @ columns / np.maximum(n, 1)[..., None]
    centred = (columns[..., None, :, :] - mean[..., None, :]) * inside[..., None]
    return Moments(n, mean, centred.swapaxes(-1, -2) @ centred)


def analyse(arm, values, covariate=0.0, bounds=UNIT, weights=(1, 1), batches=10):
    sums, earlier = 0, Moments.empty((len(weights),))
    for part in np.array_split(np.arange(len(arm)), batches):
        batch = by_arm(arm[part], len(weights), values[part], (covariate + 0 * values)[part])
        sums, earlier = sums + exact_sums(batch, earlier, weights, bounds), earlier + batch
    return ExactComparison.of(sums, [weights], bounds)


def width(comparison):
    low, high = comparison.interval(0.025)
    return (high - low).item()


# The first rows of demo/ate_data.csv in confseq (Howard, Waudby-Smith, Ramdas).
OUTCOMES = "100101000100001010001111101000010110010000001001000000000010000001000000110100000000010001"
ARMS = "100001001110010010110110010001010111100111101001110010110011111001011110000001010000111001"
CONFSEQ = {  # unit: estimate, lower, upper, p
    1: (1, -1, 1, 0.983920078788205),
    3: (1, -1, 1, 0.654114340727266),
    8: (0.816666666666667, -1, 1, 0.612058899086761),
    13: (0.548168498168498, -1, 1, 0.937235361026443),
    60: (0.157080803746103, -0.506530209997351, 0.820691817489557, 1),
    90: (0.116550404476477, -0.377321507159801, 0.610422316112755, 1),
}


def confseq_ate(outcomes, arms):
    """Unit by unit with confseq's settings: its predictions, c = 4 and v_opt = 32."""
    batch = by_arm(arms[:, None], 2, outcomes[:, None])
    means = np.cumsum(batch.n * batch.mean[..., 0], 0) / np.maximum(np.cumsum(batch.n, 0), 1)
    level = np.vstack([[0.5, 0.5], means[:-1]])[..., None]
    sums = np.cumsum(predicted_sums(batch, [1, 1], UNIT, level, 0 * level), 0)
    quarter = np.full(2, 1 / 4)
    comparison = ExactComparison(sums, np.zeros(1), np.ones(1), quarter, quarter, tuned_prior(32) / 4**2)
    return np.hstack([comparison.estimate, *comparison.interval(0.025), comparison.p_value()])


def test_it_reproduces_confseq():
    found = confseq_ate(*(np.array(list(digits), dtype=float) for digits in (OUTCOMES, ARMS)))
    for unit, expected in CONFSEQ.items():
        assert found[unit - 1] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("batch_size", "steps"), [(1, 400), (60, 60)])
def test_it_covers_a_drifting_effect_from_the_first_unit_under_adaptive_weights(batch_size, steps):
    rng, runs, level = np.random.default_rng(1), 200, 0.1
    phases = [np.ones((runs, 3)) / 3]
    sums, earlier, effects, missed = 0, Moments.empty((runs, 3)), 0, np.zeros((2, runs, 2), bool)
    for step in range(steps):
        if step % (steps // 10) == 5:  # Chase whichever arm looks best.
            chase = 0.15 + 0.55 * (earlier.mean[..., 0].argmax(1)[:, None] == np.arange(3))
            phases.append(chase)
        covariate = rng.random((runs, batch_size))
        rates = [0.2 + 0.3 * step / steps, 0.6 - 0.5 * step / steps, 0.3 + 0.2 * np.sin(12 * step / steps)]
        outcomes = (covariate[..., None] + rng.normal(0, 0.1, (runs, batch_size, 3)) < rates).astype(float)
        arm = (rng.random((runs, batch_size, 1)) > np.cumsum(phases[-1], 1)[:, None, :2]).sum(-1)
        batch = by_arm(arm, 3, np.take_along_axis(outcomes, arm[..., None], -1)[..., 0], covariate)
        sums, earlier = sums + exact_sums(batch, earlier, phases[-1], UNIT), earlier + batch
        effects = effects + (outcomes[..., 1:] - outcomes[..., :1]).sum(1)
        comparison, truth = ExactComparison.of(sums, phases, UNIT), effects / (batch_size * (step + 1))
        missed |= comparison.p_value(truth, np.array([1, -1])[:, None, None]) <= level
    assert missed.mean(1).max() <= level
    assert np.abs((comparison.estimate - truth).mean(0)).max() < 0.3 / np.sqrt(batch_size * steps)
    assert np.median(np.diff(comparison.interval(level), axis=0)) < 17 / np.sqrt(batch_size * steps)


def test_the_e_value_averages_at_most_one_over_every_assignment_when_the_scale_grows():
    outcomes = np.array(
        [[0, 1], [1, 0], [1, 1], [0, 0], [0, 1], [1, 1], [0, 1], [1, 0], [0, 0], [1, 1]], float
    )
    arms = (np.arange(2**10)[:, None] >> np.arange(10)) & 1
    weights = np.repeat([[0.5, 0.5], [0.8, 0.2]], 5, 0)
    sums, earlier = 0, Moments.empty((len(arms), 2))
    for unit in range(10):
        batch = by_arm(arms[:, [unit]], 2, outcomes[unit, arms[:, [unit]]])
        sums, earlier = sums + exact_sums(batch, earlier, weights[unit], UNIT), earlier + batch
    chance = weights[np.arange(10), arms].prod(1)
    truth = np.diff(outcomes).mean(0)
    assert chance @ (sums[..., 0, :, 2] - sums[..., 0, :, 1]) / 10 == pytest.approx(np.full(10, truth))
    for side in (1, -1):
        log_e = ExactComparison.of(sums, weights, UNIT)._log_e(-side, side, side * truth)
        assert 0.2 < chance @ np.exp(log_e[:, 0]) <= 1


@pytest.fixture
def trial():
    rng = np.random.default_rng(2)
    arm, covariate = rng.integers(0, 2, 20_000), rng.random(20_000)
    return arm, 0.8 * covariate + 0.1 * rng.random(20_000) + 0.045 * arm, covariate


@pytest.mark.parametrize("relative", [False, True])
def test_p_values_agree_with_intervals(trial, relative):
    arm, values, _ = trial
    comparison = analyse(arm, 2 + values, bounds=(2, 3), weights=(1, 1))
    low, high = comparison.interval(1e-3, relative)
    assert 0 < low < (0.045 / 2.45 if relative else 0.045) < high
    assert comparison.p_value(low, 1, relative) == pytest.approx(1e-3)
    assert comparison.p_value(high, -1, relative) == pytest.approx(1e-3)
    assert comparison.p_value(0, 1, relative) == pytest.approx(comparison.p_value())


def test_a_covariate_narrows_the_interval_and_a_constant_one_changes_nothing(trial):
    arm, values, covariate = trial
    plain = width(analyse(arm, values, batches=200))
    assert width(analyse(arm, values, covariate, batches=200)) < 0.4 * plain
    assert width(analyse(arm, values, 1 - covariate, batches=200)) < 0.4 * plain
    assert width(analyse(arm, values, 0.3, batches=200)) == pytest.approx(plain)


@pytest.mark.parametrize("rate", [0.02, 0.3, 0.97])
def test_one_large_batch_costs_little_width(rate):
    rng = np.random.default_rng(3)
    arm, values = rng.integers(0, 2, 50_000), (rng.random(50_000) < rate).astype(float)
    assert width(analyse(arm, values, batches=1)) < 1.2 * width(analyse(arm, values, batches=200))


def test_shifting_and_scaling_the_metric_changes_nothing(trial):
    arm, values, _ = trial
    moved = analyse(arm, 1e9 + 8 * values, bounds=(1e9, 1e9 + 8))
    assert width(moved) == pytest.approx(8 * width(analyse(arm, values)), rel=1e-4)


def test_a_treatment_with_no_weight_yet_is_unknown(trial):
    arm, values, _ = trial
    comparison = analyse(arm, values, weights=(1, 1, 0))
    assert comparison.units.tolist() == [20_000, 0]
    assert comparison.p_value()[0] < 1e-6
    assert comparison.p_value()[1] == comparison.p_value(0.1, -1, relative=True)[1] == 1
    for relative in (False, True):
        assert np.isnan(comparison.interval(0.025, relative)).tolist() == [[False, True]] * 2


def test_a_lift_needs_bounds_of_one_sign(trial):
    comparison = analyse(*trial[:2], bounds=(-1, 1))
    assert comparison.p_value(0, 1, relative=True) == 1
    assert np.isnan(comparison.interval(0.025, relative=True)).all()


def test_a_lift_over_a_control_near_zero_is_unbounded():
    low, high = analyse(np.arange(400) % 2, np.append(1.0, np.arange(1, 400) % 2)).interval(
        0.025, relative=True
    )
    assert low > 1
    assert high == np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": (0, 0.1)}, "values lie outside"),
        ({"bounds": (1, 1)}, "width of bounds"),
        ({"covariate": np.arange(20_000.0)}, "covariate lies outside"),
        ({"weights": (1, 0)}, "weight is 0"),
        ({"weights": (1, -1)}, "weights must be"),
    ],
)
def test_bad_input_is_refused(trial, arguments, message):
    with pytest.raises(ValueError, match=message):
        analyse(*trial[:2], **arguments)
