"""Measure the bias that late sign-ins may have caused in an experiment, and report placeholder ids."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from itertools import product

import ibis
import numpy as np
from ibis import Table

from alphaledger.analysis.allowances import (
    LinkEffect,
    LinkSums,
    difference,
    estimate_link_effect,
    max_link_bias,
)
from alphaledger.events.refresh.engine import LATE, UNLINKED, MirrorEngine
from alphaledger.events.refresh.ids import PAIRS
from alphaledger.schemas.formats import formatted, lift
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.restatement import Finding, LinkBias, Provenance, Restatement
from alphaledger.stats.arrays import Array
from alphaledger.warehouse.engine import shown
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.moments import Measure
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join, counted

EVIDENT = 3.5
"""Standard errors between the arms' shares of linked units, from which they are called uneven."""
MATERIAL = 0.01
"""Bias or noise below this share of the metric's mean is allowed for without a flag."""
ADVICE = "Send the anonymous id with these events, so that they need no link"
_LATE = ibis.table({"unit": "int32", "variant": "string", "exposed": "timestamp(6)"}, LATE)


def note_links(join: Join, engine: MirrorEngine, restatement: Restatement) -> None:
    """Add each metric's bias and findings to the restatement. `join` must answer by cohort."""
    if not engine.tables.state.has_links:
        return
    design = join.scope.design
    restatement.metrics[design.metrics[0].name].findings += _placeholders(engine)
    late = join.counts("late ids", lambda: _late_ids(design.variants))
    for metric in design.metrics if late["ids"].any() else ():
        if any(join.scope.columns[name].has_events for name in metric.slots[:2] if name):
            provenance = restatement.metrics[metric.name]
            limits = {str(name): value for name, value in provenance.limits.items()}
            sums = _sums(join, engine, metric.pinned(limits))
            sums["merged"] = _merged(join.scope, metric, late)
            _note_bias(join.scope, metric, sums, _strays(join.scope, engine, metric), provenance)


def _late_ids(variants: list[str]) -> Table:
    """Count the `ids` by the `arm` and `hour` of their own exposure. The arm is -1 without one."""
    arm = _LATE.variant.cases(*((name, at) for at, name in enumerate(variants)), else_=-1)
    return _LATE.group_by(arm=arm, hour=cells.hour(_LATE.exposed)).aggregate(ids=_LATE.count())


def _merged(scope: Scope, metric: Metric, late: dict[str, Array]) -> Array:
    """Count by variant and phase the devices that would be units with closed windows, but for a late link."""
    ends = min(filter(None, [scope.now, scope.cutoff(metric), scope.eligibility.ends]))
    times = 3600 * late["hour"]
    kept = (late["arm"] >= 0) & (times < ends.timestamp())
    if starts := scope.eligibility.starts:
        kept &= times + 3600 > starts.timestamp()
    phases = np.searchsorted(sorted(start.timestamp() for start in scope.starts.values()), times, "right")
    merged = np.zeros((len(scope.design.variants), len(scope.phases)))
    np.add.at(merged, (late["arm"][kept].astype(int), phases[kept]), late["ids"][kept])
    return merged


def _strays(scope: Scope, engine: MirrorEngine, metric: Metric) -> int:
    """Count the ids that are no unit's and had one of the metric's events while units had theirs."""
    tables, ends = engine.tables, scope.eligibility.ends
    columns = [scope.columns[name] for name in scope.with_steps(metric.slots[:2])]
    sources = {tables.rows_of(tables.events[str(each.table)]) for each in columns if each.has_events}
    events = " UNION ALL ".join(f"SELECT unit, time FROM {each}" for each in sources)
    until = ends + metric.window if ends and metric.window else scope.now
    [(count,)] = engine.cursor.execute(
        f"SELECT count(DISTINCT unit) FROM ({events}) ANTI JOIN {tables.exposures} USING (unit)"
        f" WHERE time BETWEEN (SELECT min(time) FROM {tables.exposures}) AND make_timestamp(?)",
        [round(until.timestamp() * 10**6)],
    ).fetchall()
    return int(count)


def _sums(join: Join, engine: MirrorEngine, metric: Metric) -> dict[str, Array]:
    """Return the columns of `_query` over the closed windows, shaped (variant, phase)."""
    scope, cutoff = join.scope, join.scope.cutoff(metric)
    question = "links", metric.name, metric.limits
    rows = join.totals(question, lambda: _query(join, engine, metric, cutoff), [cutoff] if cutoff else [])
    names = "units", "silent", "y", "x", "own", "dy", "dx", "dy_dy", "dy_dx", "dx_dx"
    sums = {name: np.zeros((len(scope.design.variants), len(scope.phases))) for name in names}
    for row, name in product(rows, names):
        sums[name][row["arm"], int(row["phase"]) - 1] += row[name] or 0
    return sums


