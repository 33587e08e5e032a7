"""The error rate of every policy and extension, under its own assumptions."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from alphaledger.policies import Ledger, Rules, select, select_online

ALPHA = 0.05
EFFECT = 3.0  # of a real effect, in standard errors
RUNNING = 10


def independent(rng, count):
    return rng.normal(size=count)


def overlapping(rng, count):
    """Each experiment shares most of its noise with its neighbours, and none with those RUNNING away."""
    return np.convolve(rng.normal(size=count + RUNNING - 1), np.ones(RUNNING), "valid") / np.sqrt(RUNNING)


def common(rng, count):
    """Every pair of experiments has correlation 0.9."""
    return np.sqrt(0.9) * rng.normal() + np.sqrt(0.1) * rng.normal(size=count)


@dataclass(frozen=True)
class Scenario:
    rules: Rules = field(default_factory=Rules)
    noise: Callable = independent
    running: int = RUNNING
    extension: str = ""

    @property
    def name(self):
        parts = (self.rules.controls, self.rules.policy, self.extension, self.noise.__name__)
        return " ".join(part for part in parts if part)


ANY_DEPENDENCE = ("r_lond", "ur_lond", "e_lond", "ue_lond")
SCENARIOS = [
    *(Scenario(Rules(policy=name)) for name in ("saffron", "addis", "alpha_investing")),
    Scenario(Rules(policy="saffron"), overlapping),
    *(
        scenario
        for controls in ("fdr", "fsr", "fcr")
        for scenario in (
            Scenario(Rules(controls=controls)),
            Scenario(Rules(controls=controls), overlapping),
            Scenario(Rules(controls=controls, policy="lond"), overlapping),
            *(Scenario(Rules(controls=controls, policy=name), common) for name in ANY_DEPENDENCE),
        )
    ),
    Scenario(extension="stake"),
    Scenario(Rules(weighted=True), extension="importance"),
    Scenario(Rules(controls="fcr", weighted=True), extension="importance"),
    Scenario(Rules(lag=RUNNING - 1), overlapping, running=1, extension="lag"),
    Scenario(Rules(memory=0.99), extension="memory"),
    Scenario(Rules(teams={"a": 0.5, "b": 0.3, "c": 0.2}), extension="teams"),
]


def evidence(rules, z):
    """A p-value for z, or the inverse of the likelihood ratio of EFFECT against 0."""
    z = np.abs(z) if rules.two_sided else z
    one_side = np.exp(EFFECT**2 / 2 - EFFECT * z) if rules.uses_e_values else ndtr(-z)
    return np.minimum(1.0, one_side * (2 if rules.two_sided else 1))


def run_ledger(rules, p_values, running, *, requests=None, reported=None, uniforms=None):
    """Register in order with `running` experiments open; return the ledger, final levels and discoveries."""
    ledger, draws, count = Ledger(rules), [], len(p_values)
    levels, found = np.zeros(count), np.zeros(count, dtype=bool)
    for step in range(count + running):
        if (old := step - running) >= 0:
            levels[old] = ledger.final_level(draws[old], None if uniforms is None else uniforms[old])
            found[old] = p_values[old] <= levels[old] if reported is None else reported[old]
            ledger.finalize(draws[old], p_value=p_values[old], discovery=found[old])
        if step < count:
            draws.append(ledger.register(**(requests[step] if requests else {})))
    return ledger, levels, found


@dataclass(frozen=True)
class Rates:
    """`rate` is the mean of errors/max(1, discoveries) and `marginal` the ratio of their means."""

    rate: float
    error: float  # the standard error of `rate`
    marginal: float
    power: float

    @classmethod
    def of(cls, runs):
        """From one (errors, discoveries, power) a run."""
        errors, found, power = np.array(runs, dtype=float).T
        found = np.maximum(1, found)
        shares = errors / found
        return cls(shares.mean(), shares.std() / np.sqrt(len(runs)), errors.sum() / found.sum(), power.mean())

    def __str__(self):
        return f"{self.rate:.3f} ± {self.error:.3f} | {self.marginal:.3f} | {self.power:.2f}"


def score(false, found, real, weights=1.0):
    power = (found & real).sum() / max(1, real.sum())
    return np.sum(weights * (false & found)), np.sum(weights * found), power


def simulate(scenario, runs, count=200, real_share=0.2, seed=0):
    """The rate that the scenario's ledger controls, weighted or decayed where its rules say so."""
    rng, rules, results = np.random.default_rng(seed), scenario.rules, []
    for _ in range(runs):
        real = rng.random(count) < real_share
        effects = EFFECT * real
        if rules.two_sided:  # effects just off 0 make a wrong sign as likely as it can be
            effects = np.maximum(effects, 1e-6) * rng.choice([-1, 1], count)
        z = effects + scenario.noise(rng, count)
        weights, requests = np.ones(count), None
        if scenario.extension == "stake":
            requests = [{"stake": stake} for stake in rng.integers(1, 6, count)]
        elif scenario.extension == "importance":  # the worst case: nulls matter most
            weights = np.where(real, 0.5, 3.0)
            requests = [{"importance": weight} for weight in weights]
        elif scenario.extension == "teams":  # one team has no real effect at all
            requests = [{"team": team} for team in np.where(real, "a", rng.choice(["a", "b", "c"], count))]
        elif rules.memory:
            weights = rules.memory ** np.arange(count)[::-1]
        reported = np.abs(z) > 2 if rules.controls == "fcr" else None
        options = {"requests": requests, "reported": reported, "uniforms": rng.random(count)}
        _, levels, found = run_ledger(rules, evidence(rules, z), scenario.running, **options)
        false = {"fdr": ~real, "fsr": z * effects < 0, "fcr": evidence(rules, z - effects) <= levels}
        results.append(score(false[rules.controls], found, real, weights))
    return Rates.of(results)


