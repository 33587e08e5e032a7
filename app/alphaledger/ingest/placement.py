"""Find the phase of each unit in a batch, so that a sender of dated data need not name one.

A unit belongs to the phase in which it was assigned. That is told by the first of these that is known:

1. the unit's own time, if the sender names a column of times;
2. its phase in the earlier snapshots, since every snapshot holds the earlier units again;
3. the phase that the sender names;
4. the time between the previous batch and this one, if the split did not change in it.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import polars as pl
from sqlalchemy import Connection, func, select

from alphaledger.analysis.setup import Setup
from alphaledger.context import now
from alphaledger.db.schema import batches
from alphaledger.errors import Conflict, Invalid
from alphaledger.ingest import store
from alphaledger.ingest.stored_rows import unpacked
from alphaledger.schemas.data import BatchParams
from alphaledger.tables.columns import quoted
from alphaledger.tables.reduce.repeats import IN_TWO_VARIANTS, named

# These columns are added to a batch's rows. A declared column never has padding, so none can clash.
ENTERED, PHASE = " entered", " phase"
# A file that ends at 23:59 still ends with its day. The slack is at most this share of a batch's time.
SLACK, SLACK_SHARE = timedelta(minutes=1), 0.001
DAY = timedelta(days=1)


def is_needed(setup: Setup, params: BatchParams, has_ids: bool) -> bool:
    """Say whether the phases of a batch's units depend on more than the `phase` that came with it."""
    if len(setup.phases) == 1:
        return False
    come_again = setup.design.feeding.restates and has_ids and not setup.design.columns.cluster
    return bool(params.time or come_again or (params.phase is None and latest_phase(setup, params)))


def phase_at(setup: Setup, time: datetime) -> int:
    """Return the index of the phase that was in force just before this time."""
    return sum(phase.started_at < time for phase in setup.phases[1:])


def latest_phase(setup: Setup, params: BatchParams) -> int:
    """Return the index of the phase that the sender names, or else of the last that its data can reach."""
    if params.phase:
        if params.phase > len(setup.phases):
            raise Invalid(f"there is no phase {params.phase}; the last is {len(setup.phases)}")
        return params.phase - 1
    latest = phase_at(setup, params.as_of or now())
    if latest and (params.until or not (params.as_of or params.time)):
        advice = "" if params.until else "give `as_of`, the time that the data runs up to, or "
        raise Invalid(
            f"there are {len(setup.phases)} phases: {advice}say with `?phase=` in which these units were"
            " assigned",
            code="phase_unknown",
        )
    return latest


def with_phases(
    connection: Connection, experiment: int, setup: Setup, params: BatchParams, rows: pl.DataFrame
) -> pl.DataFrame:
    """Add the column `PHASE`, which holds the index of each unit's phase."""
    phases = pl.repeat(None, rows.height, dtype=pl.Int32, eager=True)
    if setup.design.feeding.restates and setup.design.columns.unit:
        phases = _earlier_phases(connection, experiment, setup, rows, latest_phase(setup, params))
    if params.time:
        timed = _by_own_time(setup, params, rows[ENTERED])
        if phases.is_not_null().any():
            _check_times_are_first(connection, experiment, params, rows[ENTERED], phases, timed)
        return rows.with_columns(timed.alias(PHASE)).drop(ENTERED)
    if phases.has_nulls():
        phases = phases.fill_null(phase_of_new_units(connection, experiment, setup, params))
    return rows.with_columns(phases.alias(PHASE))


def phase_of_new_units(connection: Connection, experiment: int, setup: Setup, params: BatchParams) -> int:
    """Return the phase of the units that no earlier batch had."""
    latest = latest_phase(setup, params)
    if params.phase or not latest:
        return latest
    assert params.as_of
    restates = setup.design.feeding.restates
    since = _previous_time(connection, experiment, params.as_of, restates)
    if since and not restates:  # A batch may hold units whose windows have only now closed.
        since -= timedelta(seconds=setup.windows.max())
    possible = _phases_between(setup, since, params.as_of) if since else range(latest + 1)
    # Even a few units of another split bias the estimate, and too few to show in the counts are enough.
    if len(possible) > 1:
        raise Invalid(
            f"{_change(setup, possible[-1])}, and this data may have new units from both before and after"
            " that. Name the column with each unit's first time, with `?time=`, or first send the data up to"
            " that moment. If all came under one split, name it with `?phase=`",
            code="phase_unknown",
        )
    return possible[0]


def check_can_be_divided(setup: Setup, params: BatchParams, has_ids: bool) -> None:
    """Refuse a snapshot that reaches into a later phase, if nothing tells its earlier units from the new."""
    is_told = has_ids or params.phase or params.time
    if setup.design.feeding.restates and not is_told and (latest := latest_phase(setup, params)):
        raise Invalid(
            f"{_change(setup, latest)}, and without unit ids the earlier units can't be told from the later."
            " Send the units of each split apart, and name it with `?phase=`",
            code="phase_unknown",
        )


