"""Summaries that the sender computed: whether they fit the design, and their tally."""

from collections.abc import Iterable

import numpy as np

from alphaledger.analysis.post import Post
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.sums import Tally
from alphaledger.errors import Invalid
from alphaledger.policies.rules import require
from alphaledger.schemas.data import Summary
from alphaledger.schemas.metric import Metric
from alphaledger.stats.arrays import Array
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.tables.columns import Column, Limits, quoted
from alphaledger.tables.read import read_table
from alphaledger.tables.rows import COVARIATE_DENOMINATOR, unknown_variant
from alphaledger.tables.summary_rows import SummaryRows, json_summaries

FLAT_COLUMNS = [
    Column("variant", "text"),
    Column("metric", "text"),
    Column("n", "number"),
    *(
        Column(name, "number", optional=True, empty="null")
        for name in ("units", "mean", "variance", "successes")
    ),
]
FORMS = {"mean", "variance"}, {"successes"}, {"means", "covariance"}, {"histogram"}
# Senders round what they send.
SLACK = 1e-6


def read_summaries(body: bytes, media_type: str, limits: Limits) -> SummaryRows[Summary]:
    """A JSON array, or a flat table in any other format that rows may have."""
    if media_type.partition(";")[0].strip().lower() == "application/json":
        return json_summaries(Summary, body)
    table = read_table(body, media_type, FLAT_COLUMNS, limits=limits)
    return SummaryRows(Summary, lambda: (piece.to_dicts() for piece in table.iter_slices(1000)))


def post_of_summaries(setup: Setup, summaries: Iterable[tuple[int, Summary]]) -> Post:
    """Each comes with the index of its phase."""
    design = setup.design
    variants = {name: at for at, name in enumerate(design.variants)}
    metrics = {metric.name: at for at, metric in enumerate(design.metrics)}
    closed, open, vouched = dict[int, Tally](), dict[int, Tally](), set[int]()
    for row, (phase, summary) in enumerate(summaries, 1):
        for tallies in (closed, open) if summary.open else (closed,):
            if phase not in tallies:
                tallies[phase] = Tally.absent(len(variants), len(metrics))
        tally = (open if summary.open else closed)[phase]
        variant, index = variants.get(summary.variant), metrics.get(summary.metric)
        if variant is None or (not setup.weights[phase, variant] and (summary.units or summary.n)):
            raise Invalid(f'row {row}, column "variant": {unknown_variant(setup, phase, summary.variant)}')
        if index is None:
            raise Invalid(
                f'row {row}, column "metric": {quoted(summary.metric)} is not a metric;'
                f" the design has {', '.join(map(quoted, metrics))}"
            )
        metric = design.metrics[index]
        vouched |= set() if summary.open is None else {index}
        try:
            require(tally.units[variant, index] < 0, "it stands twice; send one row for each")
            tally.units[variant, index] = summary.n if summary.units is None else summary.units
            require(tally.units[variant, index] >= summary.n, '"units" is below "n"')
            if summary.n and metric.type == "quantile":
                histogram = _histogram(metric, summary)
                tally.histograms.setdefault(index, [Histogram()] * len(variants))[variant] = histogram
                tally.moments.n[variant, index] = summary.n
            elif summary.n:
                tally.moments[variant, index] = _moments(metric, summary, design.ranges(metric)[2])
            else:
                require(not summary.successes and not summary.histogram, '"n" is 0, but it has values')
        except ValueError as error:
            where = f"metric {quoted(metric.name)} in variant {quoted(summary.variant)}"
            raise Invalid(f"row {row}, {where}: {error}") from None
    for tally in *closed.values(), *open.values():
        tally.units[(tally.units < 0) & (tally.units >= 0).any(axis=0)] = 0
    return Post(closed, open, sorted(vouched))


def _given(summary: Summary) -> set[str]:
    given = {name for form in FORMS for name in form if getattr(summary, name) is not None}
    # A single unit has no sample variance.
    if summary.n == 1 and given in ({"mean"}, {"means"}):
        return next(form for form in FORMS if given <= form)
    return given


