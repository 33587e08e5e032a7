"""The value of a cap or floor that a design gives as a quantile."""

from collections.abc import Callable

from alphaledger.schemas.metrics.metric import Metric


def is_ready(metric: Metric, values: float) -> bool:
    """Say whether the metric has a limit left to fix, and this many final values are enough to fix it."""
    return bool(metric.unpinned) and all(values >= limit.units_needed for limit in metric.unpinned.values())


def quantile_limits_of(
    metric: Metric, lowest: float, highest: float, quantile: Callable[[float, float | None], float]
) -> dict[str, float]:
    """Compute the "cap" and "floor". `quantile(q, without)` pools all arms' values other than `without`.

    Where nearly all values are the same, as with rare purchases, a limit there would leave no others. It is
    then taken among the values beyond that one.
    """
    found = {}
    for name, limit in metric.unpinned.items() if lowest < highest else ():
        value, far = quantile(limit.quantile, None), lowest if name == "cap" else highest
        found[name] = float(quantile(limit.quantile, far) if value == far else value)
    return found
