"""Near misses: tests that ended without a win, although an ordinary test with one look would give one."""

import math
from dataclasses import dataclass

from scipy.special import ndtr, ndtri

from alphaledger.analysis.decision import blocking, uncounted
from alphaledger.analysis.levels import USUAL_LEVEL, USUAL_POWER
from alphaledger.analysis.outlook.advice import DATED_COST
from alphaledger.schemas.experiment import Experiment, Result
from alphaledger.schemas.metrics.metric import Metric

# A near miss was picked for looking good, so its rerun is sized for the expected lift. A cautious prior
# can shrink that to almost nothing, so at least this share of the observed gain is assumed.
LEAST_SHARE = 0.5


@dataclass(frozen=True)
class NearMiss:
    result: Result
    metric: Metric
    one_look_p: float  # One-sided.
    assumed_change: float  # The true difference that the rerun is sized for.
    rerun_units: int  # Over the control and this treatment, for the usual power at the same level.


def near_misses(view: Experiment) -> dict[str, NearMiss]:
    """Find each treatment's best near miss. It needs sound data, and no harm on any metric."""
    metrics, found = {metric.name: metric for metric in view.metrics}, {}
    for variant, gate in view.gates.items():
        if gate.verdict != "inconclusive" or blocking(view.health, variant) or view.holdout_of is not None:
            continue
        own = [result for result in view.results if result.variant == variant]
        primaries = [result for result in own if result.role == "primary"]
        if any(r.verdict == "worse" for r in own) or any(r.verdict == "better" for r in primaries):
            continue
        if misses := [miss for r in primaries if (miss := _near_miss(r, metrics[r.metric]))]:
            found[variant] = min(misses, key=lambda miss: miss.one_look_p)
    return found


def _near_miss(result: Result, metric: Metric) -> NearMiss | None:
    if uncounted(result) or result.awaits or result.estimate is None or not result.standard_error:
        return None
    least = 0.0
    if metric.min_effect:
        least = metric.min_effect.size * (abs(result.control_mean or 0) if metric.min_effect.relative else 1)
    gain = metric.sign * result.estimate - least
    if (p := float(ndtr(-gain / result.standard_error))) >= USUAL_LEVEL:
        return None
    expected = (
        metric.sign * result.expected.relative * abs(result.control_mean or 0) if result.expected else 0
    )
    assumed = min(max(expected - least, LEAST_SHARE * gain), gain)
    needed_z = float(ndtri(USUAL_POWER) - ndtri(result.alpha))
    growth = DATED_COST * (needed_z * result.standard_error / assumed) ** 2
    units = math.ceil(growth * (result.control_units + result.units))
    return NearMiss(result, metric, p, metric.sign * (least + assumed), units)
