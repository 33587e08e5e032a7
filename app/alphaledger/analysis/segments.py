"""Results by segment and by week. They are for information, and never open the gate."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce

import numpy as np

from alphaledger.analysis.decision import describe_change
from alphaledger.analysis.grid import BETTER, Grid
from alphaledger.analysis.lasting import by_days
from alphaledger.analysis.methods.normal import comparisons
from alphaledger.analysis.pairs import Pairs, weigh_pairs
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.groups import EMPTY, OTHER, WEEK, Groups, Key, added
from alphaledger.analysis.totals.running import Totals
from alphaledger.analysis.totals.sums import Details, Sums
from alphaledger.schemas.breakdowns import Difference, SegmentColumn, SegmentResult, Segments
from alphaledger.schemas.experiment import Flag, Gate, Result
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.heterogeneity import difference_p_value
from alphaledger.stats.mismatch import THRESHOLD, mismatch_log_e_values
from alphaledger.stats.moments import Moments

# Smaller values are shown as "other": each one shown makes the family's level stricter.
MOST_SHOWN, LEAST_SHARE = 20, 0.005
# A segment that happens to have few events must not pass for a precise one, so its variance per unit is
# taken as at least this share of that in all its column's segments.
LEAST_SPREAD = 0.5
MOST_NAMED = 3


@dataclass(frozen=True)
class Breakdown:
    """Every segment's comparisons, ordered by key and then as in the grid."""

    keys: list[Key]
    units: Array  # (key, phase, variant, metric)
    pairs: Pairs
    mismatched: Mask  # (key, metric)


def breakdown(setup: Setup, totals: Totals) -> Breakdown | None:
    phases = [held.segments for held in totals.closed.details]
    if not (whole := reduce(added, phases, None)):
        return None
    rare = whole.rarest(setup.design.segments, MOST_SHOWN, LEAST_SHARE)
    order = {column: at for at, column in enumerate([*setup.design.segments, WEEK])}
    shown = (key for key in whole.folded(rare).keys if key[0] in order)
    keys = sorted(shown, key=lambda key: (order[key[0]], key[1] == OTHER, key[1] == EMPTY, _natural(key[1])))
    if not keys:
        return None
    nobody = Groups.empty(keys, *whole.units.shape[1:])
    groups = [held.folded(rare).over(keys) if held else nobody for held in phases]
    units = np.stack([each.units for each in groups], axis=1)
    tests = len(keys) * len(np.unique(units.reshape(-1, units.shape[-1]), axis=1).T)
    evidence = mismatch_log_e_values(units.transpose(0, 3, 1, 2), setup.weights)
    mismatched = evidence >= np.log(THRESHOLD * tests)
    grid, metrics = setup.grid, len(setup.design.metrics)
    key, at = np.divmod(np.arange(len(keys) * len(grid.index)), len(grid.index))
    pairs = weigh_pairs(
        setup,
        _side_by_side(groups),
        column=key * metrics + grid.metric[at],
        arms=grid.arms[:, at],
        sound=~mismatched[key, grid.metric[at]] & _split_is_sound(setup, totals)[at],
        alpha=setup.terms.ledger_alpha,
    )
    return Breakdown(keys, units, pairs, mismatched)


def _split_is_sound(setup: Setup, totals: Totals) -> Mask:
    counts = totals.closed.units.transpose(2, 0, 1)
    return np.asarray(mismatch_log_e_values(counts, setup.weights)[setup.grid.metric] < np.log(THRESHOLD))


def _natural(value: str) -> tuple[int, str]:
    """Sort numbers by value, so that week 10 follows week 9."""
    return len(value) if value.isdecimal() else 0, value


def _side_by_side(phases: list[Groups]) -> Sums:
    """Flatten the segments into sums, in which each key's metrics follow those of the previous key."""

    def flat(arrays: list[Array]) -> Array:
        stacked = np.stack(arrays).swapaxes(1, 2)
        return stacked.reshape(*stacked.shape[:2], -1, *stacked.shape[4:])

    metrics = phases[0].units.shape[-1]
    moments = Moments(
        *(flat([getattr(each.moments, part) for each in phases]) for part in ("n", "mean", "comoment"))
    )
    details = [
        Details(
            {key * metrics + metric: h for key, held in each.histograms.items() for metric, h in held.items()}
        )
        for each in phases
    ]
    units = flat([each.units for each in phases])
    return Sums(units, np.zeros_like(units), moments, details)


def segments(setup: Setup, totals: Totals) -> Segments:
    columns, days = _by_columns(setup, totals), by_days(setup, totals)
    return Segments(**{name: [*items, *getattr(days, name)] for name, items in columns})


