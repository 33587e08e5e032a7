"""Check that the arms are comparable: sample ratio mismatch, missing values and multiple exposure."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from alphaledger.analysis.health.concern import Awaited, Concern, Trust, decides
from alphaledger.analysis.methods.normal import watch
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.boundaries.boundary import Student
from alphaledger.stats.comparison import compare
from alphaledger.stats.mismatch import THRESHOLD, mismatch_log_e_values, split_p_values
from alphaledger.stats.moments import Moments

# Flag if this share of the units saw two variants, and block if this share was left out for that reason.
MIXED_SHOWN, LEFT_OUT_BLOCKS = 0.01, 0.01
# Flag, and block, if such units dilute an effect to less than these shares of its size.
DILUTION_SHOWN, DILUTION_BLOCKS = 0.95, 0.5
DOUBTFUL_SPLIT = 0.002
SCREENING_CHI_SQUARE = 4.7  # Half of the χ² with one degree of freedom that has that p-value.


def _plainly_even(setup: Setup, counts: Array) -> bool:
    """Screen with Pearson's χ², so most looks skip the tests below, whose statistics are at most twice it."""
    expected = counts.sum(axis=1, keepdims=True) * setup.weights[..., None]
    return bool(divide((counts - expected) ** 2, expected).sum(axis=(0, 1)).max() < SCREENING_CHI_SQUARE)


def _uneven(setup: Setup, counts: Array, tests: int = 1) -> dict[int, Mask]:
    """Test, for each metric, whether counts shaped (phase, variant, metric) contradict the weights.

    Key 0 is for the arms that still have traffic. An arm that has been dropped is compared with those
    under its own key, so that its trouble does not block them.
    """
    if _plainly_even(setup, counts):
        return {}
    weights, live = setup.weights, setup.weights[-1] > 0
    alike = (counts == counts[..., :1]).all()
    by_metric = np.moveaxis(counts[..., :1] if alike else counts, -1, 0)
    found: dict[int, Mask] = {}
    for arm in 0, *np.flatnonzero(~live).tolist():
        among = live | (np.arange(len(live)) == arm)
        fails = mismatch_log_e_values(by_metric, weights * among) >= np.log(THRESHOLD * tests)
        if fails.any():
            found[arm] = np.broadcast_to(fails, counts.shape[-1]) & ~found.get(0, np.False_)
    return found


def mismatch_or_uneven_skipping(setup: Setup, totals: Totals) -> Iterator[Concern]:
    """Flag a sample ratio mismatch, or else missing values whose share differs between the arms.

    Missing values are also tested against the weights, so that test needs a split that matches them.
    """
    closed, broken = totals.assigned, np.zeros(len(totals.units), dtype=bool)
    for counts in [closed.units] if totals.open is None else [totals.assigned_so_far.units, closed.units]:
        for arm, fails in _uneven(setup, counts).items():
            yield from _mismatches(setup, counts, arm, fails & ~broken)
            broken |= fails & (arm == 0)
    skipped = np.maximum(closed.units - closed.moments.n, 0)
    skips = skipped.any(axis=(0, 1)) & ~broken
    # Whichever of the skipped and the kept are fewer show a difference more clearly.
    tests = 2 * int(skips.sum())
    for counts in [skipped, closed.moments.n] if tests else []:
        for arm, fails in _uneven(setup, counts, tests).items():
            for metric in np.flatnonzero(fails & skips).tolist():
                yield _uneven_skipping(setup, skipped[..., metric], closed.units[..., metric], metric, arm)
                skips[metric] = arm > 0


def _mismatches(setup: Setup, counts: Array, arm: int, fails: Mask) -> Iterator[Concern]:
    """Yield one concern for each group of metrics that have the same counts."""
    design, groups = setup.design, dict[bytes, list[int]]()
    for metric in np.flatnonzero(fails).tolist():
        groups.setdefault(counts[..., metric].tobytes(), []).append(metric)
    sizes = counts.sum(axis=(0, 1))
    judged = sizes[setup.grid.metric[~setup.grid.secondary]].max()
    for metrics in groups.values():
        own = counts[..., metrics[0]]
        arms = zip(design.variants, own.sum(axis=0), own.sum(axis=1) @ setup.weights, strict=True)
        shown = ", ".join(
            f'"{name}" has {seen:,.0f} units for {due:,.0f} expected' for name, seen, due in arms
        )
        where = "" if len(metrics) == len(design.metrics) else f'In "{design.metrics[metrics[0]].name}", '
        advice = "Check the assignment and the pipeline; no look counts until the missing rows arrive"
        # A secondary that has seen more units than the deciding metrics shows what is coming to them.
        blocks = any(decides(design, metric) for metric in metrics) or bool(sizes[metrics[0]] > judged)
        yield Concern("sample_ratio_mismatch", f"{where}{shown}. {advice}", metrics, blocks, Trust.NONE, arm)


def _uneven_skipping(setup: Setup, skipped: Array, units: Array, metric: int, arm: int) -> Concern:
    design = setup.design
    shares = zip(design.variants, divide(skipped.sum(axis=0), units.sum(axis=0)), strict=True)
    shown = ", ".join(f'{share:.1%} of the units in "{name}"' for name, share in shares)
    detail = (
        f'"{design.metrics[metric].name}" has no value for {shown}, so the other units are not'
        " comparable. Fix the logging and send them again. If the treatment changes who has a value,"
        ' measure a total ("missing": "zero") or a ratio instead'
    )
    return Concern("missing_values", detail, [metric], decides(design, metric), Trust.HARM, arm)


