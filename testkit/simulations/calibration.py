"""Scenarios in which the truth sits exactly on the null, so that every win is false."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.stats import binom

from testkit.simulations.experiments import (
    ARRIVALS,
    DESIGNS,
    DURATION,
    SNAPSHOTS,
    Population,
    Scenario,
    conversion,
    evenly,
    revenue,
)

SPLITS = {"50/50": (1, 1), "95/5": (95, 5), "5/95": (5, 95)}
MILD_SPLITS = {"70/30": (7, 3), "30/70": (3, 7)}
RAMP = {0.15: (99, 1), 0.4: (90, 10)}
DAYS = 90
PROPORTION, MEAN = {"type": "proportion"}, {"type": "mean"}
RATIO = {"type": "ratio", "denominator": "sessions"}
CUPED = {"covariate": "before"}


def per_session(rate: float) -> Population:
    """Events over sessions; a few units have very many sessions."""
    sessions = np.array([1, 3, 10, 100])
    kinds = np.array([(k, n) for n in sessions for k in (0, 1, 2, 3, 4, 5) if k <= n])
    events, trials = kinds.T
    shares = binom.pmf(events, trials, rate) / trials**1.3
    # Scaling the events puts the ratio exactly on `rate`, although their counts were cut off.
    return Population.of(shares, events * rate * (shares @ trials) / (shares @ events), trials)


def per_request(rate: float) -> Population:
    """Successes over requests."""
    failing = per_session(1 - rate)
    failures, requests = failing.values[:, :2].T
    return Population.of(failing.shares, requests - failures, requests)


def habitual(rate: float) -> Population:
    """A rate near 0 or 1. In 0.05% of the units the rare value is a habit, which the covariate shows."""
    rare = min(rate, 1 - rate)
    values = np.array([0, 1, 1] if rate < 0.5 else [1, 0, 0])
    return Population.of([1 - rare, rare - 0.0005, 0.0005], values, 1, values[[0, 0, 2]])


def score(best: float, lowered: float) -> Callable[[float], Population]:
    """Every unit has the best score, but for a small share."""
    return lambda share: Population.of([1 - share, share], [best, lowered])


def clustered(covariate: bool = False) -> Population:
    """Clicks over sessions, where the heaviest users click least."""
    sessions, rate = (a.ravel() for a in np.meshgrid([1, 2, 5, 20, 200], [0, 0.1, 0.5, 1]))
    shares = np.exp(-rate * np.log(4 * sessions)) / sessions**1.2
    before = (np.roll(rate, 1) + 2 * rate) * sessions / 3, sessions + 1
    return Population.of(shares, rate * sessions, sessions, *(before if covariate else ()))


def returning(buyers: float) -> Population:
    """Log-normal revenue and that of an earlier period, which is often the same."""
    one = revenue(buyers, 1.5)
    amounts, shares = one.values[1::2, 0], one.shares[1::2] * 2 / 3
    none = np.zeros_like(amounts)
    now, before = np.r_[0, amounts, amounts, none], np.r_[0, amounts, none, amounts]
    return Population.of(np.r_[1 - buyers, 2 * shares, shares, shares], now, 1, before)


def accruing(kind: str, staggered: bool) -> Population:
    """Units whose totals are restated every day. They all arrive on the first day, or one by one."""
    rng, kinds, days = np.random.default_rng(1), 400, np.arange(DAYS)[:, None]
    arrival = np.arange(kinds) % DAYS * staggered
    here = days >= arrival
    sessions = rng.poisson(2, (DAYS, kinds)) * here
    shares = np.ones(kinds)
    if kind == "converted":  # From 1% of the units to 99%.
        delay = DAYS * (0.5 + np.log(kinds / (np.arange(kinds) + 0.5) - 1) / 9.2)
        columns = [days - arrival >= rng.permutation(delay)]
    elif kind == "revenue":
        orders = rng.poisson(0.05 * sessions) * rng.lognormal(0, 1.5, sessions.shape)
        columns, shares = (
            [orders.cumsum(axis=0) * (np.arange(kinds) >= DAYS)],
            shares + 10 * (np.arange(kinds) < DAYS),
        )
    else:
        columns = [rng.binomial(sessions, 0.3).cumsum(axis=0), sessions.cumsum(axis=0)]
    if kind == "average":
        columns = [columns[0] / np.maximum(columns[1], 1)]
    return Population.of(shares, np.where(here, columns[0], np.nan), *columns[1:])


def no_effect() -> Iterator[tuple[str, Scenario]]:
    yield "proportion, 10%, 50/50", Scenario(PROPORTION, (conversion(0.1),) * 2, 20_000)
    families = {
        "proportion, 0.1%": (PROPORTION, conversion(0.001), 100_000),
        "mean, 0.1% events": (MEAN, conversion(0.001), 100_000),
        "mean, revenue": (MEAN, revenue(0.05, 1.5), 20_000),
        "mean, heavy tail": (MEAN, revenue(1, 2.5), 20_000),
        "mean with CUPED, revenue": (MEAN | CUPED, returning(0.05), 20_000),
        "ratio, heavy users": (RATIO, clustered(), 20_000),
        "ratio with CUPED": (RATIO | CUPED | {"covariate_denominator": "earlier"}, clustered(True), 20_000),
    }
    for name, (metric, arm, units) in families.items():
        for split, weights in SPLITS.items():
            yield f"{name}, {split}", Scenario(metric, (arm, arm), units, weights)


def on_the_null(field: str) -> Iterator[tuple[str, Scenario]]:
    """Harm equal to the margin, or a gain equal to `min_effect`."""
    families = {
        "proportion, 0.1%": (PROPORTION, conversion, 0.001, 0.002, 20_000),
        "proportion, 99.9%": (PROPORTION, conversion, 0.998, 0.999, 20_000),
        "mean, 0.1% events": (MEAN, conversion, 0.001, 0.002, 20_000),
        "mean, 99.9% events": (MEAN, conversion, 0.998, 0.999, 20_000),
        "ratio, 0.1% events": (RATIO, per_session, 0.001, 0.002, 20_000),
        "ratio, 99.9% events": (RATIO, per_request, 0.998, 0.999, 20_000),
        "proportion with CUPED, 0.1%": (PROPORTION | CUPED, habitual, 0.001, 0.002, 20_000),
        "proportion with CUPED, 99.9%": (PROPORTION | CUPED, habitual, 0.998, 0.999, 20_000),
        "mean, heavy tail": (MEAN, lambda scale: revenue(1, 2, scale), 1, 2, 20_000),
        "mean, revenue": (MEAN, lambda scale: revenue(0.05, 1.5, scale), 1, 1.25, 20_000),
        "mean, tenfold rare events": (MEAN, conversion, 0.0002, 0.002, 20_000),
        "mean, tenfold rare failures": (MEAN, conversion, 0.998, 0.9998, 20_000),
        "mean, a score of 100 that drops to 50": (MEAN, score(100, 50), 0.003, 0.001, 20_000),
        "mean, a rating of 5 that drops to 4": (MEAN, score(5, 4), 0.003, 0.001, 20_000),
    }
    for name, (metric, population, low, high, units) in families.items():
        for better in ("higher", "lower"):
            rises = (better == "lower") == (field == "margin")
            arms = tuple(map(population, (low, high) if rises else (high, low)))
            gap = abs(arms[1].mean - arms[0].mean)
            for scale, size in ("absolute", gap), ("relative", gap / arms[0].mean):
                stated = metric | {"better": better, field: {scale: size}}
                splits = SPLITS | (MILD_SPLITS if "tail" in name else {})
                for split, weights in splits.items() if field == "margin" else [("50/50", (1, 1))]:
                    yield (
                        f"{name}, {scale} {field}, {better}, {split}",
                        Scenario(stated, arms, units, weights),
                    )


def changing() -> Iterator[tuple[str, Scenario]]:
    def season(share: float) -> float:
        return 1 + share / 2 + 0.6 * np.sin(9 * share)

    seasons = {
        "proportion": (PROPORTION, lambda share: (conversion(0.02 * season(share)),) * 2),
        "mean": (MEAN, lambda share: (revenue(0.05 * season(share), 1.5),) * 2),
        "ratio": (RATIO, lambda share: (per_session(0.01 * season(share)),) * 2),
    }
    for name, (metric, arms) in seasons.items():
        for better in ("higher", "lower"):
            ramped = Scenario(metric | {"better": better}, arms, 40_000, ramp=RAMP)
            yield f"{name}, ramp-up in a season, {better}", ramped
    sale = Scenario(MEAN, lambda share: (revenue(0.3, 0.5, 1 + 4 * (share > 0.85)),) * 2, 100_000)
    yield "mean, a late sale", sale
    for kind, metric in {"converted": PROPORTION, "revenue": MEAN, "average": MEAN, "clicks": RATIO}.items():
        for staggered, cohorts in enumerate(["one cohort", "daily cohorts"]):
            daily = Scenario(metric, (accruing(kind, bool(staggered)),) * 2, 20_000, looks=evenly(DAYS))
            yield f"{metric['type']}, accruing ({kind}), {cohorts}", daily
            yield f"{metric['type']}, accruing ({kind}), {cohorts}, 95/5", replace(daily, weights=(95, 5))


def by_the_calendar() -> Iterator[tuple[str, Scenario]]:
    """Daily posts. No team here, or in any other row, follows the advice to give up."""
    days = evenly(DURATION.days)
    plain = Scenario(PROPORTION, (conversion(0.1),) * 2, 100_000, looks=days, times=days, runs_on=True)
    for name, shares in ARRIVALS.items():
        yield f"arrivals {name}", replace(plain, looks=shares)
    yield "daily, no minimum duration", replace(plain, fields={"min_duration": None})
    yield "daily, a ramp of the split", replace(plain, ramp=RAMP)
    posted = np.array([1, 2, 6, 7, 8, 15, 16, 17, 23, 24, 31]) / DURATION.days
    yield "missed days, the last among them", replace(plain, looks=posted, times=posted)
    first_tries = np.stack([days - 0.5 / DURATION.days, days], axis=1).ravel()
    yield "corrected posts, half a day's units late", replace(plain, looks=first_tries, times=days.repeat(2))
    longer = np.append(days, 1 + days)
    yield "a team that posts on to twice the plan", replace(plain, looks=longer, times=longer)


def false_harm() -> Iterator[tuple[str, Scenario]]:
    """Harm is watched for as long as data comes."""
    families = {
        "proportion, 10%": (PROPORTION, conversion(0.1), 200_000, ["50/50"]),
        "proportion, 0.1%": (PROPORTION, conversion(0.001), 100_000, SPLITS),
        "mean, revenue": (MEAN, revenue(0.05, 1.5), 20_000, SPLITS),
    }
    for name, (metric, arm, units, splits) in families.items():
        for split in splits:
            yield (
                f"{name}, {split}",
                Scenario(metric, (arm, arm), units, SPLITS[split], harm=True, runs_on=True),
            )


def scenarios() -> dict[str, Scenario]:
    same = {f"no effect: {name}": each for name, each in [*no_effect(), *changing(), *by_the_calendar()]}
    same |= {f"false harm: {name}": scenario for name, scenario in false_harm()}
    return same | dict([*on_the_null("margin"), *on_the_null("min_effect")])


def kinds_for(scenario: Scenario) -> list[str]:
    """Where units come steadily and in one split, a duration and `max_units` are the same plan."""
    kinds = SNAPSHOTS if scenario.accrues else DESIGNS
    alike = scenario.times is None and not scenario.ramp
    return [kind for kind in kinds if not (alike and kind in ("dated", "capped snapshots"))]
