"""What the user has said about a file, and how to ask for the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from alphaledger.errors import Invalid
from alphaledger.tables.columns import listed


@dataclass(frozen=True)
class Choices:
    """The options of `alphaledger analyse`. One that is left empty is inferred or asked for."""

    variant: str | None = None
    control: str | None = None
    weights: str | None = None
    unit: str | None = None
    no_unit: bool = False
    cluster: str | None = None
    no_cluster: bool = False
    users: str | None = None
    visitors: str | None = None
    metrics: Sequence[str] = ()
    secondaries: Sequence[str] = ()
    higher: Sequence[str] = ()
    lower: Sequence[str] = ()
    missing: Sequence[str] = ()
    covariates: Sequence[str] = ()
    segments: Sequence[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    sheets: Sequence[str] = ()
    aggregates: Mapping[str, str] = field(default_factory=dict)
    time: str | None = None
    skip_repeats: bool = False
    keep_repeats: bool = False


NONE = "(none)"
"""The answer that no column fits."""


class Question(NamedTuple):
    text: str
    answers: Sequence[str]  # Empty if the answer is free text.
    option: str  # How to answer it on the command line.


class Ask(Protocol):
    def __call__(self, question: Question, /) -> str:
        """Return the user's answer to the question."""


def refuse_to_guess(question: Question) -> str:
    """Stop with the question as an error, since a script has nobody to answer it."""
    candidates = f"It could be {listed(question.answers)}; say" if question.answers else "Say"
    raise Invalid(f"{question.text} {candidates} with {question.option}")
