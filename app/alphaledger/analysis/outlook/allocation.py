"""The next allocation and quantile bands, from an experiment's totals."""

import numpy as np

from alphaledger.analysis.decision import INVALIDATING, gates
from alphaledger.analysis.look import State
from alphaledger.analysis.results import known
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.breakdowns import Allocation, Band, QuantilePoint, Quantiles
from alphaledger.schemas.experiment import Experiment
from alphaledger.stats.allocation import allocate_by_mean, allocate_by_quantile
from alphaledger.stats.arrays import probabilities
from alphaledger.stats.distribution import quantile_band
from alphaledger.stats.histogram import Histogram

PERCENTILES = np.arange(1, 100) / 100


def allocation(setup: Setup, state: State, view: Experiment) -> Allocation:
    """Propose weights by the first primary. A treatment that fails its gate is always dropped."""
    design, level = setup.design, setup.terms.ledger_alpha
    index = next((at for at, metric in enumerate(design.metrics) if metric.role == "primary"), None)
    if index is None:
        raise Conflict("adaptive allocation follows a primary metric, and this design has none")
    # The service's own join tells which windows have closed, and only those are weighed.
    if design.values_change and not (design.assignment and design.has_final_primary):
        raise Conflict(
            "adaptive allocation needs final values, and those of snapshots and clusters keep changing"
        )
    for flag in view.health:
        if flag.blocks and flag.check in INVALIDATING and not flag.variant:
            raise Conflict(f"no allocation is proposed during a {flag.check.replace('_', ' ')} flag")
    metric, totals = design.metrics[index], state.totals.weighed.extended(len(setup.phases))
    by_variant = gates(design, view.results, view.health)
    stopped = setup.serving.stopped if setup.serving else {}
    left_out = dict.fromkeys(stopped, "it is no longer served")
    left_out |= {name: gate.reasons[0] for name, gate in by_variant.items() if gate.verdict == "fail"}
    live = setup.weights[-1] * [name not in left_out for name in design.variants]
    higher = metric.better == "higher"
    best: int | None
    if not live[1:].any():
        weights, leader, best = np.eye(len(live))[0], 0, 0
    else:
        if metric.quantile:
            # An empty last phase tells which arms are live, and changes no comparison.
            histograms = [[*totals.histograms_of(index, arm), Histogram()] for arm in range(len(live))]
            shares = np.vstack([setup.weights, live])
            found = allocate_by_quantile(histograms, shares, metric.quantile, level, higher_is_better=higher)
        else:
            moments = totals.moments[np.arange(len(setup.phases)), np.arange(len(live))[:, None], index]
            binary = bool(setup.grid.binary[setup.grid.metric == index][0])
            found = allocate_by_mean(
                moments,
                live,
                level,
                higher_is_better=higher,
                binary=binary,
                prior_information=setup.prior_information,
            )
        weights, leader, best = found.weights, found.leader, found.best
    if design.assignment:  # No unit is moved between the arms that stay, so they keep their ratio.
        weights = probabilities(setup.weights[0] * (weights > 0))
    return Allocation(
        metric=metric.name,
        level=level,
        variants=design.variants,
        weights=weights.tolist(),
        dropped=[name for name, weight in zip(design.variants, weights, strict=True) if not weight],
        leader=design.variants[leader],
        best=None if best is None else design.variants[best],
        left_out=left_out,
    )


def quantiles(setup: Setup, state: State, name: str | None) -> Quantiles:
    design, level = setup.design, setup.terms.ledger_alpha
    sketched = {metric.name: at for at, metric in enumerate(design.metrics) if metric.type == "quantile"}
    if name is None and len(sketched) == 1:
        (name,) = sketched
    if name is None or name not in sketched:
        names = ", ".join(f'"{name}"' for name in sketched) or "none"
        raise Invalid(f'?metric= names a metric of type "quantile"; this design has {names}')
    bands = []
    for arm, variant in enumerate(design.variants):
        histogram = Histogram.pooled(state.totals.closed.histograms_of(sketched[name], arm))
        ends = quantile_band(histogram, PERCENTILES, level / (2 * len(design.variants)))
        points = [
            QuantilePoint(quantile=quantile, estimate=known(estimate), interval=(known(low), known(high)))
            for quantile, estimate, low, high in zip(
                PERCENTILES, histogram.quantile(PERCENTILES), *ends, strict=True
            )
        ]
        bands.append(Band(variant=variant, units=histogram.n, quantiles=points))
    return Quantiles(metric=name, level=level, bands=bands)
