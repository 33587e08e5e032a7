"""Check that a metric's events keep arriving, and that no batch is counted twice."""

from collections.abc import Iterator

import numpy as np

from alphaledger.analysis.health.concern import Awaited, Concern, Trust, decides
from alphaledger.analysis.health.losses import LOST_SHARE
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals
from alphaledger.analysis.totals.silence import DOUBTFUL, IMPLAUSIBLE


def restatement_findings(setup: Setup, totals: Totals) -> Iterator[Concern]:
    """Report the problems that the sender of the latest restatement found in the raw events."""
    design = setup.design
    for metric, origin in enumerate(totals.origins or [] if totals.restated else []):
        for finding in origin.faults:
            arm = design.variants.index(finding.variant) if finding.variant else 0
            blocks = finding.blocks and decides(design, metric)
            trust = Trust.HARM if finding.blocks else Trust.FULL
            yield Concern(finding.check, finding.detail, [metric], blocks, trust, arm)


def outdated_eligibility(setup: Setup, totals: Totals) -> Iterator[Concern]:
    """Block totals that were restated under older exclusions or dates, as they can't be filtered now."""
    if totals.restated and totals.eligibility not in (None, setup.eligibility.digest):
        remedy = "The next refresh applies them" if setup.design.feeding.joins else "Run sync again"
        detail = f"The exclusions or the dates have changed since these totals were computed. {remedy}"
        yield Concern("stale_source", detail, range(len(setup.design.metrics)), True, Trust.HARM)


def silence(setup: Setup, totals: Totals) -> Iterator[Concern | Awaited]:
    """Flag implausibly long runs of units without an event, which suggest that a load has stopped.

    For restated totals, gaps that have ended are left to the sender, which has the events' times.
    """
    design, runs = setup.design, totals.silence
    if not (runs.surprise.any() or runs.lost.any()):
        return
    silent = (runs.surprise >= IMPLAUSIBLE) | ((runs.lost > LOST_SHARE * runs.units) & (not totals.restated))
    for metric in np.flatnonzero((silent | (runs.surprise >= DOUBTFUL)).any(axis=0)).tolist():
        arms = np.flatnonzero(silent[:, metric]).tolist()
        if not arms:
            yield Awaited(
                metric, f"its next event, as its last {runs.quiet[:, metric].sum():,.0f} units had none"
            )
        elif not _is_explained(setup, totals, metric):
            arm = arms[0] if len(arms) == 1 else 0
            detail = _silence_detail(setup, totals, metric, arms)
            yield Concern("stale_source", detail, [metric], decides(design, metric), Trust.HARM, arm)


def _is_explained(setup: Setup, totals: Totals, metric: int) -> bool:
    """Whether a restatement's own finding blocks the metric, and no override can have lifted it."""
    overridden = {override.check for override in setup.overrides}
    findings = totals.origins[metric].faults if totals.restated and totals.origins else []
    return any(finding.blocks and finding.check not in overridden for finding in findings)


def _silence_detail(setup: Setup, totals: Totals, metric: int, arms: list[int]) -> str:
    design, runs, at = setup.design, totals.silence, (arms, metric)
    name = f'"{design.metrics[metric].name}"' + (
        f' in "{design.variants[arms[0]]}"' if len(arms) == 1 else ""
    )
    found = f"{name} was 0 for {runs.lost[at].sum():,.0f} units in a row"
    if runs.surprise[at].max() >= IMPLAUSIBLE:
        quiet = runs.quiet[at].sum()
        due = runs.events[at].sum() * quiet / max(runs.units[at].sum() - quiet, 1)
        found = f"{name} is 0 for each of its last {quiet:,.0f} units, where about {due:,.0f} events were due"
    restated = design.feeding.restates or totals.restated
    remedy = "send the totals again" if restated else "void those batches and send them again"
    return f"{found}. Check the load of its events, then {remedy}"


def repeats(setup: Setup, totals: Totals) -> Iterator[Concern]:
    if totals.repeats:
        detail = (
            f"Batch {', '.join(map(str, totals.repeats[:5]))} has the same totals as an earlier one to the"
            " last digit, so the same units count twice. Void it, and give a retry the key of its first try"
        )
        yield Concern("repeated_batch", detail, range(len(setup.design.metrics)), True, Trust.NONE)
