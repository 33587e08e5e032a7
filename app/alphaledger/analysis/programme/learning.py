"""What a ledger's finished experiments, and those imported into it, teach about its next ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from alphaledger.analysis.programme.outcomes import Primary
from alphaledger.analysis.programme.priors import Priors
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS, matched_prior_information, matched_to
from alphaledger.stats.prior import Fit, Sample

# Registration learns from this many of the latest experiments, and so costs the same on any ledger.
LATEST = 1000
# A metric has a prior of its own from this many experiments on. Only the commonest metrics do.
OWN_HISTORY, OWN_PRIORS = 5, 50


class PastEffects:
    """The primaries of each past experiment. However many one has, together they count as one result."""

    def __init__(self, experiments: Iterable[Sequence[Primary]]) -> None:
        self._experiments = list(experiments)
        self._own: dict[str, Fit] = {}
        self._rows: dict[str, list[int]] = defaultdict(list)
        self._times_tested: dict[str, int] = defaultdict(int)
        self._lifts: list[tuple[float, float, float]] = []
        self.size = 0
        for primaries in self._experiments:
            usable = [(each.metric, each.lift) for each in primaries if each.lift]
            self.size += bool(usable)
            for metric, lift in usable:
                self._rows[metric].append(len(self._lifts))
                self._lifts.append((lift.estimate, lift.error, 1 / len(usable)))
            for metric in {metric for metric, _ in usable}:
                self._times_tested[metric] += 1

    @cached_property
    def _sample(self) -> Sample:
        return Sample.of(*np.reshape(self._lifts, (-1, 3)).T)

    @cached_property
    def fit(self) -> Fit:
        return Fit.of(self._sample)

    @cached_property
    def common_metrics(self) -> set[str]:
        """The metrics that have a prior of their own."""
        ranked = sorted(self._times_tested.items(), key=lambda item: (-item[1], item[0]))
        return {metric for metric, times in ranked[:OWN_PRIORS] if times >= OWN_HISTORY}

    def fit_on(self, metric: str) -> Fit:
        if metric not in self.common_metrics:
            return self.fit
        if metric not in self._own:
            self._own[metric] = self.fit.narrowed(self._sample[self._rows[metric]])
        return self._own[metric]

    def priors(self, metrics: Iterable[str]) -> Priors:
        own = {name: self.fit_on(name).prior for name in metrics if name in self.common_metrics}
        return Priors.of(self.size, self.fit.prior, own)

    def mixture_information(self, level: float) -> float | None:
        """Fit the mixture's I₀ for a new experiment, or return None while there is too little history."""
        scored = [[(p.score, p.lift) for p in each if p.score] for each in self._experiments]
        scored = [each for each in scored if each]
        if len(scored) < MIN_EXPERIMENTS:
            return None
        pairs, levels = [pair for each in scored for pair in each], np.array([min(level, 0.49)])
        lifted = [(x.estimate, x.error, s.information, s.stopped_early) for s, x in pairs if x]
        if 2 * len(lifted) >= len(pairs):
            estimates, errors, information, stopped = np.transpose(lifted)
            return matched_to(self.fit.prior, estimates, errors, information, stopped > 0, levels)
        # Most metrics here lie around 0 and have no lift, so the prior has to be on standard deviations.
        z, information, stopped = np.transpose([(s.z, s.information, s.stopped_early) for s, _ in pairs])
        return matched_prior_information(z / np.sqrt(information), information, stopped, levels)
