"""Files of orders, which have no row for the visitors who bought nothing."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from alphaledger.errors import Invalid
from alphaledger.schemas.data import Summary
from alphaledger.standalone import vocabulary
from alphaledger.standalone.arms import number_per_variant
from alphaledger.standalone.choices import Ask, Question
from alphaledger.standalone.metrics import Fields, Guess, not_taken, why_no_outcome
from alphaledger.standalone.survey import ColumnProfile, Survey
from alphaledger.standalone.units import is_group, is_id, mentions
from alphaledger.standalone.vocabulary import words
from alphaledger.tables.cells import TRUTHS
from alphaledger.tables.columns import quoted

ALL, BOUGHT = "all", "bought"
# A list of orders may hold a few free orders and some refunds.
MAX_FREE, MAX_REFUNDS = 0.05, 0.2


def ask_for_visitors(survey: Survey, unit: str | None, ask: Ask) -> str | None:
    """Ask for each arm's visitors if the file seems to hold only buyers."""
    if not (sign := _sign_of_orders(survey, unit)):
        return None
    text = (
        f"{sign}, so the file seems to hold only buyers. Comparing only buyers misses any change in how many"
        " buy. How many visitors did each arm have, buyers included?"
    )
    option = f"--visitors NAME=10000,NAME=10100, or --visitors {ALL} if every unit of the test has a row"
    return ask(Question(text, [], option))


def _sign_of_orders(survey: Survey, unit: str | None) -> str | None:
    """Say why only buyers seem to have a row, or return None if the others seem to have one too."""
    columns = [column for column in survey.columns.values() if not vocabulary.EARLIER.any_of(column.name)]
    marks = [column for column in columns if column.binary and vocabulary.BUYING.any_of(column.name)]
    marks_others = any(column.varies or column.has_empty for column in marks)
    amount = next((column for column in columns if column.numbers and _is_amount(column)), None)
    always_paid = amount is not None and _is_paid(amount)
    for column in columns if always_paid or not marks_others else []:
        if is_id(column.name) and mentions(vocabulary.ORDER, column.name) and not column.has_empty:
            return f"Every row has a value of {quoted(column.name)}"
    if marks_others or (unit and is_group(unit)) or _is_panel(survey):
        return None
    for column in marks:
        if all(TRUTHS.get(value.lower(), value) == "1" for value in column.values or ()):
            return f"{quoted(column.name)} is true in every row"
    return f"{quoted(amount.name)} is hardly ever 0 or empty" if amount and always_paid else None


def _is_amount(column: ColumnProfile) -> bool:
    """Return whether the name says what was paid. "Total" says so alone, but not in "total_clicks"."""
    name = column.name
    paid = vocabulary.PAYMENT.any_of(name) or set(words(name)) <= {"total", "amount", "price"}
    paid &= not vocabulary.DURATION.any_of(name)
    paid |= vocabulary.ORDER.any_of(name) and vocabulary.MONEY.any_of(name)
    return paid and not column.binary


def _is_paid(column: ColumnProfile) -> bool:
    sample = column.numbers
    refunds = sum(value < 0 for value in sample)
    return sample.count(0) <= MAX_FREE * len(sample) and refunds <= MAX_REFUNDS * len(sample)


def _is_panel(survey: Survey) -> bool:
    """Return whether there is about one row for each store and period, in which sales are never 0."""
    groups = [column for column in survey.columns.values() if is_group(column.name)]
    periods = [column for column in survey.columns.values() if vocabulary.PERIOD.any_of(column.name)]
    return any(
        0.9 * group.distinct * period.distinct <= group.cells <= group.distinct * period.distinct
        for group in groups
        for period in periods
    )


def guess_per_visitor(survey: Survey, taken: Collection[str | None], bought: list[str]) -> Guess:
    """Take the share of buyers as a metric, and each column in which the other visitors would have 0."""
    free = [column for column in survey.columns.values() if column.name not in taken]
    numbers = [column for column in free if column.kind == "number" and not why_no_outcome(column)]
    likely = [column.name for column in numbers if _is_zero_without_an_order(column)]
    others = [column.name for column in numbers if column.name not in likely]
    return Guess([*bought, *likely], notes=[not_taken("only buyers have them", others)] if others else [])


def _is_zero_without_an_order(column: ColumnProfile) -> bool:
    """Return whether a visitor who bought nothing has 0 of it, as of revenue but not of a rating."""
    summed = vocabulary.TOTAL.any_of(column.name) or vocabulary.MONEY.any_of(column.name)
    return summed and not column.binary and not vocabulary.AVERAGE.any_of(column.name)


def non_buyers(visitors: str, variants: Sequence[str], buyers: Mapping[str, int]) -> dict[str, int]:
    """Return how many of each arm's visitors have no row."""
    absent = {}
    for name, count in zip(variants, number_per_variant(visitors, variants, "--visitors"), strict=True):
        if not (count.is_integer() and buyers.get(name, 0) <= count < 1e12):
            raise Invalid(
                f"--visitors: {quoted(name)} has {buyers.get(name, 0):,} buyers in the file, so it can't have"
                f" {count:g} visitors; give whole numbers without separators, buyers included"
            )
        absent[name] = int(count) - buyers.get(name, 0)
    return absent


def zero_summaries(metrics: Sequence[Fields], absent: Mapping[str, int]) -> Iterator[Summary]:
    """Yield the summaries of the visitors without a row, all of whose values are 0."""
    for metric in metrics:
        size = 2 if metric["type"] == "ratio" else 1
        for variant, count in absent.items():
            zeros = [0.0] * size
            yield Summary(
                variant=variant, metric=metric["name"], n=count, means=zeros, covariance=[zeros] * size
            )
