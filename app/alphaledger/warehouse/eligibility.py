"""An experiment's exclusions, as a test on the rows of its assignments."""

from functools import reduce
from operator import and_, or_

import ibis
from ibis import Table

from alphaledger.schemas.counting import Where, renamed
from alphaledger.schemas.population import filtered_columns
from alphaledger.warehouse import cells
from alphaledger.warehouse.cells import Expression
from alphaledger.warehouse.definitions import Relation
from alphaledger.warehouse.scope import Scope

EXCLUDED = "alphaledger_excluded"


def with_exclusion(table: Table, scope: Scope) -> Table:
    """Add the column `EXCLUDED` if there are exclusions. It is 1 where one of them matches, and else 0.

    `alphaledger.tables.exclusion` applies the same rule to batches of rows.
    """
    rules, tests = scope.eligibility, []
    if not rules.excludes:
        return table
    names = {scope.assignments.unit: scope.exposed_id}
    own, shared = (dict(renamed(where, names)) for where in (rules.exclude, rules.exclusions.where))
    if own:
        tests.append(matching(table, own))
    if columns := filtered_columns(shared):
        present = {name.lower() for name in table.columns}
        table = table.mutate(**{name: ibis.null("string") for name in columns if name.lower() not in present})
        is_described = reduce(or_, (cells.label(cells.column(table, name)) != "" for name in columns))
        tests.append(is_described & matching(table, shared))
    if rules.exclusions.units:
        tests.append(cells.text(cells.column(table, scope.exposed_id)).isin(rules.exclusions.units))
    return table.mutate(**{EXCLUDED: reduce(or_, tests).fill_null(False).ifelse(1, 0)})


def matching(table: Table, where: Where) -> Expression:
    """Test rows against a filter. An unreadable cell does not match, so a typo excludes no unit."""
    return reduce(and_, cells.matches(table, Relation(where=where), unreadable_passes=False))
