"""What the user has said about a file, and how to ask for the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from alphaledger.errors import Invalid
from alphaledger.tables.columns import listed


@dataclass(frozen=True)
class Choices:
    """The options of `alphaledger analyse`. What is left empty is worked out, or asked."""

    variant: str | None = None
    control: str | None = None
    weights: str | None = None
    unit: str | None = None
    no_unit: bool = False
    metrics: Sequence[str] = ()
    secondaries: Sequence[str] = ()
    higher: Sequence[str] = ()
    lower: Sequence[str] = ()
    missing: Sequence[str] = ()
    covariates: Sequence[str] = ()
    segments: Sequence[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    sheets: Sequence[str] = ()
    aggregates: Mapping[str, str] = field(default_factory=dict)
    time: str | None = None
    skip_repeats: bool = False
    keep_repeats: bool = False


class Question(NamedTuple):
    text: str
    answers: Sequence[str]
    option: str  # How to answer it on the command line.


class Ask(Protocol):
    def __call__(self, question: Question, /) -> str:
        """One of its answers."""


def refuse_to_guess(question: Question) -> str:
    """For when there is nobody to ask."""
    raise Invalid(f"{question.text} It could be {listed(question.answers)}; say with {question.option}")