def _histogram(metric: Metric, summary: Summary) -> Histogram:
    require(_given(summary) == {"histogram"} and summary.histogram, 'a quantile needs a "histogram" alone')
    histogram = Histogram.from_buckets(
        *np.transpose([(b.low, b.high, b.count) for b in summary.histogram or []])
    )
    require(histogram.n == summary.n, f'its histogram counts {histogram.n} values, but "n" is {summary.n}')
    for end in histogram.low[0], histogram.high[-1]:
        _check_range(metric, end, 0)
    return histogram


def _moments(metric: Metric, summary: Summary, covariate_span: tuple[float, float] | None) -> Moments:
    n, given = summary.n, _given(summary)
    slots = [slot for slot, column in enumerate(metric.slots) if column]
    if metric.covariate and not metric.covariate_denominator and len(summary.means or []) > len(slots):
        slots.append(COVARIATE_DENOMINATOR)  # 1 for a unit that has a covariate, and 0 for the others.
    if len(slots) > 1 or "means" in given:
        names = ", ".join(quoted(column) for column in metric.slots if column)
        require(given == {"means", "covariance"}, f'give "means" and "covariance" of {names}, in that order')
        means, covariance = summary.means or [], summary.covariance or [[0.0] * len(slots)] * len(slots)
        sizes = {len(means), len(covariance), *map(len, covariance)}
        require(sizes == {len(slots)}, f'"means" and each side of "covariance" run over {names}')
    elif summary.successes is not None:
        require(given == {"successes"}, 'give "successes" without "mean" or "variance"')
        require(summary.successes <= n, f'"successes" ({summary.successes}) is above "n" ({n})')
        means, covariance = [summary.successes / n], [[0.0]]
    else:
        require(given == {"mean", "variance"}, 'give "mean" and "variance", or "successes"')
        means, covariance = [summary.mean or 0.0], [[summary.variance or 0.0]]
    moments = Moments.empty()
    moments.n[...], moments.mean[slots] = n, means
    moments.comoment[np.ix_(slots, slots)] = _checked(np.array(covariance)) * (n - 1)
    _check_range(metric, means[0], moments.comoment[0, 0] / n)
    if covariate_span:
        require(
            covariate_span[0] <= moments.mean[2] <= covariate_span[1], "the covariate is outside the bounds"
        )
    if metric.type == "proportion" or summary.successes is not None:
        # The variance of 0s and 1s follows from their mean, however the sender rounded it.
        moments.comoment[0, 0] = n * means[0] * (1 - means[0])
    return moments


def _checked(covariance: Array) -> Array:
    variances = covariance.diagonal()
    require((variances >= 0).all(), '"covariance" has a variance below 0')
    if len(variances) == 1:
        return covariance
    scale = np.sqrt(np.where(variances > 0, variances, 1))
    with np.errstate(over="ignore"):
        correlation = np.clip(covariance / scale / scale[:, None], -2, 2)
    require(np.abs(correlation - correlation.T).max() <= SLACK, '"covariance" is not symmetric')
    require(np.linalg.eigvalsh(correlation)[0] >= -1e-4, '"covariance" implies a correlation beyond ±1')
    return (covariance + covariance.T) / 2


def _check_range(metric: Metric, value: float, variance: float) -> None:
    if metric.cap is not None:
        above = value > metric.cap + SLACK * abs(metric.cap)
        require(not above, f"{value:g} is above the cap of {metric.cap:g}; cap the values before summarizing")
    if metric.span:
        low, high = metric.span
        require(low <= value <= high, f"{value:g} is outside the bounds [{low:g}, {high:g}]")
        largest = (value - low) * (high - value) + 1e-3 * (high - low) ** 2
        require(variance <= largest, f"values within [{low:g}, {high:g}] can't have that mean and variance")
