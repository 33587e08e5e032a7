"""Values that a metric can't use: text for a number, money in another currency, or a total out of bounds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ibis import Table

from alphaledger.analysis.health.losses import FEW_UNITS, LOST_SHARE, Loss, is_uneven, uneven_findings
from alphaledger.errors import Invalid
from alphaledger.schemas.restatement import Finding
from alphaledger.warehouse.engine import shown
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.reading import CHECK_DIGITS, cell_checks, filter_checks
from alphaledger.warehouse.join.units import Join, counted

EXAMPLES = 5
TOO_FEW = "They are too few to hold the gate"


class SetAside(NamedTuple):
    """The units whose value a metric can't use, and all units, by arm. `cause` is that of some of them."""

    cause: str
    units: Counter[int]
    exposed: Counter[int]


def unusable_units(metric: str, found: SetAside, variants: Sequence[str]) -> list[Finding]:
    """Report units that were set aside. Their values may be the most extreme, so only a few are harmless."""
    units, lost = found.units.total(), found.units
    arms = [Loss(lost[arm], found.exposed[arm] - lost[arm], lost[arm]) for arm in range(len(variants))]
    which = f"{units:,} unit{'s' * (units > 1)}: {found.cause}"
    if is_uneven(arms):
        detail = f'"{metric}" is withheld, because it can\'t use {which}. Its arms lose unevenly'
        return uneven_findings("invalid_values", f"{detail}. Register a design that fits them", variants)
    blocks = units > FEW_UNITS or any(arm.share > LOST_SHARE for arm in arms)
    advice = "Register a design that fits them, or have an admin override this" if blocks else TOO_FEW
    return [Finding(check="invalid_values", detail=f'"{metric}" sets aside {which}. {advice}', blocks=blocks)]


def invalid_values(join: Join, name: str, invalid: Counter[int], seen: Counter[int]) -> list[Finding]:
    """Report a column's invalid events, given each arm's counts of units with invalid and valid ones."""
    variants, units = join.scope.design.variants, invalid.total()
    arms = [Loss(invalid[arm], seen[arm], invalid[arm]) for arm in range(len(variants))]
    events = f"some events of {units:,} unit{'s' * (units > 1)}: {_problems(join, name)}"
    remedy = "Fix their sender, and erase those units" if join.scope.design.feeding.joins else "Correct them"
    if is_uneven(arms):
        detail = f'"{name}" is withheld, because it can\'t use {events}. Its arms lose unevenly. {remedy}'
        return uneven_findings("invalid_values", detail, variants)
    blocks = any(arm.share > LOST_SHARE for arm in arms)
    advice = f"{remedy}, or have an admin override this" if blocks else TOO_FEW
    return [Finding(check="invalid_values", detail=f'"{name}" sets aside {events}. {advice}', blocks=blocks)]


def commonest_invalid(join: Join, name: str) -> Table:
    """Select the commonest invalid cells among the events that count for a column."""
    column = join.scope.columns[name]
    pairs = join.pairs(counted(join.assigned()).select("unit", "first"), {name: column})
    invalid = pairs[f"{join.field(name)}_invalid"]
    events = pairs.filter(invalid.notnull(), join.inside(pairs, name)).select(cell=invalid)
    counts = events.group_by("cell").aggregate(events=events.count())
    return counts.order_by(counts.events.desc(), "cell").limit(EXAMPLES)


def _problems(join: Join, name: str) -> str:
    column = join.scope.columns[name]
    examples: dict[int, list[str]] = defaultdict(list)
    for row in join.engine.rows(commonest_invalid(join, name)):
        examples[int(row["cell"][:CHECK_DIGITS])].append(shown(row["cell"][CHECK_DIGITS:]))
    checks = cell_checks(join.table(column), column)
    return "; ".join(
        f'"{checks[number].name}" holds {", ".join(texts)} where it should be {checks[number].expected}'
        for number, texts in sorted(examples.items())
    )


def refuse_unreadable_assignments(join: Join) -> None:
    """Refuse a filter on the assignments that can't tell whether a row belongs to the experiment."""
    spec = join.scope.assignments
    table = join.table(spec)
    for check in filter_checks(table, spec):
        wrong = table.filter(check.fails, *cells.matches(table, spec, unreadable_passes=True))
        for row in join.engine.rows(wrong.select(cell=cells.column(table, check.name)).limit(1)):
            raise Invalid(
                f'assignments: "{check.name}" holds {shown(row["cell"])} where it should be '
                f'{check.expected}. Correct those rows, or list the values to keep under "where"'
            )
