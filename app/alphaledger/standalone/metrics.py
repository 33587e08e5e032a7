"""Which columns are outcomes, which way is better, and what an empty cell means."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.standalone import conversions, vocabulary
from alphaledger.standalone.choices import Ask, Choices, Question
from alphaledger.standalone.conversions import Conversion
from alphaledger.standalone.survey import ColumnProfile, Survey
from alphaledger.standalone.units import is_group, is_id
from alphaledger.standalone.vocabulary import is_outcome, words
from alphaledger.tables.columns import listed, nearest, quoted

Fields = dict[str, Any]
"""A metric as a design states it."""
# Each takes a share of the level, so more would leave little for the one that matters.
MAX_GUESSED = 8
MISSING = ("zero", "skip")
# An arm that shows none of this many expected changes is unlikely to have missed them by chance.
EXPECTED_CHANGES = 3
BALANCED_Z = 1.96
WHICH = "Which column is the metric that decides?"


@dataclass
class MetricParser:
    """Turns what the user gave to --metric into a design's metrics, and keeps the conversions among them."""

    survey: Survey
    conversions: dict[str, Conversion] = field(default_factory=dict)  # By the metric's name.

    def parse(self, text: str, role: str = "primary") -> Fields:
        """The text is a column, two columns with a slash for a ratio, or a conversion."""
        survey, option = self.survey, "--metric" if role == "primary" else "--secondary"
        if conversion := self.conversions.get(text) or conversions.parse(survey, text, option):
            self.conversions[conversion.name] = conversion
            return {"name": conversion.name, "type": "proportion", "role": role}
        sides = [text] if nearest(text, list(survey.columns)) else text.split("/", 1)
        value, *below = (survey.column(side, option) for side in sides)
        if below:
            ratio = {"type": "ratio", "column": value, "denominator": below[0]}
            return {"name": f"{value}/{below[0]}", **ratio, "role": role}
        return {"name": value, "type": "proportion" if survey.columns[value].binary else "mean", "role": role}


def columns_of(metric: Fields) -> list[str]:
    return [metric["column"], metric["denominator"]] if metric["type"] == "ratio" else [metric["name"]]


@dataclass(frozen=True)
class Guess:
    """The metrics that the columns' names suggest, before `confirm` has checked them against the rows."""

    likely: list[str]
    # Columns of numbers that stand before the variant, and so may date from before the test.
    doubtful: list[str] = field(default_factory=list)
    after_earlier_facts: bool = False  # Other columns before the variant are named as such facts.
    notes: list[str] = field(default_factory=list)
    answered: bool = False  # The user chose the metric, so it needs no check.

    def without(self, *names: str | None) -> "Guess":
        likely, doubtful = (
            [each for each in own if each not in names] for own in (self.likely, self.doubtful)
        )
        return replace(self, likely=likely, doubtful=doubtful)


def guess(survey: Survey, variant: str | None, taken: Collection[str | None], ask: Ask) -> Guess:
    order = list(survey.columns)
    free = [column for column in survey.columns.values() if column.name not in taken]
    numbers = [column for column in free if column.kind == "number"]
    events, times = conversions.event_names(free), conversions.partly_filled_times(free)
    likely = [column.name for column in numbers if not why_no_outcome(column)]
    likely += filter(is_outcome, times)
    if not (numbers or events or times):
        raise Invalid(
            f"no column is left that holds numbers, or true and false; the table has {listed(order)}."
            " If a text means success, name it like --metric status=paid"
        )
    if events or not 0 < len(likely) <= MAX_GUESSED:
        names = [*events, *dict.fromkeys([*likely, *times])] or [column.name for column in numbers]
        cause = "Rows name events, and any of them can be a conversion. " if events else ""
        return Guess([ask(Question(cause + WHICH, names, "--metric NAME"))], answered=True)

    passed_over = defaultdict[str, list[str]](list)
    for column in free:
        if column.name not in likely and (reason := why_no_outcome(column)):
            passed_over[reason].append(column.name)
    notes = [not_taken(reason, names) for reason, names in passed_over.items()]
    # Tables tend to run in the order of time: who a unit was, what it got, and what it did.
    before = order[: order.index(variant)] if variant else []
    if not any(name not in before and is_outcome(name) for name in likely):
        return Guess(likely, notes=notes)
    doubtful = [name for name in likely if name in before and not is_outcome(name)]
    likely = [name for name in likely if name not in doubtful]
    return Guess(likely, doubtful, any(map(vocabulary.EARLIER.any_of, before)), notes)


def not_taken(reason: str, names: Sequence[str]) -> str:
    return f"Not taken as metrics, since {reason}: {listed(names)}."


def seems_an_outcome(column: ColumnProfile) -> bool:
    return column.kind == "number" and is_outcome(column.name) and not why_no_outcome(column)


def why_no_outcome(column: ColumnProfile) -> str | None:
    """Give the reason not to guess that the column is a metric, worded for a list of such columns."""
    name = column.name
    if column.kind != "number":
        return "they hold text" if column.kind == "text" else None
    if not column.varies:
        return "they never vary"
    if vocabulary.EARLIER.any_of(name):
        return "their names suggest facts from before the test"
    traits = (vocabulary.DESCRIPTIVE, vocabulary.MOMENT, vocabulary.VARIANT)
    describes = any(kind.any_of(name) for kind in traits) or (is_group(name) and len(words(name)) == 1)
    if is_id(name) or (describes and not is_outcome(name)) or words(name)[-1:] in (["at"], ["date"]):
        return "their names suggest ids, times or traits"
    return None


