"""Measure what a test would see, by running the service's own join on tests that might have run lately.

Each of those ends as late as the events allow, and they differ in length. Their figures are averaged, since
a single period's variance is a poor guide where a few values are huge.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from alphaledger.analysis.totals.groups import WEEK as BY_WEEK
from alphaledger.db.database import Database
from alphaledger.errors import Invalid
from alphaledger.events import store
from alphaledger.events.planning.past import Past
from alphaledger.events.planning.service import Question
from alphaledger.events.refresh.engine import definitions
from alphaledger.schemas.design import WEEK, Columns, Design
from alphaledger.schemas.duration import midnight
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.plan import BASELINE_WEEKS, Baseline, Measured, MeasuredMetric, SuggestedCap
from alphaledger.stats.arrays import Array
from alphaledger.stats.comparison import compare
from alphaledger.stats.moments import Moments
from alphaledger.tables.events import EVENTS
from alphaledger.warehouse.join.aggregation import Aggregates, Aggregation
from alphaledger.warehouse.join.restatement import closed_values, quantile_limits, with_limits
from alphaledger.warehouse.join.savings import moments_of
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import LabelProfile, Slicing
from alphaledger.warehouse.join.units import Join

LENGTHS = 1, 2, 4, 8, 16  # Weeks.
MOST_ROWS = 5_000_000
FEWEST_UNITS = 30
"""A metric needs this many units with an event. Fewer give no variance, and might reveal a user's value."""
CAP_QUANTILE, LEAST_CAP_SAVING = 0.99, 0.25
DAY = timedelta(days=1)
CAPPED = "alphaledger: with the suggested cap"
"""The name of the first metric's copy with the suggested cap."""


def measure(question: Question, folder: Path) -> Measured:
    design, entry, end = _design(question.request, question.metrics), question.entry, question.end
    scope = Scope.of(placed := definitions(design), design, {}, end, question.eligibility)
    past = Past(Past.open(folder), entry=entry, definitions=placed)
    last_entry = end - max(column.final_after or timedelta(0) for column in scope.columns.values())
    database = Database(question.database_url, connections=1)
    with closing(database), database.read() as connection:
        starts = _affordable(connection, entry, scope, last_entry)
        past.load(connection, starts, end)
    logged = past.logged_since(starts)
    lead = design.metrics[0]
    for name in entry, *(scope.columns[column].event for column in scope.with_steps(lead.slots[:2])):
        if name and name not in logged:
            raise Invalid(f'no event "{name}" has come in the weeks before {end:%Y-%m-%d}')
    lengths = _lengths(scope, midnight(max(logged.values())), starts[entry], last_entry)
    tests = PastTests(past, _after_entry(scope, entry), lengths, last_entry)
    metrics = {metric.name: found for metric in design.metrics if (found := tests.measured(metric.name))}
    if lead.name not in metrics:
        raise Invalid(
            f'"{lead.name}" needs {FEWEST_UNITS} units with an event, and values that differ. Check its '
            "definition, and that its events have the same ids as the entry's"
        )
    days = (end - midnight(logged[entry])).days - 1  # The first may be only partly logged.
    ends = min(WEEK.days, days - WEEK.days + 1)
    new_units = past.new_units(end, min(days - ends + 1, WEEK.days * LENGTHS[-1]), ends)
    return Measured(
        entry=entry,
        since=last_entry - lengths[-1] * WEEK,
        until=end,
        new_units=(tests.counted_share * new_units).tolist(),
        metrics=metrics,
    )


def _lengths(scope: Scope, logged: datetime, loaded: datetime, last_entry: datetime) -> list[int]:
    """Choose the past tests' weeks, given since when all the events are `logged` and the entries `loaded`."""
    if last_entry - WEEK < logged:
        days = (scope.now - last_entry + WEEK) / DAY
        raise Invalid(
            f"it takes {days:g} whole days of events to measure a week of units and their windows, and there "
            f"are {(scope.now - logged).days}"
        )
    # A test that began when the log was young would lack much of the history that the planned one will have.
    history = min(max(column.reach for column in scope.columns.values()), scope.now - logged)
    earliest = max(loaded, logged + history / 2)
    return [weeks for weeks in LENGTHS if weeks == 1 or last_entry - weeks * WEEK >= earliest]


