"""Which column holds the units' ids, and how a unit's several rows become one."""

from collections.abc import Collection

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.standalone import words as usual
from alphaledger.standalone.choices import Ask, Choices, Question
from alphaledger.standalone.survey import Profile, Survey
from alphaledger.standalone.words import words
from alphaledger.tables.columns import quoted
from alphaledger.tables.combining import AGGREGATES

NONE = "(none)"
# Fewer values than this are kinds of unit, such as new and returning, unless the file is tiny.
LEAST_IDS = 20


def is_id(name: str) -> bool:
    *others, last = words(name) or [""]
    joined = last.endswith("id") and (last[:-2] in usual.PERSON or last[:-2] in usual.EVENT)
    # Words take endings, and "users" or "emails" is a count.
    return joined or (not last.endswith("s") and (last in usual.ID or (not others and last in usual.PERSON)))


def _names(kind: usual.Vocabulary, name: str) -> bool:
    return any(word.removesuffix("id") in kind for word in words(name))


def unit_column(survey: Survey, choices: Choices, taken: Collection[str | None], ask: Ask) -> str | None:
    if choices.unit and choices.no_unit:
        raise Invalid("give --unit or --no-unit, not both")
    if choices.unit or choices.no_unit:
        return survey.column(choices.unit, "--unit") if choices.unit else None
    first = next(iter(survey.columns))
    candidates = [
        column
        for name, column in survey.columns.items()
        if name not in taken and _could_be_ids(column, name == first)
    ]
    people = [column for column in candidates if is_id(column.name) and _names(usual.PERSON, column.name)]
    if len(people) == 1 or (people and all(column.unique for column in people)):
        return people[0].name
    # Ids that never repeat give the same result whichever is taken.
    repeating = [column for column in people or candidates if not column.unique]
    if not repeating:
        return candidates[0].name if candidates else None
    own = [c for c in candidates if c.unique and is_id(c.name) and not _names(usual.EVENT, c.name)]
    if own and not people and not any(is_id(column.name) for column in repeating):
        return own[0].name
    if len(candidates) == 1 and repeating[0].name == first:
        return first
    answers = [column.name for column in people or candidates] + [NONE]
    question = "Which column holds the ids of what was randomized?"
    answer = ask(Question(question, answers, "--unit COLUMN, or --no-unit if each row is one"))
    return None if answer == NONE else answer


def _could_be_ids(column: Profile, first: bool) -> bool:
    if (
        column.kind in ("time", "empty")
        or column.binary
        or column.distinct < min(LEAST_IDS, column.cells / 4)
    ):
        return False
    if is_id(column.name):
        return True
    if column.kind == "text":
        return column.values is None and (first or 5 * column.distinct > column.cells)
    known = (usual.TOTAL, usual.AVERAGE, usual.GOOD, usual.BAD, usual.EITHER_WAY, usual.EARLIER, usual.MOMENT)
    numbered = first and column.whole_numbers and column.values is None and 5 * column.distinct > column.cells
    return numbered and not any(kind.any_of(column.name) for kind in known)


def refuse_totals(survey: Survey) -> None:
    """In a table of daily totals, an arm with more traffic would pass for a better one."""
    for name, column in survey.columns.items():
        *others, last = words(name) or [""]
        counts = last == "n" or (last.endswith("s") and last in usual.PERSON)
        if counts and column.kind == "number" and not column.binary and set(others) <= usual.COUNTING:
            raise Invalid(
                f"column {quoted(name)} counts units, as in a table of totals; give a row for each unit."
                " If each row is one, name the metrics with --metric"
            )


def time_column(survey: Survey, ask: Ask) -> str | None:
    """The one that tells which variant a unit saw first."""
    times = [
        name
        for name, column in survey.columns.items()
        if column.kind == "time" or (column.kind == "number" and {"timestamp", "ts"} & set(words(name)))
    ]
    times = [name for name in times if usual.EXPOSURE.any_of(name)] or times
    if len(times) < 2:
        return times[0] if times else None
    return ask(
        Question("Some units are in two variants. Which column tells the first?", times, "--time COLUMN")
    )


def aggregate(column: Profile, several: pl.DataFrame, unit: str, ask: Ask) -> str:
    """`several` are the rows of the units that have more than one."""
    name, cells = column.name, pl.col(column.name).drop_nulls()
    if column.binary:
        return "sum" if usual.TOTAL.any_of(name) and name.lower().endswith("s") else "any"
    if usual.AVERAGE.any_of(name):
        return "mean"
    found = several.group_by(unit).agg(low=cells.min(), high=cells.max(), count=cells.len())
    found = found.filter(pl.col("count") > 1, (pl.col("low") != 0) | (pl.col("high") != 0))
    # An export that joins two tables repeats a unit's total on each of its rows.
    repeated = found["low"].n_unique() >= LEAST_IDS and (found["low"] == found["high"]).all()
    if found.is_empty() or (usual.TOTAL.any_of(name) and not repeated):
        return "sum"
    why = "Each row of a unit has the same value" if repeated else "Some units have several values"
    return ask(
        Question(
            f"{why} of {quoted(name)}. How do they become one?", list(AGGREGATES), "--aggregate COLUMN=HOW"
        )
    )
