"""A ledger's rules: which combinations have a guarantee, and what it says."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from alphaledger.ledger_limits import MAX_LAG, MAX_STAKE, MAX_TEAMS
from alphaledger.policies.catalogue import POLICIES, Lond, Lord

ROUNDING = 1e-9  # by how much shares or a schedule typed in decimals may sum to more than 1

RATES = {"fdr": "false discovery rate", "fsr": "false sign rate", "fcr": "false coverage rate"}
ERRORS = {"fdr": ("wins", "false"), "fsr": ("findings", "wrong"), "fcr": ("reported intervals", "wrong")}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


@dataclass(frozen=True)
class Rules:
    """The settings that determine a ledger's levels. Construction fills in `pace` and `initial`."""

    alpha: float = 0.05
    controls: str = "fdr"
    policy: str = "lord"
    pace: float | None = None
    gamma: tuple[float, ...] | None = None
    initial: float | None = None
    lag: int | None = None
    memory: float | None = None
    teams: Mapping[str, float] | None = field(default=None, hash=False)
    max_stake: int = 5
    weighted: bool = False

    def __post_init__(self) -> None:
        if self.gamma is not None:
            object.__setattr__(self, "gamma", tuple(self.gamma))
        elif self.pace is None:
            object.__setattr__(self, "pace", 20.0)
        if self.initial is None:
            object.__setattr__(self, "initial", self.alpha if self.memory is None else self.alpha / 2)
        if self.teams is not None:
            # Sorted, because stored state numbers the teams and a database may reorder JSON keys.
            object.__setattr__(self, "teams", dict(sorted(self.teams.items())))
        self._check_values()
        self._check_schedule()
        self._check_combination()

    def _check_values(self) -> None:
        require(0 < self.alpha < 1, f"alpha must be between 0 and 1, such as 0.05, not {self.alpha}")
        require(self.controls in RATES, f"controls must be one of {', '.join(RATES)}, not {self.controls!r}")
        require(self.policy in POLICIES, f"policy must be one of {', '.join(POLICIES)}, not {self.policy!r}")
        require(
            0 < self.initial_wealth <= self.alpha,
            f"initial must be above 0 and at most alpha ({self.alpha}), not {self.initial}",
        )
        require(
            self.lag is None or _whole(self.lag, 0, MAX_LAG),
            f"lag must be a whole number from 0 to {MAX_LAG}, not {self.lag}",
        )
        require(
            self.memory is None or 0 < self.memory < 1,
            f"memory must be between 0 and 1, such as 0.99, not {self.memory}",
        )
        require(
            _whole(self.max_stake, 1, MAX_STAKE),
            f"max_stake must be a whole number from 1 to {MAX_STAKE}, not {self.max_stake}",
        )
        if self.teams is not None:
            require(0 < len(self.teams) <= MAX_TEAMS, f"teams must name from 1 to {MAX_TEAMS} teams")
            for name, share in self.teams.items():
                require(0 < share <= 1, f"team {name!r} needs a share above 0 and at most 1, not {share}")
            total = math.fsum(self.teams.values())
            require(total <= 1 + ROUNDING, f"the teams' shares sum to {total:g}; they may sum to at most 1")

    def _check_schedule(self) -> None:
        if self.gamma is None:
            require(self.pace and 1 <= self.pace <= 1e9, f"pace must be from 1 to 1e9, not {self.pace}")
            return
        require(self.pace is None, "give pace or gamma, not both: pace is a shorthand for one gamma")
        gamma = self._gamma
        require(gamma[0] > 0 and (gamma >= 0).all(), "gamma must start above 0 and hold no negative value")
        require(
            (gamma[1:] <= gamma[:-1]).all(),
            "gamma must never increase, or a stream could hand out more than it holds",
        )
        require(gamma.sum() <= 1 + ROUNDING, f"gamma sums to {gamma.sum():g}; it may sum to at most 1")

    def _check_combination(self) -> None:
        policy = POLICIES[self.policy]
        require(
            self.controls == "fdr" or isinstance(policy, Lord | Lond),
            f"{self.policy} has no guarantee for {self.controls}: it saves wealth on effects that look real,"
            " but any effect can get a wrong sign or interval; use lord or a policy of the lond family",
        )
        require(
            not isinstance(policy, Lond) or self.initial == self.alpha or self.memory is not None,
            f"{self.policy} has no initial wealth to set, as it spreads all of alpha; leave initial out",
        )
        require(
            not (self.weighted and isinstance(policy, Lond)),
            f"{self.policy} can't be weighted, as it counts every discovery alike; use lord",
        )
        if self.memory is not None:
            require(not self.weighted, "a ledger with memory can't be weighted; leave one of them out")
            require(
                isinstance(policy, Lord),
                f"{self.policy} has no guarantee with memory; use lord, or leave memory out",
            )
            require(
                self.initial_wealth < self.alpha,
                "with memory a discovery earns alpha minus initial, so initial must be below alpha",
            )

    def check_request(self, stake: int, importance: float, team: str | None, lag: int | None) -> None:
        """Refuse an experiment that these rules cannot give a level."""
        require(
            _whole(stake, 1, self.max_stake),
            f"stake must be a whole number from 1 to the ledger's max_stake ({self.max_stake}), not {stake}",
        )
        require(0.1 <= importance <= 10, f"importance must be from 0.1 to 10, not {importance}")
        require(
            lag is None or _whole(lag, self.lag or 0, MAX_LAG),
            f"lag must be a whole number from the ledger's own ({self.lag or 0}) to {MAX_LAG}, not {lag}",
        )
        if self.teams is not None and team not in self.teams:
            raise ValueError(f"this ledger is shared by teams; set team to one of {', '.join(self.teams)}")
        require(
            self.memory is None or (stake == 1 and importance == 1),
            "a ledger with memory has no guarantee with a stake or an importance: it refills by one"
            " experiment's worth at a time; leave both at 1",
        )
        require(
            importance == 1 or self.weighted,
            "this ledger counts every discovery alike, so it has no guarantee with importance; leave"
            ' importance at 1, or use a ledger that was created with "weighted": true',
        )

    @property
    def initial_wealth(self) -> float:
        assert self.initial is not None
        return self.initial

    @property
    def uses_e_values(self) -> bool:
        policy = POLICIES[self.policy]
        return isinstance(policy, Lond) and policy.e_values

    @property
    def randomized(self) -> bool:
        policy = POLICIES[self.policy]
        return isinstance(policy, Lond) and policy.randomized

    @property
    def two_sided(self) -> bool:
        return self.controls != "fdr"

    @property
    def promise(self) -> str:
        """The guarantee in one plain sentence, without its assumptions."""
        things, fault = ERRORS[self.controls]
        claim = f"On average, at most {100 * self.alpha:g} in 100"
        if self.memory is not None:
            return (
                f"{claim} recent {things} are {fault}, where each counts {self.memory:g} times as much with"
                " every later test; over the ledger's whole life the share can be higher."
            )
        counted = ", where each counts by its importance" if self.weighted else ""
        if isinstance(POLICIES[self.policy], Lond):
            counted = ", however tests that run together depend on each other"
        return f"{claim} {things} are {fault}{counted}."

    @property
    def guarantee(self) -> str:
        """What is promised, and on which assumptions, in one sentence."""
        policy, rate, name = POLICIES[self.policy], RATES[self.controls], self.controls.upper()
        inputs = "e-values" if self.uses_e_values else "intervals" if self.controls == "fcr" else "p-values"
        scope = " over all teams together" if self.teams else ""
        earlier = "those finalized before it was registered"
        if self.lag:
            earlier += f", the last {self.lag} registered aside"
        if isinstance(policy, Lond):
            claim = f"The {rate} ({name}){scope} is at most {self.alpha:g} at any time"
            if policy.reshaped or policy.e_values:
                claim += " under any dependence between experiments"
            else:
                claim += (
                    ", however overlapping experiments depend on each other,"
                    f" if each is independent of {earlier}"
                )
        else:
            decaying = "" if self.memory is None else "decaying-memory "
            kind = "importance-weighted " if self.weighted else decaying
            claim = (
                f"The {kind}marginal {rate} (m{name}: expected errors over expected discoveries){scope}"
                f" is at most {self.alpha:g} at any time, if each experiment is independent of {earlier}"
            )
            if self.policy == "addis":
                claim += (
                    " and null p-values are uniformly conservative, which optional stopping does not ensure"
                )
            if self.weighted:
                claim += (
                    "; each error and discovery counts by its importance, so the plain share of errors can"
                    " be higher"
                )
            if self.memory is None:
                claim += f"; under overlap the {name} itself is measured by simulation, not proven"
            else:
                claim += f"; that bounds errors per stretch of time, which is weaker than {name} control"
        return f"{claim}; it needs valid {inputs} (all methods but exact rest on the central limit theorem)."

    @cached_property
    def _gamma(self) -> NDArray[np.float64]:
        """The explicit schedule, ending in the 0 that stands for every later slot."""
        return np.array([*(self.gamma or ()), 0.0], dtype=np.float64)

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """Each team's part of the initial wealth; a ledger without teams is one team."""
        return np.array(list(self.teams.values()) if self.teams else [1.0], dtype=np.float64)

    def portion(self, used: NDArray[np.int64], slots: int) -> NDArray[np.float64]:
        """γ(used + 1) + … + γ(used + slots). With a pace K, γ(j) = K/((K + j − 1)(K + j))."""
        if self.pace is not None:
            offset = self.pace + used.astype(np.float64)
            return self.pace * slots / (offset * (offset + slots))
        return np.asarray(self._gamma.take(used[:, None] + np.arange(slots), mode="clip").sum(axis=1))

    def remainder(self, used: NDArray[np.int64]) -> NDArray[np.float64]:
        """1 − γ(1) − … − γ(used)."""
        if self.pace is not None:
            return self.pace / (self.pace + used.astype(np.float64))
        taken = np.concatenate(([0.0], self._gamma.cumsum()))
        return np.asarray(np.maximum(0.0, 1 - taken.take(used, mode="clip")))


def _whole(value: int, low: int, high: int) -> bool:
    return isinstance(value, Integral) and low <= value <= high