def _design(request: Design, metrics: Sequence[Metric]) -> Design:
    """Reduce a design to its metrics, each with at most its own history as a covariate."""
    plain = []
    for metric in metrics:
        histories = [name for name in metric.regressors if name in metric.event_columns]
        covariate = histories[0] if histories and not metric.denominator else None
        changes = {"covariate": covariate} if metric.regressors else {}
        plain.append(
            metric.model_copy(update=changes | ({"type": "mean"} if metric.type == "proportion" else {}))
        )
    fields = {"metrics": plain, "variants": ["control", "treatment"], "columns": Columns(), "segments": []}
    return request.model_copy(update=fields | {"feed": "events", "lateness": None, "trusted": None})


def _after_entry(scope: Scope, entry: str) -> Scope:
    """Open a second later the windows that would count the entry event itself. A funnel may begin with it."""
    funnels = {
        step for name, column in scope.columns.items() if column.after for step in (*column.after, name)
    }
    later = {
        name: column.model_copy(update={"delay": timedelta(seconds=1)})
        for name, column in scope.columns.items()
        if column.event == entry and not column.delay and name not in funnels
    }
    return replace(scope, columns=scope.columns | later)


def _affordable(connection: Connection, entry: str, scope: Scope, last: datetime) -> dict[str, datetime]:
    """Return the time from which to read each event, for the longest test whose rows are few enough."""
    reaches = {entry: timedelta(0)}
    for column in scope.columns.values():
        if column.event:
            reaches[column.event] = max(column.reach, reaches.get(column.event, timedelta(0)))
    for weeks in reversed(LENGTHS):
        starts = {name: last - weeks * WEEK - DAY - reach for name, reach in reaches.items()}
        if sum(store.count_since(connection, EVENTS, *start) for start in starts.items()) <= MOST_ROWS:
            return starts
    raise Invalid(
        f'even a week of units has over {MOST_ROWS:,} events; give a "baseline" and "units_per_day"'
    )