def _by_columns(setup: Setup, totals: Totals) -> Segments:
    design, found = setup.design, breakdown(setup, totals)
    if not found:
        return Segments(items=[], differences=[], columns=_columns(setup, totals, None))
    each = len(setup.grid.index)
    items = [
        SegmentResult(**dict(result), by=found.keys[at // each][0], value=found.keys[at // each][1])
        for at, result in enumerate(found.pairs.results(setup))
    ]
    p = _differences(setup.grid, found)
    level = setup.terms.ledger_alpha / max(len(p) * each, 1)
    differences = [
        Difference(
            by=by,
            metric=design.metrics[setup.grid.metric[at]].name,
            variant=design.variants[setup.grid.treatment[at]],
            p_value=own[at],
            alpha=level,
            differs=own[at] <= level,
        )
        for by, own in p.items()
        for at in range(each)
    ]
    return Segments(items=items, differences=differences, columns=_columns(setup, totals, found))


def _differences(grid: Grid, found: Breakdown) -> dict[str, Array]:
    """For each column, test whether each comparison's effect is the same in all its segments."""
    shape, p = (len(found.keys), len(grid.index)), {}
    estimate, error = found.pairs.estimate.reshape(shape), found.pairs.error.reshape(shape)
    information = found.pairs.information.reshape(shape)
    for column in dict.fromkeys(key[0] for key in found.keys):
        own = [at for at, key in enumerate(found.keys) if key[0] == column]
        p[column] = _difference(estimate[own], error[own], information[own])
    return p


def _difference(estimate: Array, error: Array, information: Array) -> Array:
    """Test for a common effect. Segments run along the first axis; unjudged ones have no information."""
    spread = np.where(information > 0, error, 0) ** 2 * information
    overall = divide((spread * information).sum(axis=0), information.sum(axis=0))
    precision = divide(information, np.maximum(spread, LEAST_SPREAD * overall))
    return difference_p_value(estimate, precision, overall)


def _columns(setup: Setup, totals: Totals, found: Breakdown | None) -> list[SegmentColumn]:
    columns = []
    for by in dict.fromkeys([*setup.design.segments, WEEK]):
        own = [at for at, key in enumerate(found.keys) if key[0] == by] if found else []
        units = found.units[own].sum(axis=(0, 1, 2)).max() if found and own else 0
        broken = [found.keys[at][1] for at in own if found.mismatched[at].any()] if found else []
        whole = not own or units >= totals.units.max()
        since = None if whole else totals.segmented_since.get(by)
        columns.append(SegmentColumn(by=by, units=int(units), since=since, mismatched=broken))
    return columns


def harm_in_segments(setup: Setup, totals: Totals, gates: dict[str, Gate]) -> list[Flag]:
    """Flag the segments in which a passing treatment is proven worse on a primary or a guardrail."""
    grid, design = setup.grid, setup.design
    passing = {variant for variant, gate in gates.items() if gate.launch}
    if not (design.segments and passing and (found := breakdown(setup, totals))):
        return []
    flags = defaultdict(list)
    for place in np.flatnonzero(found.pairs.worse).tolist():
        (by, value), at = found.keys[place // len(grid.index)], place % len(grid.index)
        metric, variant = design.metrics[grid.metric[at]], design.variants[grid.treatment[at]]
        if variant in passing and not grid.secondary[at] and by in design.segments:
            change = describe_change(found.pairs.estimate[place], found.pairs.means[0, place], metric)
            shown = f'"{value}"' if value else "empty"
            detail = f'{metric.role} "{metric.name}" is worse where "{by}" is {shown}: {change}'
            flags[variant].append(
                Flag(check="segment_harm", detail=detail, metric=metric.name, variant=variant)
            )
    return [flag for own in flags.values() for flag in own[:MOST_NAMED]]


def with_harm_in_segments(gates: dict[str, Gate], flags: list[Flag]) -> dict[str, Gate]:
    """Add those flags to the reasons of their gates."""
    return {
        variant: gate.model_copy(
            update={"reasons": gate.reasons + [f"but {f.detail}" for f in flags if f.variant == variant]}
        )
        for variant, gate in gates.items()
    }


def fading(setup: Setup, totals: Totals, results: list[Result]) -> list[Flag]:
    """Flag a winning primary whose first week's units gained more than the later ones: a novelty effect."""
    winners = {(r.metric, r.variant) for r in results if r.role == "primary" and r.verdict == "better"}
    weeks = _first_week_and_later(totals) if winners and WEEK not in setup.design.segments else None
    if not weeks:
        return []
    grid, design, flags = setup.grid, setup.design, []
    both = [comparisons(sums, grid) for sums in weeks]
    estimate, error = np.array([c.estimate for c in both]), np.sqrt([c.variance for c in both])
    p = _difference(estimate, error, np.array([c.information * c.ready for c in both]))
    falls = grid.side[BETTER] * (estimate[0] - estimate[1]) > 0
    fades = falls & (p <= setup.terms.ledger_alpha / grid.primary.sum())
    for at in np.flatnonzero(fades).tolist():
        metric, variant = design.metrics[grid.metric[at]], design.variants[grid.treatment[at]]
        if (metric.name, variant) in winners:
            first, later = (describe_change(c.estimate[at], c.means[0, at], metric) for c in both)
            detail = (
                f'The effect on "{metric.name}" was {first} for the first week\'s units, and'
                f" {later} for those since. Expect the later figure after a launch"
            )
            flags.append(Flag(check="fading", detail=detail, metric=metric.name, variant=variant))
    return flags


def _first_week_and_later(totals: Totals) -> list[Sums] | None:
    phases = [held.segments for held in totals.closed.details]
    weeks = {key for held in phases if held for key in held.keys if key[0] == WEEK}
    if len(weeks) < 2:
        return None
    first = min(weeks, key=lambda key: (key[1] == OTHER, _natural(key[1])))
    parts = [Sums.empty(*totals.closed.units.shape) for _ in range(2)]
    for phase, held in enumerate(phases):
        for at in held.places(WEEK).tolist() if held else []:
            assert held
            moments = parts[held.keys[at] != first].moments
            moments[phase] = moments[phase] + held.moments[at]
    return parts
