"""Charge an experiment with the refused rows that it would have counted, and that have not come since."""

from datetime import datetime, timedelta

import polars as pl
from duckdb import DuckDBPyConnection

from alphaledger.analysis.health.losses import FEW_UNITS, LOST_SHARE, Loss, is_uneven, uneven_findings
from alphaledger.analysis.setup import Setup
from alphaledger.context import Service
from alphaledger.events import refused
from alphaledger.events.refresh import engine as refresh_engine
from alphaledger.events.refresh.engine import MirrorEngine, Tables
from alphaledger.events.required_events import event_names
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.restatement import Finding, Restatement
from alphaledger.tables.events import EARLIEST, Variants
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join, counted

NEARBY = "INTERVAL 10 MINUTE"
"""How far a row that is sent again may be from a time that was only estimated."""
NO_END = timedelta(days=36500)
Window = tuple[timedelta, timedelta]
"""When it opens and closes, from a unit's first exposure."""
Rows = tuple[pl.DataFrame, dict[str, int]]
"""The refused rows, whose `variant` is null where it is unknown, and the stored ones' count by variant."""

# The refused rows that are still missing, with the code of the unit that each stands for.
_MISSING = """
    SELECT refused.*, ids.unit AS owner FROM refused
    LEFT JOIN ids ON refused.unit = ids.id
    ANTI JOIN {stored} AS same ON {is_same}
    ANTI JOIN {stored} AS timed ON timed.time = (CASE WHEN refused.unit IS NULL THEN refused.time END)
"""


def charge(service: Service, setup: Setup, engine: MirrorEngine, restatement: Restatement) -> None:
    """Add the `refused_rows` findings to the restatement."""
    design, events = setup.design, {refused.EVENT + name: name for name in event_names(setup)}
    with service.database.read() as connection:
        held = refused.load(connection, [refused.EXPOSURES + design.id, *events])
    if not held:
        return
    cursor, tables = engine.cursor, engine.tables
    _register_units(engine, setup, restatement.as_of)
    for subject, rows in sorted(held.items()):
        is_excluded = pl.col("unit").is_in(setup.eligibility.exclusions.units).fill_null(False)
        due = rows.filter(pl.col("time") <= restatement.as_of, ~is_excluded)
        cursor.register("refused", due.with_columns(pl.col("time").dt.replace_time_zone(None)).to_arrow())
        if event := events.get(subject):
            readers = [metric for metric in design.metrics if _windows(metric, event)]
            if not readers:
                continue
            opens, closes = zip(
                *(each for metric in readers for each in _windows(metric, event)), strict=True
            )
            window = min(opens), max(closes)
            found, what = _lost_events(cursor, tables, event, window), f'"{event}" events'
        else:
            readers = design.metrics
            found, what = _lost_exposures(cursor, setup, tables), "units' exposures"
        for finding in _findings(*found, design.variants, what):
            for metric in readers if finding.blocks else readers[:1]:
                provenance = restatement.metrics[metric.name]
                provenance.findings = [finding, *provenance.findings][:100]


def _register_units(engine: MirrorEngine, setup: Setup, time: datetime) -> None:
    """Make the table `units`, of those that the experiment counts."""
    design = setup.design
    scope = Scope.of(refresh_engine.definitions(design), design, {}, time, setup.eligibility)
    units = counted(Join(scope, engine).assigned())
    query = units.select("unit", variant=units.arm.cases(*enumerate(design.variants)), entered="first")
    found = engine.bound(engine.sql(query), engine.tables.exposures, "true")
    engine.cursor.execute(f"CREATE TEMP TABLE units AS {found}")


def _windows(metric: Metric, event: str) -> list[Window]:
    """List when each of the metric's columns counts the event. A loss in a covariate biases nothing."""
    return [
        (column.delay or timedelta(0), column.final_after or NO_END)
        for column in metric.event_columns.values()
        if not column.before and any(step.event == event for step in column.event_steps)
    ]


