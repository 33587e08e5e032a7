"""Charge an experiment with the refused rows that it would have counted, and that have not come since."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import sqrt

import polars as pl
from duckdb import DuckDBPyConnection

from alphaledger.analysis.health.sources import LOST_SHARE
from alphaledger.analysis.setup import Setup
from alphaledger.events import refused
from alphaledger.events.sought import event_names
from alphaledger.refresher.engine import Tables
from alphaledger.schemas.metric import Metric
from alphaledger.schemas.restatement import Finding, Restatement
from alphaledger.service.context import Service
from alphaledger.tables.events import EARLIEST, Variants

FEW_UNITS = 10
"""Anybody who has an app's token can send bad rows, so those of so few units never block."""
# A loss is uneven if an arm's excess is this many standard deviations from what chance gives, and would
# move the comparison of the arms' counts by this part of its standard error.
BEYOND_CHANCE, LARGEST_BIAS = 3.0, 0.25
NEARBY = "INTERVAL 10 MINUTE"
"""How far a row that is sent again may be from a time that was only estimated."""
NO_END = timedelta(days=36500)
Window = tuple[timedelta, timedelta]
"""When it opens and closes, from a unit's first exposure."""

# The refused rows that are still missing, with the code of the unit that each stands for.
_MISSING = """
    SELECT refused.*, ids.unit AS owner FROM refused
    LEFT JOIN ids ON refused.unit = ids.id
    ANTI JOIN {stored} AS same ON {is_same}
    ANTI JOIN {stored} AS timed ON timed.time = (CASE WHEN refused.unit IS NULL THEN refused.time END)
"""
_ENTERED = """
    SELECT unit, arg_min(variant, time) AS variant, min(time) AS entered FROM {exposures}
    GROUP BY unit HAVING unit IS NOT NULL AND entered >= $starts AND entered < $ends
"""


@dataclass(frozen=True)
class Loss:
    """Refused rows beside the stored ones of their kind."""

    rows: pl.DataFrame  # With `variant`, which is null where it is unknown.
    stored: dict[str, int]  # By variant.

    @property
    def size(self) -> float:
        return float(self.rows["weight"].sum())

    @property
    def share(self) -> float:
        return self.size / (self.size + sum(self.stored.values()))

    def of(self, variant: str) -> "Loss":
        own = self.rows.filter(pl.col("variant") == variant)
        return Loss(own, {variant: self.stored.get(variant, 0)})

    @property
    def units(self) -> int:
        """In the sample. Each row without a unit counts as one."""
        return self.rows["unit"].drop_nulls().n_unique() + self.rows["unit"].null_count()

    @property
    def is_material(self) -> bool:
        return self.units > FEW_UNITS and self.share > LOST_SHARE

    def differs_from(self, other: "Loss") -> bool:
        """Whether two arms have lost unevenly. A unit's rows are not independent, so chance counts units."""
        units, lost = self.units + other.units, self.size + other.size
        own, others = (each.size + sum(each.stored.values()) for each in (self, other))
        if units <= FEW_UNITS or not (own and others):
            return False
        part = own / (own + others)
        excess, spread = abs(self.size - part * lost), sqrt(part * (1 - part))
        bias = excess / (spread * sqrt(own + others))
        return excess / lost > BEYOND_CHANCE * spread / sqrt(units) and bias > LARGEST_BIAS


def charge(service: Service, setup: Setup, tables: Tables, restatement: Restatement) -> None:
    """Add the `refused_rows` findings to the restatement."""
    design, events = setup.design, {refused.EVENT + name: name for name in event_names(setup)}
    with service.database.read() as connection:
        held = refused.load(connection, [refused.EXPOSURES + design.id, *events])
    with tables.mirror.database.cursor() as cursor:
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
                loss, what = _lost_events(cursor, setup, tables, event, window), f'"{event}" events'
            else:
                readers = design.metrics
                loss, what = _lost_exposures(cursor, setup, tables), "units' exposures"
            for finding in _findings(loss, design.variants, what):
                for metric in readers if finding.blocks else readers[:1]:
                    provenance = restatement.metrics[metric.name]
                    provenance.findings = [finding, *provenance.findings][:100]


