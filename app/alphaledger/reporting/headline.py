"""An experiment's gates, advice and flags as badges and a few plain words.

No verdict here comes from comparing a number with a level or a margin, so it can't disagree with the gate.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from alphaledger.analysis.levels import USUAL_LEVEL
from alphaledger.analysis.view import due, settled
from alphaledger.reporting.next_steps import Treatments, is_rollout, named, next_step, steps
from alphaledger.schemas.experiment import Experiment, Result
from alphaledger.schemas.formats import lift, span
from alphaledger.schemas.headline import Badge, BadgeCount, BadgeCounts, BadgeName, Headline, Highlight, Tone
from alphaledger.schemas.metrics.metric import Metric


class Term(NamedTuple):
    label: str
    tone: Tone
    meaning: str
    needs_attention: bool = False


TERMS: dict[BadgeName, Term] = {
    "harm": Term("Doing harm", "bad", "A treatment that still gets traffic is proven to do harm.", True),
    "data_problem": Term("Data problem", "warn", "It can't pass until its data is fixed.", True),
    "ship": Term("Ready to ship", "good", "A treatment passes the gate.", True),
    "stop": Term("Time to stop", "flat", "It has ended, or is very unlikely to win.", True),
    "gain_in_doubt": Term("Gain in doubt", "warn", "Its gain fades, or another launch undoes it.", True),
    "no_recent_data": Term("No recent data", "warn", "It needs more data, and none has come for days.", True),
    "past_plan": Term(
        "Past its plan", "flat", "It has all the units that were planned, and no verdict.", True
    ),
    "needs_review": Term("Needs review", "info", "A second person has to approve it before it starts.", True),
    "draft": Term("Draft", "info", "It has not started, and has drawn nothing from its ledger."),
    "no_data": Term("No data yet", "wait", "It has started, and waits for its first data."),
    "running": Term("Keep running", "wait", "It is too early to say."),
    "awaiting_result": Term("Awaiting result", "wait", "It is analysed elsewhere."),
    "harm_stopped": Term("Harm stopped", "flat", "A treatment did harm, and gets no more traffic."),
    "win": Term("Win", "good", "It was finalized with a treatment that is better."),
    "safe": Term("Safe", "good", "It was a rollout, and was finalized with harm ruled out."),
    "loss": Term("Loss", "bad", "It was finalized with proven harm and no winner."),
    "inconclusive": Term("Inconclusive", "flat", "It was finalized with neither a winner nor harm."),
    "promising": Term(
        "Promising", "info", "It ended without a win, though an ordinary test with one look would give one."
    ),
    "invalid": Term("Invalid", "warn", "Its results can't be trusted."),
    "rehearsal": Term("Rehearsal", "info", "It is on no ledger, so there is nothing to ship."),
    "estimate": Term("Estimate", "info", "Its ledger protects estimates, and decides no launch."),
}
BADGES = {name: Badge(name=name, label=term.label, tone=term.tone) for name, term in TERMS.items()}
MINUS = "−"
MOST_HIGHLIGHTS = 4
MOST_CAUTIONS = 3
WARNINGS = {
    "drift": "The effect has changed over time.",
    "fading": "The effect was larger in the first week, or in each user's first days, than later."
    " Expect the later figure after a launch.",
    "interaction": "Its effect depends on another experiment. The health checks say how.",
    "harm_stopped": "A treatment did harm, and is no longer served.",
    "dropped": "A treatment was dropped, and is no longer served.",
    "voided": "A batch of data was taken back.",
    "override": "An admin has overridden a safeguard. The health checks say who, and why.",
}


def badge_totals(experiments: Mapping[tuple[str, ...], int]) -> BadgeCounts:
    """Count each badge, from the number of experiments that have each combination of badges."""

    def having(*names: str) -> int:
        return sum(count for badges, count in experiments.items() if set(badges) & set(names))

    return BadgeCounts(
        items=[BadgeCount(name=name, count=having(name), **term._asdict()) for name, term in TERMS.items()],
        total=sum(experiments.values()),
        need_attention=having(*(name for name, term in TERMS.items() if term.needs_attention)),
    )


def headline(view: Experiment, now: datetime | None = None) -> Headline:
    """Word the view as of `now`, which by default is the time of its last change."""
    treatments = Treatments(view, now or view.updated_at)
    badges = list(_final_badges(view) if view.decision else _running_badges(view, treatments))
    if treatments.near_misses:
        badges.append("promising")
    step = next_step(treatments)
    title, tone = _title(view, treatments, badges)
    metrics = {metric.name: metric for metric in view.metrics}
    order = _order(view, treatments)
    highlighted = [] if view.decision == "invalid" else _highlighted(view, order)
    return Headline(
        title=title,
        tone=tone,
        badges=[BADGES[name] for name in badges],
        variants=order if view.variants else [],
        highlights=[
            _highlight(view, result, metrics[result.metric]) for result in highlighted[:MOST_HIGHLIGHTS]
        ],
        more_highlights=sum(result.verdict != "undecided" for result in highlighted[MOST_HIGHLIGHTS:]),
        cautions=[] if view.decision == "invalid" else list(_cautions(view, treatments, metrics)),
        remarks=list(_remarks(view, treatments)),
        next_step=step.action,
        who=step.who,
        steps=steps(treatments, order),
        valid_until=treatments.reworded_at,
    )


def badge_names(view: Experiment) -> list[BadgeName]:
    return [badge.name for badge in view.headline.badges]


def _ungated(view: Experiment) -> BadgeName:
    return "rehearsal" if view.ledger is None else "estimate"


def _final_badges(view: Experiment) -> Iterator[BadgeName]:
    assert view.decision
    if view.decision != "invalid" and not view.gates:
        yield _ungated(view)
    else:
        yield "safe" if view.decision == "win" and is_rollout(view) else view.decision


def _running_badges(view: Experiment, treatments: Treatments) -> Iterator[BadgeName]:
    if view.status != "running":
        if view.review and not view.review.approved_by:
            yield "needs_review"
        yield "draft"
        return
    # A flag about a treatment that was dropped leaves nothing to fix.
    blocked = any(map(treatments.faults, treatments.live))
    doubted = treatments.having("interaction", "fading")
    if treatments.harming:
        yield "harm"
    if blocked:
        yield "data_problem"
    if treatments.passing:
        yield "ship"
    elif settled(view):
        if treatments.harming != treatments.live or not treatments.live:
            yield "stop"
    elif due(view):
        yield "past_plan"
    elif not view.feeding.analysed:
        yield "awaiting_result"
    elif treatments.is_quiet:
        yield "no_recent_data"
    elif not (blocked or doubted or treatments.harming):
        yield "running" if view.units else "no_data"
    if doubted:
        yield "gain_in_doubt"
    if treatments.harmful and not treatments.harming:
        yield "harm_stopped"
    if not view.gates:
        yield _ungated(view)


def _title(view: Experiment, treatments: Treatments, badges: list[BadgeName]) -> tuple[str, Tone]:
    subject = "any treatment" if len(treatments.all) > 1 else named(treatments.all)
    ship = named(treatments.passing[:1])
    stop = f"Stop {named(treatments.harming)}: {'they do' if len(treatments.harming) > 1 else 'it does'} harm"
    if view.decision == "invalid" or (view.decision and view.gates):
        return _final_title(view, treatments, badges)
    if "needs_review" in badges:
        return "A draft that awaits its review", "info"
    if "draft" in badges:
        return "A draft: it has not started", "info"
    if treatments.passing:
        return f"{stop}. Ship {ship}" if "harm" in badges else f"Ship {ship}", "good"
    if "harm" in badges:
        return stop, "bad"
    if "harm_stopped" in badges and not treatments.live:
        return f"The service switched off {named(treatments.harmful)} for doing harm", "bad"
    if treatments.having("behind"):
        return "Don't ship yet: the results are out of date", "warn"
    if "data_problem" in badges and treatments.having("open"):
        return f"Don't ship yet: the data of {named(treatments.having('broken'))} has a problem", "warn"
    if "data_problem" in badges:
        return "Don't ship: the data has a problem", "warn"
    if "rehearsal" in badges:
        return "A rehearsal: there is nothing to ship", "info"
    if view.gates and "gain_in_doubt" in badges:
        cause = "another launch undoes the gain" if treatments.having("interaction") else "the gain fades"
        return f"Don't ship: {cause}", "warn"
    if "estimate" in badges:
        return "An estimate, not a launch decision", "info"
    if "stop" in badges and "promising" in badges:
        return f"{named(list(treatments.near_misses))} is promising, but not proven", "flat"
    won = {r.variant for r in view.results if r.role == "primary" and r.verdict == "better"}
    if "stop" in badges and (held := [name for name in treatments.live if name in won]):
        return f"Don't ship {named(held)}: it is better, but harm is not ruled out", "flat"
    if "stop" in badges:
        ended = all(gate.verdict != "wait" for gate in view.gates.values())
        return f"No case for shipping {subject}" if ended else "Time to stop: a win is unlikely", "flat"
    if "awaiting_result" in badges:
        return "Don't ship yet: waiting for the result", "wait"
    if "no_data" in badges:
        return "Don't ship yet: waiting for the first data", "wait"
    if "no_recent_data" in badges:
        return f"Don't ship yet: no data since {view.data_until:%Y-%m-%d}", "warn"
    return "Don't ship yet: keep it running", "wait"


def _final_title(view: Experiment, treatments: Treatments, badges: list[BadgeName]) -> tuple[str, Tone]:
    """Say what was decided, and what was shipped."""
    decision, tone = TERMS[badges[0]].label, TERMS[badges[0]].tone
    if badges == ["inconclusive", "promising"]:
        decision = "Promising, but not proven"
    if view.shipped is None:
        return f"{decision}: nothing shipped", tone
    # An invalid experiment has no gate that passes, though it may have had one when it shipped.
    if view.shipped in treatments.passing or view.decision == "invalid":
        return f"{decision}: {named([view.shipped])} shipped", tone
    return f"{decision}: {named([view.shipped])} shipped without a pass", "bad" if tone == "bad" else "warn"


def _order(view: Experiment, treatments: Treatments) -> list[str]:
    better = {r.variant for r in view.results if r.role == "primary" and r.verdict == "better"}
    chances = {name: outlook.chance_to_win or 0 for name, outlook in (view.outlook or {}).items()}
    places = {name: at for at, name in enumerate(treatments.passing)}
    leading = set(treatments.harmful if view.decision == "loss" else [])
    leading |= set(treatments.harming if view.decision is None else [])

    def rank(name: str) -> tuple[bool, int, bool, bool, float]:
        promise = places.get(name, len(places)), name in treatments.harmful, name not in better
        return name not in leading, *promise, -chances.get(name, 0)

    return sorted(treatments.all, key=rank)


def _highlighted(view: Experiment, order: list[str]) -> list[Result]:
    """Pick harm, then wins, then what holds a win back. With no win, add the undecided primaries."""
    place = {name: at for at, name in enumerate(order)}
    deciding = sorted((r for r in view.results if r.role != "secondary"), key=lambda r: place[r.variant])
    harm = [r for r in deciding if r.verdict == "worse"]
    wins = [r for r in deciding if r.verdict == "better" and r.role == "primary"]
    won, harmed = {r.variant for r in wins}, {r.variant for r in harm}
    holding = [r for r in deciding if r.cleared is False and r.variant in won - harmed]
    role = "guardrail" if is_rollout(view) else "primary"
    rest = [r for r in deciding if r.role == role and r.variant not in won | harmed]
    # However many treatments do harm, one win stays in sight.
    first = harm[: MOST_HIGHLIGHTS - bool(wins)]
    found = first + wins + harm[len(first) :] + holding + ([] if wins else rest)
    return [r for r in found if r.interval or r.verdict == "worse"]


def _highlight(view: Experiment, result: Result, metric: Metric) -> Highlight:
    change, ends = _change(result, metric)
    tone: Tone = "flat"
    if result.verdict == "worse":
        tone, state = "bad", "worse"
    elif result.cleared is not None:
        state = "within its margin" if result.cleared else "harm not ruled out"
    elif result.verdict == "better":
        state = "better"
        tone = "good" if result.variant in view.gates and view.gates[result.variant].launch else "flat"
    else:
        state = "not proven"
    detail = f"{state}, {ends}" if ends else state
    return Highlight(variant=result.variant, metric=result.metric, change=change, detail=detail, tone=tone)


def _change(result: Result, metric: Metric) -> tuple[str, str]:
    """Show the estimate and its interval, as a lift if that is known, or else in the metric's units."""
    if result.open and result.open.worse:
        change, ends = metric.format_change(result.open.estimate), "so far"
    elif result.relative and result.relative.interval:
        change, ends = lift(result.relative.estimate), span(result.relative.interval)
    else:
        change, ends = metric.format_change(result.estimate), span(result.interval, metric.format_change)
    return change.replace("-", MINUS), ends.replace("-", MINUS)


