"""One look: bring the totals up to date, check them, weigh them, and join the evidence to earlier looks'."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alphaledger.analysis.allowances import Allowances
from alphaledger.analysis.claims import UNBOUNDED, Claims, join
from alphaledger.analysis.grid import BETTER, WORSE, Grid
from alphaledger.analysis.health import Health, examine
from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.methods.evidence import Evidence, LookInput, Method
from alphaledger.analysis.methods.normal import InformationSoFar, comparisons, watch
from alphaledger.analysis.methods.quantile import QuantileMethod
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.enrolment import DAY
from alphaledger.analysis.totals.running import Totals
from alphaledger.analysis.totals.sums import Sums
from alphaledger.schemas.experiment import Progress
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.boundaries.boundary import WATCH_SHARE, Student
from alphaledger.stats.multiple import family_level

# Raise this when the same batches would give another view: running experiments are then analysed again.
ANALYSIS_VERSION = 4
# The last analysis version that changed how rows are reduced to statistics.
REDUCTION_VERSION = 2
# Each phase's snapshot arrives separately. The last look waits this long for that of the last phase.
LAST_PHASE_GRACE = 2 * DAY


@dataclass(frozen=True)
class Stage:
    """How far each metric has come through the plan."""

    share: Array  # The share of the plan that is complete, or 0 without a plan.
    early: Mask  # No win counts yet: the minimum duration is not over, or past rows are still arriving.
    reached: Mask  # The plan has a fixed end, which has been reached.

    @classmethod
    def of(cls, setup: Setup, totals: Totals) -> "Stage":
        design = setup.design
        early = np.zeros(len(design.metrics), dtype=bool)
        if setup.min_duration_ends:
            # A win needs units from the whole minimum duration, or it could be a novelty effect.
            primary = [metric.role == "primary" for metric in design.metrics]
            reaches = np.where(primary, totals.covers, totals.last_batch_at.max())
            early = reaches < setup.min_duration_ends.timestamp()
            early &= [metric.role != "secondary" for metric in design.metrics]
        early |= totals.loading
        if setup.ends:
            share = _share_of_duration(setup, totals.covers)
            last_phase = np.maximum(totals.as_of[-1], totals.last_batch_at - LAST_PHASE_GRACE)
            reached = (share >= 1) & (last_phase >= setup.ends.timestamp())
        else:
            share = totals.units / (setup.target or np.inf)
            reached = (share >= 1) & design.horizon.ends
        return cls(share, early, reached & ~early & ~setup.late_guardrails)


def _share_of_duration(setup: Setup, times: Array) -> Array:
    assert setup.design.duration
    return np.maximum(times - setup.starts.timestamp(), 0) / setup.design.duration.total_seconds()


def progress(setup: Setup, totals: Totals, units: int) -> Progress | None:
    if setup.ends:
        fraction = min(1.0, float(_share_of_duration(setup, totals.last_batch_at).max()))
        return Progress(units=units, target=None, ends=setup.ends, fraction=fraction)
    return Progress(units=units, target=setup.target, fraction=units / setup.target) if setup.target else None


@dataclass(frozen=True)
class OpenWatch:
    """A test for harm that includes units whose windows are still open.

    Their values are not final, so only the latest look is judged, and it gives no interval.
    """

    observed: InformationSoFar
    estimate: Array
    p: Array  # The p-value of harm, allowing for the watch's share of the level.

    @classmethod
    def start(cls, grid: Grid) -> Self:
        return cls(InformationSoFar.nothing(grid), np.full(len(grid.index), np.nan), np.ones(len(grid.index)))

    def after(self, inputs: LookInput, has_open: Mask) -> "OpenWatch":
        """Take a look. `inputs` has every comparison, and the sums of open and closed windows together."""
        grid, now = inputs.grid, comparisons(inputs.sums, inputs.grid)
        looks = has_open & inputs.watched & ~grid.secondary
        few = self.observed.few(inputs.setup, now)
        ready = now.ready_with(few)
        observed = self.observed.after(inputs, now, looks & ready)
        z = np.where(ready, grid.side[WORSE] * now.z(), 0.0)
        p = Student(watch(observed.information, few), now.freedom(few)).p_value(z)
        estimate = np.where(now.defined & (now.information > 0), now.estimate, np.nan)
        if quantiles := inputs.setup.grids_by_method.get("quantile"):
            _, evidence = QuantileMethod().weigh(replace(inputs, grid=quantiles), looks, looks)
            p[quantiles.index] = np.where(evidence.ready, evidence.p[WORSE], 1)
            estimate[quantiles.index] = evidence.estimate
        return OpenWatch(observed, estimate, np.where(looks, np.minimum(p / WATCH_SHARE, 1), 1))


@dataclass(frozen=True)
class Memory:
    """What earlier looks leave for the next. Arrays run over the comparisons."""

    methods: dict[str, Method]
    claims: Claims
    before_last: Claims  # Without the last look's, so that a corrected last look can take its place.
    ended_at: Array  # The time of the last look; 0 before it.
    trusted: Mask  # Whether the health checks allowed a pass at the previous look.
    ended: Mask
    drifted: Mask
    open_watch: OpenWatch | None = None

    @classmethod
    def start(cls, setup: Setup) -> Self:
        size = len(setup.grid.index)
        methods = {name: METHODS[name].start(setup, grid) for name, grid in setup.grids_by_method.items()}
        none = Claims.none(size)
        return cls(methods, none, none, np.zeros(size), *np.zeros((3, size), dtype=bool))


@dataclass(frozen=True)
class State:
    totals: Totals
    memory: Memory | None = None  # None before the first look.

    @classmethod
    def start(cls, setup: Setup) -> Self:
        design = setup.design
        return cls(Totals.of(Sums.empty(len(setup.phases), len(design.variants), len(design.metrics))))


@dataclass(frozen=True)
class LookResult:
    """Where each comparison of the grid stands after a look."""

    state: State
    health: Health
    stage: Stage
    evidence: Evidence  # From this look alone.
    estimates: Array  # (absolute or relative, comparison)
    levels: Array  # (test, comparison)
    p: Array  # (test, comparison)
    intervals: Array  # (absolute or relative, low or high, comparison)
    counted: Mask  # At least one look has counted towards its interval.
    ended: Mask
    drifted: Mask
    open_watch: OpenWatch | None


def advance(setup: Setup, state: State, batch: BatchStats, stamp: BatchStamp) -> LookResult:
    """Add a batch to the totals, and take the look that follows it."""
    totals, memory = state.totals.after(setup, batch, stamp), state.memory
    if memory and totals.eligibility != state.totals.eligibility and batch.omitted.ineligible:
        # The earlier looks counted units that don't belong, so their claims are not carried over.
        memory = replace(memory, trusted=np.zeros_like(memory.trusted))
    return look(setup, State(totals, memory), batch)


def look(setup: Setup, state: State, batch: BatchStats | None = None) -> LookResult:
    totals, memory = state.totals, state.memory or Memory.start(setup)
    allowances = Allowances.of(setup, totals)
    grid = allowances.grid
    health, stage = examine(setup, totals), Stage.of(setup, totals)
    corrects = _corrects_last_look(setup, totals, memory) & stage.reached[grid.metric] & health.trusted
    memory = replace(
        memory, claims=memory.before_last.where(corrects, memory.claims), ended=memory.ended & ~corrects
    )
    inputs = LookInput(
        setup=setup,
        grid=grid,
        sums=totals.weighed,
        time=totals.last_batch_at[grid.metric],
        share=stage.share[grid.metric],
        reached=stage.reached[grid.metric] & ~grid.secondary,
        ended=memory.ended,
        watched=health.sound,
        trusted=health.trusted,
        early=stage.early[grid.metric],
        moving=setup.design.values_change,
        batch=batch,
    )
    methods, evidence, counts, last = _weigh(inputs, memory.methods)
    evidence = allowances.widened(evidence)
    with np.errstate(all="ignore"):
        estimates = np.stack([evidence.estimate, evidence.estimate / np.abs(evidence.means[0])])
    levels, now = _claims(setup, totals, evidence, counts & evidence.ready, health.sound & evidence.ready)

    # A secondary's level moves, and a running maximum of e-values is no e-value. After the last look,
    # what it showed is all there is.
    runs = memory.trusted & ~(evidence.moving | grid.secondary | setup.terms.e_values)
    held = memory.ended & ~last
    joins = grid.by_end(runs | held, runs | (held & (not setup.terms.e_values)))
    joins &= health.trusted & evidence.ready
    claims, drifted = join(grid, memory.claims, now, joins, estimates, evidence.means[0])
    shown, counted = claims, evidence.ready
    if not health.trusted.all():
        harm, harmed = _harm_alone(grid, memory.claims, now)
        shown, counted = claims.where(health.trusted, harm), np.where(health.trusted, counted, harmed)
        claims = claims.where(health.trusted, memory.claims)

    watch, p = _open_watch(inputs, totals, memory), shown.p
    if watch:
        p = np.stack([p[BETTER], np.minimum(p[WORSE], watch.p), *p[WORSE + 1 :]])
    memory = Memory(
        methods=methods,
        claims=claims,
        before_last=memory.claims.where(last, memory.before_last),
        ended_at=np.where(last & ~corrects, inputs.time, memory.ended_at),
        trusted=health.trusted,
        ended=memory.ended | last,
        drifted=memory.drifted | drifted,
        open_watch=watch,
    )
    return LookResult(
        state=State(totals, memory),
        health=health,
        stage=stage,
        evidence=evidence,
        estimates=estimates,
        levels=levels,
        p=p,
        intervals=shown.intervals,
        counted=counted,
        ended=memory.ended & health.trusted,
        drifted=memory.drifted,
        open_watch=watch,
    )


def _corrects_last_look(setup: Setup, totals: Totals, memory: Memory) -> Mask:
    """Say where the totals hold nothing from after the last look, and so are its own data, more complete.

    Testing them in its place is the same test, and no second try. Batches without a `duration` need not be
    dated, so nothing tells late units from new ones there.
    """
    is_dated = bool(setup.ends or setup.design.feeding.restates or totals.restated)
    return np.asarray(memory.ended & is_dated & (totals.through[setup.grid.metric] <= memory.ended_at))


def _weigh(inputs: LookInput, before: dict[str, Method]) -> tuple[dict[str, Method], Evidence, Mask, Mask]:
    """Run each method on its comparisons. Also mark where a win may count, and where this look is last."""
    methods, parts = {}, []
    counts, last = np.empty((2, len(inputs.grid.index)), dtype=bool)
    for name, grid in inputs.setup.grids_by_method.items():
        own = inputs.only(replace(grid, null=inputs.grid.null[:, grid.index]))
        last[grid.index] = ends = before[name].last_look(own)
        counts[grid.index] = looks = own.trusted & ~own.early & (ends | ~own.ended)
        methods[name], evidence = before[name].weigh(own, looks, ends)
        parts.append((grid.index, evidence))
    return methods, Evidence.gathered(parts), counts, last


def _claims(setup: Setup, totals: Totals, evidence: Evidence, wins: Mask, harm: Mask) -> tuple[Array, Claims]:
    """Return the levels, and what this look alone shows at them in the tests that count."""
    grid = setup.grid
    p, levels = np.where([wins, harm, wins], evidence.p, 1.0), grid.levels.copy()
    if grid.secondary.any():
        two_sided = 2 * np.minimum(p[BETTER], p[WORSE])[grid.secondary]
        level = family_level(two_sided, setup.terms.ledger_alpha, setup.design.correction)
        levels[[[BETTER], [WORSE]], grid.secondary] = level / 2
    # Where open windows are watched too, that takes a share of the level for harm.
    kept = np.ones_like(levels)
    kept[WORSE] -= WATCH_SHARE * (totals.windowed[grid.metric] & ~grid.secondary)
    looked = grid.by_end(wins, harm)
    intervals = evidence.intervals(levels * kept)
    steady = evidence.steady()
    return levels, Claims(
        np.minimum(p / kept, 1),
        np.where(looked & ~np.isnan(intervals), intervals, UNBOUNDED),
        np.where(looked & ~np.isnan(steady), steady, UNBOUNDED),
    )


def _harm_alone(grid: Grid, before: Claims, now: Claims) -> tuple[Claims, Mask]:
    """Keep only proven harm, the one claim that survives untrusted data, and mark where there is some."""
    stood, stands = ((claims.p[WORSE] <= grid.levels[WORSE]) & ~grid.secondary for claims in (before, now))
    harm = before.where(stood, now).where(stood | stands, Claims.none(len(stood)))
    p = np.ones_like(harm.p)
    p[WORSE] = harm.p[WORSE]
    return replace(harm, p=p), stood | stands


def _open_watch(inputs: LookInput, totals: Totals, memory: Memory) -> OpenWatch | None:
    if totals.open is None:
        return None
    has_open = totals.open.units.sum(axis=(0, 1))[inputs.grid.metric] > 0
    watch = memory.open_watch or OpenWatch.start(inputs.grid)
    return watch.after(replace(inputs, sums=totals.weighed_so_far, moving=True), has_open)
