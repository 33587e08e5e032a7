"""Combine a unit's several rows into one, by the rules that `sync` applies to a table of events."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.design import DesignFields
from alphaledger.tables.columns import listed, nearest, quoted
from alphaledger.tables.files.gathering import Block, Gathered
from alphaledger.tables.reduce.repeats import IN_TWO_VARIANTS, named

# These columns record where a row came from. No declared column has a control character in its name.
TABLE, ROW, _TIME = "\x01table", "\x01row", "\x01time"
NONE_LEFT = f"every unit is {IN_TWO_VARIANTS}, so none is left; check the column of ids"
AGGREGATES: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    # A unit whose cells are all empty stays empty, for the metric's `missing` to decide.
    "sum": lambda cells: pl.when(cells.count() > 0).then(cells.sum()),
    "mean": pl.Expr.mean,
    "min": pl.Expr.min,
    "max": pl.Expr.max,
    "any": lambda cells: (cells != 0).cast(pl.Float64).max(),
    "first": lambda cells: cells.drop_nulls().first(),
}
# Rows of a file hold counts already, and distinct values can't be counted from counts.
_OF_EVENTS = {"count": "sum", "count_distinct": None}


@dataclass(frozen=True)
class CombineRules:
    unit: str
    variant: str
    aggregates: Mapping[str, str]  # By column. Any other column must have a single value per unit.
    outcomes: Collection[str]  # In these columns, one value on two rows may be two events.
    skip_repeats: bool = False
    keep_repeats: bool = False


@dataclass(frozen=True)
class Combined:
    frame: pl.DataFrame  # One row per unit, in the order of their first rows.
    rows: int = 0  # The rows of the units that had several.
    units: int = 0  # The number of those units.
    copies: int = 0
    blanks: int = 0  # Empty cells of units that have a value in another row.
    kept_in_first: int = 0
    left_out: int = 0
    aggregates: Mapping[str, str] = field(default_factory=dict)

    def notes(self) -> Iterator[str]:
        if self.copies:
            yield f"Skipped {self.copies:,} rows that are copies of others."
        if self.units:
            how = ", ".join(f"{quoted(name)} by {kind}" for name, kind in self.aggregates.items())
            yield f"Combined {self.rows:,} rows into {self.units:,} units{': ' + how if how else ''}."
        if self.blanks:
            yield f"Passed over {self.blanks:,} empty cells of units that have a value in another row."
        if self.kept_in_first:
            yield f"Counted {self.kept_in_first:,} units that are {IN_TWO_VARIANTS} in their first."
        if self.left_out:
            yield f"Left out {self.left_out:,} units that are {IN_TWO_VARIANTS} in an unknown order."


def aggregates_of(design: DesignFields) -> dict[str, str]:
    """Return the aggregates that the design implies. A mean has none: revenue adds up, latency doesn't."""
    candidates: dict[str, set[str | None]] = {name: {"first"} for name in design.segments}
    for metric in design.metrics:
        implied = {"proportion": "any", "ratio": "sum"}.get(metric.type)
        own: dict[str, str | None] = {name: implied for name in metric.slots[:2] if name and implied}
        for name, events in metric.event_columns.items():
            aggregate = "any" if events.at_least else str(events.aggregate)
            own[name] = _OF_EVENTS.get(aggregate, aggregate)
        # A covariate is a fact about the unit, which an export repeats on each of its rows.
        for name in own.keys() - set(metric.slots[2:]):
            candidates.setdefault(name, set()).add(own[name])
    return {name: kind for name, kinds in candidates.items() if len(kinds) == 1 and (kind := kinds.pop())}


def checked_aggregates(given: Mapping[str, str], frame_columns: list[str]) -> dict[str, str]:
    found = {}
    for text, kind in given.items():
        if not (name := nearest(text, frame_columns)):
            raise Invalid(f"`aggregate=` names {quoted(text)}, but the columns are {listed(frame_columns)}")
        if kind not in AGGREGATES:
            raise Invalid(f"`aggregate=` takes one of {', '.join(AGGREGATES)}, and not {quoted(kind)}")
        found[name] = kind
    return found


def numbered(blocks: Iterable[Block]) -> pl.DataFrame:
    return pl.concat(
        block.frame.with_columns(pl.lit(block.table).alias(TABLE)).with_row_index(ROW, block.before + 1)
        for block in blocks
    )