def _dates(setup: Setup) -> dict[str, datetime]:
    """Return the span in which units enter the experiment."""
    starts, ends = setup.eligibility.starts or EARLIEST, setup.eligibility.ends or setup.starts + NO_END
    return {"starts": starts.replace(tzinfo=None), "ends": ends.replace(tzinfo=None)}


def _lost_exposures(cursor: DuckDBPyConnection, setup: Setup, tables: Tables) -> Rows:
    """Find the refused exposures of units that have no stored exposure."""
    missing = _MISSING.format(stored=tables.exposures, is_same="same.unit = ids.unit")
    found = cursor.sql(f"FROM ({missing}) WHERE time >= $starts AND time < $ends", params=_dates(setup))
    rows = pl.DataFrame(found.to_arrow_table())
    variants = Variants.of(setup.design)
    named = {label: variants.meant_by(label) for label in rows["label"].drop_nulls().unique()}
    rows = rows.filter(~pl.col("label").is_in([*filter(variants.leaves_out, named)]).fill_null(False))
    rows = rows.with_columns(
        variant=pl.col("label").replace_strict(named, default=None, return_dtype=pl.String)
    )
    return rows, dict(cursor.execute("SELECT variant, count(*) FROM units GROUP BY variant").fetchall())


def _lost_events(cursor: DuckDBPyConnection, tables: Tables, event: str, window: Window) -> Rows:
    """Find the refused events whose sender has no stored event of that name and time."""
    stored = tables.rows_of(next(each for each in tables.events.values() if each.event == event))
    slack = f"(CASE WHEN exact THEN INTERVAL 0 SECOND ELSE {NEARBY} END)"
    is_same = f"same.sender = code AND same.time BETWEEN refused.time - {slack} AND refused.time + {slack}"
    in_window = "time BETWEEN entered + $opens AND entered + $closes"
    values = {"opens": window[0], "closes": window[1]}
    found = cursor.sql(
        f"""
        SELECT missing.*, variant FROM ({_MISSING.format(stored=stored, is_same=is_same)}) AS missing
        LEFT JOIN units ON owner = units.unit
        WHERE {in_window} OR (missing.unit IS NULL
            AND time BETWEEN (SELECT min(entered) FROM units) AND (SELECT max(entered) FROM units) + $closes)
        """,
        params=values,
    )
    rows = pl.DataFrame(found.to_arrow_table())
    counts = f"SELECT variant, count(*) FROM {stored} JOIN units USING (unit) WHERE {in_window} GROUP BY ALL"
    return rows, dict(cursor.execute(counts, values).fetchall()) if rows.height else {}


def _loss(rows: pl.DataFrame, stored: int) -> Loss:
    """Sum up a loss. Each sampled row that names no unit counts as a unit of its own."""
    units = rows["unit"].drop_nulls().n_unique() + rows["unit"].null_count()
    return Loss(float(rows["weight"].sum()), stored, units)


def _findings(rows: pl.DataFrame, stored: dict[str, int], variants: list[str], what: str) -> list[Finding]:
    if rows.is_empty():
        return []
    whole = _loss(rows, sum(stored.values()))
    arms = [_loss(rows.filter(pl.col("variant") == name), stored.get(name, 0)) for name in variants]
    uneven = is_uneven(arms)
    blocks = uneven or any(each.units > FEW_UNITS and each.share > LOST_SHARE for each in (whole, *arms))
    parts = [f'{arm.lost:,.0f} in "{variant}"' for variant, arm in zip(variants, arms, strict=True)]
    if unknown := rows.filter(pl.col("variant").is_null())["weight"].sum():
        parts.append(f"{unknown:,.0f} in no known variant")
    about = "about " if whole.lost > rows.height else ""
    advice = "Fix the cause and send them again" if blocks else "They are too few to hold the gate"
    detail = (
        f"The service refused {about}{whole.lost:,.0f} {what} that this experiment would have counted"
        f" ({whole.share:.1%}; {', '.join(parts)}). {advice}."
        f" The most common reason: {rows['reason'].mode().sort()[0]}"
    )
    if uneven:
        return uneven_findings("refused_rows", detail, variants)
    return [Finding(check="refused_rows", detail=detail, blocks=blocks)]
