"""The `exact` method: design-based sums, added batch by batch."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.methods.evidence import Evidence, LookInput, Method, evidence_of
from alphaledger.analysis.methods.normal import comparisons
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.exact import ExactComparison, exact_sums
from alphaledger.stats.mismatch import mismatched
from alphaledger.stats.moments import Moments


@dataclass(frozen=True)
class ExactMethod(Method):
    """The running sums. Moments are shaped (metric, variant), over the metrics that use this method."""

    sums: Array
    added: dict[int, Moments]  # By phase: the units behind `sums`.
    waiting: dict[int, Moments]  # By phase: batches whose arms are out of proportion.

    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        metrics, bounds = _metrics(setup, grid)
        nobody = Moments.empty((len(metrics), len(setup.design.variants)))
        return cls(exact_sums(nobody, nobody, setup.weights[0], bounds), {}, {})

    def _after(self, inputs: LookInput) -> Self:
        """Add the batch's units to the sums, with predictions from earlier batches.

        The estimator weighs each unit by its chance of assignment, so a batch of one arm would bias it.
        A batch whose arms are out of proportion therefore waits for the rest of its phase.
        """
        stats, (metrics, bounds) = inputs.batch, _metrics(inputs.setup, inputs.grid)
        nobody = Moments.empty((len(metrics), len(inputs.setup.design.variants)))
        sums, added, waiting = self.sums, dict(self.added), dict(self.waiting)
        if stats and stats.origins:
            # Late events change earlier units, so a restatement is one batch, with nothing to predict from.
            sums, added, waiting = np.zeros_like(sums), {}, {}
        for phase, phase_stats in sorted(stats.closed.items()) if stats else []:
            weights = inputs.setup.weights[phase]
            batch = waiting.get(phase, nobody) + _by_metric(phase_stats.moments, metrics)
            waits = np.array([mismatched(n, weights) for n in batch.n])
            waiting[phase] = Moments.empty(batch.n.shape)
            waiting[phase][waits], batch[waits] = batch[waits], nobody[waits]
            sums = sums + exact_sums(batch, sum(added.values(), nobody), weights, bounds)
            added[phase] = added.get(phase, nobody) + batch
        return type(self)(sums, added, waiting)

    def weigh(self, inputs: LookInput, counts: Mask, last: Mask) -> tuple[Self, Evidence]:
        """Require a claim to hold both for the batch-by-batch sums and for the plain difference in means.

        The proof covers the first, and needs batches that were chosen without regard to arms. Rows sorted
        by arm can break that in batches too small, or too nearly balanced, for any check to notice.
        The second is blind to the order of arrival.
        """
        setup, grid, method = inputs.setup, inputs.grid, self._after(inputs)
        metrics, bounds = _metrics(setup, grid)
        phases = [_by_metric(inputs.sums.moments[phase], metrics) for phase in range(len(inputs.sums.units))]
        whole = sum(
            exact_sums(m, m, weights, bounds) for m, weights in zip(phases, setup.weights, strict=False)
        )
        both = ExactComparison.of(np.stack([method.sums, whole]), setup.weights, bounds)
        shape = both.units.shape[1:]
        null, side = grid.null.reshape(3, 1, *shape), grid.side.reshape(3, 1, *shape)
        p = both.p_value(null, side).max(axis=1).reshape(3, -1)
        if grid.relative.any():
            p = np.where(grid.relative, both.p_value(null, side, relative=True).max(axis=1).reshape(3, -1), p)

        def intervals(level: Array) -> Array:
            ends = [both.interval(level.reshape(shape), relative) for relative in (False, True)]
            return np.reshape([[low.min(axis=0), high.max(axis=0)] for low, high in ends], (2, 2, -1))

        units = inputs.sums.moments.n.sum(axis=0)[grid.arms, grid.metric]
        ready = (both.units[0].ravel() > 0) & (units > 0).all(axis=0)
        means = np.reshape([mean[1] for mean in both.means], (2, -1))
        estimate = np.where(ready, both.estimate[1].ravel(), np.nan)
        evidence = evidence_of(grid, means, estimate, ready, p, intervals, moving=True)
        # No claim rests on the usual standard error. The expected lift does.
        usual = comparisons(inputs.sums, grid)
        return method, replace(evidence, error=np.where(ready & usual.ready, np.sqrt(usual.variance), np.nan))


def _metrics(setup: Setup, grid: Grid) -> tuple[NDArray[np.intp], Array]:
    """Return the indices and the bounds of the grid's metrics."""
    metrics = np.unique(grid.metric)
    return metrics, np.array([setup.design.metrics[metric].span for metric in metrics])


def _by_metric(moments: Moments, metrics: NDArray[np.intp]) -> Moments:
    """From (variant, metric) to (chosen metric, variant)."""
    return moments[np.arange(len(moments.n)), metrics[:, None]]
