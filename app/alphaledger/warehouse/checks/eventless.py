"""Tell a column that really is 0 for every unit from one whose events never reach it."""

from datetime import datetime

from ibis import Table

from alphaledger.schemas.restatement import Finding
from alphaledger.warehouse.checks.activity import looks_back
from alphaledger.warehouse.checks.hourly import HourlyCounts
from alphaledger.warehouse.engine import shown
from alphaledger.warehouse.join.units import Join, same_id


def checked_since(join: Join, name: str) -> datetime:
    since = join.since(looks_back(join.scope.columns[name]))
    assert since
    return since


def any_event(join: Join, name: str) -> Table:
    """Select the `owner` of one event of the column's kind, whoever had it."""
    column, field = join.scope.columns[name], join.field(name)
    events = join.events({name: column}, checked_since(join, name))
    tests = [events[f"{field}_where"]] if column.conditions else []
    tests += [events[field].notnull()] if column.value else []
    return events.filter(events.owner.notnull(), *tests).select("owner").order_by("owner").limit(1)


def any_unit(join: Join, name: str) -> Table:
    """Select one assigned unit that has a row of any kind in the column's table."""
    visits = HourlyCounts(join).visits(name, checked_since(join, name))
    units = join.exposures().select("unit")
    return visits.join(units, same_id(visits.owner, units.unit)).select("owner").limit(1)


def why_eventless(join: Join, name: str) -> Finding | None:
    """Explain why no unit has an event, or return None if logging works and the zeros are real."""
    column, engine = join.scope.columns[name], join.engine
    if set(join.scope.design.variants) <= set(column.trusted):
        return None
    advice = f"If there really are none, list every variant under {join.scope.trusted_at(name)}"
    if not (events := engine.rows(any_event(join, name))):
        kind = f'an event "{column.event}" that counts' if column.event else "an event"
        place = "its name in GET /events," if join.scope.design.feeding.joins else "its table"
        detail = (
            f'Since {checked_since(join, name):%Y-%m-%d}, "{name}" has never had {kind}, so it has no value. '
            f'Check {place} and "where", or load the missing events. {advice}'
        )
        return Finding(check="stale_source", detail=detail)
    if not engine.rows(any_unit(join, name)):
        detail = (
            f'No id in "{column.unit}" (such as {shown(events[0]["owner"])}) is an assigned unit\'s '
            f'(such as {engine.example(join.exposures().unit)}), so "{name}" has no value. Check that they '
            f"are the same ids. {advice}"
        )
        return Finding(check="unmatched_ids", detail=detail)
    return None
