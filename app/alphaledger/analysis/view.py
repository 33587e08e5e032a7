"""The view of a running experiment."""

from datetime import UTC, datetime, timedelta
from typing import Any

from alphaledger.analysis.decision import gates
from alphaledger.analysis.interactions import interaction_flags, with_interactions
from alphaledger.analysis.lasting import fading_flags, what_lasts
from alphaledger.analysis.look import LookResult, State, look, progress
from alphaledger.analysis.outlook.advice import outlooks
from alphaledger.analysis.programme.expected_lift import add_expectations
from alphaledger.analysis.results import flags, ledger_p_value, results
from alphaledger.analysis.segments import fading, harm_in_segments, with_harm_in_segments
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.enrolment import DAY
from alphaledger.analysis.totals.running import Totals
from alphaledger.schemas.experiment import Experiment, Flag, Gate, Outlook, Progress, Result
from alphaledger.schemas.kinds import DEFAULT_FEED
from alphaledger.schemas.population import Omitted, Population

# The name under which an external experiment, which has no variants, has its gate.
EXTERNAL = ""
# An e-value beyond a double's range is shown as this.
LARGEST_E = 1e300
# These flags don't come from a look's checks, and are added to each view afresh.
ADDED_AFTER_A_LOOK = ("override", "voided", "reused_data")
# Data is overdue after half as long again as the longest gap so far, within these limits.
SHORTEST_SILENCE, LONGEST_SILENCE = 4 * DAY, 14 * DAY
USUAL_SYNC_LAG = 3 * DAY


def population(setup: Setup, totals: Totals) -> Population:
    """Count the steps from exposures received to units analysed. `received` is the sum of the others."""
    metrics = setup.design.metrics
    roles = [metric.role for metric in metrics]
    leading = roles.index("primary" if "primary" in roles else "guardrail")
    omitted = sum(totals.omitted.values(), Omitted())
    left_out = sum(count for _, count in totals.mixed.values())
    # Metrics may be sent separately, so each phase has the units of the metric that has seen the most.
    counted = int(totals.exposed.sum(axis=1).max(axis=1).sum())
    closed, analysed = int(totals.units[leading]), int(totals.closed.moments.n[..., leading].sum())
    return Population(
        received=counted + left_out + sum(vars(omitted).values()),
        **vars(omitted),
        left_out=left_out,
        counted=counted,
        waiting=counted - closed,
        skipped=closed - analysed,
        analysed=analysed,
        metric=metrics[leading].name,
        columns=setup.eligibility.columns,
    )


def design_fields(setup: Setup) -> dict[str, Any]:
    """Return the design's fields as a view shows them, with the defaults filled in."""
    design = setup.design
    unplanned = setup.method == "mixture" and not setup.target
    dated = (design.duration or design.min_duration) and not design.draft
    return dict(design) | {
        "followed_by": setup.followed_by,
        "overrides": setup.overrides,
        "review": setup.review,
        "serving": setup.serving,
        "feed": design.feed or DEFAULT_FEED,
        "starts": setup.starts if dated else design.starts,
        "method": setup.method,
        "weights": design.planned_weights or None,
        "mixing_variance": 1 / setup.prior_information if unplanned else None,
        "mixing_fitted": unplanned and setup.terms.fitted_information is not None,
    }


def opening_view(setup: Setup, created_at: datetime) -> Experiment:
    """Build the view of an experiment that has no data yet."""
    design = setup.design
    reason = "it is a draft, and has not started" if design.draft else "an external result comes at finalize"
    waiting = Gate(verdict="wait", launch=False, reasons=[reason])
    view = Experiment(
        **design_fields(setup),
        status="draft" if design.draft else "running",
        alpha=None if design.draft else setup.terms.level,
        alpha_reason=setup.level_reason(),
        units=0,
        significant=False,
        p_value=None,
        health=[],
        results=[],
        gates=dict.fromkeys(design.variants[1:] or [EXTERNAL], waiting) if setup.gated else {},
        progress=None,
        looks=0,
        phases=setup.phases,
        created_at=created_at,
        started_at=None if design.draft else setup.started_at or created_at,
        updated_at=created_at,
    )
    if design.draft or not design.feeding.analysed:
        return view
    return updated(setup, view, look(setup, State.start(setup)))


