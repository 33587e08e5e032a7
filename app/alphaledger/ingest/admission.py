"""Refuse a batch that does not fit its experiment's feed and plan, or what is already stored."""

from datetime import UTC, datetime, timedelta
from itertools import compress

import numpy as np
from scipy.special import chdtrc
from sqlalchemy import Connection

from alphaledger.analysis import overrides, stakes
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats, Origin
from alphaledger.analysis.totals.groups import MOST_CLUSTERS, TOO_MANY_CLUSTERS, Groups, added
from alphaledger.analysis.totals.running import Totals
from alphaledger.context import now
from alphaledger.errors import Conflict, Invalid
from alphaledger.experiments.records import StoredExperiment, not_started
from alphaledger.experiments.write.snapshot import seen
from alphaledger.ingest import store
from alphaledger.ingest.placement import has_earlier_rows, latest_phase
from alphaledger.schemas.changes import SOURCE_CHECKS
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.experiment import Phase
from alphaledger.stats.arrays import Array
from alphaledger.tables.columns import quoted

# A time may be this far in the future, to allow for the end of today or a missing UTC offset.
FUTURE_ALLOWANCE = timedelta(days=1)
# A snapshot that holds some units of an earlier phase must hold this share of them.
WHOLE = 0.9
# The earlier phases' units are looked for in a snapshot if they would be at least this share of it.
NOTICEABLE = 0.05
# Counts fit a split unless they are this unlikely under its weights.
FIT_LEVEL = 0.001


def check_params(setup: Setup, params: BatchParams, has_ids: bool) -> None:
    design, feed = setup.design, setup.design.feeding
    if design.draft:
        raise not_started(design.id)
    if not feed.analysed:
        raise Conflict("an external experiment takes no data; its result comes at finalize")
    if feed.joins:
        raise Conflict(
            f'the service computes the totals of "{design.id}" itself; send its exposures to'
            f" /experiments/{design.id}/exposures, and events to /events"
        )
    if design.feed is None and not has_ids:
        raise Invalid(
            "without unit ids, totals that restate earlier ones would be added up and make false wins, so the"
            ' design must state its feed: "feed": "batches" if each batch has new units only, or'
            ' "feed": "snapshots" if each restates everything so far. PATCH or `alphaledger amend` sets it'
        )
    if feed.restates and (params.as_of is None or params.until):
        raise Invalid("a snapshot needs `as_of`, the time that it runs up to, and takes no watermark")
    _check_times(setup, params)


def check_as_of_is_wanted(setup: Setup, params: BatchParams) -> None:
    """Refuse `as_of` if the design has no use for it: the batch is most likely a snapshot."""
    design = setup.design
    has_dates = design.duration or design.min_duration or setup.windows.any() or len(setup.phases) > 1
    if params.as_of and not (design.feeding.restates or has_dates):
        raise Invalid(
            '`as_of` is for "feed": "snapshots", or for a design with a "duration" or a "window";'
            " this experiment adds its batches up"
        )


def check_limits_are_known(setup: Setup, summaries: BatchStats) -> None:
    for phase_stats in summaries.closed.values():
        for metric in compress(setup.design.metrics, phase_stats.present):
            if metric.unpinned:
                raise Invalid(
                    f'metric "{metric.name}": a quantile can\'t be taken from summaries;'
                    f' give its "{next(iter(metric.unpinned))}" as a number, or send rows'
                )


def _check_times(setup: Setup, params: BatchParams) -> None:
    design = setup.design
    for name, time in ("as_of", params.as_of), ("until", params.until):
        if time and time > now() + FUTURE_ALLOWANCE:
            raise Invalid(
                f"{time.isoformat()} is in the future; give the time that the data runs up to", field=name
            )
    time = params.as_of or params.until
    if design.duration and not time:
        raise Invalid(
            'this design has a "duration", so every batch needs `as_of`: the time that its data runs up to'
        )
    if (design.duration or design.min_duration) and time and time < setup.starts:
        raise Invalid(
            f"the data runs up to {time.isoformat()}, before the experiment starts at"
            f' {setup.starts.isoformat()}; if it began earlier, set the design\'s "starts"'
            " (“First users” in the dashboard)"
        )