def uneven_skipping_in_clusters(setup: Setup, totals: Totals) -> Iterator[Concern]:
    """Compare the arms' shares of missing values as a ratio metric, since a cluster's rows are dependent."""
    closed = totals.closed
    skipped = closed.units - closed.moments.n
    metrics = np.flatnonzero(skipped.any(axis=(0, 1))).tolist() if setup.design.columns.cluster else []
    for metric, arm in product(metrics, range(1, len(setup.design.variants))):
        arms = Moments.empty((2, len(closed.details), 1))
        for (phase, held), (side, variant) in product(enumerate(closed.details), enumerate([0, arm])):
            if held.clusters:
                rows, kept = (
                    held.clusters.units[:, variant, metric],
                    held.clusters.moments.n[:, variant, metric],
                )
                arms[side, phase, 0] = Moments.of((rows - kept)[rows > 0], rows[rows > 0])
        now, few = compare(arms), np.array([True])
        boundary = Student(watch(now.information, few), now.freedom(few))
        if (
            now.ready_with(few).all()
            and boundary.p_value(np.abs(now.z())).item() * THRESHOLD * len(metrics) <= 1
        ):
            yield _uneven_skipping(setup, skipped[..., metric], closed.units[..., metric], metric, arm)


def doubtful_split(setup: Setup, totals: Totals) -> Iterator[Awaited]:
    """Delay a pass for as long as a fixed-horizon test doubts the split.

    Missing units bias the effect as fast as they skew the split, so a false win could otherwise come before
    the sequential mismatch test rejects.
    """
    closed, weights = totals.assigned, setup.weights * (setup.weights[-1] > 0)
    kinds = {"its split": closed.units}
    if (skipped := closed.units - closed.moments.n).any():
        kinds |= {"its units with a value": closed.moments.n, "its skipped units": np.maximum(skipped, 0)}
    for what, counts in kinds.items():
        if _plainly_even(setup, counts):
            continue
        p = split_p_values(counts.transpose(2, 0, 1), weights)
        for metric in np.flatnonzero(p < DOUBTFUL_SPLIT).tolist():
            shown = " to ".join(f"{count:,.0f}" for count in counts[..., metric].sum(axis=0))
            odds = f"{shown} is unlikely under the weights (p = {p[metric]:.1g})"
            yield Awaited(metric, f"more data on {what}: {odds}")


def blank_columns(setup: Setup, totals: Totals) -> Iterator[Concern | Awaited]:
    """Flag a column that was never filled, which `missing: zero` would read as a metric without events."""
    closed, design = totals.closed, setup.design
    if not closed.blank.any():
        return
    filled = closed.units - closed.blank
    blank = (closed.units.sum(axis=0) > 0) & ~filled.any(axis=0)
    uneven = _uneven(setup, filled) if blank.any() else {}
    advice = "if nothing happened, send 0 in place of an empty cell"
    for metric in np.flatnonzero(blank.any(axis=0)).tolist():
        if not filled[..., metric].any():
            yield Awaited(metric, f"its first value, as every cell has been empty; {advice}")
        elif any(fails[metric] for fails in uneven.values()):
            for arm in np.flatnonzero(blank[:, metric]).tolist():
                detail = (
                    f'Every cell of "{design.metrics[metric].name}" is empty in "{design.variants[arm]}", and'
                    f" {filled[..., metric].sum():,.0f} are filled elsewhere. Check its logging; {advice}"
                )
                yield Concern("missing_values", detail, [metric], decides(design, metric), Trust.HARM, arm)


def _mixed(totals: Totals) -> tuple[int, int]:
    """Return the number of units that were seen in two variants, and of those that were left out."""
    mixed, left_out = (sum(counts) for counts in zip((0, 0), *totals.mixed.values(), strict=True))
    return mixed, left_out


def undiluted_share(totals: Totals) -> float:
    """Return the least share of an effect that shows when mixed units count in their first variant.

    If a share s of the units is assigned afresh, s·(1 - Σw²) are seen in two variants, for arms with
    shares w. At worst the second variant alone decides their outcomes, which leaves 1 - s of the effect.
    """
    mixed, left_out = _mixed(totals)
    if mixed == left_out:
        return 1.0
    sizes = totals.exposed.sum(axis=0).max(axis=1)
    if_all_were = sizes.sum() - divide((sizes**2).sum(), sizes.sum())
    return max(1 - float(divide(mixed - left_out, if_all_were)), 0.0)


def multiple_exposure(setup: Setup, totals: Totals) -> Iterator[Concern]:
    (mixed, left_out), undiluted = _mixed(totals), undiluted_share(totals)
    everyone = totals.arrivals.total + left_out
    if mixed <= MIXED_SHOWN * everyone and undiluted >= DILUTION_SHOWN:
        return
    blocks = undiluted < DILUTION_BLOCKS or left_out > LEFT_OUT_BLOCKS * everyone
    fate = (
        f"{left_out:,} of them were left out, as it is unknown which came first"
        if left_out
        else "Each counts in the variant that it saw first"
    )
    if undiluted < 1:
        fate += f". That may hide {1 - undiluted:.0%} of an effect, so any margin is that much narrower"
    detail = (
        f"{mixed:,} units ({mixed / everyone:.1%}) were seen in two variants. {fate}."
        " Make the assignment stick to a unit, and log the time of each exposure"
    )
    metrics = range(len(setup.design.metrics))
    yield Concern("multiple_exposure", detail, metrics, blocks, Trust.HARM if blocks else Trust.FULL)
