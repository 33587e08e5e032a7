"""An experiment's gates, advice and flags as badges and a few plain words.

Nothing here compares a number with a level or a margin, so it can't disagree with the gate.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from alphaledger.analysis.lasting import ABOUT_THE_GAIN
from alphaledger.analysis.view import EXTERNAL, due, settled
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
    "invalid": Term("Invalid", "warn", "Its results can't be trusted."),
    "rehearsal": Term("Rehearsal", "info", "It is on no ledger, so there is nothing to ship."),
    "estimate": Term("Estimate", "info", "Its ledger protects estimates, and decides no launch."),
}
BADGES = {name: Badge(name=name, label=term.label, tone=term.tone) for name, term in TERMS.items()}
MINUS = "−"
MOST_HIGHLIGHTS = 4
MOST_CAUTIONS = 3
NEXT_STEPS: dict[BadgeName, str] = {
    "data_problem": "Fix the data. If that can't be done, finalize it as invalid and start again.",
    "ship": "Launch it, and finalize the experiment to record the win.",
    "stop": "Switch it off, and finalize the experiment.",
    "past_plan": "It has reached its plan. Let it run on, or finalize it.",
    "needs_review": "Somebody other than its authors has to read it and approve it.",
    "draft": "Check the design, and start it when the first users are about to see it.",
    "no_data": "Send its first data.",
    "awaiting_result": "Finalize it with the result of your own analysis.",
}
# These take the place of the steps above where the service serves the variants itself.
ASSIGNED_NEXT_STEPS: dict[BadgeName, str] = {
    "harm": "Pause the experiment, or drop the harmful treatment.",
    "ship": "Finalize the experiment. That records the result, and rolls the treatment out.",
    "stop": "Finalize the experiment. Everybody then gets the control.",
    "no_data": "Paste its lines into your app.",
}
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


@dataclass(frozen=True)
class Treatments:
    """Each list is in the design's order, except that `passing` has the winner first."""

    all: list[str]
    passing: list[str]
    harmful: list[str]
    live: list[str]  # With traffic in the latest phase.

    @classmethod
    def of(cls, view: Experiment) -> "Treatments":
        names = view.variants[1:] or [EXTERNAL]
        worse = {r.variant for r in view.results if r.verdict == "worse" and r.role != "secondary"}
        worse |= {name for name, gate in view.gates.items() if gate.verdict == "fail"}
        weights = view.phases[-1].weights[1:] if view.variants and view.phases else [1] * len(names)
        stopped = view.serving.stopped if view.serving else {}
        worse |= {name for name, cause in stopped.items() if cause == "harm_stopped"}
        return cls(
            names,
            sorted(view.passing, key=lambda name: name != view.shipped),
            [name for name in names if name in worse],
            [name for name, weight in zip(names, weights, strict=True) if weight and name not in stopped],
        )

    @property
    def harming(self) -> list[str]:
        return [name for name in self.harmful if name in self.live]


def headline(view: Experiment) -> Headline:
    treatments = Treatments.of(view)
    badges = badge_names(view)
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
        next_step=_next_step(view, treatments, badges),
    )


def badge_names(view: Experiment) -> list[BadgeName]:
    return list(_final_badges(view) if view.decision else _running_badges(view, Treatments.of(view)))


def _ungated(view: Experiment) -> BadgeName:
    return "rehearsal" if view.ledger is None else "estimate"


def _is_rollout(view: Experiment) -> bool:
    return bool(view.metrics) and all(metric.role != "primary" for metric in view.metrics)


def _final_badges(view: Experiment) -> Iterator[BadgeName]:
    assert view.decision
    if view.decision != "invalid" and not view.gates:
        yield _ungated(view)
    else:
        yield "safe" if view.decision == "win" and _is_rollout(view) else view.decision