def _query(join: Join, engine: MirrorEngine, metric: Metric, cutoff: datetime | None) -> Table:
    """Compare each unit's value `y` and denominator `x` with what they would be without late links."""
    units = _values(join, metric)
    if cutoff:
        units = units.filter(units["first"] < join.cutoff(1, cutoff, units["first"]))
    unlinked = _values(replace(join, engine=replace(engine, prefix=UNLINKED)), metric)
    both = units.join(unlinked.select("unit", own="y", own_x="x"), "unit")
    both = both.left_join(_LATE.select(linked="unit").distinct(), [("unit", "linked")])
    dy, dx = both.y - both.own, both.x - both.own_x
    return both.group_by("phase", "arm").aggregate(
        units=both.count(),
        silent=both.count(where=both.linked.notnull() & (dy == 0) & (dx == 0)),
        **{name: both[name].sum() for name in ("y", "x", "own")},
        dy=dy.sum(),
        dx=dx.sum(),
        dy_dy=(dy * dy).sum(),
        dy_dx=(dy * dx).sum(),
        dx_dx=(dx * dx).sum(),
    )


def _values(join: Join, metric: Metric) -> Table:
    """Return every metric as a ratio of `y` to `x`. A unit without a value has 0 for both."""
    plain = metric.model_copy(update={"covariate": None, "covariate_denominator": None})
    measure = Measure(plain, "value", join, (), 0)
    units = counted(join.units(measure.names))
    y, *rest = measure.values(units).values()
    x = rest[0] if rest else y.notnull().ifelse(cells.real(1), cells.real(0))
    return units.select("unit", "first", "phase", "arm", y=y.fill_null(0), x=x.fill_null(0))


def _note_bias(
    scope: Scope, metric: Metric, sums: dict[str, Array], strays: int, provenance: Provenance
) -> None:
    for arm, variant in enumerate(scope.design.variants[1:], 1):
        pair = {name: values[[0, arm]] for name, values in sums.items()}
        units, x = pair["units"].sum(axis=1), pair["x"].sum()
        if not (units.all() and x):
            continue
        # A unit's gain is what it adds to the ratio of the totals, to first order.
        mean, scale = pair["y"].sum() / x, units.sum() / x
        gain = scale * (pair["dy"] - mean * pair["dx"])
        squares = scale**2 * (pair["dy_dy"] - 2 * mean * pair["dy_dx"] + mean**2 * pair["dx_dx"])
        links = LinkSums(pair["units"], pair["silent"], gain, squares)
        found, most = estimate_link_effect(links), max_link_bias(links, strays + sums["merged"].sum())
        # A device that joins another's unit leaves its arm, with a value of up to twice the mean.
        lost = difference(pair["merged"], pair["units"] + pair["merged"])
        slack = float(abs(lost * pair["own"].sum() / x))
        if most < max(found.effect * np.sign(gain.sum()), 0) + EVIDENT * found.noise:
            bias = LinkBias(-most - slack, most + slack, 0.0)
        else:
            bias = found.bias(slack)
            provenance.findings += _uneven(metric, variant, found, abs(mean))
        if metric.type != "quantile" and bias != LinkBias(0, 0, 0):
            provenance.link_bias = provenance.link_bias | {variant: bias}


def _uneven(metric: Metric, variant: str, found: LinkEffect, mean: float) -> Iterator[Finding]:
    if abs(found.excess) > EVIDENT * found.excess_error and abs(found.effect) > MATERIAL * mean > 0:
        flatters = metric.sign * found.effect > 0
        unguarded = metric.role == "guardrail" and not metric.margin
        blocks = bool(flatters and (unguarded or metric.type == "quantile"))
        # A real effect leaves fewer units silent too, which is no news.
        if flatters or found.excess > 0:
            remedy = f"{ADVICE}, or give the guardrail a margin" if unguarded and flatters else ADVICE
            excess = formatted(float(found.excess), "percent", difference=True)
            moved = lift(float(found.effect / mean))
            detail = (
                f'The share of units that signed in after their exposure and added nothing to "{metric.name}"'
                f' differs by {excess} in "{variant}". Signing in reveals events that'
                f" were there anyway, which may have moved the metric by {moved}."
                f" A pass has to allow for that. {remedy}"
            )
            yield Finding(check="uneven_links", variant=variant, detail=detail, blocks=blocks)
    elif found.noise > max(float(found.gain_error), MATERIAL * mean):
        detail = (
            f'The events of "{metric.name}" mostly count through a sign-in after the exposure. More sign-ins'
            f" are then hard to tell from more events, so its interval is wider. {ADVICE}"
        )
        yield Finding(check="uneven_links", variant=variant, detail=detail, blocks=False)


def _placeholders(engine: MirrorEngine) -> Iterator[Finding]:
    """Report the largest placeholder that was exposed, or that was linked to an exposed id."""
    cursor, exposed = engine.cursor, f"SELECT sender FROM {engine.tables.exposures}"
    if not cursor.execute("FROM placeholders LIMIT 1").fetchall():
        return
    found = cursor.execute(f"""
        SELECT id, others FROM placeholders JOIN ids USING (code)
        WHERE code IN ({exposed}) OR code IN (SELECT code FROM {PAIRS} WHERE other IN ({exposed}))
        ORDER BY others DESC, id LIMIT 1
    """)
    for placeholder, count in found.fetchall():
        detail = (
            f"The id {shown(placeholder)} was sent together with {count:,} other ids, too many for one"
            " person, so it links nobody. Its rows count for the other id that they carry, and are left out"
            " if they carry none. Send no id in place of a placeholder"
        )
        yield Finding(check="placeholder_id", detail=detail, blocks=False)
