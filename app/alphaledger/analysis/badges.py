"""The one vocabulary in which experiments are labelled, counted and filtered."""

from collections.abc import Mapping
from typing import NamedTuple

from alphaledger.schemas.headline import Badge, BadgeCount, BadgeCounts, BadgeName, Tone


class Term(NamedTuple):
    label: str
    tone: Tone
    meaning: str
    needs_attention: bool = False


TERMS: dict[BadgeName, Term] = {
    "harm": Term("Doing harm", "bad", "A treatment that still gets traffic is proven to do harm.", True),
    "data_problem": Term("Data problem", "warn", "It can't pass until its data is mended.", True),
    "ship": Term("Ready to ship", "good", "A treatment passes the gate.", True),
    "stop": Term("Time to stop", "flat", "It has ended, or is very unlikely to win.", True),
    "past_plan": Term(
        "Past its plan", "flat", "It has all the units that were planned, and no verdict.", True
    ),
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


def counted(experiments: Mapping[tuple[str, ...], int]) -> BadgeCounts:
    """From the number of experiments that have each combination of badges."""

    def having(*names: str) -> int:
        return sum(count for held, count in experiments.items() if set(held) & set(names))

    return BadgeCounts(
        items=[BadgeCount(name=name, count=having(name), **term._asdict()) for name, term in TERMS.items()],
        total=sum(experiments.values()),
        need_attention=having(*(name for name, term in TERMS.items() if term.needs_attention)),
    )