class PastTests:
    """Tests of these `lengths` in weeks, all of whose units entered before `last_entry`."""

    def __init__(self, past: Past, scope: Scope, lengths: Sequence[int], last_entry: datetime) -> None:
        past.enter(last_entry - lengths[-1] * WEEK, last_entry)
        join, metrics = Join(scope, past), scope.design.metrics
        scope = with_limits(scope, {m.name: quantile_limits(join, m) for m in metrics if m.unpinned})
        join, metrics = replace(join, scope=scope), scope.design.metrics
        self._quantiles = {m.name: _quantiles(join, m) for m in metrics if m.type == "quantile"}
        self._limits = _suggested_limits(join, metrics[0])
        capped = [metrics[0].model_copy(update=self._limits | {"name": CAPPED})] if self._limits else []
        design = scope.design.model_copy(update={"metrics": [*metrics, *capped]})
        self._scope, self._lengths = replace(scope, design=design), lengths
        self._totals: list[Aggregates] = []
        for weeks in lengths:
            past.enter(since := last_entry - weeks * WEEK, last_entry)
            by_week = Slicing("week", BY_WEEK, first_hour=int(since.timestamp() // 3600), last_week=weeks)
            profile = LabelProfile((by_week,), {metric.name: () for metric in design.metrics})
            self._totals.append(Aggregation(Join(self._scope, past), profile).run())

    @property
    def counted_share(self) -> float:
        """The share of the entering units that no rule excludes."""
        return self._totals[-1].census.counted / self._totals[-1].census.units

    def measured(self, name: str) -> MeasuredMetric | None:
        """Return a metric's figures, or None if its events are too few to give any."""
        metrics = self._scope.design.metrics
        metric = next(each for each in metrics if each.name == name)
        seen = self._totals[-1].seen.get(str(metric.column))
        if seen is None or seen.total() < FEWEST_UNITS:
            return None
        if name in self._quantiles:
            return MeasuredMetric(baseline=baseline) if (baseline := self._quantiles[name]) else None
        figures = np.array(
            [_by_week(metric, *each) for each in zip(self._totals, self._lengths, strict=True)]
        )
        if not (weeks := _averaged(figures[..., :2])):
            return None
        baseline, cap = weeks[:BASELINE_WEEKS][-1], None
        if metric is metrics[0] and self._limits and (capped := self.measured(CAPPED)):
            saves = 1 - _relative_variance(capped.baseline) / _relative_variance(baseline)
            cap = SuggestedCap(**self._limits, saves=saves) if saves >= LEAST_CAP_SAVING else None
        saved = float(np.nanmean(figures[:, :BASELINE_WEEKS, 2])) if metric.covariate else None
        return MeasuredMetric(baseline=baseline, by_week=weeks, history_saves=saved, cap=cap)


def _relative_variance(baseline: Baseline) -> float:
    return (baseline.variance or 0) / (baseline.mean or 1) ** 2


def _by_week(metric: Metric, totals: Aggregates, weeks: int) -> Array:
    """Return the mean, the variance per unit and the share that history saves, after each week, or NaN."""
    found, sums, units = np.full((LENGTHS[-1], 3), np.nan), Moments.empty(), 0
    rows = {
        int(row.segment[BY_WEEK]): row
        for row in totals.summaries
        if row.segment and row.metric == metric.name
    }
    for week in range(1, weeks + 1):
        if row := rows.get(week):
            sums, units = sums + moments_of(metric, row), units + (row.units or 0)
        arms = Moments.empty((2, 1, 1))
        arms[0, 0, 0] = arms[1, 0, 0] = sums
        test = compare(arms)
        # A unit whose value is skipped enters the test, and adds nothing to it.
        if sums.n >= FEWEST_UNITS and test.defined[0] and test.means[0, 0] and test.variance[0] > 0:
            found[week - 1] = test.means[0, 0], test.variance[0] * units / 2, test.saved[0]
    return found


def _averaged(figures: Array) -> list[Baseline]:
    """Average the mean and variance, shaped (test, week, figure), over the tests.

    Later weeks rest on fewer tests. So the changes from week to week are averaged, and then the level, and
    a test that drops out causes no step.
    """
    logs = np.ma.log(np.abs(np.ma.masked_invalid(figures)))
    if not (known := np.flatnonzero(logs[..., 0].count(axis=0))).size:
        return []
    logs = logs[:, : known[-1] + 1]
    shape = np.vstack([np.zeros(2), (logs[:, 1:] - logs[:, :-1]).mean(axis=0).filled(0).cumsum(axis=0)])
    values = np.exp(shape) * np.ma.exp(logs - shape).mean(axis=(0, 1)).filled()
    sign = np.sign(np.nanmean(figures[..., 0]))
    return [Baseline(mean=sign * mean, variance=variance) for mean, variance in values.tolist()]


def _quantiles(join: Join, metric: Metric) -> Baseline | None:
    """Find a quantile metric's own quantile and one beside it, if they differ and are above 0."""
    own, values = metric.quantile or 0, closed_values(join, metric)
    shares = own - min(own, 1 - own) / 2, own
    [row] = join.engine.rows(
        values.aggregate(**{f"at_{i}": values.value.quantile(q) for i, q in enumerate(shares)})
    )
    low, high = (found or 0 for found in row.values())
    return Baseline(quantiles=dict(zip(shares, (low, high), strict=True))) if 0 < low < high else None


def _suggested_limits(join: Join, metric: Metric) -> dict[str, float]:
    """Find a round cap for a total that has none, and a floor as far below 0 if some values lie beyond it."""
    is_total = metric.events and metric.events.is_total and metric.type == "mean"
    if not is_total or metric.cap is not None or metric.bounds:
        return {}
    values = closed_values(join, metric)
    high = values.value.quantile(CAP_QUANTILE, where=values.value > 0)
    [row] = join.engine.rows(values.aggregate(high=high, lowest=values.value.min()))
    if not (cap := float(f"{row['high'] or 0:.2g}")):
        return {}
    return {"cap": cap, "floor": -cap} if metric.floor is None and row["lowest"] < -cap else {"cap": cap}