def _windows(metric: Metric, event: str) -> list[Window]:
    """When each of the metric's columns counts the event. A loss in a covariate biases nothing."""
    return [
        (column.delay or timedelta(0), column.final_after or NO_END)
        for column in metric.event_columns.values()
        if not column.before and any(step.event == event for step in column.sought)
    ]


def _dates(setup: Setup) -> dict[str, datetime]:
    """The span in which units enter."""
    starts, ends = setup.eligibility.starts or EARLIEST, setup.eligibility.ends or setup.starts + NO_END
    return {"starts": starts.replace(tzinfo=None), "ends": ends.replace(tzinfo=None)}


def _lost_exposures(cursor: DuckDBPyConnection, setup: Setup, tables: Tables) -> Loss:
    """An exposure is no longer missing once its unit has any."""
    missing = _MISSING.format(stored=tables.exposures, is_same="same.unit = ids.unit")
    found = cursor.sql(f"FROM ({missing}) WHERE time >= $starts AND time < $ends", params=_dates(setup))
    rows = pl.DataFrame(found.to_arrow_table())
    variants = Variants.of(setup.design)
    named = {label: variants.meant_by(label) for label in rows["label"].drop_nulls().unique()}
    rows = rows.filter(~pl.col("label").is_in([*filter(variants.leaves_out, named)]).fill_null(False))
    rows = rows.with_columns(
        variant=pl.col("label").replace_strict(named, default=None, return_dtype=pl.String)
    )
    entered = _ENTERED.format(exposures=tables.exposures)
    counts = f"SELECT variant, count(*) FROM ({entered}) GROUP BY variant"
    return Loss(rows, dict(cursor.execute(counts, _dates(setup)).fetchall()) if rows.height else {})


def _lost_events(
    cursor: DuckDBPyConnection, setup: Setup, tables: Tables, event: str, window: Window
) -> Loss:
    """An event is no longer missing once its sender has a stored one of that name and time."""
    extract = next(each.extract for each in tables.events.values() if each.extract.event == event)
    stored, entered = tables.mirror.extract(extract), _ENTERED.format(exposures=tables.exposures)
    slack = f"(CASE WHEN exact THEN INTERVAL 0 SECOND ELSE {NEARBY} END)"
    is_same = f"same.sender = code AND same.time BETWEEN refused.time - {slack} AND refused.time + {slack}"
    in_window = "time BETWEEN entered + $opens AND entered + $closes"
    values = _dates(setup) | {"opens": window[0], "closes": window[1]}
    found = cursor.sql(
        f"""
        WITH units AS ({entered})
        SELECT missing.*, variant FROM ({_MISSING.format(stored=stored, is_same=is_same)}) AS missing
        LEFT JOIN units ON owner = units.unit
        WHERE {in_window} OR (missing.unit IS NULL
            AND time BETWEEN (SELECT min(entered) FROM units) AND (SELECT max(entered) FROM units) + $closes)
        """,
        params=values,
    )
    rows = pl.DataFrame(found.to_arrow_table())
    if not rows.height:
        return Loss(rows, {})
    counts = f"""
        SELECT variant, count(*) FROM {stored} JOIN ({entered}) USING (unit)
        WHERE {in_window} GROUP BY variant
    """
    return Loss(rows, dict(cursor.execute(counts, values).fetchall()))


def _findings(loss: Loss, variants: list[str], what: str) -> Iterator[Finding]:
    if not loss.size:
        return
    arms = {variant: loss.of(variant) for variant in variants}
    control, *treatments = arms.values()
    uneven = any(arm.differs_from(control) for arm in treatments)
    blocks = uneven or any(each.is_material for each in (loss, *arms.values()))
    parts = [f'{arm.size:,.0f} in "{variant}"' for variant, arm in arms.items()]
    if unknown := loss.rows.filter(pl.col("variant").is_null())["weight"].sum():
        parts.append(f"{unknown:,.0f} in no known variant")
    about = "about " if loss.size > loss.rows.height else ""
    advice = "Fix the cause and send them again" if blocks else "They are too few to hold the gate"
    detail = (
        f"The service refused {about}{loss.size:,.0f} {what} that this experiment would have counted"
        f" ({loss.share:.1%}; {', '.join(parts)}). {advice}."
        f" The commonest reason: {loss.rows['reason'].mode().sort()[0]}"
    )
    yield Finding(check="refused_rows", detail=detail, blocks=blocks)
