"""The online testing policies, which differ in who pays and in how drawn wealth becomes a level.

An experiment "pays" if it keeps the wealth that it drew, rather than returning it when it ends. In the
formulas, x is the wealth that experiment i draws (see `streams`), and R counts discoveries.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Lord:
    """LORD++ (Ramdas, Yang, Wainwright and Jordan, 2017): every experiment pays, and α_i = x."""

    def level(self, drawn: float) -> float:
        return drawn

    def cost(self, level: float) -> float:
        """What a paying experiment adds to the estimated number of false discoveries."""
        return level

    def pays(self, p_value: float, discovery: bool) -> bool:
        return True


@dataclass(frozen=True)
class Adaptive:
    """An adaptive policy: an experiment pays only if λ < p ≤ τ, and α_i = min(λ, (τ − λ)·x).

    SAFFRON (Ramdas, Zrnic, Wainwright and Jordan, 2018) has τ = 1; ADDIS (Tian and Ramdas, 2019) has τ < 1.
    A small p that was vetoed need not pay: the estimate counts nulls by their p-values alone.
    """

    candidate: float
    discard: float

    def level(self, drawn: float) -> float:
        return min(self.candidate, (self.discard - self.candidate) * drawn)

    def cost(self, level: float) -> float:
        return level / (self.discard - self.candidate)

    def pays(self, p_value: float, discovery: bool) -> bool:
        return self.candidate < p_value <= self.discard


@dataclass(frozen=True)
class Investing:
    """Alpha-investing (Foster and Stine, 2008): all but discoveries pay, and α_i = x/(1 + x)."""

    def level(self, drawn: float) -> float:
        return drawn / (1 + drawn)

    def cost(self, level: float) -> float:
        return level / (1 - level)

    def pays(self, p_value: float, discovery: bool) -> bool:
        return not discovery


@dataclass(frozen=True)
class Lond:
    """LOND (Javanmard and Montanari, 2015) and its variants (Xu and Ramdas, 2024): α_i = α·γ(i)·(R + 1).

    `reshaped` divides by the i-th harmonic number, the price of p-values under any dependence.
    """

    reshaped: bool = False
    randomized: bool = False
    e_values: bool = False

    def pays(self, p_value: float, discovery: bool) -> bool:
        return True


Policy = Lord | Adaptive | Investing | Lond

POLICIES: dict[str, Policy] = {
    "lord": Lord(),
    "saffron": Adaptive(candidate=0.5, discard=1.0),
    "addis": Adaptive(candidate=0.25, discard=0.5),
    "alpha_investing": Investing(),
    "lond": Lond(),
    "r_lond": Lond(reshaped=True),
    "ur_lond": Lond(reshaped=True, randomized=True),
    "e_lond": Lond(e_values=True),
    "ue_lond": Lond(e_values=True, randomized=True),
}
