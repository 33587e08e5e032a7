"""What shipped, and what any set of launches is worth together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from alphaledger.analysis.programme.expected_lift import INVALID, log_lift, why_not_shrunk
from alphaledger.analysis.programme.learning import PastEffects
from alphaledger.analysis.programme.outcomes import Outcome, Primary
from alphaledger.schemas.experiment import Experiment, Result
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.programme import ExpectedTotal, Gain, Holdout, HoldoutMetric, Observed
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.lift import LogLift
from alphaledger.stats.prior import Effects, Total

AGREEMENT_Z = 1.96


class _Shipped(NamedTuple):
    primary: Primary
    row: int  # Among the effects that share its metric's prior, if it has a lift.


class _Sum(NamedTuple):
    launches: int
    observed: Observed
    expected: ExpectedTotal
    log_lift: Total


class Launches:
    """Every launch of a ledger, judged by the prior of its whole history. Outcomes come oldest first."""

    def __init__(self, outcomes: Iterable[Outcome], history: PastEffects) -> None:
        self._history = history
        self._shipped: dict[str, list[_Shipped]] = {}
        self._first_runs: dict[str, str] = {}  # Maps a rerun's id to that of the first run.
        lifts: dict[str | None, list[LogLift]] = defaultdict(list)
        for each in outcomes:
            if each.follows:
                self._first_runs[each.id] = self._first_runs.get(each.follows, each.follows)
            if each.shipped is None or each.decision == "invalid":
                continue
            self._shipped[each.id] = found = []
            for primary in each.primaries:
                if primary.variant == each.shipped:
                    alike = lifts[self._prior_name(primary.metric)]
                    found.append(_Shipped(primary, len(alike)))
                    alike += [primary.lift] if primary.lift else []
        self._effects = {
            name: (history.fit_on(name) if name else history.fit).effects(
                [lift.estimate for lift in alike],
                [lift.error for lift in alike],
                centred=history.size < MIN_EXPERIMENTS,
            )
            for name, alike in lifts.items()
        }

    def __contains__(self, id: str) -> bool:
        return id in self._shipped

    def repeats(self, ids: Sequence[str]) -> int:
        """Count how many of these ran the same change as another of them."""
        return len(ids) - len({self._first_runs.get(id, id) for id in ids})

    def expected_of(self, id: str) -> Iterator[tuple[Primary, float | None]]:
        for primary, row in self._shipped[id]:
            lift = primary.lift
            yield primary, lift.relative(float(self._effects_on(primary.metric).means[row])) if lift else None

    def gains(self, ids: Iterable[str]) -> list[Gain]:
        found = map(self._gain, self._by_metric(ids).values())
        return sorted(found, key=lambda gain: (-gain.launches, gain.metric))

    def holdout(self, view: Experiment) -> Holdout:
        """Compare a holdout with its launches. Its control is the held-back units; its treatment got all."""
        ids, metrics = list(dict.fromkeys(view.holdout_of or [])), {m.name: m for m in view.metrics}
        shipped = self._by_metric(ids)
        return Holdout(
            experiment=view.id,
            status=view.status,
            metrics=[
                self._compare_with_holdout(
                    view, metric, result, shipped.get((metric.name, metric.better == "lower"), [])
                )
                for result in view.results
                if (metric := metrics[result.metric]).role == "primary"
            ],
            not_shipped=[id for id in ids if id not in self],
        )

    def _compare_with_holdout(
        self, view: Experiment, metric: Metric, result: Result, own: list[_Shipped]
    ) -> HoldoutMetric:
        measured = INVALID if view.decision == "invalid" else log_lift(metric, result, view.health)
        total, agrees, reason = self._sum(own), None, None
        if isinstance(measured, str):
            reason = measured
        elif total is None:
            reason = "none of its launches has a lift on this metric as a primary"
        else:
            gap, error = total.log_lift.expected - measured.estimate, total.log_lift.error
            agrees = abs(gap) <= AGREEMENT_Z * math.hypot(error, measured.error)
        return HoldoutMetric(
            metric=metric.name,
            variant=result.variant,
            measured=None if isinstance(measured, str) else result.relative,
            launches=total.launches if total else 0,
            observed=total.observed if total else None,
            expected=total.expected if total else None,
            agrees=agrees,
            reason=reason,
        )

    def _prior_name(self, metric: str) -> str | None:
        return metric if metric in self._history.common_metrics else None

    def _effects_on(self, metric: str) -> Effects:
        return self._effects[self._prior_name(metric)]

    def _by_metric(self, ids: Iterable[str]) -> dict[tuple[str, bool], list[_Shipped]]:
        """Group launches by metric. A change that shipped in two runs counts once, by the last one named."""
        found = defaultdict(list)
        for id in {self._first_runs.get(id, id): id for id in ids if id in self}.values():
            for each in self._shipped[id]:
                found[each.primary.metric, each.primary.lower_is_better].append(each)
        return found

    def _gain(self, own: list[_Shipped]) -> Gain:
        total, latest = self._sum(own), own[-1].primary
        reasons = [each.primary.why_no_lift for each in own if not each.primary.lift]
        return Gain(
            metric=latest.metric,
            better="lower" if latest.lower_is_better else "higher",
            format=latest.format,
            launches=total.launches if total else 0,
            left_out=len(reasons),
            observed=total.observed if total else None,
            expected=total.expected if total else None,
            reason=reasons[-1] if reasons else None,
        )

    def _sum(self, own: Sequence[_Shipped]) -> _Sum | None:
        """Add up the log lifts, which compounds the lifts."""
        rows, lifts = [each.row for each in own if each.primary.lift], [each.primary.lift for each in own]
        if not (known := [lift for lift in lifts if lift]):
            return None
        effects, relative = self._effects_on(own[0].primary.metric), known[-1].relative
        total, absolute = effects.total(rows), effects.total(rows, [lift.scale for lift in known])
        low, high = sorted(map(relative, total.interval))
        estimate = sum(lift.estimate for lift in known)
        observed = Observed(relative=relative(estimate), absolute=sum(x.estimate * x.scale for x in known))
        expected = ExpectedTotal(
            relative=relative(total.expected),
            interval=(low, high),
            absolute=absolute.expected,
            absolute_interval=absolute.interval,
            learned_from=self._history.size,
            reason=why_not_shrunk(total.expected, estimate, self._history.size),
        )
        return _Sum(len(known), observed, expected, total)
