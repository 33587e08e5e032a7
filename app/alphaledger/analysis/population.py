"""The population of an experiment, as its totals show it."""

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals import Totals
from alphaledger.schemas.population import Omitted, Population


def population(setup: Setup, totals: Totals) -> Population:
    """What was received is the sum of the other counts, so the steps always add up."""
    metrics = setup.design.metrics
    roles = [metric.role for metric in metrics]
    leading = roles.index("primary" if "primary" in roles else "guardrail")
    omitted = sum(totals.omitted.values(), Omitted())
    left_out = sum(count for _, count in totals.mixed.values())
    # Metrics may be posted apart, so each phase has the units of the metric that has seen the most.
    counted = int(totals.exposed.sum(axis=1).max(axis=1).sum())
    closed, analysed = int(totals.units[leading]), int(totals.closed.moments.n[..., leading].sum())
    return Population(
        received=counted + left_out + sum(vars(omitted).values()),
        **vars(omitted),
        left_out=left_out,
        counted=counted,
        waiting=counted - closed,
        skipped=closed - analysed,
        analysed=analysed,
        metric=metrics[leading].name,
        columns=setup.eligibility.columns,
    )
