"""A run of some size: its power, what it can find, and how soon it ends under the outlook's advice."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.levels import plural
from alphaledger.analysis.outlook.forecast import NEARLY_ALL, gives_up, open_end
from alphaledger.analysis.outlook.learned_odds import LearnedOdds, advises, loses_hope
from alphaledger.analysis.planning.assumptions import Assumption, Looks
from alphaledger.analysis.planning.growth import FORECAST_DAYS, Growth, PowerCurve
from alphaledger.analysis.programme.expected_lift import lift_of
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.enrolment import DAY
from alphaledger.schemas.design import WEEK
from alphaledger.schemas.formats import chance
from alphaledger.schemas.plan import Expected, Length
from alphaledger.schemas.programme import UsualEffects
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.boundaries.boundary import WATCH_SHARE
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, Mixture
from alphaledger.stats.boundaries.power import chance_at_the_end, crossing_chance
from alphaledger.stats.roots import crossing

USUAL_LOOKS = 14
# Looking more often than this changes the power by less than half a point.
MOST_DAILY_LOOKS = 42
# Simulated runs behind an expected length, which is then good to about 1%.
PATHS = 4000
# Giving up is looked for at these values of z.
_Z = np.linspace(-6, 6, 241)


def _has_lift(setup: Setup, test: Assumption) -> bool:
    metric = test.metric
    return advises(setup) and metric.role == "primary" and metric.type != "quantile" and test.control != 0


def usual_effects(setup: Setup, test: Assumption, power: float) -> UsualEffects:
    """Estimate a plan's odds under the prior, treating it as one look with the same power."""
    metric, priors = test.metric, setup.terms.priors
    planned = lift_of(test.control, metric.sign * test.improvement, 1, metric.sign)
    if not _has_lift(setup, test) or isinstance(planned, str):
        reason = "it needs a primary that is a mean with a lift in percent, and no holdout"
        if not priors.informed:
            reason = f"it needs {MIN_EXPERIMENTS} past experiments on the ledger, finalized or imported"
        return UsualEffects(learned_from=priors.learned_from, reason=reason)
    prior, minimum = priors.on(metric.name), planned.estimate * test.null / test.improvement
    needed = -float(ndtri(test.level))
    error = (planned.estimate - minimum) / max(needed + float(ndtri(min(power, 0.9999))), 0.01)
    critical = needed + minimum / error
    return UsualEffects(
        learned_from=priors.learned_from,
        chance_of_effect=float(prior.chance_above(planned.estimate)),
        chance_to_win=float(prior.power(error, critical)),
        usual_win=abs(planned.relative(prior.mean_of_wins(error, critical))),
    )


def in_words(usual: UsualEffects) -> list[str]:
    if usual.chance_of_effect is None or usual.chance_to_win is None or usual.usual_win is None:
        return []
    return [
        f"Going by {plural(usual.learned_from, 'past experiment')} on this ledger,"
        f" {chance(usual.chance_of_effect)} of changes improve things that much. A test of this size wins"
        f" {chance(usual.chance_to_win)} of the time, and its wins are truly worth about"
        f" {100 * usual.usual_win:.2g}%."
    ]


def hopeless_runs(
    setup: Setup, test: Assumption, units: Array, z: Array, final: Array, share: Array
) -> Mask | None:
    """Mark where the outlook advises stopping, for z shaped (path, look). None under the flat prior."""
    if not _has_lift(setup, test):
        return None
    prior, size, least = setup.terms.priors.on(test.metric.name), abs(test.control), []
    for count, critical, part in np.broadcast(units, final, share):
        error = test.deviation / math.sqrt(count) / size
        odds = LearnedOdds.of(prior, _Z * error + test.null / size, error, _Z, critical, part)
        least.append(_Z[loses_hope(*odds, part, setup.design.futility)].max(initial=-np.inf))
    return np.asarray(z <= least)


