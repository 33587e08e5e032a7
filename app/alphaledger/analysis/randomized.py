"""Sums as the methods weigh them: one value for each unit that was randomized, and one covariate."""

from dataclasses import replace

import numpy as np

from alphaledger.analysis.groups import Groups
from alphaledger.analysis.sums import Details, Sums, Tally
from alphaledger.stats.moments import Moments
from alphaledger.stats.regression import predicted


def randomized(sums: Sums) -> Sums:
    if any(held.clusters for held in sums.details):
        nobody = Sums.empty(*sums.units.shape)
        return nobody.replacing(
            {at: _clusters(held.clusters) for at, held in enumerate(sums.details) if held.clusters}
        )
    listed = sorted({metric for held in sums.details for metric in held.regressors})
    if not listed:
        return sums
    moments = sums.extended(len(sums.units)).moments
    for metric in listed:
        phases = [at for at, held in enumerate(sums.details) if metric in held.regressors]
        moments[phases, :, metric] = predicted([sums.details[at].regressors[metric] for at in phases])
    return replace(sums, moments=moments)


def _clusters(clusters: Groups) -> Tally:
    """A cluster's totals are one unit's values, so a plain mean becomes a ratio to its rows."""
    rows = clusters.moments
    totals, counted = rows.n[..., None] * rows.mean, rows.n > 0
    moments = Moments.empty(rows.n.shape[1:])
    for variant, metric in np.argwhere(counted.any(axis=0)).tolist():
        moments[variant, metric] = Moments.of(*totals[counted[:, variant, metric], variant, metric].T)
    return Tally((clusters.units > 0).sum(axis=0).astype(float), moments, Details())