def _phases_between(setup: Setup, since: datetime, until: datetime) -> range:
    slack = min(SLACK, SLACK_SHARE * (until - since))
    last = phase_at(setup, until - slack)
    return range(min(sum(phase.started_at <= since + slack for phase in setup.phases[1:]), last), last + 1)


def _change(setup: Setup, phase: int) -> str:
    return f"the split changed at {setup.phases[phase].started_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _by_own_time(setup: Setup, params: BatchParams, times: pl.Series) -> pl.Series:
    starts = pl.Series([phase.started_at.astimezone(UTC) for phase in setup.phases[1:]], dtype=times.dtype)
    phases = starts.search_sorted(times, "right").cast(pl.Int32)
    if not (times == times.dt.truncate("1d")).all():
        return phases
    # A bare date does not place a unit on the day of a change.
    for day in set(starts.dt.truncate("1d")) & set(times.unique()):
        possible = _phases_between(setup, day, day + DAY)
        stated = [phase for phase in possible if len(possible) == 1 or phase + 1 == params.phase]
        if not stated:
            raise Invalid(
                f"{_change(setup, possible[-1])}, so the units dated {day:%Y-%m-%d} may be from both before"
                " and after that. Give their times of day, or leave them out. If all came under one split,"
                " name it with `?phase=`",
                code="phase_unknown",
            )
        phases = phases.set(times == day, stated[0])
    return phases


def _check_times_are_first(
    connection: Connection,
    experiment: int,
    params: BatchParams,
    times: pl.Series,
    earlier: pl.Series,
    timed: pl.Series,
) -> None:
    """Refuse times that move units to a phase after the snapshot that had them, as a last visit's would."""
    assert params.as_of
    previous = _previous_time(connection, experiment, params.as_of, restates=True) or params.as_of
    # A day is allowed for a missing UTC offset.
    if late := ((timed > earlier) & (times > previous.astimezone(UTC) + DAY)).sum():
        raise Invalid(
            f"{late:,} units were in a snapshot before the time that {quoted(str(params.time))} gives them;"
            " name the column with each unit's first time",
            field="time",
        )
    if not params.upload and (emptied := set(earlier.drop_nulls().unique()) - set(timed.unique())):
        raise Conflict(
            f"these times move all the units of phase {min(emptied) + 1} to another, where they would count"
            " again. Check the column and the dates of the splits, or void that phase's batches first"
        )


def has_earlier_rows(connection: Connection, experiment: int) -> bool:
    return bool(_snapshots_with_rows(connection, experiment))


def _earlier_phases(
    connection: Connection, experiment: int, setup: Setup, rows: pl.DataFrame, own: int
) -> pl.Series:
    """Give each unit's phase in the latest snapshot of every phase, or null if none of them has it."""
    unit, variant = str(setup.design.columns.unit), setup.design.columns.variant
    held = [rows.select(unit, variant, pl.lit(0, pl.Int32).alias(PHASE)).clear()]
    looks = dict[int, int]()  # By phase, the look of its latest snapshot.
    for number, look, phase in _snapshots_with_rows(connection, experiment):
        if blobs := store.blobs(connection, experiment, number):
            stored = unpacked([blobs])
            phases = stored.get_column(PHASE, default=pl.Series(PHASE, [phase - 1] * stored.height, pl.Int32))
            current = [each for each in phases.unique() if looks.setdefault(each, look) == look]
            held.append(stored.select(unit, variant).with_columns(phases).filter(phases.is_in(current)))
    # A unit that is stored in two phases came in the earlier one.
    earlier = pl.concat(held).sort(PHASE).unique(unit, keep="first").rename({variant: ENTERED})
    found = rows.select(unit, variant).join(earlier, unit, "left", maintain_order="left")
    moved = found.filter(pl.col(PHASE) != own, found[variant] != found[ENTERED])[unit]
    if len(moved) and not setup.design.columns.cluster:
        raise Conflict(
            f"{named(moved)} {IN_TWO_VARIANTS}: one before the split changed, and another now."
            " Give each unit the variant that it saw first",
            code="unit_in_two_variants",
        )
    return found[PHASE]


def _snapshots_with_rows(connection: Connection, experiment: int) -> Sequence[tuple[int, int, int]]:
    """List the number, look and phase of each counted batch that still has its rows, the latest first."""
    c = batches.c
    kept = c.experiment == experiment, c.voided.is_(None), c.joined.is_not(None), c.data.is_not(None)
    query = select(c.number, c.joined, c.phase).where(*kept).order_by(c.joined.desc())
    return [(number, look, phase) for number, look, phase in connection.execute(query)]


def _previous_time(
    connection: Connection, experiment: int, time: datetime, restates: bool
) -> datetime | None:
    """Return the time up to which the data before this time runs. A snapshot counts only with its rows."""
    c = batches.c
    earlier = [c.as_of <= time, c.data.is_not(None)] if restates else [c.as_of < time]
    counted = c.experiment == experiment, c.voided.is_(None), c.joined.is_not(None)
    found: datetime | None = connection.scalar(select(func.max(c.as_of)).where(*counted, *earlier))
    return found
