"""Reorder a stored batch's metrics to match the current design."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from alphaledger.analysis.totals.batch import BatchStats, Origin
from alphaledger.analysis.totals.groups import Groups
from alphaledger.analysis.totals.sums import ABSENT, Details, PhaseStats
from alphaledger.stats.arrays import Array
from alphaledger.stats.moments import Moments

Value = TypeVar("Value")
Places = dict[int, int]  # The old position of each metric that has one, by its new.


def rearranged(batch: BatchStats, keys: list[str]) -> BatchStats:
    """Return the batch with exactly these metrics. Those that it lacks are marked `unknown`."""
    if batch.keys == keys:
        return batch
    held = {key: at for at, key in enumerate(batch.keys)}
    places, size = {at: held[key] for at, key in enumerate(keys) if key in held}, len(keys)
    origins = _moved(dict(enumerate(batch.origins or [])), places)
    return replace(
        batch,
        closed={phase: _phase_stats(stats, places, size) for phase, stats in batch.closed.items()},
        open={phase: _phase_stats(stats, places, size) for phase, stats in batch.open.items()},
        vouched=[at for at, was in places.items() if was in batch.vouched],
        origins=batch.origins and [origins.get(at, Origin({}, 0, awaited=True)) for at in range(size)],
        keys=keys,
        unknown=[at for at in range(size) if at not in places],
    )


def overlaid(batch: BatchStats, fresh: BatchStats) -> BatchStats:
    """Take the `fresh` statistics of the same rows, and keep the batch's own for any other metrics."""
    batch = replace(batch, omitted=replace(batch.omitted, excluded=fresh.omitted.excluded))
    if not (others := [key for key in batch.keys if key not in fresh.keys]):
        return replace(batch, closed=fresh.closed, keys=fresh.keys)
    keys = fresh.keys + others
    both = rearranged(fresh, keys) + rearranged(rearranged(batch, others), keys)
    return replace(batch, closed=both.closed, keys=keys)


def _moved(by_metric: dict[int, Value], places: Places) -> dict[int, Value]:
    return {at: by_metric[was] for at, was in places.items() if was in by_metric}


def _array(values: Array, places: Places, size: int, fill: float = 0) -> Array:
    result = np.full((*values.shape[:-1], size), fill, dtype=float)
    result[..., list(places)] = values[..., list(places.values())]
    return result


def _moments(moments: Moments, places: Places, size: int) -> Moments:
    *shape, _ = moments.n.shape
    result, every = Moments.empty((*shape, size)), (slice(None),) * len(shape)
    result[(*every, list(places))] = moments[(*every, list(places.values()))]
    return result


def _groups(groups: Groups | None, places: Places, size: int) -> Groups | None:
    if groups is None or not places:
        return None
    histograms = {key: _moved(held, places) for key, held in groups.histograms.items()}
    units, moments = _array(groups.units, places, size), _moments(groups.moments, places, size)
    return Groups(groups.keys, units, moments, histograms).only(np.ones(size, bool))


def _phase_stats(stats: PhaseStats, places: Places, size: int) -> PhaseStats:
    held = stats.details
    details = Details(
        _moved(held.histograms, places),
        _moved(held.regressors, places),
        _groups(held.segments, places, size),
        _groups(held.clusters, places, size),
    )
    blank = _array(np.broadcast_to(stats.blank, stats.units.shape), places, size)
    return PhaseStats(
        _array(stats.units, places, size, ABSENT), _moments(stats.moments, places, size), details, blank
    )