def combine(
    frame: pl.DataFrame,
    rules: CombineRules,
    source: Gathered,
    row_hashes: Callable[[], pl.Series],
    times: Callable[[], pl.Series | None],
) -> Combined:
    """Combine a frame from `numbered`. The callables give a value per row, and are only called if needed."""
    if rules.skip_repeats and rules.keep_repeats:
        raise Invalid('give `on_repeat="skip"` or `keep_repeats=True`, not both')
    several = repeated(frame[rules.unit])
    if not several.any():
        return Combined(frame)
    rows = frame.filter(several)
    copy = ~rows.drop(TABLE, ROW).hash_rows().is_first_distinct()
    if copy.any() and not rules.keep_repeats:
        whole = rows.select(rules.unit, rules.variant, row_hashes().filter(several).alias(ROW))
        copy = ~whole.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    is_mixed = rows[rules.unit].is_in(in_two_variants(rows, rules.unit, rules.variant).implode())
    known = times() if is_mixed.any() or "first" in rules.aggregates.values() else None
    rows = rows.with_columns((pl.lit(None, pl.Int8) if known is None else known.filter(several)).alias(_TIME))

    counted = rows.filter(~copy) if rules.skip_repeats else rows
    _refuse_split_units(counted, rules, source)
    in_two = rows.filter(is_mixed)
    unknown = _of_unknown_order(in_two, rules).implode()
    counted = counted.filter(~pl.col(rules.unit).is_in(unknown))
    units = _aggregated(counted, rules)
    if copy.any() and not (rules.skip_repeats or rules.keep_repeats):
        _refuse_copies_that_count(units, rows, copy, rules)
    left_out = len(unknown[0])
    kept = pl.concat([frame.filter(~several), units.select(frame.columns)]).sort(TABLE, ROW)
    if kept.is_empty():
        raise Invalid(NONE_LEFT)
    return Combined(
        kept,
        rows=counted.height,
        units=units.height if counted.height > units.height else 0,
        copies=int(copy.sum()) if rules.skip_repeats else 0,
        blanks=sum(_blanks(counted, units, rules.unit, name) for name in rules.outcomes),
        kept_in_first=in_two[rules.unit].n_unique() - left_out,
        left_out=left_out,
        aggregates={name: kind for name, kind in rules.aggregates.items() if name in frame.columns},
    )


def _blanks(rows: pl.DataFrame, units: pl.DataFrame, unit: str, name: str) -> int:
    empty = rows.filter(pl.col(name).is_null())
    return empty.join(units.drop_nulls(name), unit, "semi").height if empty.height else 0


def repeated(ids: pl.Series) -> pl.Series:
    """Mark ids that repeat, comparing hashes for speed. Grouping later separates ids whose hashes collide."""
    return ids.hash().is_duplicated()


def in_two_variants(rows: pl.DataFrame, unit: str, variant: str) -> pl.Series:
    units = rows.select(unit, variant).unique()[unit]
    return units.filter(units.is_duplicated())


def _refuse_split_units(rows: pl.DataFrame, rules: CombineRules, source: Gathered) -> None:
    """Refuse a unit in two tables, since its later events look just like a later export of its total."""
    if len(source.tables) == 1:
        return
    places = rows.group_by(rules.unit, rules.variant, maintain_order=True).agg(pl.col(TABLE).unique().sort())
    if (split := places.filter(pl.col(TABLE).list.len() > 1)).height:
        first, second = (source.tables[at].label for at in split[TABLE][0][:2])
        raise Conflict(
            f"{named(split[rules.unit])} in more than one table, such as {first} and {second}, and only rows"
            ' of one table are combined; put them in one, or add `on_repeat="skip"` if they are copies'
        )


def _of_unknown_order(rows: pl.DataFrame, rules: CombineRules) -> pl.Series:
    """Find the units whose first variant is unknown, because of a tie or a row without a time."""
    time = pl.col(_TIME)
    unknown = time.has_nulls() | (pl.col(rules.variant).filter(time == time.min()).n_unique() > 1)
    return rows.group_by(rules.unit).agg(unknown).filter(_TIME)[rules.unit]


def _aggregated(rows: pl.DataFrame, rules: CombineRules) -> pl.DataFrame:
    values = [name for name in rows.columns if name not in (rules.unit, rules.variant, TABLE, ROW, _TIME)]
    by_unit = rows.sort(_TIME, nulls_last=True, maintain_order=True).group_by(rules.unit)
    if without_rule := [name for name in values if name not in rules.aggregates]:
        _refuse_without_rule(by_unit.agg(_needs_a_rule(name, rules) for name in without_rule), rules.unit)
    for name in values:
        if rules.aggregates.get(name, "first") != "first" and not rows[name].dtype.is_float():
            raise Invalid(f"column {quoted(name)} is read as text, so its `aggregate=` can only be first")
    return by_unit.agg(
        pl.col(rules.variant, TABLE, ROW).first(),
        *(AGGREGATES[rules.aggregates.get(name, "first")](pl.col(name)).alias(name) for name in values),
    ).sort(TABLE, ROW)


def _needs_a_rule(name: str, rules: CombineRules) -> pl.Expr:
    cells = pl.col(name).drop_nulls()
    return (cells.len() > 1) & (cells != 0).any() if name in rules.outcomes else cells.n_unique() > 1


def _refuse_without_rule(in_need: pl.DataFrame, unit: str) -> None:
    if names := [name for name in in_need.columns[1:] if in_need[name].any()]:
        example = in_need.filter(in_need[names[0]])[unit].min()
        raise Invalid(
            f"a unit, such as {quoted(example)}, has several values of {listed(names)}; say with"
            f" `aggregate=` how they become one: {', '.join(AGGREGATES)}"
        )


def _refuse_copies_that_count(
    units: pl.DataFrame, rows: pl.DataFrame, copy: pl.Series, rules: CombineRules
) -> None:
    names = [name for name, kind in rules.aggregates.items() if kind in ("sum", "mean") and name in units]
    if not names:
        return
    both = units.join(_aggregated(rows.filter(~copy), rules), rules.unit, suffix=_TIME, maintain_order="left")
    differs = pl.any_horizontal(~pl.col(name).is_close(pl.col(name + _TIME)) for name in names)
    if len(changed := both.filter(differs)[rules.unit]):
        raise Conflict(
            f"{named(changed)} in rows that are the same in every column. If those are copies, add"
            ' `on_repeat="skip"`; if each is an event of its own, add `keep_repeats=True`'
        )