def _running_badges(view: Experiment, treatments: Treatments) -> Iterator[BadgeName]:
    if view.status != "running":
        if view.review and not view.review.approved_by:
            yield "needs_review"
        yield "draft"
        return
    # A flag about a treatment that was dropped leaves nothing to fix.
    dropped = set(treatments.all) - set(treatments.live)
    blocks = {flag.check for flag in view.health if flag.blocks and flag.variant not in dropped}
    blocked = bool(blocks - {*ABOUT_THE_GAIN})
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
    elif not (blocked or treatments.harming):
        yield "running" if view.units else "no_data"
    if treatments.harmful and not treatments.harming:
        yield "harm_stopped"
    if not view.gates:
        yield _ungated(view)


def _title(view: Experiment, treatments: Treatments, badges: list[BadgeName]) -> tuple[str, Tone]:
    subject = "any treatment" if len(treatments.all) > 1 else _named(treatments.all)
    ship = _named(treatments.passing[:1])
    stop = (
        f"Stop {_named(treatments.harming)}: {'they do' if len(treatments.harming) > 1 else 'it does'} harm"
    )
    if "invalid" in badges:
        return "Don't ship: this experiment is invalid", "warn"
    if "needs_review" in badges:
        return "A draft that awaits its review", "info"
    if "draft" in badges:
        return "A draft: it has not started", "info"
    if treatments.passing:
        return f"{stop}. Ship {ship}" if "harm" in badges else f"Ship {ship}", "good"
    if "harm" in badges:
        return stop, "bad"
    if "harm_stopped" in badges and not treatments.live:
        return f"The service switched off {_named(treatments.harmful)} for doing harm", "bad"
    if "data_problem" in badges:
        return "Don't ship: the data has a problem", "warn"
    if "rehearsal" in badges:
        return "A rehearsal: there is nothing to ship", "info"
    if view.gates and (gone := [f.check for f in view.health if f.blocks and f.check in ABOUT_THE_GAIN]):
        cause = "the gain fades" if gone[0] == "fading" else "another launch undoes the gain"
        return f"Don't ship: {cause}", "warn"
    if "estimate" in badges:
        return "An estimate, not a launch decision", "info"
    if "loss" in badges:
        return f"Don't ship {subject}", "bad"
    if "inconclusive" in badges or "stop" in badges:
        ended = all(gate.verdict != "wait" for gate in view.gates.values())
        return f"No case for shipping {subject}" if ended else "Time to stop: a win is unlikely", "flat"
    if "awaiting_result" in badges:
        return "Don't ship yet: waiting for the result", "wait"
    if "no_data" in badges:
        return "Don't ship yet: waiting for the first data", "wait"
    return "Don't ship yet: keep it running", "wait"


def _next_step(view: Experiment, treatments: Treatments, badges: list[BadgeName]) -> str | None:
    if view.assignment and view.holdout_of is None and badges[0] in ASSIGNED_NEXT_STEPS:
        return ASSIGNED_NEXT_STEPS[badges[0]]
    if "harm" in badges and treatments.harming == treatments.live:
        return NEXT_STEPS["stop"]
    if "harm" in badges:
        then = (
            f"launch {_named(treatments.passing[:1])} and finalize" if treatments.passing else "drop it here"
        )
        return f"Switch off {_named(treatments.harming)} in your product, then {then}."
    if badges[0] == "ship" and _is_rollout(view):
        return "Roll it out, and finalize the experiment."
    if badges[0] == "ship" and any(
        r.verdict == "worse" and r.variant in treatments.passing for r in view.results
    ):
        return "Weigh what got worse. If the gain is worth it, launch it and finalize the experiment."
    return NEXT_STEPS.get(badges[0])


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
    role = "guardrail" if _is_rollout(view) else "primary"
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
    if _is_rollout(view):
        yield "This is a safe rollout: it checks for harm, and claims no gain."
    if others := treatments.passing[1:]:
        yield (
            f"{_named(others)} also passed. Each treatment is compared with the control, not with the others."
        )


def _named(names: Sequence[str]) -> str:
    """List names, such as “a”, “b”, “c” and 4 more."""
    if not names or names[0] == EXTERNAL:
        return "this change"
    shown = [f"“{name}”" for name in names]
    if len(shown) > 4:
        shown[3:] = [f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
