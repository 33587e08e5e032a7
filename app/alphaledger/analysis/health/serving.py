"""What follows for the analysis when the service stops serving a treatment, for a while or for good."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf

from alphaledger.analysis.health.concern import Concern, Trust
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals


def stopped_treatments(setup: Setup, totals: Totals) -> Iterator[Concern]:
    """Stop counting a stopped treatment's looks: its units now get another variant, and still add outcomes.

    There is nothing to fix, so the flag does not block. `decision.gates` ends the treatment's gate instead.
    """
    design = setup.design
    for stop in setup.serving.stops if setup.serving else ():
        if stop.at.timestamp() < totals.last_batch_at.max():
            arm = design.variants.index(stop.variant)
            yield Concern(stop.cause, stop.statement, range(len(design.metrics)), False, Trust.HARM, arm)


def served_share(setup: Setup, totals: Totals) -> float:
    """Return the least share of an effect that shows, although pauses and ramps down have taken units out.

    Units are taken to enter at a rate in proportion to the traffic. When it falls, the units that leave with
    an open window get the control until it is restored, and so lose that part of their window. Only a
    guardrail's margin needs this, since dilution makes no false win.
    """
    until = float(totals.last_batch_at.max())
    ramp = [step for step in setup.serving.ramp if step.at.timestamp() < until] if setup.serving else []
    if all(before.traffic <= after.traffic for before, after in pairwise(ramp)):
        return 1.0
    start, shares = setup.starts.timestamp(), [step.traffic for step in ramp]
    times = [start, *(max(step.at.timestamp(), start) for step in ramp[1:]), max(until, start)]
    guardrails = (metric for metric in setup.design.metrics if metric.margin)
    window = max((each.window.total_seconds() if each.window else inf for each in guardrails), default=inf)
    ends, lost = setup.ends.timestamp() if setup.ends else inf, 0.0  # No unit enters after the end.
    for at, (before, after) in enumerate(pairwise(shares), 1):
        restored = next((later for later in range(at, len(shares)) if shares[later] >= before), -1)
        if gap := times[restored] - times[at]:
            entering = min(times[at], ends) - max(times[at] - window, start)
            leaving = max(before - after, 0) * max(entering, 0)
            lost += leaving * min(gap / min(times[-1] - times[at], window), 1)
    spans = pairwise(min(time, ends) for time in times)
    enrolled = sum(share * (end - begin) for share, (begin, end) in zip(shares, spans, strict=True))
    return max(1 - lost / enrolled, 0) if enrolled else 1.0