def updated(setup: Setup, view: Experiment, latest: LookResult, secondaries: bool = True) -> Experiment:
    """Build the view after a look. `secondaries` can be left out for speed: no verdict needs them."""
    totals = latest.state.totals
    counts = totals.exposed
    # Metrics may be sent separately, so each phase shows the one that has seen the most.
    fullest = counts.sum(axis=1).argmax(axis=1)
    assigned = counts[range(len(counts)), :, fullest].astype(int).tolist()
    units = sum(map(sum, assigned))
    found = results(setup, latest, secondaries)
    _mark_late_metrics(setup, totals, found)
    lasting = what_lasts(setup, totals)
    about_the_gain = *fading_flags(lasting, found), *interaction_flags(setup, totals)
    health = flags(setup, latest) + fading(setup, totals, found)
    health += [_unless_overridden(setup, flag) for flag in about_the_gain]
    if totals.loading:
        # The rest of a load may undo harm, flags and advice to stop, so those from before the load stand.
        found = _with_earlier_harm(found, view.results)
        health = [flag for flag in view.health if flag.check not in ADDED_AFTER_A_LOOK]
    health += [Flag(check="override", detail=override.statement) for override in setup.overrides]
    health += [flag for flag in view.health if flag.check == "voided"]
    add_expectations(setup.design, setup.terms.priors, found, health, lasting)
    by_variant, so_far = gates(setup.design, found, health), progress(setup, totals, units)
    outlook = outlooks(setup, latest, found, by_variant, health)
    if totals.loading:
        outlook = {name: _during_load(each, (view.outlook or {}).get(name)) for name, each in outlook.items()}
    harmed_segments = harm_in_segments(setup, totals, by_variant)
    by_variant = with_interactions(with_harm_in_segments(by_variant, harmed_segments), health)
    p_value = ledger_p_value(setup, latest)
    phases = [phase.model_copy(update={"units": n}) for phase, n in zip(view.phases, assigned, strict=False)]
    return view.model_copy(
        update={
            "units": units,
            "significant": any(r.role == "primary" and r.verdict == "better" for r in found),
            "p_value": p_value,
            "e_value": e_value(p_value) if setup.terms.e_values else None,
            "health": health + harmed_segments,
            "results": found,
            "gates": {
                name: _with_progress(gate, outlook[name], so_far)
                for name, gate in by_variant.items()
                if setup.gated
            },
            "outlook": outlook,
            "population": population(setup, totals),
            "progress": so_far,
            **_latest_data(setup, totals),
            "phases": phases + view.phases[len(phases) :],
        }
    )


def _latest_data(setup: Setup, totals: Totals) -> dict[str, datetime | None]:
    """Give the time of the latest data, and the time by which more is due."""
    arrivals = totals.arrivals
    if not (arrivals.times and arrivals.total):
        return {"data_until": None, "data_due": None}
    latest, joins = arrivals.now, setup.design.feeding.joins
    silence = min(max(1.5 * arrivals.usual_gap, SHORTEST_SILENCE), LONGEST_SILENCE)
    if joins:  # A refresh is no news in itself, so this is the first one that had all of today's units.
        latest = arrivals.times[arrivals.units.index(arrivals.total)]
        silence = SHORTEST_SILENCE + (setup.design.lateness or timedelta(0)).total_seconds()
    elif totals.restated:  # A sync reads only up to its source's lateness.
        silence += USUAL_SYNC_LAG
    else:  # A batch may be dated by its units' exposures, and sent once their windows have closed.
        silence += float(setup.windows.max())
    until, due_by = (datetime.fromtimestamp(round(time), UTC) for time in (latest, latest + silence))
    # After the duration no unit enters, and the service closes the windows by itself.
    is_complete = joins and setup.ends and due_by > setup.ends
    return {"data_until": until, "data_due": None if is_complete else due_by}


