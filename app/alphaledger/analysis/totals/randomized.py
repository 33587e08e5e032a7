"""Sums as the methods weigh them: one value for each unit that was randomized, and one covariate."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alphaledger.analysis.totals.groups import Groups, Key
from alphaledger.analysis.totals.sums import Details, PhaseStats, Sums
from alphaledger.stats.arrays import Array
from alphaledger.stats.clusters import compare_clusters
from alphaledger.stats.comparison import Comparison, compare
from alphaledger.stats.moments import SLOTS, Moments
from alphaledger.stats.regression import predicted


def randomized(sums: Sums) -> Sums:
    """Turn clusters into single units, and several covariates into one prediction."""
    if any(details.clusters for details in sums.details):
        nobody = Sums.empty(*sums.units.shape)
        return nobody.replacing(
            {at: _clusters(details.clusters) for at, details in enumerate(sums.details) if details.clusters}
        )
    listed = sorted({metric for details in sums.details for metric in details.regressors})
    if not listed:
        return sums
    moments = sums.extended(len(sums.units)).moments
    for metric in listed:
        phases = [at for at, details in enumerate(sums.details) if metric in details.regressors]
        moments[phases, :, metric] = predicted([sums.details[at].regressors[metric] for at in phases])
    return replace(sums, moments=moments)


def _clusters(clusters: Groups) -> PhaseStats:
    """Treat each cluster's totals as one unit's values, so that a mean becomes a ratio to its rows."""
    rows = clusters.moments
    totals, counted = rows.n[..., None] * rows.mean, rows.n > 0
    moments = Moments.empty(rows.n.shape[1:])
    for variant, metric in np.argwhere(counted.any(axis=0)).tolist():
        moments[variant, metric] = Moments.of(*totals[counted[:, variant, metric], variant, metric].T)
    return PhaseStats((clusters.units > 0).sum(axis=0).astype(float), moments, Details(clusters=clusters))


def newly_assigned(sums: Sums) -> Sums:
    """Drop from `randomized` sums the clusters that keep the arm of an earlier phase.

    If a cluster has changed its arm, all of that phase's clusters are taken to have been assigned afresh.
    """
    if sum(bool(details.clusters) for details in sums.details) < 2:
        return sums
    arms: dict[Key, set[int]] = {}
    by_phase = {}
    for at, details in enumerate(sums.details):
        if clusters := details.clusters:
            own = {
                key: set(np.flatnonzero(units.sum(axis=1)).tolist())
                for key, units in zip(clusters.keys, clusters.units, strict=True)
            }
            returning = {key for key in own if key in arms}
            if returning and all(own[key] & arms[key] for key in returning):
                by_phase[at] = _clusters(clusters.over([key for key in own if key not in returning]))
            arms |= own
    return sums.replacing(by_phase)


def compared(
    sums: Sums, arms: NDArray[np.intp], metric: NDArray[np.intp], binary: ArrayLike = False
) -> Comparison:
    """Compare `randomized` sums, for variants shaped (arm, comparison) and each comparison's metric."""
    phases = np.arange(len(sums.units))[:, None]
    moments = sums.moments[phases, arms[:, None], metric]
    if sum(bool(details.clusters) for details in sums.details) < 2:
        return compare(moments, binary)
    rows, totals = (each[:, phases, arms[:, None], metric] for each in _by_cluster(sums))
    return compare_clusters(moments, rows, totals, binary)


def covariates_of_clusters(sums: Sums) -> Sums:
    """Return `randomized` sums in which each metric's covariate takes the place of its value."""
    moved = {}
    for at, details in enumerate(sums.details):
        if details.clusters:
            moved[at] = _clusters(replace(details.clusters, moments=details.clusters.moments.of_covariate()))
    return Sums.empty(*sums.units.shape).replacing(moved)


def cluster_counts(sums: Sums) -> Array:
    """Count the clusters with a value, by variant and metric. One in several phases counts once."""
    return np.asarray(_by_cluster(sums)[0].any(axis=1).sum(axis=0))


def row_counts(sums: Sums) -> Array:
    """Count the rows with a value behind `randomized` sums, by variant and metric."""
    clustered = [details.clusters.moments.n for details in sums.details if details.clusters]
    return np.asarray(np.concatenate(clustered or [sums.moments.n]).sum(axis=0))


def _by_cluster(sums: Sums) -> tuple[Array, Array]:
    """Return the row counts and the totals of each slot, shaped (cluster, phase, variant, metric)."""
    phases = {at: details.clusters for at, details in enumerate(sums.details) if details.clusters}
    places: dict[Key, int] = {}
    own = {
        at: [places.setdefault(key, len(places)) for key in details.keys] for at, details in phases.items()
    }
    rows = np.zeros((len(places), *sums.units.shape))
    means = np.zeros((*rows.shape, SLOTS))
    for at, details in phases.items():
        rows[own[at], at], means[own[at], at] = details.moments.n, details.moments.mean
    return rows, rows[..., None] * means
