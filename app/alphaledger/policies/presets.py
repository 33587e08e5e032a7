"""Ready-made rules for a ledger. `benchmarks/presets.py` has the simulation that chose and measured them."""

from dataclasses import dataclass, replace

from alphaledger.policies.rules import Rules

# A preset leaves these to the ledger's owner, since they don't change what it promises.
FREE = "teams", "lag", "max_stake"


@dataclass(frozen=True)
class Preset:
    rules: Rules
    purpose: str
    # The percentages of real effects that won, and of wins that were false, in each simulated programme.
    on_little_traffic: tuple[int, float]
    on_much_traffic: tuple[int, float]

    @property
    def measured(self) -> str:
        (found, false), (found_at_scale, false_at_scale) = self.on_little_traffic, self.on_much_traffic
        return (
            f"In simulations of 24 tests on little traffic it found {found}% of the real effects,"
            f" and {false}% of its wins were false. In 300 tests on more traffic it found"
            f" {found_at_scale}%, with {false_at_scale}% false."
        )


PRESETS = {
    "standard": Preset(Rules(), "For a steady stream of tests.", (43, 1.3), (68, 3.6)),
    "strict": Preset(
        Rules(alpha=0.01, policy="lond", pace=50),
        "For launches that are costly to undo. Each test needs more traffic.",
        (30, 0.2),
        (51, 0.3),
    ),
    "small": Preset(
        Rules(alpha=0.1, pace=5),
        "For a few dozen tests on little traffic. Each needs less, and more wins are false.",
        (52, 4.2),
        (72, 8.6),
    ),
}


def preset_of(rules: Rules) -> str | None:
    """Name the preset that these rules follow, if there is one."""
    free = {name: getattr(rules, name) for name in FREE}
    return next((name for name, preset in PRESETS.items() if replace(preset.rules, **free) == rules), None)
