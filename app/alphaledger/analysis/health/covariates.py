"""Check that covariates are balanced. Adjusting for one that the treatment moved would bias the estimate."""

from collections.abc import Iterator

import numpy as np

from alphaledger.analysis.health.concern import Concern, Trust, decides
from alphaledger.analysis.methods.normal import watch
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.randomized import compared, covariates_of_clusters
from alphaledger.analysis.totals.running import Totals
from alphaledger.analysis.totals.sums import Sums
from alphaledger.stats.arrays import Mask
from alphaledger.stats.boundaries.boundary import Student
from alphaledger.stats.comparison import compare
from alphaledger.stats.delta import can_linearise
from alphaledger.stats.mismatch import THRESHOLD
from alphaledger.stats.moments import Moments
from alphaledger.stats.regression import OUTCOMES

# No z below this can reach the threshold, so most looks can skip the full test.
SCREENING_Z = 3.0


def imbalance(setup: Setup, totals: Totals) -> Iterator[Concern]:
    design = setup.design
    adjusted = [at for at, metric in enumerate(design.metrics) if metric.covariate]
    found = [_covariates(setup, totals.closed, metric) for metric in adjusted]
    names = [name for own, _ in found for name in own]
    if not names:
        return
    metrics = np.repeat(adjusted, [len(own) for own, _ in found])
    parts = zip(*((each.n, each.mean, each.comoment) for _, each in found), strict=True)
    by_variant = Moments(*(np.concatenate(part, axis=2).swapaxes(0, 1) for part in parts))
    clusters = covariates_of_clusters(totals.closed) if design.columns.cluster else None
    few, tests = np.full(len(names), bool(clusters)), 2 * len(names) * (len(design.variants) - 1)
    for variant in range(1, len(design.variants)):
        if clusters:
            now = compared(clusters, np.array([[0], [variant]]), metrics)
        elif _worth_a_test(arms := by_variant[[0, variant]]):
            now = compare(arms)
        else:
            continue
        z = np.where(now.ready_with(few) & _is_linear(by_variant[[0, variant]]), np.abs(now.z()), 0)
        p = Student(watch(now.information, few), now.freedom(few)).p_value(z)
        for metric in np.unique(metrics[p * tests * THRESHOLD <= 1]).tolist():
            at = int((z * (metrics == metric)).argmax())
            remedy = "A covariate must be measured before exposure: fix it and send the data again"
            if design.metrics[metric].damps_history:
                remedy = (
                    "It is the units' history. Check that exposures are logged before the treatment acts, and"
                    " that no earlier test split these units in the same way"
                )
            detail = (
                f'The covariate "{names[at]}" averages {now.means[0, at]:.4g} in "{design.variants[0]}" and'
                f' {now.means[1, at]:.4g} in "{design.variants[variant]}", so the treatment may have touched'
                f" it. {remedy}"
            )
            yield Concern(
                "covariate_imbalance", detail, [metric], decides(design, metric), Trust.HARM, variant
            )


def _is_linear(arms: Moments) -> Mask:
    """Mark the covariates, shaped (arm, phase, covariate), that are no ratio of a few units' totals."""
    enough = can_linearise(arms.n, arms.mean[..., 1], arms.comoment[..., 1, 1]) | (arms.n == 0)
    return np.asarray(enough.all(axis=(0, 1)))


def _worth_a_test(arms: Moments) -> bool:
    """Screen moments shaped (arm, phase, covariate). Several phases or a ratio always get the full test."""
    if arms.n.shape[1] > 1 or arms.comoment[..., 1, 1].any():
        return True
    variance = (arms.comoment[..., 0, 0] / np.maximum(arms.n, 1) ** 2).sum(axis=0)
    return bool(((arms.mean[1, ..., 0] - arms.mean[0, ..., 0]) ** 2 > SCREENING_Z**2 * variance).any())


def _covariates(setup: Setup, sums: Sums, metric: int) -> tuple[list[str], Moments]:
    """Return the covariates' names, and their moments as metrics, shaped (phase, variant, covariate)."""
    if isinstance(name := setup.design.metrics[metric].covariate, str):
        return [name], sums.moments[:, :, [metric]].of_covariate()
    held = {at: each.regressors[metric] for at, each in enumerate(sums.details) if metric in each.regressors}
    names = list(dict.fromkeys(name for each in held.values() for name in each.names))
    moments = Moments.empty((*sums.units.shape[:2], len(names)))
    for phase, regressors in held.items():
        aligned = regressors.over(names)
        moments.n[phase], moments.mean[phase, ..., 0] = aligned.n[:, None], aligned.mean[:, OUTCOMES:]
        moments.comoment[phase, ..., 0, 0] = aligned.comoment.diagonal(0, 1, 2)[:, OUTCOMES:]
    return names, moments
