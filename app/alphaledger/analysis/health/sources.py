"""Checks that the events behind a metric keep coming, and come once."""

from collections.abc import Iterator

import numpy as np

from alphaledger.analysis.health.concern import Concern, Trust, decides
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals import Totals

# Zeros from a load that was down shrink an effect by their share, so a few do no harm.
LOST_SHARE = 0.05


def faults(setup: Setup, totals: Totals) -> Iterator[Concern]:
    """What the sender of the latest restatement found in the events themselves."""
    design = setup.design
    for metric, origin in enumerate(totals.origins or [] if totals.restated else []):
        for fault in origin.faults:
            arm = design.variants.index(fault.variant) if fault.variant else 0
            yield Concern(fault.check, fault.detail, [metric], decides(design, metric), Trust.HARM, arm)


def silence(setup: Setup, totals: Totals) -> Iterator[Concern]:
    design, runs = setup.design, totals.silence
    silent = (runs.expected > 0) | (runs.lost > LOST_SHARE * runs.units)
    for metric in np.flatnonzero(silent.any(axis=0)).tolist():
        if totals.restated and totals.origins and totals.origins[metric].faults:
            continue
        arms = np.flatnonzero(silent[:, metric]).tolist()
        arm = arms[0] if len(arms) == 1 else 0
        name = f'"{design.metrics[metric].name}"' + (
            f' in "{design.variants[arm]}"' if len(arms) == 1 else ""
        )
        if expected := runs.expected[arms, metric].sum():
            found = (
                f"{name} is 0 for each of its last {runs.quiet[arms, metric].sum():,.0f} units,"
                f" where about {expected:,.0f} events were due"
            )
        else:
            found = f"{name} was 0 for {runs.lost[arms, metric].sum():,.0f} units in a row"
        restated = design.feeding.restates or totals.restated
        remedy = "send the totals again" if restated else "void those batches and send them again"
        detail = f"{found}. Check the load of its events, then {remedy}"
        yield Concern("stale_source", detail, [metric], decides(design, metric), Trust.HARM, arm)


def repeats(setup: Setup, totals: Totals) -> Iterator[Concern]:
    if totals.repeats:
        detail = (
            f"Batch {', '.join(map(str, totals.repeats[:5]))} has the same totals as an earlier one to the"
            " last digit, so the same units count twice. Void it, and give a retry the key of its first try"
        )
        yield Concern("repeated_batch", detail, range(len(setup.design.metrics)), True, Trust.NONE)