def _cautions(view: Experiment, treatments: Treatments, metrics: dict[str, Metric]) -> Iterator[str]:
    if treatments.is_quiet and view.data_until:
        yield f"There is no data since {treatments.day(view.data_until)}."
    harmed_segments = [flag for flag in view.health if flag.check == "segment_harm"]
    for flag in sorted(harmed_segments, key=lambda f: f.variant not in treatments.passing[:1])[
        :MOST_CAUTIONS
    ]:
        yield f"In “{flag.variant}”, the {flag.detail.replace(': -', f': {MINUS}')}."
    for name, miss in list(treatments.near_misses.items())[:MOST_CAUTIONS]:
        yield (
            f"“{name}” has p = {miss.result.p_value:.2g} on “{miss.metric.name}”, above its threshold of"
            f" {miss.result.alpha:.2g}. An ordinary test with one look would call it a win"
            f" (p = {miss.one_look_p:.2g}, below {USUAL_LEVEL}), but many such wins are luck."
        )
    in_question = set(treatments.passing or treatments.all) - set(treatments.harmful)
    worse = [
        r for r in view.results if r.verdict == "worse" and r.role == "secondary" and r.variant in in_question
    ]
    for result in worse[:MOST_CAUTIONS]:
        where = f" in “{result.variant}”" if len(treatments.all) > 1 else ""
        change = _change(result, metrics[result.metric])[0]
        yield f"“{result.metric}” is worse{where}: {change}. As a secondary metric it stops no launch."
    if len(worse) > MOST_CAUTIONS:
        yield f"{len(worse) - MOST_CAUTIONS} more of the secondary results are worse."
    if view.serving and view.serving.paused:
        yield "It is paused: nobody is in the test, and nothing is rolled out until it is resumed."
    for check in dict.fromkeys(flag.check for flag in view.health if not flag.blocks):
        if check != "segment_harm":
            yield WARNINGS.get(check, f"The data has a warning: {check.replace('_', ' ')}.")


def _remarks(view: Experiment, treatments: Treatments) -> Iterator[str]:
    if view.review and view.review.approved_by:
        yield f"{view.review.approved_by} approved its design."
    if view.status not in ("running", "finalized"):
        return
    if not view.feeding.analysed:
        yield "It is analysed elsewhere."
    if view.ledger is None:
        yield "It drew no level from a ledger, so it has no gate."
    elif not view.gates:
        yield "Its ledger protects the intervals that are reported, so it has no gate."
    if is_rollout(view):
        yield "This is a safe rollout: it checks for harm, and claims no gain."
    if others := treatments.passing[1:]:
        yield (
            f"{named(others)} also passed. Each treatment is compared with the control, not with the others."
        )
