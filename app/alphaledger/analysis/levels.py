"""The sentence that explains an experiment's level: why it has that value, and what it costs in days."""

from statistics import NormalDist

from pydantic import BaseModel, ConfigDict

from alphaledger.schemas.design import DesignFields

# One side of the customary two-sided 0.05.
USUAL_LEVEL = 0.025
USUAL_DAYS, USUAL_POWER = 14, 0.8
REHEARSAL = (
    f"A rehearsal draws nothing from a ledger, so it has the usual level of {USUAL_LEVEL} and no gate."
)
ROLLOUT = "A safe rollout claims no win, so it draws no level; it only has to rule out harm."
BY_TEAM = "Each team draws on its own share of this ledger, so the next level depends on the team."
EXHAUSTED = "This ledger's schedule has run out, so it has no level left to give."
ERRORS = {"fdr": "false wins", "fsr": "wrong signs", "fcr": "intervals that miss"}


class Funding(BaseModel):
    """The state of the ledger when a level was drawn."""

    model_config = ConfigDict(frozen=True)

    tests: int
    discoveries: int
    by_team: bool = False


def explain_level(
    level: float,
    alpha: float,
    controls: str,
    funding: Funding | None,
    design: DesignFields | None = None,
    days: float | None = None,
) -> str:
    """Explain a level. `days` is how long the test runs at it, by default the design's `duration`."""
    why = (
        f"the ledger holds {ERRORS[controls]} to {100 * alpha:.3g}% by sharing one allowance among its tests"
    )
    if funding:
        why += _past(funding, "win" if controls == "fdr" else "finding")
    if design:
        why += _requests(design, bool(funding and funding.by_team))
        days = days or (design.duration.total_seconds() / 86400 if design.duration else None)
    one_side = level if controls == "fdr" else level / 2
    return f"The level is {level:.2g} because {why}; {_cost(one_side, days, controls == 'fdr')}."


def relative_cost(level: float) -> float:
    """Return ((z_α + z_β)/(z_0.025 + z_β))², the units for 80% power at this level over the usual."""
    quantile = NormalDist().inv_cdf
    power = quantile(USUAL_POWER)
    return ((power - quantile(level)) / (power - quantile(USUAL_LEVEL))) ** 2


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _past(funding: Funding, finding: str) -> str:
    if not funding.tests:
        return ", and keeps most of it for those still to come"
    earlier = f"drawn on by {plural(funding.tests, 'earlier test')}"
    if not funding.discoveries:
        return f" ({earlier}, with no {finding} yet to top it up)"
    return f" ({earlier}, topped up by {plural(funding.discoveries, finding)})"


def _requests(design: DesignFields, by_team: bool) -> str:
    parts = {
        f"a stake of {design.stake}": design.stake > 1,
        f"an importance of {design.importance:g}": design.importance != 1,
        "only its team's share": by_team,
    }
    named = [part for part, applies in parts.items() if applies]
    return f", and this one has {' and '.join(named)}" if named else ""


def _cost(level: float, days: float | None, one_sided: bool) -> str:
    ratio, usual = relative_cost(level), f"the usual {USUAL_LEVEL if one_sided else 2 * USUAL_LEVEL:g}"
    if abs(ratio - 1) < 0.5 / USUAL_DAYS:
        return f"it costs no more days than {usual}"
    if days and days >= 2:
        return f"what takes {days:,.0f} days at this level would take about {days / ratio:,.0f} at {usual}"
    return f"what takes {USUAL_DAYS} days at {usual} takes about {USUAL_DAYS * ratio:,.0f} at this level"
