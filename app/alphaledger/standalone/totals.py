"""Tables whose rows are totals, such as a row for each arm and day with its users and conversions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl
from scipy.special import chdtrc

from alphaledger.errors import Invalid
from alphaledger.schemas.base import checked
from alphaledger.schemas.data import Summary
from alphaledger.standalone import vocabulary
from alphaledger.standalone.choices import NONE, Ask, Question
from alphaledger.standalone.metrics import Fields, Guess, not_taken
from alphaledger.standalone.survey import MAX_CATEGORIES, ColumnProfile, Survey
from alphaledger.standalone.units import is_id
from alphaledger.standalone.vocabulary import words
from alphaledger.tables.columns import quoted

# Few single users have this many views or clicks.
LARGE_COUNT = 100
MIN_RUNNING_ROWS = 4
OVERDISPERSION_LEVEL = 0.05
COMPARE_ROWS = "--no-unit compares the rows themselves, with ratios like --metric purchases/clicks"


def period_column(survey: Survey) -> ColumnProfile | None:
    """Return the column of days, weeks or months."""
    for column in survey.columns.values():
        dated = column.kind == "time" or vocabulary.PERIOD.all_of(column.name)
        if dated and column.varies and not column.has_time_of_day:
            return column
    return None


def count_columns(survey: Survey, taken: Collection[str | None]) -> list[str]:
    """Return the columns that could count users."""
    return [
        name
        for name, column in survey.columns.items()
        if column.kind == "number" and column.whole_numbers and name not in taken
        if not (is_id(name) or vocabulary.MOMENT.any_of(name) or vocabulary.PAYMENT.any_of(name))
    ]


def sign_of_totals(survey: Survey, variant: str | None) -> str | None:
    """Say why the rows seem to be totals, or return None if they seem to be units."""
    amounts = [column for column in survey.columns.values() if column.numbers and not column.binary]
    for column in amounts:
        *others, last = words(column.name) or [""]
        people = last == "n" or (last.endswith("s") and last in vocabulary.PERSON)
        if people and set(others) <= vocabulary.COUNTING:
            return f"Column {quoted(column.name)} counts units"
    arms = survey.columns[variant].distinct if variant else len(survey.tables)
    if max(column.cells for column in survey.columns.values()) <= arms <= MAX_CATEGORIES:
        return "Each variant has one row"
    counts = {column.name for column in amounts} & set(count_columns(survey, [variant]))
    if counts and (period := period_column(survey)):
        # Where each table is an arm, `distinct` already adds up the arms' periods.
        once_each = (
            1.5 * period.distinct <= period.cells <= arms * period.distinct if variant else period.unique
        )
        if once_each:
            return f"Each variant has one row for each {quoted(period.name)}"
    for column in amounts:
        if vocabulary.TRAFFIC.all_of(column.name) and column.numbers[len(column.numbers) // 2] >= LARGE_COUNT:
            return f"Most rows have {LARGE_COUNT} or more of {quoted(column.name)}"
    return None


def ask_for_users(survey: Survey, sign: str, taken: Collection[str | None], ask: Ask) -> str | None:
    """Return the column that counts each row's users, or None if the rows are to be compared as units."""
    cause = f"{sign}, so this seems to be a table of totals."
    if not (counts := count_columns(survey, taken)):
        raise Invalid(f"{cause} No column has whole numbers that could count its users; {COMPARE_ROWS}")
    text = f"{cause} Which column counts the users who entered the test?"
    answer = ask(Question(text, [*counts, NONE], "--users COLUMN, or --no-unit if each row is one unit"))
    return None if answer == NONE else answer


def without_rates(guess: Guess, survey: Survey) -> Guess:
    """Leave out the guessed columns that hold rates or amounts, such as 5.2%, before they are read."""
    others = [name for name in guess.likely if name not in count_columns(survey, ())]
    if guess.answered or not others:
        return guess
    return replace(guess.without(*others), notes=[*guess.notes, not_taken("they are not counts", others)])


def conversions_among(guess: Guess, named: Sequence[str], rows: pl.DataFrame, users: str) -> Guess:
    """Keep the guessed columns that can count converted users, and refuse a named one that can't."""
    for name in [*named, *guess.likely] if guess.answered else named:
        if reason := _why_no_conversions(rows, users, name):
            raise Invalid(f"{quoted(name)} can't count the users who converted: {reason}; {COMPARE_ROWS}")
    reasons = {name: why for name in guess.likely if (why := _why_no_conversions(rows, users, name))}
    notes = [f"{quoted(name)} is not taken as a metric: {why}." for name, why in reasons.items()]
    return replace(guess.without(*reasons), notes=guess.notes + notes)


def _why_no_conversions(rows: pl.DataFrame, users: str, name: str) -> str | None:
    cells = rows[name]
    if vocabulary.PAYMENT.any_of(name) or vocabulary.MONEY.all_of(name):
        return "the total of an amount doesn't show how users differ"
    if ((cells < 0) | (cells != cells.round())).any():
        return "it is not a count"
    return f"it exceeds {quoted(users)}" if (cells > rows[users]).any() else None