@dataclass(frozen=True)
class Runs:
    """A design and its assumptions, to evaluate at any sample size. Its tests are assumed independent."""

    setup: Setup
    tests: list[Assumption]  # The first is the one that the effect is about.
    arrivals: Growth | None  # The units by the days, if they are known.
    looks: int | None  # None is the default.

    def improved(self, by: float) -> "Runs":
        return replace(self, tests=[self.tests[0].improved(by), *self.tests[1:]])

    def days(self, units: float) -> float | None:
        return float(self.arrivals.inverse(units)) if self.arrivals else None

    def units(self, length: timedelta | None) -> float:
        return float(self.arrivals.at(length / timedelta(1))) if self.arrivals and length else 0

    @property
    def most_units(self) -> float:
        """Measured arrivals fall off, so there are sizes that a test never reaches."""
        return self.units(timedelta(FORECAST_DAYS[-1])) if isinstance(self.arrivals, PowerCurve) else math.inf

    def power(self, units: float) -> float:
        looks = self._looks(units)
        return math.prod(
            crossing_chance(test.thresholds(self.setup, looks), test.worth.at(looks.units))
            for test in self.tests
        )

    def one_look_units(self, power: float) -> float:
        """Return the sample size of a fixed-horizon z-test, for the test that needs the most units."""
        roots = [float(ndtri(power) - ndtri(test.level)) * test.deviation / test.gap for test in self.tests]
        return max(
            float(test.worth.inverse(root * root)) for test, root in zip(self.tests, roots, strict=True)
        )

    def units_for(self, power: float) -> float:
        least = max(self.one_look_units(power) / 2, self.units(self.setup.design.min_duration), 2)
        most = self.enough_units(power) if isinstance(self.arrivals, PowerCurve) else least * 1e7
        return _least(self.power, power, least, max(most or self.most_units, least))

    def enough_units(self, power: float) -> float | None:
        """Find a size that has this power. Days without information lower it, so short runs come first."""
        sizes = (self.units(timedelta(days)) for days in FORECAST_DAYS)
        return next((units for units in sizes if self.power(units) >= power), None)

    def detects(self, units: float, power: float) -> float | None:
        """Return the minimum detectable effect at this power, or for a guardrail the smallest margin."""
        first = self.tests[0]
        error = first.improved(0).deviation / math.sqrt(first.worth.at(units))
        room = first.distance_to_bound(-first.metric.sign) if first.metric.margin else first.room - first.null

        def chance(gap: float) -> float:
            changed = replace(first, null=-gap) if first.metric.margin else first.improved(first.null + gap)
            return replace(self, tests=[changed, *self.tests[1:]]).power(units)

        widest = min(1000 * error, 0.999 * room)
        # Where the variance grows with the effect, the power may fall again for huge ones, so go in steps.
        for most in (min(10 * error, widest), widest) if widest > 0 else ():
            if chance(most) >= power:
                gap = _least(chance, power, most / 1000, most)
                return gap if first.metric.margin else first.null + gap
        return None

    def expected(self, units: float) -> Expected:
        """Simulate the expected length, with and without the effect, if the advice to stop is followed."""
        first, looks = self.tests[0], self._looks(units)
        noise = np.random.default_rng(0).standard_normal((len(self.tests), PATHS // 2, len(looks.units)))
        known = np.array([test.worth.at(looks.units) for test in self.tests])[:, None]
        steps = np.concatenate([noise, -noise], axis=1) * np.sqrt(np.diff(known, prepend=0))
        noise = steps.cumsum(axis=-1) / np.sqrt(known)
        # A boundary on z hardly depends on the effect, so the one found here serves without it too.
        tests = [self._boundaries(test, looks) for test in self.tests]
        drifts = np.array([test.drift(looks.units) for test in self.tests])[:, None]
        null_drifts = drifts.copy()
        null_drifts[0] = 0 if first.metric.margin else first.improved(0).drift(looks.units)
        (real, lost), (null, _) = (self._ends(looks, tests, each + noise) for each in (drifts, null_drifts))
        return Expected(with_effect=real, without_effect=null, power=max(self.power(units) - lost, 0))

    def _looks(self, units: float) -> Looks:
        design, days = self.setup.design, self.days(units)
        least = design.min_duration
        if design.duration and days is None:
            days = design.duration / timedelta(1)
        elif design.duration and days and not least and not design.usual_min_duration and days > WEEK.days:
            least = WEEK  # The default, once the design is registered with this longer duration.
        daily = min(max(round(days), WEEK.days), MOST_DAILY_LOOKS) if days and design.duration else None
        count = self.looks or daily or USUAL_LOOKS
        shares = np.arange(1, count + 1) / count
        early = least / timedelta(1) / days if least and days else 0
        counts = shares >= min(early, 1) - 1e-9
        if days and isinstance(self.arrivals, PowerCurve):
            sizes = self.arrivals.at(days * shares)
            return Looks(sizes, shares if design.duration else sizes / sizes[-1], counts)
        return Looks(units * shares, shares, counts)

    def _horizons(self, looks: Looks) -> Array:
        """Return, for each look, the sample size up to which futility is judged."""
        if self.setup.design.horizon.ends:
            return np.full(len(looks.units), looks.units[-1])
        if self.setup.target:
            return np.asarray(np.maximum(looks.units[-1], 2 * looks.units))
        days = self.days(looks.units[-1])
        rate = days and looks.units[-1] / (days * DAY)
        return open_end(looks.units, looks.units / (rate or 1), rate)

    def _boundaries(self, test: Assumption, looks: Looks) -> tuple[Array, Array]:
        """Return, for each look, its critical z and the critical z at its horizon."""
        now = test.thresholds(self.setup, looks) + test.drift(looks.units)
        if self.setup.design.horizon.ends:
            return now, now[-1:]
        ends = self._horizons(looks)
        later = Looks(ends, ends / looks.units[-1], np.ones(len(ends), dtype=bool))
        return now, test.thresholds(self.setup, later) + test.drift(ends)

    def _ends(self, looks: Looks, boundaries: list[tuple[Array, Array]], z: Array) -> tuple[Length, float]:
        """Return the mean length and the chance of a pass lost to futility, for z (test, path, look)."""
        design, worth = self.setup.design, self.tests[0].worth
        share = np.minimum(worth.at(looks.units) / worth.at(self._horizons(looks)), NEARLY_ALL)
        now, final = (np.array(each)[:, None] for each in zip(*boundaries, strict=True))
        met = z >= now if design.feeding.restates else np.logical_or.accumulate(z >= now, axis=-1)
        chance = np.where(met, 1, chance_at_the_end(z, final, share))
        learned = hopeless_runs(self.setup, self.tests[0], worth.at(looks.units), z[0], final[0, 0], share)
        stops = gives_up(chance[learned is not None :].prod(axis=0), share, design.futility)
        stops |= self._minimum_ruled_out(looks, z[0]) | (learned is not None and learned & ~met[0])
        passes, stops = np.asarray(met.all(axis=0)), stops & looks.counts
        ends = passes | stops
        ends[:, -1] = True
        last = ends.argmax(axis=-1)
        lost = passes.any(axis=-1) & ~passes[np.arange(len(last)), last]
        days = round(float(self.arrivals.inverse(looks.units)[last].mean()), 1) if self.arrivals else None
        return Length(units=round(looks.units[last].mean()), days=days), float(lost.mean())

    def _minimum_ruled_out(self, looks: Looks, z: Array) -> Mask | bool:
        """Mark the looks at which the harm-monitoring boundary rules out the minimum effect."""
        first = self.tests[0]
        if first.null <= 0 or self.setup.design.futility is None:
            return False
        information = looks.units * self.setup.grid.information_share[first.at]
        watch = Mixture(information / DEFAULT_PRIOR_INFORMATION).critical(first.level * WATCH_SHARE)
        return np.asarray(z < -watch)


def _least(chance: Callable[[float], float], power: float, low: float, high: float) -> float:
    """Find the least value in a range whose `chance` reaches `power`, to about 0.01 percentage points."""

    def excess(log_value: Array) -> Array:
        # The probit of the power is nearly a straight line, which takes far fewer steps.
        found = ndtri(np.clip(chance(math.exp(log_value)), 1e-12, 1 - 1e-12)) - ndtri(power)
        return np.array(0.0 if 0 <= found < 3e-4 else found)

    if chance(near := min(8 * low, high)) >= power:
        high = near
    return math.exp(crossing(excess, math.log(low), math.log(high)))