def check_sequence(
    setup: Setup, totals: Totals, phases: list[Phase], stats: BatchStats, as_of: datetime | None
) -> None:
    restates = setup.design.feeding.restates
    if totals.restated and not stats.origins and not restates:
        raise Conflict("sync restates this experiment's totals, and its next run would erase this batch")
    if stats.origins and not totals.restated and not restates:
        for phase in phases:
            if sum(phase.units) and not phase.watermark:
                raise Conflict(
                    f"phase {phase.phase} holds units that no sync sent, and they would be erased;"
                    " void their batches first"
                )
    if setup.design.columns.cluster:
        _check_clusters(setup, totals, stats)
    if stats.origins and totals.origins:
        _check_definitions(setup, totals.origins, stats.origins)
    if as_of and (restates or (stats.origins and totals.restated)):
        latest = totals.as_of.max() if stats.origins else _latest_of_its_metrics(totals, stats)
        if as_of.timestamp() < latest:
            time = datetime.fromtimestamp(latest, UTC).isoformat()
            raise Conflict(f"this snapshot is older than the latest, which is as of {time}")


def check_other_phases_are_whole(
    setup: Setup, totals: Totals, stats: BatchStats, params: BatchParams
) -> None:
    """Refuse a snapshot that would replace another phase's units with only those of them that came back."""
    if not setup.design.feeding.restates or stats.origins or params.time:
        return
    own = latest_phase(setup, params)
    for phase in stats.closed.keys() - {own} & set(range(len(totals.as_of))):
        sent, held = (units.sum(axis=0).max() for units in (stats.closed[phase].units, totals.exposed[phase]))
        if sent < WHOLE * held:
            raise Conflict(
                f"this snapshot has only {sent:,.0f} of the {held:,.0f} units that came under another split"
                f" (phase {phase + 1}); send all the units so far, or leave all of those out"
            )


def check_earlier_units_are_left_out(
    connection: Connection, record: StoredExperiment, stats: BatchStats, params: BatchParams, has_ids: bool
) -> None:
    """Refuse a snapshot of one later phase that seems to hold the earlier units too, if ids can't tell."""
    setup, totals, own = record.setup, record.state.totals, (params.phase or 1) - 1
    if not (setup.design.feeding.restates and own and stats.closed.keys() == {own}) or params.time:
        return
    by_phase = totals.exposed.max(axis=2)
    earlier, before = by_phase[:own].sum(axis=0), by_phase[own : own + 1].sum(axis=0)
    sent = stats.closed[own].units.max(axis=1)
    if (sent < earlier + before).any() or earlier.sum() <= NOTICEABLE * sent.sum():
        return
    clusters = stats.closed[own].details.clusters
    if has_ids and not clusters:
        is_suspect = not has_earlier_rows(connection, record.number)
    else:  # A sender who began the phase with its own units is trusted to go on so.
        is_suspect = not before.any()
    if is_suspect and (
        _holds_earlier_clusters(totals, own, clusters)
        if clusters
        else _fits(sent - earlier, setup.weights[own])
    ):
        raise Conflict(
            f"this snapshot seems to hold the {earlier.sum():,.0f} units from before phase {own + 1} too,"
            " and they would count twice. Leave them out, or name the column with each unit's first time,"
            " with `?time=`. If it has none of them, first send an earlier, smaller snapshot of this phase"
        )


def _fits(counts: Array, weights: Array) -> bool:
    """Compare counts by variant with the weights, by Pearson's chi-squared test."""
    live, expected = weights > 0, weights * counts.sum()
    if not counts.any():
        return True
    return bool(chdtrc(live.sum() - 1, ((counts - expected)[live] ** 2 / expected[live]).sum()) >= FIT_LEVEL)