def confirm(guessed: Guess, rows: pl.DataFrame, variant: str, ask: Ask) -> Guess:
    """Check a guess against the rows, and ask wherever a wrong one could change the result."""
    if guessed.answered:
        return guessed
    doubtful, names = guessed.doubtful, [*guessed.doubtful, *guessed.likely]
    if not names:
        raise Invalid(" ".join(["No column is left to be a metric; name one with --metric.", *guessed.notes]))
    causes = {name: cause for name in names if (cause := constant_in_an_arm(rows, variant, name))}
    if causes:
        cause = (
            f"{'; '.join(causes.values())}. What only some arms can have, such as opening the treatment's"
            " email, is no metric; if every arm could have it, name it with --metric."
        )
        if not (others := [name for name in names if name not in causes]):
            raise Invalid(f"{cause} No other column looks like an outcome")
        return Guess([ask(Question(f"{cause} {WHICH}", others, "--metric COLUMN"))], answered=True)
    if not doubtful:
        return guessed
    if guessed.after_earlier_facts and all(_is_balanced(rows, variant, name) for name in doubtful):
        reason = "they stand among facts from before the test, and are alike in every arm"
        return Guess(guessed.likely, notes=[*guessed.notes, not_taken(reason, doubtful)])
    cause = (
        f"What stands before the variant may be an outcome or date from before the test: {listed(doubtful)}."
    )
    return Guess([ask(Question(f"{cause} {WHICH}", names, "--metric COLUMN"))], answered=True)


def constant_in_an_arm(rows: pl.DataFrame, variant: str, name: str) -> str | None:
    """Describe an arm in which the column never changes, although the other arms have other values."""
    cells = pl.col(name).fill_null(0)
    arms = rows.group_by(pl.col(variant).alias("arm")).agg(
        size=pl.len(), low=cells.min(), high=cells.max(), filled=pl.col(name).count()
    )
    for arm, size, low, _, filled in arms.filter(pl.col("low") == pl.col("high")).sort("arm").rows():
        share = rows.select((cells != low).filter(pl.col(variant) != arm).mean()).item()
        if share * size >= EXPECTED_CHANGES:
            return f"{quoted(name)} is always {f'{low:g}' if filled else 'empty'} in {quoted(arm)}"
    return None


def _is_balanced(rows: pl.DataFrame, variant: str, name: str) -> bool:
    """Return whether no two arms differ in the column by Welch's test, as is usual before a treatment."""
    cells = pl.col(name).fill_null(0)
    arms = rows.group_by(pl.col(variant).alias("arm")).agg(
        mean=cells.mean(), variance=cells.var().fill_null(0) / pl.len()
    )
    return all(
        abs(mean - other_mean) <= BALANCED_Z * math.sqrt(variance + other_variance)
        for (_, mean, variance), (_, other_mean, other_variance) in combinations(arms.rows(), 2)
    )


def set_directions(metrics: list[Fields], choices: Choices, ask: Ask) -> list[str]:
    """Set which way is better for each metric, and return the names of those for which it is a guess."""
    names, said, assumed = [metric["name"] for metric in metrics], dict[str, str](), []
    for direction, texts in ("higher", choices.higher), ("lower", choices.lower):
        for text in texts:
            if said.setdefault(_metric(text, names, f"--{direction}"), direction) != direction:
                raise Invalid(f"give --higher or --lower for {quoted(text)}, not both")
    for metric in metrics:
        name, value = metric["name"], columns_of(metric)[0]
        if metric["type"] == "proportion":  # A conversion that is read from "click_time" is no duration.
            value = " ".join(word for word in words(value) if word != "time")
        bad = vocabulary.BAD.any_of(value)
        is_ambiguous = vocabulary.ABSENCE.any_of(value) or (vocabulary.EITHER_WAY.any_of(value) and not bad)
        is_known = is_outcome(value) or vocabulary.WELCOME.any_of(value)
        if name in said:
            metric["better"] = said[name]
        elif is_ambiguous or (metric["role"] == "primary" and not is_known):
            question = f"Which is better for {quoted(name)}?"
            metric["better"] = ask(
                Question(question, ["higher", "lower"], "--higher COLUMN or --lower COLUMN")
            )
        else:
            metric["better"] = "lower" if bad else "higher"
            assumed.append(name)
    return assumed


def set_missing(
    metrics: list[Fields], empty: dict[str, int], given: Sequence[str], ask: Ask
) -> Iterator[str]:
    """Set what an empty cell means, and yield a note of it. `empty` counts each metric's such units."""
    names, said = [metric["name"] for metric in metrics], dict[str, str]()
    for text in given:
        name, _, meaning = text.rpartition("=")
        if meaning not in MISSING:
            raise Invalid(f"--missing takes zero or skip, or COLUMN=zero, and not {quoted(text)}")
        said[name and _metric(name, names, "--missing")] = meaning
    for metric in (metric for metric in metrics if empty[metric["name"]]):
        name = metric["name"]
        fact = f"{quoted(name)} is empty for {empty[name]:,} units"
        question = Question(f"{fact}. What does that mean?", MISSING, "--missing zero or --missing skip")
        metric["missing"] = said.get(name) or said.get("") or ask(question)
        yield f"{fact}, which {'count as 0' if metric['missing'] == 'zero' else 'are skipped'}."


def _metric(text: str, names: list[str], option: str) -> str:
    if name := nearest(text.strip(), names):
        return name
    raise Invalid(f"{option}: {quoted(text)} is not among the metrics, which are {listed(names)}")