def many_tests(runs, seed=0):
    """Ramdas's first failure, without and with a ledger: 10,000 tests, 100 real effects, 80% power."""
    rng, naive, controlled = np.random.default_rng(seed), [], []
    for _ in range(runs):
        real = rng.permutation(10_000) < 100
        p_values = ndtr(-rng.normal(real * (ndtri(0.95) + ndtri(0.8))))
        naive.append(score(~real, p_values <= ALPHA, real))
        controlled.append(score(~real, run_ledger(Rules(), p_values, RUNNING)[2], real))
    return Rates.of(naive), Rates.of(controlled)


def selected_intervals(runs, count=10_000, seed=0):
    """His second: effects of ±0.1, and an interval reported only when X > 3. Without and with a ledger."""
    rng, rules, naive, controlled = np.random.default_rng(seed), Rules(controls="fcr"), [], []
    for _ in range(runs):
        effects = rng.choice([-0.1, 0.1], count)
        x = rng.normal(effects)
        levels = run_ledger(rules, evidence(rules, x), RUNNING, reported=x > 3)[1]
        for results, level in ((naive, ALPHA), (controlled, levels)):
            results.append(score(np.abs(x - effects) > -ndtri(level / 2), x > 3, np.zeros(count, dtype=bool)))
    return Rates.of(naive), Rates.of(controlled)


def bound_failures(bound, runs, count=2000, seed=0):
    """How often the FDP of testing at 0.05 ever passes `bound(spent, discoveries)`."""
    rng, failures = np.random.default_rng(seed), 0
    for _ in range(runs):
        real = rng.random(count) < 0.2
        wins = np.flatnonzero(ndtr(-rng.normal(EFFECT * real)) <= ALPHA)
        false = np.cumsum(~real[wins])
        failures += any(false[n] / (n + 1) > bound(ALPHA * (i + 1), n + 1) for n, i in enumerate(wins))
    return failures / runs


def conformal(method, runs, *, shift, weighted, calibration=5000, candidates=300, seed=0, **options):
    """Selection at 0.1 when a covariate that the model ignores is lower by `shift` among candidates."""
    rng, results = np.random.default_rng(seed), []

    def sample(count, centre):
        seen, hidden = rng.normal(size=count), rng.normal(centre, size=count)
        return seen, np.exp(-shift * hidden), 2 * seen + hidden + rng.normal(0, 0.3, count) > 0

    for _ in range(runs):
        known, known_weights, good = sample(calibration, 0)
        new, new_weights, real = sample(candidates, -shift)
        weights = {"calibration_weights": known_weights, "test_weights": new_weights} if weighted else {}
        chosen = method(100 * good - known, -new, 0.1, **weights, **options).selected
        results.append(score(~real, chosen, real))
    return Rates.of(results)


CONFORMAL = {
    "batch, no shift": (select, {"shift": 0, "weighted": False}),
    "batch, shift, weighted": (select, {"shift": 1, "weighted": True}),
    "batch, shift, weighted, not randomized": (select, {"shift": 1, "weighted": True, "randomize": False}),
    "online, shift, weighted": (select_online, {"shift": 1, "weighted": True}),
    "online, shift, weighted, not randomized": (
        select_online,
        {"shift": 1, "weighted": True, "randomize": False},
    ),
}