def counted_once(
    rows: pl.DataFrame, variant: str, users: str, period: str | None, how: str | None, ask: Ask
) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows that count each user once, and notes. `how` is the user's --aggregate for them."""
    count, notes = pl.col(users), []
    if rows.select(((count < 0) | (count != count.round())).any()).item():
        raise Invalid(f"--users: {quoted(users)} does not hold counts; {COMPARE_ROWS}")
    adds_up = (2 * count == count.sum().over(variant)) & (pl.len().over(variant) > 2)
    if period:
        adds_up &= ~pl.col(period).cast(pl.String).str.contains(r"\d").fill_null(False)
    if (kept := rows.filter(~adds_up)).height < rows.height:
        notes.append(f"Left out {rows.height - kept.height} rows that add up the others of their arm.")
    if not how and _are_running(kept, variant, users):
        text = f"The counts only ever grow, as running totals do. How do the rows of {quoted(users)} combine?"
        how = ask(Question(text, ["max", "sum"], "--aggregate COLUMN=max if they are, or COLUMN=sum"))
    if how == "max":
        kept = kept.sort(users, maintain_order=True).group_by(variant).last()
        notes.append("The totals are running ones, so only each arm's largest row counts.")
    elif how not in (None, "sum"):
        raise Invalid(
            f"--aggregate: the rows of {quoted(users)} combine by sum, or by max if they are running"
        )
    notes.append(
        f"The {kept.height:,} rows are totals of the users in {quoted(users)}, and each metric is a share of"
        " those. This assumes that no user is counted twice (--users)."
    )
    return kept, notes


def _are_running(rows: pl.DataFrame, variant: str, users: str) -> bool:
    """Return whether the counts only ever grow with the users, as totals since the start do."""
    steps = [pl.col(name).drop_nulls().diff() for name, dtype in rows.schema.items() if dtype.is_float()]
    rising = pl.all_horizontal((step >= 0).all() for step in steps)
    falling = pl.all_horizontal((step <= 0).all() for step in steps)  # The newest row may come first.
    grows = (pl.col(users).max() >= 2 * pl.col(users).min()) & (pl.len() >= MIN_RUNNING_ROWS)
    return bool(rows.group_by(variant).agg(((rising | falling) & grows).alias(users))[users].all())


def _dispersion(rows: pl.DataFrame, variant: str, users: str, name: str, period: str | None) -> float:
    """Return how many times more the arms' difference varies between periods than independent users explain.

    This is Pearson's χ² over its degrees of freedom, as in a quasi-binomial model with terms for the period
    and the arm (McCullagh and Nelder, 1989, section 4.5). It is 1 unless the excess is significant.
    """
    if period is None:
        return 1.0
    n, k = pl.col("n"), pl.col("k")
    cells = rows.select(arm=variant, period=period, n=users, k=name).drop_nulls().filter(n > 0)
    cells = cells.group_by("arm", "period").sum()
    cells = cells.with_columns(rate=k.sum().over("period") / n.sum().over("period"))
    rate = pl.col("rate")
    cells = cells.filter(rate > 0, rate < 1).with_columns(excess=k - n * rate, variance=n * rate * (1 - rate))
    excess, variance = pl.col("excess"), pl.col("variance")
    residual = excess - variance * excess.sum().over("arm") / variance.sum().over("arm")
    statistic = cells.select((residual**2 / variance).sum()).item()
    freedom = cells.height - cells["period"].n_unique() - cells["arm"].n_unique() + 1
    return statistic / freedom if freedom > 0 and chdtrc(freedom, statistic) < OVERDISPERSION_LEVEL else 1.0


def summarize(
    rows: pl.DataFrame, variant: str, users: str, period: str | None, metric: Fields
) -> tuple[list[Summary], str | None]:
    """Add up each arm's rows and set the metric's type. Return the summaries, and a note if one is due."""
    name, note = metric["name"], None
    rows = rows.with_columns(pl.col(name).fill_null(0)) if metric.get("missing") == "zero" else rows
    inflation, metric["type"] = _dispersion(rows, variant, users, name, period), "proportion"
    if inflation > 1:
        metric |= {"type": "mean", "format": "percent"}
        note = (
            f"The arms' difference in {quoted(name)} varies more by {quoted(period)} than independent users"
            f" would explain, so its range is {math.sqrt(inflation):.2f} times as wide."
        )
    counted = pl.col(users).filter(pl.col(name).is_not_null())
    arms = rows.group_by(pl.col(variant).alias("arm")).agg(
        units=pl.col(users).sum(), n=counted.sum(), successes=pl.col(name).sum()
    )
    found = []
    for arm, units, n, successes in arms.rows():
        rate = successes / max(n, 1)
        variance = inflation * rate * (1 - rate) * n / max(n - 1, 1)
        counts = {"variant": arm, "metric": name, "units": int(units), "n": int(n)}
        found.append(checked(Summary, counts | {"mean": rate, "variance": variance}))
    return found, note
