"""What to do next, for each treatment and for the experiment as a whole, and who can do it.

Each treatment is in one state, which follows from its gate, its outlook and the flags. The experiment's next
step is put together from its treatments' steps, so the two can't disagree.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from alphaledger.analysis.decision import blocking, describe_change
from alphaledger.analysis.health.losses import LOSS_CHECKS
from alphaledger.analysis.lasting import ABOUT_THE_GAIN
from alphaledger.analysis.levels import USUAL_POWER, plural
from alphaledger.analysis.outlook.advice import SLIM_CHANCE
from alphaledger.analysis.outlook.promising import NearMiss, near_misses
from alphaledger.analysis.overrides import LIFTABLE
from alphaledger.analysis.view import EXTERNAL, due, settled
from alphaledger.schemas.experiment import Check, Experiment, Flag
from alphaledger.schemas.headline import Step

State = Literal[
    "harm", "ship", "behind", "broken", "interaction", "fading", "promising", "stop", "done", "off", "open"
]
ADVICE: dict[State, str] = {
    "harm": "Switch it off",
    "ship": "Ship it",
    "behind": "Wait for the refresh",
    "broken": "Fix the data",
    "interaction": "Choose between the launches",
    "fading": "Don't ship it yet",
    "promising": "Run it again",
    "stop": "Stop it",
    "done": "It has its result",
    "off": "Leave it off",
    "open": "Keep it running",
}
CLEARS: dict[Check, str] = {
    "sample_ratio_mismatch": "once the split matches the weights",
    "missing_values": "once the arms lack values equally often",
    "coverage": "once the late metric has caught up",
    "stale_source": "once the missing data has come",
    "repeated_batch": "once an admin has voided the repeated batch",
    "reused_data": "only on data that no other experiment has tested",
}
REVIEWER = "Anybody who may write, other than its authors"
OPERATOR = "Whoever operates this service"


class NextStep(NamedTuple):
    action: str
    who: str | None = None


def named(names: Sequence[str]) -> str:
    """List names, such as “a”, “b”, “c” and 4 more."""
    if not names or names[0] == EXTERNAL:
        return "this change"
    shown = [f"“{name}”" for name in names]
    if len(shown) > 4:
        shown[3:] = [f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def is_rollout(view: Experiment) -> bool:
    return bool(view.metrics) and all(metric.role != "primary" for metric in view.metrics)


class Treatments:
    """The treatments as of today. Lists are in the design's order; `passing` leads with the winner."""

    def __init__(self, view: Experiment, now: datetime) -> None:
        self.view, self.now = view, now.astimezone(UTC)
        self.all = view.variants[1:] or [EXTERNAL]
        worse = {r.variant for r in view.results if r.verdict == "worse" and r.role != "secondary"}
        worse |= {name for name, gate in view.gates.items() if gate.verdict == "fail"}
        weights = view.phases[-1].weights[1:] if view.variants and view.phases else [1] * len(self.all)
        stopped = view.serving.stopped if view.serving else {}
        worse |= {name for name, cause in stopped.items() if cause == "harm_stopped"}
        self.passing = sorted(view.passing, key=lambda name: name != view.shipped)
        self.harmful = [name for name in self.all if name in worse]
        self.live = [name for name, w in zip(self.all, weights, strict=True) if w and name not in stopped]
        self.harming = [name for name in self.harmful if name in self.live]
        self.near_misses = near_misses(view)
        self.is_paused = bool(view.serving and view.serving.paused)
        self.is_served = bool(view.assignment and view.holdout_of is None)

    @cached_property
    def states(self) -> dict[str, State]:
        return {name: self._state(name) for name in self.all}

    def having(self, *states: State) -> list[str]:
        return [name for name, state in self.states.items() if state in states]

    def faults(self, name: str) -> list[Flag]:
        return [flag for flag in blocking(self.view.health, name) if flag.check not in ABOUT_THE_GAIN]

    def _state(self, name: str) -> State:
        view, outlook = self.view, (self.view.outlook or {}).get(name)
        is_over = bool(outlook and outlook.advice == "stop")
        if name in self.harming:
            return "harm"
        if name in self.passing:
            return "ship"
        if name not in self.live and (is_over or name in self.harmful or self.faults(name)):
            return "off"
        if faults := self.faults(name):
            is_late = all(flag.check == "stale_source" and not flag.metric for flag in faults)
            return "behind" if is_late and view.feeding.joins else "broken"
        if doubts := {flag.check for flag in blocking(view.health, name)}:
            return "interaction" if "interaction" in doubts else "fading"
        if name in self.near_misses:
            return "promising"
        if is_over:
            return "stop" if view.gates else "done"
        return "open"

    @cached_property
    def is_quiet(self) -> bool:
        """Whether it waits for data that is overdue."""
        is_overdue = bool(self.view.data_due and self.view.data_due <= self.now)
        return is_overdue and self._awaits_data and not self.is_paused

    @property
    def _awaits_data(self) -> bool:
        view = self.view
        return view.status == "running" and not due(view) and bool(self.having("open", "fading"))

    @property
    def reworded_at(self) -> datetime | None:
        """The time at which words that count from today go out of date."""
        if not (self.view.status == "running" and self.view.outlook and self.having("open", "fading")):
            return None
        midnight = datetime.combine(self.now.date() + timedelta(days=1), time.min, UTC)
        data_due = self.view.data_due
        return data_due if data_due and self.now < data_due < midnight else midnight

    def day(self, when: datetime) -> str:
        """Show a date in UTC, with its distance from today."""
        date = when.astimezone(UTC).date()
        days = (date - self.now.date()).days
        distance = f"in {plural(days, 'day')}" if days > 0 else f"{plural(-days, 'day')} ago"
        return f"{date} ({distance if days else 'today'})"


