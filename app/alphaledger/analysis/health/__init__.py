"""The health checks on the totals. A new check is a function that yields concerns, and a line in `CHECKS`."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from alphaledger.analysis.health import covariates, coverage, serving, sources, split
from alphaledger.analysis.health.concern import Awaited, Concern, Trust
from alphaledger.analysis.health.losses import LOSS_CHECKS
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals
from alphaledger.schemas.experiment import Flag
from alphaledger.stats.arrays import Mask

Findings = list[Concern | Awaited]


def with_overrides(setup: Setup, run_checks: Callable[[Setup], Findings]) -> Findings:
    """Run the checks and apply the overrides.

    Overriding a sample ratio mismatch does not switch the check off: the data may match the accepted split
    instead. So units that go missing later block again, and missing values are still compared between arms.
    """
    found = run_checks(setup)
    if found and (splits := [override.split for override in setup.overrides if override.split]):
        accepted = zip(setup.phases, splits[-1], strict=False)
        phases = [phase.model_copy(update={"weights": weights}) for phase, weights in accepted]
        found = min(run_checks(setup.replace(phases=phases + setup.phases[len(phases) :])), found, key=len)
    return [_lifted(setup, each) for each in found]


def _lifted(setup: Setup, finding: Concern | Awaited) -> Concern | Awaited:
    if not (setup.overrides and isinstance(finding, Concern)):
        return finding
    if finding.check in LOSS_CHECKS and finding.variant:  # The loss is uneven, and so biases the result.
        return finding
    flag = finding.flag(setup.design)
    is_lifted = any(
        override.check == flag.check and metric in (None, flag.metric) and variant in (None, flag.variant)
        for override in setup.overrides
        for metric, variant in override.flags
    )
    return replace(finding, blocks=False, trust=Trust.FULL) if is_lifted else finding


CHECKS: list[Callable[[Setup, Totals], Iterable[Concern | Awaited]]] = [
    split.mismatch_or_uneven_skipping,
    split.uneven_skipping_in_clusters,
    split.doubtful_split,
    split.blank_columns,
    split.multiple_exposure,
    sources.restatement_findings,
    sources.outdated_eligibility,
    sources.silence,
    sources.repeats,
    coverage.lagging,
    coverage.unpinned_limits,
    covariates.imbalance,
    serving.stopped_treatments,
]
MAX_FLAGS_PER_CHECK = 10


@dataclass(frozen=True)
class Health:
    flags: list[Flag]
    awaited: dict[int, str]  # By metric: nothing is wrong with it, but a pass has to wait for this.
    sound: Mask  # By comparison: the data is good enough to show harm.
    trusted: Mask  # By comparison: the data is also good enough to win or to clear a margin.


def examine(setup: Setup, totals: Totals) -> Health:
    def run_checks(under: Setup) -> Findings:
        return [each for check in CHECKS for each in check(under, totals)] if totals.arrivals.times else []

    grid, found = setup.grid, with_overrides(setup, run_checks)
    concerns = [each for each in found if isinstance(each, Concern)]
    trust = np.full(len(grid.index), Trust.FULL)
    for concern in concerns:
        about = np.isin(grid.metric, concern.metrics) & (
            not concern.variant or grid.treatment == concern.variant
        )
        trust[about] = np.minimum(trust[about], concern.trust)
    awaited = {each.metric: each.what for each in found if isinstance(each, Awaited)}
    return Health(_flags(setup, concerns), awaited, trust > Trust.NONE, trust == Trust.FULL)


def _flags(setup: Setup, concerns: list[Concern]) -> list[Flag]:
    """Return a limited number of flags per check and variant, keeping the blocking ones first."""
    flags, shown = [], Counter[tuple[str, int]]()
    for concern in sorted(concerns, key=lambda concern: not concern.blocks):
        shown[concern.check, concern.variant] += 1
        if shown[concern.check, concern.variant] <= MAX_FLAGS_PER_CHECK:
            flags.append(concern.flag(setup.design))
    return flags
