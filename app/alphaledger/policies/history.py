"""Replay past experiments that ran without a ledger, to see which would have been discoveries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alphaledger.policies.catalogue import POLICIES
from alphaledger.policies.conformal import uniforms
from alphaledger.policies.ledger import Draw, Ledger, fdp_bound
from alphaledger.policies.rules import Rules, require

MAX_EXPERIMENTS = 50_000
PACES = (5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1000.0, 2000.0, 5000.0)


class History:
    """Past results: p-values, e-values or both, with NaN for none. A missing p-value is min(1, 1/e).

    `started` and `ended` are numbers on one time scale, with NaN for no end. A result funds only experiments
    that started strictly after it ended. Without `ended` each ends as it starts; with neither, they ran one
    at a time in the order given.
    """

    def __init__(
        self,
        *,
        p_values: ArrayLike | None = None,
        e_values: ArrayLike | None = None,
        started: ArrayLike | None = None,
        ended: ArrayLike | None = None,
    ) -> None:
        given = e_values if p_values is None else p_values
        if given is None:
            raise ValueError("give p-values or e-values")
        require(np.ndim(given) == 1 and np.size(given), "there are no experiments")
        count = np.size(given)
        require(
            count <= MAX_EXPERIMENTS, f"there are {count:,} experiments; the limit is {MAX_EXPERIMENTS:,}"
        )
        require(
            ended is None or started is not None,
            "ended needs started: a level is drawn when an experiment starts, and winners tend to end early",
        )

        def column(values: ArrayLike | None, default: ArrayLike) -> NDArray[np.float64]:
            require(values is None or np.shape(values) == (count,), "the columns differ in length")
            return np.zeros(count) + np.asarray(default if values is None else values, dtype=np.float64)

        p, e = column(p_values, np.nan), column(e_values, np.nan)
        self._started = column(started, np.arange(count))
        self._ended = column(ended, self._started)
        for wrong, problem in (
            ((p < 0) | (p > 1), "p_value must be from 0 to 1"),
            (e < 0, "e_value must be at least 0"),
            (np.isnan(self._started), "started is empty; fill it in, or leave the column out"),
            (self._ended < self._started, "ended is before started"),
        ):
            require(not wrong.any(), f"row {wrong.argmax() + 1}: {problem}")
        self._inverse_e = 1 / np.maximum(1.0, e)
        self.p_values = np.where(np.isnan(p), self._inverse_e, p)
        self.has_e_values = bool((np.isnan(e) <= np.isnan(p)).all())

    def replay(self, rules: Rules, seed: int | None = None) -> NDArray[np.bool_]:
        """Which experiments are discoveries under `rules`."""
        require(rules.controls != "fcr", "a history holds no intervals or report decisions; use fdr or fsr")
        require(
            self.has_e_values or not rules.uses_e_values, f"{rules.policy} needs e-values, and 1/p is not one"
        )
        ledger, values = Ledger(rules), self._inverse_e if rules.uses_e_values else self.p_values
        draws: dict[int, Draw] = {}
        wins = np.zeros(len(self.p_values), dtype=np.bool_)
        uniform = uniforms(len(wins), np.sort(self.p_values[~np.isnan(self.p_values)]), seed)
        for row in self._events():
            if row not in draws:
                draws[row] = ledger.register()
            elif not np.isnan(p_value := float(values[row])):
                draw = draws[row]
                wins[row] = won = p_value <= ledger.final_level(draw, float(uniform[draw.index - 1]))
                ledger.finalize(draw, p_value=p_value, discovery=won)
        return wins

    def _events(self) -> Iterator[int]:
        """Yield each row at its start and again at its end, in time order. On ties, starts come first."""
        times = np.concatenate((self._started, self._ended))
        yield from (times.argsort(kind="stable") % len(self._started)).tolist()


@dataclass(frozen=True)
class Audit:
    naive: NDArray[np.bool_]  # p < alpha
    expected_false: float  # an estimate of how many of those are false
    false_at_most: int  # with 95% confidence, if the experiments are independent
    wins: dict[str, NDArray[np.bool_]]  # by policy; those that need e-values are absent for p-values
    paces: dict[float, int]  # lord's discoveries at each pace
    best_pace: float


def audit(history: History, alpha: float = 0.05, pace: float | None = None, seed: int | None = None) -> Audit:
    """Judge a history under every policy that its values allow, and under lord at a range of paces.

    The expected number of false wins is α times the number of nulls, which is estimated as
    (1 + #{p > 0.5})/0.5 (Storey, Taylor and Siegmund, 2004). The best pace is the one with the most
    discoveries, and among equals the one nearest the default.
    """
    every = [Rules(alpha=alpha, policy=name, pace=pace) for name in POLICIES]
    wins = {r.policy: history.replay(r, seed) for r in every if history.has_e_values or not r.uses_e_values}
    paces = {each: int(history.replay(Rules(alpha=alpha, pace=each)).sum()) for each in PACES}
    default = Rules().pace or 1.0
    best = min(paces, key=lambda each: (-paces[each], abs(np.log(each / default))))
    naive = history.p_values < alpha
    count, judged = int(naive.sum()), int((~np.isnan(history.p_values)).sum())
    nulls = min(judged, 2 * (1 + int((history.p_values > 0.5).sum())))
    false_at_most = int(count * (fdp_bound(alpha * judged, count) or 0.0))
    return Audit(naive, float(min(count, alpha * nulls)), false_at_most, wins, paces, best)
