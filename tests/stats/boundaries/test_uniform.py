import numpy as np
import pytest
from scipy import integrate

from alphaledger.stats import BetaBinomial, GammaExponential, NormalMixture, Sprt, Stitched, tuned_prior

ONE_SIDED, TWO_SIDED = tuned_prior(100, 0.05), tuned_prior(100, 0.025)
BOUNDARIES = [
    Sprt(0.1),
    NormalMixture(20),
    NormalMixture(20, sides=2),
    GammaExponential(20, 2),
    GammaExponential(0.01, 50),
    BetaBinomial(0.02, 100),
    BetaBinomial(0.9, 100, sides=2),
    Stitched(10, 3),
]


# Expected values from the test suite of confseq (Howard, Waudby-Smith, Ramdas): alpha 0.05, v_opt 100.
@pytest.mark.parametrize(
    ("boundary", "log_e", "bound"),
    [
        (NormalMixture(TWO_SIDED, sides=2), -0.6510052, 30.35209),
        (NormalMixture(ONE_SIDED), -0.06502391, 27.66071),
        (GammaExponential(ONE_SIDED, 2), -0.2490165, 33.02017),
        (BetaBinomial(0.2, TWO_SIDED / 0.16 - 1, sides=2), -0.6941012, 31.4308),
    ],
)
def test_mixtures_match_confseq(boundary, log_e, bound):
    assert boundary.log_e(10, 100) == pytest.approx(log_e, rel=2e-6)
    assert boundary.bound(100, 0.05 / boundary.sides) == pytest.approx(bound, rel=2e-6)


def test_tuning_and_stitching_match_confseq():
    assert tuned_prior(100) == pytest.approx(12.60056)
    assert Stitched(10, 3).bound(100, 0.05) == pytest.approx(64.48755)


@pytest.mark.parametrize("boundary", BOUNDARIES, ids=repr)
def test_the_p_value_at_the_bound_is_its_level(boundary):
    v, level = np.geomspace(300, 1e8, 12), np.array([[0.2], [0.025], [1e-12]])
    p = boundary.p_value(boundary.bound(v, level), v)
    np.testing.assert_allclose(p, boundary.sides * level + 0 * v, rtol=1e-4)
    assert boundary.p_value(0, 0) == boundary.p_value(0, 100) == 1


def mixed(cumulant, prior, top):
    """ln e by numerical integration over λ, for a prior with density exp(−prior(λ))."""

    def log_e(s, v):
        def area(s, v):
            def height(rate):
                return np.exp(rate * s - v * cumulant(rate) - prior(rate))

            return integrate.quad(height, 0, top, points=[1e-3, 1e-2, 0.1], epsabs=0, limit=200)[0]

        return np.log(area(s, v) / area(0, 0))

    return log_e


@pytest.mark.parametrize("v", [0, 3, 400, 1e5])
@pytest.mark.parametrize("s", [-3000, -200, -30, -6, -1, 0, 25])
def test_gamma_exponential_is_its_integral_on_both_sides_of_zero(s, v):
    def cumulant(rate):
        return (-np.log1p(-2 * rate) - 2 * rate) / 4

    expected = mixed(cumulant, lambda rate: 8 * cumulant(rate) + np.log1p(-2 * rate), 0.5)(s, v)
    assert GammaExponential(8, 2).log_e(s, v) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("s", "tolerance"), [(-5000, 0.002), (-300, 1e-6), (0, 1e-6), (200, 1e-6)])
def test_one_sided_beta_binomial_is_its_integral_or_just_below(s, tolerance):
    def cumulant(rate):
        return np.log(0.7 + 0.3 * np.exp(rate)) - 0.3 * rate

    expected = mixed(cumulant, lambda rate: 50 * cumulant(rate), 5)(s, 20_000)
    assert -tolerance < BetaBinomial(0.3, 50).log_e(s, 20_000 * 0.21) - expected < 1e-6


@pytest.mark.parametrize(
    "build",
    [
        lambda: Sprt(0),
        lambda: NormalMixture(-1),
        lambda: GammaExponential(1, 0),
        lambda: BetaBinomial(1, 10),
        lambda: Stitched(1, exponent=1),
        lambda: Stitched(1, scale=-1),
        lambda: NormalMixture(1, sides=2).bound(1, 0.5),
        lambda: GammaExponential(1, 1).bound(1, 0),
        *(lambda boundary=boundary: boundary.bound(-1, 0.05) for boundary in BOUNDARIES),
    ],
)
def test_bad_parameters_are_refused(build):
    with pytest.raises(ValueError, match="must be"):
        build()