def _holds_earlier_clusters(totals: Totals, phase: int, sent: Groups) -> bool:
    """Say whether nearly all the earlier phases' units could be among these, cluster by cluster."""
    units = dict(zip(sent.keys, sent.units.max(axis=2), strict=True))
    so_far = totals.closed + totals.open if totals.open else totals.closed
    held = [
        (own, units.get(key, 0))
        for details in so_far.details[:phase]
        if details.clusters
        for key, own in zip(details.clusters.keys, details.clusters.units.max(axis=2), strict=True)
    ]
    return bool(sum(np.minimum(*pair).sum() for pair in held) >= WHOLE * sum(own.sum() for own, _ in held))


def _check_clusters(setup: Setup, totals: Totals, stats: BatchStats) -> None:
    """Refuse a cluster that is in two variants within one phase."""
    replaces = setup.design.feeding.restates or stats.origins
    for phase, phase_stats in stats.closed.items():
        held = None if replaces or phase >= len(totals.as_of) else totals.closed.details[phase].clusters
        if not (clusters := added(held, phase_stats.details.clusters)):
            continue
        if len(clusters.keys) > MOST_CLUSTERS:
            raise Invalid(TOO_MANY_CLUSTERS)
        for at in np.flatnonzero((clusters.units > 0).any(axis=2).sum(axis=1) > 1)[:1]:
            raise Conflict(
                f"the cluster {quoted(clusters.keys[at][1])} is in two variants. A cluster is what was"
                " randomized: in a switchback, name the place and the hour together"
            )


def _latest_of_its_metrics(totals: Totals, stats: BatchStats) -> float:
    phases = (*stats.closed.items(), *stats.open.items())
    times = (totals.as_of[at : at + 1, phase_stats.present].max(initial=0) for at, phase_stats in phases)
    return float(max(times))


def _check_definitions(setup: Setup, pinned: list[Origin], sent: list[Origin]) -> None:
    """Refuse a changed metric definition, which would be a second try at the same level."""
    for metric, first, new in zip(setup.design.metrics, pinned, sent, strict=True):
        remedy = "register a new experiment"
        if metric.role == "secondary":
            remedy = "remove this secondary from the design and add it again"
        for part in [] if first.awaited else sorted(first.definition.keys() | new.definition.keys()):
            was, now_is = (origin.definition.get(part, "not set") for origin in (first, new))
            if was != now_is and part != SOURCE_CHECKS:
                raise Conflict(
                    f'the definition of "{metric.name}" was pinned at the first sync, and its {part} has'
                    f" changed from {was:.200} to {now_is:.200}. Change it back, or {remedy}"
                )


def check_fairness(
    connection: Connection, record: StoredExperiment, stats: BatchStats, time: datetime | None
) -> None:
    """Refuse data from before a stake was placed, and a sync that relaxes a check that blocks it."""
    stakes.check_batch_time(record.setup.design, time)
    held, sent = record.state.totals.origins, stats.origins
    is_relaxed = held and sent and overrides.changes_checks_under_a_block(held, sent)
    if is_relaxed and seen(connection, record) != "nothing":
        overrides.check_source_may_change(record.setup, now())


def check_place(connection: Connection, record: StoredExperiment, params: BatchParams, index: int) -> None:
    """Refuse a batch for the phase with this index that does not follow its watermark, or its upload."""
    phase = record.view.phases[index]
    if params.until and params.after != phase.watermark:
        position = f"at {phase.watermark.isoformat()}" if phase.watermark else "unset"
        raise Conflict(f"the watermark of phase {phase.phase} is {position}; another run has moved it")
    if not params.upload:
        return
    if part := store.live_by(connection, record.number, "upload", params.upload):
        if part.joined:
            raise Conflict(f'the upload "{params.upload}" is complete; a new upload needs a new id')
        if (part.phase, part.as_of) != (phase.phase, params.as_of):
            raise Conflict(f'all parts of the upload "{params.upload}" need the same phase and as_of')
    if (
        params.part
        and params.part != (held := store.open_parts(connection, record.number, params.upload)) + 1
    ):
        raise Conflict(
            f'this is part {params.part} of the upload "{params.upload}", which holds {held} so far'
        )