def steps(treatments: Treatments, order: list[str]) -> list[Step]:
    """Advise on each treatment of a running experiment, or say what became of it."""
    view = treatments.view
    if view.decision:
        return [Step(variant=name, advice=_fate(treatments, name)) for name in order if view.gates]
    if not view.outlook:
        return []
    return [
        Step(
            variant=name,
            advice=_advice(treatments, state, name),
            action=_action(treatments, state, [name]),
            **_ends(treatments, name) if state in ("open", "fading") and not treatments.passing else {},
        )
        for name in order
        for state in [treatments.states[name]]
    ]


def _advice(treatments: Treatments, state: State, name: str) -> str:
    if state == "open" and treatments.passing:
        return "Let it end with the experiment"
    if state == "open" and name not in treatments.live and not treatments.is_paused:
        return "Leave it off, and wait for its last results"
    if state == "open" and treatments.is_paused:
        return "Resume it"
    lacks_data = treatments.is_quiet or not treatments.view.units
    return "Send its data" if state == "open" and lacks_data else ADVICE[state]


def _fate(treatments: Treatments, name: str) -> str:
    if name == treatments.view.shipped:
        return "Shipped"
    return "Passed, not shipped" if name in treatments.passing else "Not shipped"


def _ends(treatments: Treatments, name: str) -> dict[str, str | None]:
    """Give the earliest and the latest end. While no data comes, no date can be promised."""
    view = treatments.view
    outlook = (view.outlook or {})[name]
    if outlook.advice != "continue" or not outlook.days_left or not outlook.expected_end:
        return {}
    if treatments.is_quiet or treatments.is_paused or outlook.expected_end < treatments.now:
        return {"latest_end": f"after {plural(max(round(outlook.days_left), 1), 'more day')} of data"}
    earliest = "with the next data"
    if outlook.earliest_end and outlook.earliest_end > treatments.now:
        earliest = treatments.day(outlook.earliest_end)
    latest = treatments.day(max(outlook.expected_end, outlook.earliest_end or outlook.expected_end))
    return {"earliest_end": earliest, "latest_end": latest if view.horizon.ends else f"about {latest}"}


def _action(treatments: Treatments, state: State, names: list[str]) -> str | None:
    """Say what to do about the treatments that are in one state."""
    them, outlook = named(names), (treatments.view.outlook or {}).get(names[0])
    others_go_on = bool({*treatments.having("open", "fading")} - {*names}) and not treatments.passing
    match state:
        case "harm" if treatments.is_served:
            return f"Drop {them}, or pause the experiment."
        case "harm":
            return f"Switch off {them} in your product{', then drop it here' if others_go_on else ''}."
        case "behind":
            return (
                "Wait for the service to bring the results up to date. The health checks say why it is late."
            )
        case "broken":
            return _repair(treatments, names)
        case "interaction":
            return (
                f"Choose between {them} and the launch that undoes it, which the health checks name."
                " That one has shipped. If it is rolled back, an admin can override the block."
            )
        case "fading":
            return f"The gain of {them} fades, so it passes only if the data shows that some of it lasts."
        case "promising":
            return _rerun(treatments.near_misses[names[0]])
        case "open" if outlook and outlook.chance_to_win is not None and not treatments.passing:
            is_slim = outlook.chance_to_win < SLIM_CHANCE
            return f"{outlook.reason[0].upper()}{outlook.reason[1:]}." if is_slim else None
        case "stop" if others_go_on:
            return f"Drop {them}, which leaves more traffic for the others."
    return None


def _repair(treatments: Treatments, names: list[str]) -> str:
    flag, them = treatments.faults(names[0])[0], named(names)
    clears = f"The flag clears {CLEARS.get(flag.check, 'once corrected data has come')}."
    if flag.check in LIFTABLE and not (flag.check in LOSS_CHECKS and flag.variant) and not treatments.harmful:
        clears += " If it is a false alarm, an admin can override it."
    if flag.variant and any(not treatments.faults(name) for name in [*treatments.live, *treatments.passing]):
        return f"Fix the data of {them}, or drop it: the fault does not affect the others. {clears}"
    return f"Fix the data. {clears} If it can't be fixed, finalize the experiment as invalid and start again."


