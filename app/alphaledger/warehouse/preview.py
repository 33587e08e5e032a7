"""A dry run: every query with which a run may read events, each under a comment that says when."""

from collections.abc import Iterator

from ibis import Table

from alphaledger.warehouse.checks import eventless, ids
from alphaledger.warehouse.checks.activity import checked_scans, scan_ages
from alphaledger.warehouse.checks.hourly import HourlyCounts, rows_by_hour
from alphaledger.warehouse.checks.invalid_values import commonest_invalid
from alphaledger.warehouse.engine import Engine, extract_key
from alphaledger.warehouse.join.aggregation import Aggregation
from alphaledger.warehouse.join.binding import label_columns
from alphaledger.warehouse.join.follow_up import followed, period_query
from alphaledger.warehouse.join.reading import cell_checks
from alphaledger.warehouse.join.restatement import closed_values
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import LabelProfile, label_sizes
from alphaledger.warehouse.join.units import Join, Scan


def preview(engine: Engine, scope: Scope) -> list[str]:
    return [f"-- {when}\n{engine.sql(query)}" for when, query in queries(Join(scope, engine))]


def queries(join: Join) -> Iterator[tuple[str, Table]]:
    scope, counts = join.scope, HourlyCounts(join)
    # Labels that come from events are not looked up, so that a dry run scans no events.
    if from_events := any(scope.columns[name].has_events for name in label_columns(scope.design)):
        yield "The commonest values of segments and covariates.", label_sizes(join)
    for query in Aggregation(join, LabelProfile.of(join, look_up=not from_events)).queries():
        yield "The totals. Again to apply a new cap, keep windows open, or centre large values.", query
    for scan in checked_scans(scope):
        query = counts.events_query(scan, 1, scan_ages(scan))
        yield "Events by hour. With many units, a sample of them, and more if it suggests a fault.", query
    for scan in scope.scans(name for name, column in scope.columns.items() if not column.before):
        if ids.has_text_ids(join, scan):
            yield "Ids that almost match a unit.", ids.comparison(join, scan)
        yield from _follow_ups(join, scan)
    for metric in followed(scope):
        if (by_days := period_query(join, metric)) is not None:
            yield "Only while a primary is ahead: its effect by days since exposure.", by_days
    for metric in scope.design.metrics:
        if metric.unpinned:
            yield "Up to five times, in the one run that fixes a cap or a floor.", closed_values(join, metric)


def _follow_ups(join: Join, scan: Scan) -> Iterator[tuple[str, Table]]:
    """Yield the queries that run only if the routine ones leave something to explain."""
    name, counts = next(iter(scan)), HourlyCounts(join)
    since = eventless.checked_since(join, name)
    if not ((extract := join.engine.extracts.get(extract_key(scan[name]))) and extract.hours):
        yield "Only if the units' events have a gap.", rows_by_hour(counts.visits(name, since))
    yield "Only if the whole table has a gap.", counts.people_query(name, since, with_units=False)
    yield "Only if no unit has an event that counts.", eventless.any_unit(join, name)
    for name, column in scan.items():
        yield "Only if no unit has an event that counts.", eventless.any_event(join, name)
        if cell_checks(join.table(column), column):
            yield "Only if some events hold a value that can't be used.", commonest_invalid(join, name)
