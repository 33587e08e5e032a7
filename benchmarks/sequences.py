"""How wide the sequences are, and their time on one point and a million, beside confseq if it is installed.

python -m benchmarks.sequences
"""

import timeit
from importlib import import_module
from importlib.util import find_spec
from itertools import accumulate

import numpy as np
from scipy.special import ndtri

from alphaledger import stats
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION

TUNED = 100
ONE_SIDED, TWO_SIDED = stats.tuned_prior(TUNED, 0.05), stats.tuned_prior(TUNED, 0.025)


def cases(size):
    """name: (ours, the same in confseq given its `boundaries` and `quantiles` modules, or None)."""
    rng = np.random.default_rng(0)
    v = rng.uniform(100, 100_000, size)
    s, n = rng.uniform(0, 4, size) * np.sqrt(v), v.astype(int)
    successes, values = rng.binomial(n, 0.3), rng.random(size)
    mixtures = {
        "one-sided normal": (stats.NormalMixture(ONE_SIDED), 0.05, "normal", ()),
        "two-sided normal": (stats.NormalMixture(TWO_SIDED, 2), 0.025, "normal", (0.05, False)),
        "gamma-exponential": (stats.GammaExponential(ONE_SIDED, 2), 0.05, "gamma_exponential", (2,)),
        "one-sided beta-binomial": (
            stats.BetaBinomial(0.2, ONE_SIDED / 0.16 - 1), 0.05, "beta_binomial", (0.2, 0.8)
        ),
        "two-sided beta-binomial": (
            stats.BetaBinomial(0.2, TWO_SIDED / 0.16 - 1, 2), 0.025, "beta_binomial", (0.2, 0.8, 0.05, False)
        ),
    }  # fmt: skip
    table = {}
    for name, (ours, level, family, rest) in mixtures.items():
        table[f"{name} ln e"] = (
            lambda ours=ours: ours.log_e(s, v),
            lambda b, _, family=family, rest=rest: getattr(b, f"{family}_log_mixture")(s, v, TUNED, *rest),
        )
        table[f"{name} bound"] = (
            lambda ours=ours, level=level: ours.bound(v, level),
            lambda b, _, family=family, rest=rest: getattr(b, f"{family}_mixture_bound")(
                v, 0.05, TUNED, *rest
            ),
        )
    return table | {
        "stitched bound": (
            lambda: stats.Stitched(10, 3).bound(v, 0.05),
            lambda b, _: b.poly_stitching_bound(v, 0.05, 10, 3),
        ),
        "band radius": (
            lambda: stats.band_radius(n, 0.025, 100),
            lambda _, q: q.empirical_process_lil_bound(n, 0.05, 100),
        ),
        "Bernoulli interval": (
            lambda: stats.BernoulliSequence(successes, n, TUNED).interval(0.025),
            lambda b, _: np.transpose(
                [
                    b.bernoulli_confidence_interval(*point, 0.05, TUNED)
                    for point in zip(successes, n, strict=True)
                ]
            ),
        ),
        "same-quantile p, from values": (
            lambda: stats.same_quantile_p_value(
                stats.Histogram.of(values), stats.Histogram.of(values**1.001), 0.5
            ),
            None,
        ),
        "SPRT bound": (lambda: stats.Sprt(0.1).bound(v, 0.05), None),
        "Hoeffding sequence": (lambda: stats.hoeffding_sequence(values, (0, 1)).interval(0.025), None),
        "empirical Bernstein sequence": (
            lambda: stats.empirical_bernstein_sequence(values, (0, 1)).interval(0.025),
            None,
        ),
        "quantile interval, from values": (
            lambda: stats.QuantileComparison(
                stats.Histogram.of(values), stats.Histogram.of(v), 0.95
            ).interval(0.025),
            None,
        ),
        "exact interval, from values": (lambda: exact_interval(values), None),
    }


def exact_interval(values):
    batch = stats.Moments.of(np.stack([values, 1 - values]))
    sums = stats.exact_sums(batch, stats.Moments.empty((2,)), [1, 1], (0, 1))
    return stats.ExactComparison.of(sums, [1, 1], (0, 1)).interval(0.025)


def widths():
    """Half-widths at level 0.025 in standard errors, where a fixed-horizon test has 1.96."""
    rng = np.random.default_rng(0)
    print("| units | mixture | exact, 1% rate | exact, 10% rate | median | p95 |")
    for units in (2_000, 20_000, 200_000, 2_000_000):
        row = [stats.Mixture(units / 4 / DEFAULT_PRIOR_INFORMATION).critical(0.025)]
        for rate in (0.01, 0.1):
            batch = stats.Moments.summarized([units / 20] * 2, rate, rate * (1 - rate))
            earlier = accumulate([batch] * 9, initial=stats.Moments.empty((2,)))
            sums = sum(stats.exact_sums(batch, seen, [1, 1], (0, 1)) for seen in earlier)
            high = stats.ExactComparison.of(sums, [1, 1], (0, 1)).interval(0.025)[1].item()
            row.append(high / np.sqrt(4 * rate * (1 - rate) / units))
        for quantile in (0.5, 0.95):
            samples = (map(stats.Histogram.of, rng.lognormal(5, 0.5, (2, units // 2))) for _ in range(20))
            ends = [stats.QuantileComparison(*arms, quantile).interval(0.025) for arms in samples]
            z = ndtri(quantile)
            density = np.exp(-z * z / 2 - 5 - 0.5 * z) / (0.5 * np.sqrt(2 * np.pi))
            row.append(
                np.median(np.diff(ends)) / 2 * density / np.sqrt(4 * quantile * (1 - quantile) / units)
            )
        print(f"| {units:,} |", " | ".join(f"{value:.1f}" for value in row), "|")


def milliseconds(function, *arguments):
    """The best of as many runs as fit in about a second."""
    timer = timeit.Timer(lambda: function(*arguments))
    first = timer.timeit(1)
    return 1e3 * min([first, *timer.repeat(min(int(1 / first), 200), 1)])


def main():
    widths()
    modules = find_spec("confseq") and [
        import_module(f"confseq.{name}") for name in ("boundaries", "quantiles")
    ]
    print("| function | 1 point, ms | a million, ms | confseq ÷ ours, 1 point | confseq ÷ ours, 10,000 |")
    one, some, million = cases(1), cases(10_000), cases(1_000_000)
    for name in one:
        ratios = ["", ""]
        if modules and one[name][1]:
            ours, theirs = some[name]
            np.testing.assert_allclose(ours(), theirs(*modules), rtol=1e-5, atol=1e-6)
            ratios = [
                f"{milliseconds(theirs, *modules) / milliseconds(ours):.2f}"
                for ours, theirs in (one[name], some[name])
            ]
        times = (f"{milliseconds(table[name][0]):.3f}" for table in (one, million))
        print("|", " | ".join([name, *times, *ratios]), "|", flush=True)


if __name__ == "__main__":
    main()
