"""Statistics within one experiment. Throughout, a `level` is a one-sided error probability."""

from alphaledger.stats.allocation import Allocation, allocate_by_mean, allocate_by_quantile
from alphaledger.stats.boundaries.boundary import Boundary, Divided, SingleLook
from alphaledger.stats.boundaries.matched import matched_prior_information
from alphaledger.stats.boundaries.mixture import Mixture
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.boundaries.power import chance_at_the_end, crossing_chance
from alphaledger.stats.boundaries.spending import Spending
from alphaledger.stats.boundaries.uniform import (
    BetaBinomial,
    GammaExponential,
    NormalMixture,
    Sprt,
    Stitched,
    UniformBoundary,
    tuned_prior,
)
from alphaledger.stats.comparison import Comparison, compare
from alphaledger.stats.distribution import (
    band_radius,
    quantile_band,
    quantile_interval,
    same_quantile_p_value,
)
from alphaledger.stats.exact import ExactComparison, exact_sums, predicted_sums
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.mismatch import mismatch_log_e_value, mismatched
from alphaledger.stats.moments import Moments
from alphaledger.stats.multiple import family_level
from alphaledger.stats.one_sample import (
    BernoulliSequence,
    MeanSequence,
    empirical_bernstein_sequence,
    hoeffding_sequence,
    normal_sequence,
    sprt_p_values,
    subexponential_sequence,
)
from alphaledger.stats.quantiles import QuantileComparison

__all__ = [
    "Allocation",
    "BernoulliSequence",
    "BetaBinomial",
    "Boundary",
    "Comparison",
    "Divided",
    "ExactComparison",
    "GammaExponential",
    "Histogram",
    "MeanSequence",
    "Mixture",
    "Moments",
    "NormalMixture",
    "Planned",
    "QuantileComparison",
    "SingleLook",
    "Spending",
    "Sprt",
    "Stitched",
    "UniformBoundary",
    "allocate_by_mean",
    "allocate_by_quantile",
    "band_radius",
    "chance_at_the_end",
    "compare",
    "crossing_chance",
    "empirical_bernstein_sequence",
    "exact_sums",
    "family_level",
    "hoeffding_sequence",
    "matched_prior_information",
    "mismatch_log_e_value",
    "mismatched",
    "normal_sequence",
    "predicted_sums",
    "quantile_band",
    "quantile_interval",
    "same_quantile_p_value",
    "sprt_p_values",
    "subexponential_sequence",
    "tuned_prior",
]
