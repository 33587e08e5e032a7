"""Which column holds the units' ids, and how a unit's several rows become one."""

from collections.abc import Collection

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.standalone import vocabulary
from alphaledger.standalone.choices import NONE, Ask, Choices, Question
from alphaledger.standalone.survey import ColumnProfile, Survey
from alphaledger.standalone.vocabulary import words
from alphaledger.tables.columns import quoted
from alphaledger.tables.files.combining import AGGREGATES

# Fewer values than this are kinds of unit, such as new and returning, unless the file is tiny.
MIN_IDS = 20


def is_id(name: str) -> bool:
    *others, last = words(name) or [""]
    joined = last.endswith("id") and (last[:-2] in vocabulary.PERSON or last[:-2] in vocabulary.EVENT)
    # Words take endings, and "users" or "emails" is a count.
    return joined or (
        not last.endswith("s") and (last in vocabulary.ID or (not others and last in vocabulary.PERSON))
    )


def mentions(kind: vocabulary.Vocabulary, name: str) -> bool:
    """Return whether the name has a word of this kind, even one joined to "id" as in "userid"."""
    return any(word.removesuffix("id") in kind for word in words(name))


def is_group(name: str) -> bool:
    """Return whether the name is that of a group of people, such as a school or a store."""
    return mentions(vocabulary.CLUSTER, name) and not mentions(vocabulary.PERSON, name)


def is_randomized(name: str) -> bool:
    """Return whether ids of this name are of people or groups, rather than the numbers of rows."""
    return mentions(vocabulary.PERSON, name) or is_group(name)


def unit_column(survey: Survey, choices: Choices, taken: Collection[str | None], ask: Ask) -> str | None:
    """Return the column of the units' ids, or None if each row is one unit."""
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
    people = [
        column for column in candidates if is_id(column.name) and mentions(vocabulary.PERSON, column.name)
    ]
    if len(people) == 1 or (people and all(column.unique for column in people)):
        return people[0].name
    # Ids that never repeat give the same result whichever is taken.
    repeating = [column for column in people or candidates if not column.unique]
    if not repeating:
        return candidates[0].name if candidates else None
    own = [c for c in candidates if c.unique and is_id(c.name) and not mentions(vocabulary.EVENT, c.name)]
    if own and not people and not any(is_id(column.name) for column in repeating):
        return own[0].name
    if len(candidates) == 1 and repeating[0].name == first:
        return first
    answers = [column.name for column in people or candidates] + [NONE]
    question = "Which column holds the ids of what was randomized?"
    answer = ask(Question(question, answers, "--unit COLUMN, or --no-unit if each row is one"))
    return None if answer == NONE else answer


def _could_be_ids(column: ColumnProfile, first: bool) -> bool:
    too_few = column.distinct < min(MIN_IDS, column.cells / 4)
    if column.kind in ("time", "empty", "other") or column.binary or too_few:
        return False
    # Ids of stores or schools that repeat are left for the question about clusters.
    if is_group(column.name) and not column.unique:
        return False
    if is_id(column.name):
        return True
    if vocabulary.MOMENT.any_of(column.name):
        return False
    if column.kind == "text":
        return column.values is None and (first or 5 * column.distinct > column.cells)
    known = vocabulary.EITHER_WAY.any_of(column.name) or vocabulary.EARLIER.any_of(column.name)
    numbered = first and column.whole_numbers and column.values is None and 5 * column.distinct > column.cells
    return numbered and not (known or vocabulary.is_outcome(column.name))


def time_column(survey: Survey, outcomes: Collection[str | None], ask: Ask) -> str | None:
    """Return the column that tells which variant a unit saw first. An outcome's time can't tell it."""
    times = [
        name
        for name, column in survey.columns.items()
        if column.kind == "time" or (column.kind == "number" and {"timestamp", "ts"} & set(words(name)))
    ]
    times = [name for name in times if name not in outcomes]
    times = [name for name in times if vocabulary.EXPOSURE.any_of(name)] or times
    if len(times) < 2:
        return times[0] if times else None
    return ask(
        Question("Some units are in two variants. Which column tells the first?", times, "--time COLUMN")
    )


def aggregate(column: ColumnProfile, several: pl.DataFrame, unit: str, ask: Ask) -> str:
    """Return how a unit's values become one. `several` holds the rows of the units that have several."""
    name, cells = column.name, pl.col(column.name).drop_nulls()
    if column.binary:
        return "sum" if vocabulary.TOTAL.any_of(name) and name.lower().endswith("s") else "any"
    if vocabulary.AVERAGE.any_of(name):
        return "mean"
    found = several.group_by(unit).agg(low=cells.min(), high=cells.max(), count=cells.len())
    found = found.filter(pl.col("count") > 1, (pl.col("low") != 0) | (pl.col("high") != 0))
    # An export that joins two tables repeats a unit's total on each of its rows.
    repeated = found["low"].n_unique() >= MIN_IDS and (found["low"] == found["high"]).all()
    if found.is_empty() or (vocabulary.TOTAL.any_of(name) and not repeated):
        return "sum"
    why = "Each row of a unit has the same value" if repeated else "Some units have several values"
    return ask(
        Question(
            f"{why} of {quoted(name)}. How do they become one?", list(AGGREGATES), "--aggregate COLUMN=HOW"
        )
    )
