"""Check the summaries that a sender computed against the design, and add them up."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add

import numpy as np

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.analysis.totals.groups import MOST_CELLS, MOST_CLUSTERS, WEEK, Groups, Key
from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.errors import Invalid
from alphaledger.policies.rules import require
from alphaledger.schemas.data import Summary
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.stats.regression import OUTCOMES, Regressors
from alphaledger.tables.columns import Column, Limits, quoted
from alphaledger.tables.read import read_table
from alphaledger.tables.reduce.rows import unknown_variant
from alphaledger.tables.reduce.summary_rows import SummaryRows, json_summaries
from alphaledger.tables.reduce.values import COVARIATE, COVARIATE_DENOMINATOR

Slice = tuple[Key, ...]  # A value of each of some columns. No columns is every unit.


@dataclass
class Slices:
    """One phase's summaries, by segment or cluster. Slices by the same columns partition the units."""

    setup: Setup
    by_slice: dict[Slice, PhaseStats] = field(default_factory=dict)

    def stats_for(self, summary: Summary) -> PhaseStats:
        design = self.setup.design
        named = tuple(sorted((summary.segment or {}).items()))
        for column, _ in named:
            require(
                column in (*design.segments, WEEK), f'{quoted(column)} is not among the design\'s "segments"'
            )
        if cluster := design.columns.cluster:
            require(
                not named and (summary.cluster or not summary.n), 'this design needs a row for each "cluster"'
            )
            named = ((cluster, summary.cluster),) if summary.cluster else ()
        else:
            require(not summary.cluster, 'the design has no "cluster" among its "columns"')
        if named not in self.by_slice:
            cells = len(design.variants) * len(design.metrics)
            most = max(MOST_CLUSTERS if cluster else 0, 10 * MOST_CELLS // cells)
            too_many = f'there are more than {most:,} slices; fold rare values into "other"'
            require(len(self.by_slice) <= most, too_many)
            self.by_slice[named] = PhaseStats.absent(len(design.variants), len(design.metrics))
        return self.by_slice[named]

    def whole(self) -> PhaseStats:
        """Give the phase's totals. A metric's is its row without a segment, or else the sum of its slices."""
        design = self.setup.design
        kinds = defaultdict[tuple[str, ...], dict[Slice, PhaseStats]](dict)
        for named, stats in sorted(self.by_slice.items(), key=lambda item: len(item[0])):
            stats.units[(stats.units < 0) & (stats.units >= 0).any(axis=0)] = 0
            kinds[tuple(column for column, _ in named)][named] = stats
        if list(kinds) == [()]:
            return kinds[()][()]
        total = PhaseStats.absent(len(design.variants), len(design.metrics))
        by_key = dict[Key, PhaseStats]()
        covered = defaultdict[str, Mask](lambda: np.zeros(len(design.metrics), dtype=bool))
        for columns, slices in kinds.items():
            if columns or not design.columns.cluster:
                part = reduce(add, slices.values())
                total += part.only(part.present & ~total.present)
                self._check_within(total, part, columns)
            for at, column in enumerate(columns):
                for named, stats in slices.items():
                    new = stats.only(~covered[column])
                    by_key[named[at]] = by_key[named[at]] + new if named[at] in by_key else new
                covered[column] |= part.present
        if not by_key:
            return total
        groups = Groups.empty(list(by_key), *total.units.shape)
        for at, stats in enumerate(by_key.values()):
            groups.units[at], groups.moments[at] = np.maximum(stats.units, 0), stats.moments
            groups.histograms.update({at: stats.histograms} if stats.histograms else {})
        if design.columns.cluster:
            return replace(total, details=replace(total.details, clusters=groups))
        return replace(total, details=replace(total.details, segments=groups))

    def _check_within(self, total: PhaseStats, part: PhaseStats, columns: tuple[str, ...]) -> None:
        design = self.setup.design
        for variant, metric in np.argwhere(part.units > total.units)[:1].tolist():
            raise Invalid(
                f"metric {quoted(design.metrics[metric].name)} in variant {quoted(design.variants[variant])}:"
                f" its rows by {', '.join(map(quoted, columns))} hold {part.units[variant, metric]:,.0f}"
                f" units, which is more than its total of {total.units[variant, metric]:,.0f}"
            )


FLAT_COLUMNS = [
    Column("variant", "text"),
    Column("metric", "text"),
    Column("n", "number"),
    Column("cluster", "text", optional=True, empty="null"),
    *(
        Column(name, "number", optional=True, empty="null")
        for name in ("units", "mean", "variance", "successes")
    ),
]
FORMS = {"mean", "variance"}, {"successes"}, {"means", "covariance"}, {"histogram"}
# Senders round what they send.
SLACK = 1e-6


def read_summaries(body: bytes, media_type: str, limits: Limits) -> SummaryRows[Summary]:
    """Read a JSON array, or a flat table in any other format that rows may have."""
    if media_type.partition(";")[0].strip().lower() == "application/json":
        return json_summaries(Summary, body)
    table = read_table(body, media_type, FLAT_COLUMNS, limits=limits)
    return SummaryRows(Summary, lambda: (piece.to_dicts() for piece in table.iter_slices(1000)))


def stats_of_summaries(setup: Setup, summaries: Iterable[tuple[int, Summary]]) -> BatchStats:
    """Check and add up summaries, each of which comes with the index of its phase."""
    design = setup.design
    variants = {name: at for at, name in enumerate(design.variants)}
    metrics = {metric.name: at for at, metric in enumerate(design.metrics)}
    closed, open, vouched = dict[int, Slices](), dict[int, Slices](), set[int]()
    for row, (phase, summary) in enumerate(summaries, 1):
        for by_phase in (closed, open) if summary.open else (closed,):
            if phase not in by_phase:
                by_phase[phase] = Slices(setup)
        variant, index = variants.get(summary.variant), metrics.get(summary.metric)
        if variant is None or (not setup.weights[phase, variant] and (summary.units or summary.n)):
            raise Invalid(unknown_variant(setup, phase, summary.variant), field="variant", row=row)
        if index is None:
            raise Invalid(
                f"{quoted(summary.metric)} is not a metric; the design has {', '.join(map(quoted, metrics))}",
                field="metric",
                row=row,
            )
        if summary.open is not None:
            vouched.add(index)
        slices = (open if summary.open else closed)[phase]
        try:
            _enter(setup, slices.stats_for(summary), variant, index, summary)
        except ValueError as error:
            where = f"metric {quoted(summary.metric)} in variant {quoted(summary.variant)}"
            raise Invalid(f"{where}: {error}", row=row) from None
    totals = ({phase: slices.whole() for phase, slices in each.items()} for each in (closed, open))
    return BatchStats(next(totals), next(totals), sorted(vouched))


def _enter(setup: Setup, stats: PhaseStats, variant: int, index: int, summary: Summary) -> None:
    metric, variants = setup.design.metrics[index], len(setup.design.variants)
    require(stats.units[variant, index] < 0, "it appears twice; send one row for each")
    stats.units[variant, index] = summary.n if summary.units is None else summary.units
    require(stats.units[variant, index] >= summary.n, '"units" is below "n"')
    if not summary.n:
        require(not summary.successes and not summary.histogram, '"n" is 0, but it has values')
    elif metric.type == "quantile":
        stats.histograms.setdefault(index, [Histogram()] * variants)[variant] = _histogram(metric, summary)
        stats.moments.n[variant, index] = summary.n
    elif metric.regressors and not (
        summary.segment and summary.covariates is None and _omits_covariates(metric, summary)
    ):
        own, held = _regressors(metric, summary, variant, variants), stats.details.regressors
        held[index] = held[index] + own if index in held else own
        stats.moments.n[variant, index] = summary.n
        stats.moments.mean[variant, index, :2] = own.mean[variant, :2]
        stats.moments.comoment[variant, index, :2, :2] = own.comoment[variant, :2, :2]
    else:
        stats.moments[variant, index] = _moments(metric, summary, setup.design.ranges(metric)[2])


def _omits_covariates(metric: Metric, summary: Summary) -> bool:
    """Say whether a summary omits the listed covariates, as a segment's may, since it is not adjusted."""
    return len(summary.means or []) <= 1 + bool(metric.denominator)


def _regressors(metric: Metric, summary: Summary, variant: int, variants: int) -> Regressors:
    names = metric.regressors if summary.covariates is None else summary.covariates
    unknown = [
        name for name in names if name.partition("=")[0] not in metric.regressors or names.count(name) > 1
    ]
    require(
        not unknown,
        f'"covariates" has {quoted(unknown and unknown[0])} twice, or the metric does not list it',
    )
    outcomes = [0, 1] if metric.denominator else [0]
    places = [*outcomes, *range(OUTCOMES, OUTCOMES + len(names))]
    means, covariance = _means_and_covariance(summary, [*filter(None, metric.slots), *names])
    size = OUTCOMES + len(names)
    own = Regressors(names, np.zeros(variants), np.zeros((variants, size)), np.zeros((variants, size, size)))
    own.n[variant], own.mean[:, 1], own.mean[variant, places] = summary.n, 1, means
    own.comoment[variant][np.ix_(places, places)] = covariance * (summary.n - 1)
    _check_range(metric, means[0], own.comoment[variant, 0, 0] / summary.n)
    return own


def _means_and_covariance(summary: Summary, columns: list[str]) -> tuple[list[float], Array]:
    names = ", ".join(map(quoted, columns))
    require(
        _given(summary) == {"means", "covariance"}, f'give "means" and "covariance" of {names}, in that order'
    )
    means, covariance = summary.means or [], summary.covariance or [[0.0] * len(columns)] * len(columns)
    sizes = {len(means), len(covariance), *map(len, covariance)}
    require(sizes == {len(columns)}, f'"means" and each side of "covariance" run over {names}')
    return means, _checked(np.array(covariance))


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
    slots = {slot: column for slot, column in enumerate(metric.slots) if column}
    if COVARIATE in slots and COVARIATE_DENOMINATOR not in slots and len(summary.means or []) > len(slots):
        slots[COVARIATE_DENOMINATOR] = "whether it has one"
    if len(slots) > 1 or "means" in given:
        means, covariance = _means_and_covariance(summary, list(slots.values()))
    elif summary.successes is not None:
        require(given == {"successes"}, 'give "successes" without "mean" or "variance"')
        require(summary.successes <= n, f'"successes" ({summary.successes}) is above "n" ({n})')
        means, covariance = [summary.successes / n], np.zeros((1, 1))
    else:
        require(given == {"mean", "variance"}, 'give "mean" and "variance", or "successes"')
        means, covariance = [summary.mean or 0.0], np.array([[summary.variance or 0.0]])
    moments, places = Moments.empty(), list(slots)
    moments.n[...], moments.mean[places] = n, means
    moments.comoment[np.ix_(places, places)] = covariance * (n - 1)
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
    floor, cap = metric.limits
    if cap is not None:
        below = value <= cap + SLACK * abs(cap)
        require(below, f"{value:g} is above the cap of {cap:g}; cap the values before summarizing")
    if floor is not None:
        above = value >= floor - SLACK * abs(floor)
        require(above, f"{value:g} is below the floor of {floor:g}; raise the values before summarizing")
    if metric.span:
        low, high = metric.span
        require(low <= value <= high, f"{value:g} is outside the bounds [{low:g}, {high:g}]")
        largest = (value - low) * (high - value) + 1e-3 * (high - low) ** 2
        require(variance <= largest, f"values within [{low:g}, {high:g}] can't have that mean and variance")
