"""A ledger in memory: experiments draw a level when they start and report back when they end."""

import math
from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma

from alphaledger.ledger_limits import MAX_STAKE
from alphaledger.policies.catalogue import POLICIES, Lond
from alphaledger.policies.encoding import decode, encode
from alphaledger.policies.rules import Rules, require
from alphaledger.policies.streams import Streams

# An experiment's state is one byte: one of these, or, once finalized, the number of slots it handed back.
RUNNING, INVALID = 255, 254


@dataclass(frozen=True)
class Draw:
    """The level that an experiment drew, and its terms. `Draw(**asdict(draw))` restores it from JSON."""

    index: int  # from 1, in order of registration
    level: float
    cost: float  # what it adds to the policy's estimate of errors while it pays
    stake: int = 1
    importance: float = 1.0
    team: str | None = None
    lag: int = 0
    known: int = 0  # its team's discoveries that the level could use


class Ledger:
    """Online error control for overlapping experiments. Not thread-safe."""

    def __init__(self, rules: Rules | None = None) -> None:
        self.rules = rules or Rules()
        self._policy = POLICIES[self.rules.policy]
        self._team_numbers: dict[str | None, int] = {name: n for n, name in enumerate(self.rules.teams or ())}
        self._streams = Streams.initial(len(self.rules.shares))
        self._states = array("B")
        self._teams = array("H")
        self._spent = 0.0
        self._paid = 0.0  # the costs of the experiments that pay, decayed if the ledger has a memory
        # Σ P(false discovery). It exceeds `spent` only where randomization raises a p-value's level.
        self._risked = 0.0
        self._retracted = 0  # finalized experiments that were later found invalid

    def level(
        self, stake: int = 1, importance: float = 1.0, team: str | None = None, lag: int | None = None
    ) -> float:
        """Return the level that `register` would give now, without drawing it."""
        return self._next_draw(stake, importance, team, lag).level

    def register(
        self, stake: int = 1, importance: float = 1.0, team: str | None = None, lag: int | None = None
    ) -> Draw:
        """Draw the next experiment's level. On a ledger without teams, `team` is only a label."""
        draw = self._next_draw(stake, importance, team, lag)
        self._streams.hold(draw.index, self._team(draw.team), draw.stake)
        self._states.append(RUNNING)
        self._teams.append(self._team(draw.team))
        self._spent += draw.level
        self._paid = self._paid * (self.rules.memory or 1.0) + draw.cost
        self._risked += draw.level
        if self.rules.randomized and not self.rules.uses_e_values:
            self._risked += draw.level * (_harmonic(draw.index) - _harmonic(draw.known + 1))
        return draw

    def final_level(self, draw: Draw, uniform: float | None = None) -> float:
        """The level that the result is judged at.

        Randomized policies raise it with a uniform U, drawn once after the experiment has stopped (Xu and
        Ramdas, 2024): Ue-LOND to α_i/U, and Ur-LOND by putting min(⌊(R + 1)/U⌋, i) in the place of R + 1.
        """
        if uniform is None or not self.rules.randomized:
            return draw.level
        require(0 <= uniform <= 1, f"uniform must be from 0 to 1, not {uniform}")
        gain = 1 / max(uniform, 1e-290)
        if not self.rules.uses_e_values:
            rank = draw.known + 1
            gain = min(math.floor(rank * gain), draw.index) / rank
        return min(self.rules.alpha, draw.level * gain)

    def finalize(self, draw: Draw, *, p_value: float, discovery: bool) -> None:
        """Record a result. The caller decides `discovery`; for an e-value, `p_value` is min(1, 1/e)."""
        require(0 <= p_value <= 1, f"p_value must be from 0 to 1, not {p_value}")
        state = self._state(draw)
        require(state == RUNNING, f"experiment {draw.index} of this ledger is already finalized")
        team = self._team(draw.team)
        self._states[draw.index - 1] = 0
        if not self._policy.pays(p_value, discovery):
            self._states[draw.index - 1] = draw.stake
            self._streams.hold(draw.index, team, -draw.stake)
            self._paid -= draw.cost
        if discovery:
            start = max(self.registered, draw.index + (self.rules.lag or 0)) + 1
            row = self._streams.open(draw.index, start, team, draw.importance)
            if self._retracted and self.rules.memory is None and not isinstance(self._policy, Lond):
                overdraft = self._paid + self.wealth - self.rules.alpha * max(1.0, self._credit)
                if overdraft > 1e-12:
                    self._streams.docked[row] = min(overdraft, self._streams.rewards(self.rules)[row])

    def judge(
        self,
        draw: Draw,
        *,
        p_value: float | None = None,
        e_value: float | None = None,
        uniform: float | None = None,
    ) -> bool:
        """Compare a p-value or an e-value with the level, finalize, and say whether it is a discovery.

        A randomized policy draws a fresh uniform unless it is given one.
        """
        require(
            self.rules.controls != "fcr",
            "on an fcr ledger you choose what to report: call finalize with discovery=True or False",
        )
        require((p_value is None) != (e_value is None), "give either p_value or e_value")
        if p_value is None:
            assert e_value is not None
            require(e_value >= 0, f"e_value must be at least 0, not {e_value}")
            p_value = 1 / max(1.0, e_value)
        else:
            require(
                not self.rules.uses_e_values,
                f"{self.rules.policy} needs an e_value, and 1/p is not one; r_lond takes p-values",
            )
        if uniform is None and self.rules.randomized:
            uniform = np.random.default_rng().random()
        discovery = bool(p_value <= self.final_level(draw, uniform))
        self.finalize(draw, p_value=p_value, discovery=discovery)
        return discovery

    def invalidate(self, draw: Draw, *, p_value: float | None = None, discovery: bool | None = None) -> None:
        """Withdraw a result. The experiment keeps its cost for good, and its reward funds no more levels.

        Levels already drawn stand. What they overdrew is withheld from the next discoveries' rewards.
        `p_value` and `discovery`, where given, are checked against what it was finalized with.
        """
        state = self._state(draw)
        if state <= MAX_STAKE:
            rewarded = bool((self._streams.source == draw.index).any())
            require(
                discovery in (None, rewarded)
                and (p_value is None or self._policy.pays(p_value, rewarded) == (state == 0)),
                f"experiment {draw.index} of this ledger was finalized with another result",
            )
            self._streams.close(draw.index)
            if state:
                self._streams.hold(draw.index, self._team(draw.team), state)
                self._paid += draw.cost
            self._retracted += 1
        self._states[draw.index - 1] = INVALID

    @property
    def registered(self) -> int:
        return len(self._states)

    @property
    def discoveries(self) -> int:
        return len(self._streams.source) - len(self.rules.shares)

    @property
    def spent(self) -> float:
        """Σα_i, as drawn at registration."""
        return self._spent

    @property
    def next_level(self) -> float | None:
        """`level()`, or None where there is no one answer: the ledger has teams, or its gamma has run out."""
        try:
            return self.level()
        except ValueError:
            return None

    @property
    def wealth(self) -> float:
        """The alpha-wealth not yet drawn. With memory, it is the room left under the decayed ceiling."""
        rules, streams = self.rules, self._streams
        if rules.memory is not None:
            return max(0.0, rules.alpha * max(1.0, self._credit) - self._paid)
        if isinstance(self._policy, Lond):
            # Every discovery multiplies what is left of its team's initial stream.
            left = rules.alpha * rules.shares * rules.remainder(streams.used[: len(rules.shares)])
            return float(left[streams.team].sum())
        return float((streams.rewards(rules) * rules.remainder(streams.used)).sum())

    @property
    def fdp_estimate(self) -> float:
        """The quantity that the policy keeps at or below alpha; for lord, Σα_i/max(1, discoveries)."""
        return max(0.0, self._paid) / (1.0 if isinstance(self._policy, Lond) else max(1.0, self._credit))

    def fdp_bound(self, delta: float = 0.05) -> float | None:
        """The bound of `fdp_bound` for this ledger's history, unweighted and without decay."""
        return fdp_bound(self._risked, self.discoveries, delta)

    def to_bytes(self) -> bytes:
        sums = np.array([self._spent, self._paid, self._risked, self._retracted])
        return encode([sums, np.asarray(self._states), np.asarray(self._teams), *self._streams.stored()])

    @classmethod
    def from_bytes(cls, rules: Rules, data: bytes) -> "Ledger":
        """Restore `to_bytes()` of a ledger that had the same rules."""
        ledger = cls(rules)
        sums, states, teams, *streams = decode(data)
        ledger._streams = Streams.restore(streams)
        require(
            (ledger._streams.source == 0).sum() == len(rules.shares),
            "the ledger's state was saved with other teams",
        )
        ledger._spent, ledger._paid, ledger._risked = sums[:3].tolist()
        ledger._retracted = int(sums[3])
        ledger._states.frombytes(states.tobytes())
        ledger._teams.frombytes(teams.astype(np.uint16).tobytes())
        return ledger

    def _next_draw(self, stake: int, importance: float, team: str | None, lag: int | None) -> Draw:
        rules, policy, streams = self.rules, self._policy, self._streams
        rules.check_request(stake, importance, team, lag)
        stake, importance, lag = int(stake), float(importance), int(lag or rules.lag or 0)
        index, number = self.registered + 1, self._team(team)
        horizon = max(0, self.registered - lag)  # the last experiment whose result may be used
        visible = streams.source <= horizon
        known = int(np.count_nonzero(visible & (streams.team == number))) - 1
        if isinstance(policy, Lond):
            portion = rules.portion(streams.used[number : number + 1], stake)[0]
            cost = rules.alpha * float(rules.shares[number] * portion)
            level = min(rules.alpha, cost * (known + 1) / (_harmonic(index) if policy.reshaped else 1))
        else:
            drawn = streams.available(rules, index, number, stake, visible, self._used(horizon, number))
            level = min(rules.alpha, policy.level(drawn / importance))
            cost = importance * policy.cost(level)
        require(
            level > 0,
            "this ledger has no level left to give: every stream of wealth is past the end of its gamma;"
            " start a new ledger, with a longer gamma or with a pace, which never ends",
        )
        return Draw(index, level, cost, stake, importance, team, lag, known)

    def _used(self, horizon: int, team: int) -> NDArray[np.int64]:
        """Count the slots held in each stream, as if the experiments after `horizon` were still running."""
        if horizon == self.registered:
            return self._streams.used
        states = np.array(self._states[horizon:], dtype=np.int64)
        returned = states * ((states <= MAX_STAKE) & (np.array(self._teams[horizon:]) == team))
        since = np.append(returned[::-1].cumsum()[::-1], 0)
        return np.asarray(self._streams.used + since.take(self._streams.start - horizon - 1, mode="clip"))

    @property
    def _credit(self) -> float:
        """Discoveries, weighted by importance and decayed."""
        streams = self._streams
        decay = 1.0 if self.rules.memory is None else self.rules.memory ** (self.registered - streams.source)
        return float((streams.importance * decay).sum())

    def _team(self, name: str | None) -> int:
        return self._team_numbers.get(name, 0)

    def _state(self, draw: Draw) -> int:
        require(1 <= draw.index <= self.registered, f"this ledger has no experiment {draw.index}")
        return self._states[draw.index - 1]


def fdp_bound(spent: float, discoveries: int, delta: float = 0.05) -> float | None:
    """An after-the-fact bound on the share of discoveries that are false; None without discoveries.

    For independent experiments whose levels, however chosen, were set before their data and sum to `spent`:
    with probability 1 − δ, at all times, FDP ≤ (1 + Σα_i)/R · ln(1/δ)/ln(1 + ln(1/δ)). The same holds for
    false signs and false coverage (Katsevich and Ramdas, 2020).
    """
    require(0 < delta < 1, f"delta must be between 0 and 1, not {delta}")
    if not discoveries:
        return None
    surprise = -math.log(delta)
    return min(1.0, (1 + spent) / discoveries * surprise / math.log1p(surprise))


def _harmonic(n: int) -> float:
    return float(digamma(n + 1)) + np.euler_gamma