def _rerun(miss: NearMiss) -> str:
    result = miss.result
    times = miss.rerun_units / (result.units + result.control_units)
    units = round(miss.rerun_units, 2 - len(str(miss.rerun_units)))
    return (
        f"Run {named([result.variant])} again, as a new experiment that follows this one."
        f" About {units:,} units ({times:.1f} times as many) would settle it"
        f" with a chance of {USUAL_POWER:.0%}, if its true effect is"
        f" {describe_change(miss.assumed_change, result.control_mean, miss.metric)}."
    )


def next_step(treatments: Treatments) -> NextStep:
    view = treatments.view
    owner = f"{view.owner}, who owns it, or an admin" if view.owner else "Whoever runs it, or an admin"
    if view.decision:
        action = _after_the_end(treatments)
        return NextStep(action, owner) if action else NextStep("Nothing is left to do.")
    if view.review and not view.review.approved_by and view.status == "draft":
        return NextStep("Somebody other than its authors has to read it and approve it.", REVIEWER)
    if view.status == "draft":
        # An edit would undo an approval.
        first = "It is approved. Start" if view.review else "Check the design, and start"
        return NextStep(f"{first} it when the first users are about to see it.", owner)
    if not view.feeding.analysed:
        return NextStep("Finalize it with the result of your own analysis.", owner)
    if actions := list(_while_running(treatments)):
        is_service_late = treatments.having("behind") and not treatments.harming
        return NextStep(" ".join(actions), OPERATOR if is_service_late else owner)
    return NextStep("Keep it running. There is nothing to do today.")


def _after_the_end(treatments: Treatments) -> str | None:
    view = treatments.view
    if view.decision == "invalid":
        return (
            None if view.followed_by else "Fix the cause, and run it again as an experiment that follows it."
        )
    if view.shipped in treatments.harmful:
        return f"Roll back {named([view.shipped])}: it was shown to do harm."
    if view.shipped is not None or view.followed_by or view.holdout_of is not None:
        return None
    if treatments.passing:
        return f"If you launch {named(treatments.passing[:1])} after all, record it here as shipped."
    if treatments.near_misses:
        return _rerun(next(iter(treatments.near_misses.values())))
    if view.decision == "inconclusive" and any(r.awaits for r in view.results if r.role == "primary"):
        return "It ended before its data was complete. For a verdict, run it again as one that follows it."
    return None


def _while_running(treatments: Treatments) -> Iterator[str]:
    """List what to do, the most urgent first. It is empty if the experiment only needs time."""
    view = treatments.view

    def about(*states: State) -> Iterator[str]:
        for state in states:
            if (names := treatments.having(state)) and (action := _action(treatments, state, names)):
                yield action

    yield from about("harm")
    if treatments.passing:
        yield _launch(treatments)
        if broken := treatments.having("broken"):
            yield f"The broken data of {named(broken)} does not affect that, so drop it."
        return
    yield from about("behind", "broken", "interaction")
    if treatments.having("behind") or (treatments.having("broken") and not treatments.having("open")):
        return
    if settled(view):
        yield _wind_up(treatments)
        yield from about("promising")
        return
    yield from about("fading", "stop")
    if treatments.is_paused:
        yield "Resume the experiment, or finalize it."
    elif not view.units:
        yield "Paste its lines into your app." if treatments.is_served else "Send its first data."
    elif due(view):
        yield "It has reached its plan. Let it run on, or finalize it."
    elif treatments.is_quiet:
        check = "Check that its exposures are still sent" if view.feeding.joins else "Send its latest data"
        yield f"{check}. If the test is over, finalize it."


def _launch(treatments: Treatments) -> str:
    view, winner = treatments.view, treatments.passing[0]
    if view.holdout_of is not None:
        return "The launches' gain is confirmed. Finalize the experiment to end the holdout."
    if treatments.is_served:
        step = f"Finalize the experiment, which records the result and rolls {named([winner])} out"
        step += " once you resume it." if treatments.is_paused else "."
    elif is_rollout(view):
        step = f"Roll {named([winner])} out, and finalize the experiment."
    else:
        step = f"Launch {named([winner])}, and finalize the experiment to record the win."
    is_worse = any(r.verdict == "worse" and r.variant == winner for r in view.results)
    checks = {flag.check for flag in view.health if flag.variant == winner}
    if "interaction" in checks:
        step = f"Its effect depends on another experiment, so first agree with that one's owner. {step}"
    if "segment_harm" in checks:
        return f"Weigh the harm to one segment, which a launch could leave out. {step}"
    return f"Weigh what got worse, and go on only if the gain is worth it. {step}" if is_worse else step


def _wind_up(treatments: Treatments) -> str:
    if treatments.is_served and treatments.view.gates:
        return "Finalize the experiment. Everybody then gets the control."
    if ended := treatments.having("stop", "promising", "fading"):
        too = " as well" if treatments.harming else ""
        return f"Switch off {named(ended)}{too}, and finalize the experiment."
    return "Then finalize the experiment." if treatments.harming else "Finalize the experiment."