def _unless_overridden(setup: Setup, flag: Flag) -> Flag:
    lifted = (each.flags for each in setup.overrides if each.check == flag.check)
    is_lifted = any((flag.metric, flag.variant) in own for own in lifted)
    return flag.model_copy(update={"blocks": False}) if is_lifted else flag


def _with_earlier_harm(found: list[Result], earlier: list[Result]) -> list[Result]:
    """Keep the results that showed harm earlier, and let no other show any.

    A secondary's is not kept, since a replay leaves the secondaries out of earlier views.
    """
    kept = (each for each in earlier if each.verdict == "worse" and each.role != "secondary")
    harmed = {(each.metric, each.variant): each.model_copy() for each in kept}
    for result in found:
        result.verdict = "undecided" if result.verdict == "worse" else result.verdict
        if result.open:
            result.open.worse = False
    return [harmed.get((each.metric, each.variant), each) for each in found]


def _during_load(outlook: Outlook, earlier: Outlook | None) -> Outlook:
    """Keep earlier advice to stop, and otherwise advise to continue."""
    if earlier and earlier.advice == "stop":
        return earlier
    reason = "past rows are still being loaded"
    return outlook.model_copy(update={"advice": "continue", "reason": reason, "chance_to_win": None})


def _mark_late_metrics(setup: Setup, totals: Totals, found: list[Result]) -> None:
    places = {metric.name: at for at, metric in enumerate(setup.design.metrics)}
    for result in found:
        if revision := setup.revised.get(result.metric):
            at = places[result.metric]
            result.added_at, result.missed = revision.at, int(totals.missed[at])
            result.since = datetime.fromtimestamp(totals.missed_until[at], UTC) if result.missed else None


def _with_progress(gate: Gate, outlook: Outlook, so_far: Progress | None) -> Gate:
    """Add to a waiting gate how far the experiment has come, and whether waiting is worth it."""
    if gate.verdict != "wait":
        return gate
    more = []
    if so_far and so_far.ends and so_far.fraction >= 1:
        more.append(f"the duration ended on {so_far.ends:%Y-%m-%d}")
    elif so_far and so_far.ends:
        more.append(f"{so_far.fraction:.0%} of the duration has passed; it ends on {so_far.ends:%Y-%m-%d}")
    elif so_far:
        more.append(f"{so_far.units:,} of {so_far.target:,} units are in ({so_far.fraction:.0%})")
    if outlook.chance_to_win is not None:
        more.append(f"the advice is to {outlook.advice}: {outlook.reason}")
    return Gate(verdict="wait", launch=False, reasons=gate.reasons + more)


def brief(view: Experiment) -> Experiment:
    """Cut a view down to what a list needs. A whole one has a result for every metric and treatment."""
    return view.model_copy(
        update={
            "metrics": [metric for metric in view.metrics if metric.role == "primary"],
            "results": [result for result in view.results if result.role == "primary"],
            "population": None,
            "gates": {name: gate.model_copy(update={"reasons": []}) for name, gate in view.gates.items()},
        }
    )


def settled(view: Experiment) -> bool:
    """Say whether every treatment's advice is to ship or to stop."""
    return bool(view.outlook) and all(each.advice != "continue" for each in (view.outlook or {}).values())


def due(view: Experiment) -> bool:
    """Say whether to finalize: a treatment can ship, none should go on, or an open-ended plan is met."""
    ships = any(each.advice == "ship" for each in (view.outlook or {}).values())
    past_plan = bool(view.progress and view.progress.fraction >= 1 and not view.horizon.ends)
    return view.status == "running" and (ships or settled(view) or past_plan)


def e_value(p_value: float | None) -> float | None:
    return None if p_value is None else 1 / max(p_value, 1 / LARGEST_E)
