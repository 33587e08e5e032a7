"""Which columns are outcomes, which way is better, and what an empty cell means."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from alphaledger.errors import Invalid
from alphaledger.standalone import words as usual
from alphaledger.standalone.choices import Ask, Choices, Question
from alphaledger.standalone.survey import Profile, Survey
from alphaledger.standalone.units import is_id
from alphaledger.tables.columns import listed, nearest, quoted

Fields = dict[str, Any]
"""A metric as a design states it."""
# Each takes a share of the level, so more would leave little for the one that matters.
MOST_GUESSED = 8
MISSING = ("zero", "skip")


def named(survey: Survey, texts: Sequence[str], option: str, role: str) -> Iterator[Fields]:
    """Each text is a column, or two with a slash between them for a ratio."""
    for text in texts:
        sides = [text] if nearest(text, list(survey.columns)) else text.split("/", 1)
        value, *below = (survey.column(side, option) for side in sides)
        if below:
            ratio = {"type": "ratio", "column": value, "denominator": below[0]}
            yield {"name": f"{value}/{below[0]}", **ratio, "role": role}
        else:
            yield _of(survey.columns[value], role)


def _of(column: Profile, role: str) -> Fields:
    return {"name": column.name, "type": "proportion" if column.binary else "mean", "role": role}


def columns_of(metric: Fields) -> list[str]:
    return [metric["column"], metric["denominator"]] if metric["type"] == "ratio" else [metric["name"]]


def guessed(
    survey: Survey, variant: str | None, taken: Collection[str | None], ask: Ask
) -> tuple[list[Fields], list[str]]:
    """The likely outcomes, and a note for each reason to pass over other columns of numbers."""
    order, passed = list(survey.columns), defaultdict[str, list[str]](list)
    numbers = [c for c in survey.columns.values() if c.kind == "number" and c.name not in taken]
    passed["they hold text"] = [
        c.name for c in survey.columns.values() if c.kind == "text" and c.name not in taken
    ]
    for column in numbers:
        if reason := _no_outcome(column):
            passed[reason].append(column.name)
    likely = [column for column in numbers if not _no_outcome(column)]
    # Tables tend to run in the order of time: who a unit was, what it got, and what it did.
    before = order[: order.index(variant)] if variant else []
    if any(column.name not in before and _is_outcome(column.name) for column in likely):
        earlier = [column for column in likely if column.name in before and not _is_outcome(column.name)]
        passed["they stand before the variant, as facts from before the test do"] += [c.name for c in earlier]
        likely = [column for column in likely if column not in earlier]
    if not numbers:
        raise Invalid(
            f"no column is left that holds numbers, or true and false; the table has {listed(order)}"
        )
    if not 0 < len(likely) <= MOST_GUESSED:
        names = [column.name for column in likely or numbers]
        chosen = ask(Question("Which column is the metric that decides?", names, "--metric COLUMN"))
        return [_of(survey.columns[chosen], "primary")], []
    notes = [f"Not taken as metrics, since {why}: {listed(names)}." for why, names in passed.items() if names]
    return [_of(column, "primary") for column in likely], notes


def _is_outcome(name: str) -> bool:
    return any(kind.any_of(name) for kind in (usual.GOOD, usual.BAD, usual.TOTAL, usual.AVERAGE))


def _no_outcome(column: Profile) -> str | None:
    name = column.name
    if not column.varies:
        return "they never vary"
    if usual.EARLIER.any_of(name):
        return "their names suggest facts from before the test"
    describes = usual.DESCRIPTIVE.any_of(name) or usual.MOMENT.any_of(name) or usual.VARIANT.any_of(name)
    if is_id(name) or (describes and not _is_outcome(name)) or usual.words(name)[-1:] in (["at"], ["date"]):
        return "their names suggest ids, times or traits"
    return None


def set_directions(metrics: list[Fields], choices: Choices, ask: Ask) -> list[str]:
    """Returns the names of those whose direction is a guess."""
    names, said, assumed = [metric["name"] for metric in metrics], dict[str, str](), []
    for direction, texts in ("higher", choices.higher), ("lower", choices.lower):
        for text in texts:
            if said.setdefault(_metric(text, names, f"--{direction}"), direction) != direction:
                raise Invalid(f"give --higher or --lower for {quoted(text)}, not both")
    for metric in metrics:
        name, value = metric["name"], columns_of(metric)[0]
        bad = usual.BAD.any_of(value)
        if name in said:
            metric["better"] = said[name]
        elif usual.ABSENCE.any_of(value) or (usual.EITHER_WAY.any_of(value) and not bad):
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
    """`empty` counts each metric's units without a value. Yields a note for each that has any."""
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
