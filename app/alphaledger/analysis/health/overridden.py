"""The checks' findings once an admin has overridden some of them."""

from collections.abc import Callable
from dataclasses import replace

from alphaledger.analysis.health.concern import Awaited, Concern, Trust
from alphaledger.analysis.health.losses import LOSS_CHECKS
from alphaledger.analysis.setup import Setup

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
