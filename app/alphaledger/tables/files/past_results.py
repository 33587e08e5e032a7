"""A table of experiments that ran before there was a ledger, as `audit` and an import read it."""

from collections.abc import Callable, Sequence

import polars as pl

from alphaledger.analysis.programme.expected_lift import lift_of
from alphaledger.analysis.programme.outcomes import Primary
from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.tables.columns import Column, quoted

Read = Callable[[Sequence[Column]], pl.DataFrame]
TIMES = "started", "ended"
NO_PERCENT = "write 0.02 for 2%"
CELL_ADVICE = f"leave it empty if there is no result, and {NO_PERCENT}"
ESTIMATES = (
    Column("id", "text"),
    Column("estimate", "number", empty="null", advice=CELL_ADVICE),
    Column("standard_error", "number", empty="null", advice=CELL_ADVICE),
    Column("control_mean", "number", optional=True, empty="null"),
    *(Column(name, "text", optional=True, empty="null") for name in ("metric", "variant", "better")),
)
TIMES_AS_TEXT = tuple(Column(name, "text", optional=True, empty="null") for name in TIMES)
LONGEST_NAME = 200
# Fewer rows than this can't show what is wrong with a whole file.
ENOUGH_TO_JUDGE = 10
WIN_Z = 1.64


def check_ids(ids: pl.Series) -> None:
    """Refuse a repeated id or a row of totals, which would be judged as an experiment of its own."""
    if (repeats := ~ids.is_first_distinct() & ids.is_not_null()).any():
        row = repeats.arg_true()[0]
        raise Invalid(f"id {quoted(ids[row])} is repeated; give each id one row", row=row + 1)
    if ids.tail(1).str.contains(r"(?i)^(grand )?(totals?|sum):?$").any():
        raise Invalid(f"{quoted(ids[-1])} looks like a row of totals; delete it, or rename it", row=len(ids))


def with_times(read: Read, columns: Sequence[Column]) -> pl.DataFrame:
    """Read the columns, with the times as numbers. Only their order matters, so day numbers work too."""
    frame = read([*columns, *TIMES_AS_TEXT])
    if not all(frame[name].str.contains(r"^-?\d+(\.\d+)?$").all() for name in TIMES):
        frame = read([*columns, *(Column(name, "time", optional=True, empty="null") for name in TIMES)])
    return frame.with_columns(pl.col(TIMES).to_physical().cast(pl.Float64))


def past_experiments(read: Read, relative: bool) -> dict[str, tuple[float, list[Primary]]]:
    """Return, for each experiment's id, when it ended (or 0) and its results that give a lift."""
    frame = with_times(read, ESTIMATES).with_columns(pl.col("better").str.to_lowercase())
    _check_rows(frame, relative)
    found: dict[str, tuple[float, list[Primary]]] = {}
    for row in frame.sort("metric", "variant").iter_rows(named=True):
        ended, primaries = found.get(row["id"], (0.0, []))
        found[row["id"]] = max(ended, row["ended"] or row["started"] or 0), primaries
        if row["estimate"] is None:
            continue
        control, lower = row["control_mean"], row["better"] == "lower"
        if relative:
            control = -1 if control and control < 0 else 1
        lift = lift_of(control, row["estimate"], row["standard_error"], -1 if lower else 1)
        if not isinstance(lift, str):
            primaries.append(Primary(row["metric"] or "", row["variant"] or "", lift, lower_is_better=lower))
    _check_whole([primary for _, primaries in found.values() for primary in primaries])
    return found


def _check_rows(frame: pl.DataFrame, relative: bool) -> None:
    names, numbers = pl.col("id", "metric", "variant"), pl.col("estimate", "standard_error", "control_mean")
    check_ids(frame.select(pl.concat_str(names, separator=" / ", ignore_nulls=True)).to_series())
    estimate, error, given = pl.col("estimate"), pl.col("standard_error"), pl.col("estimate").is_not_null()
    as_shares = "say that the scale is relative if they are shares of it (0.02 for 2%)"
    problems = {
        f"a name is longer than {LONGEST_NAME} characters, or holds a control character": pl.any_horizontal(
            (names.str.len_chars() > LONGEST_NAME) | names.str.contains(r"[\x00-\x1f]")
        ),
        f"a number is larger than {LARGEST_VALUE:g}": pl.any_horizontal(numbers.abs() > LARGEST_VALUE),
        '"better" is "higher" or "lower"': ~pl.col("better").is_in(["higher", "lower"]),
        'an estimate needs a "standard_error" above 0': given & (error.is_null() | (error <= 0)),
    }
    if relative:
        problems["a relative estimate is a share of the control's mean, so write -0.02 for -2%"] = (
            estimate < -1
        )
    else:
        lacking = f'estimates need a "control_mean" to give a lift; or {as_shares}'
        problems[lacking] = given & pl.col("control_mean").is_null()
    for problem, found in problems.items():
        if len(rows := frame.select(found).to_series().arg_true()):
            raise Invalid(f"{quoted(frame['id'][rows[0]])}: {problem}", row=rows[0] + 1)


def _check_whole(primaries: list[Primary]) -> None:
    """Refuse a file of only wins, or of percentages. Either would make the prior believe every lucky win."""
    lifts = [primary.lift for primary in primaries if primary.lift]
    if not lifts:
        raise Invalid('no row gives a lift: each needs an "estimate", and a control\'s mean that is not 0')
    if len(lifts) < ENOUGH_TO_JUDGE:
        return
    if (wins := sum(lift.estimate > WIN_Z * lift.error for lift in lifts)) >= 0.9 * len(lifts):
        raise Invalid(
            f"{wins:,} of these {len(lifts):,} results are wins; import every experiment, the flat and the"
            " losing ones too, or the ledger will expect too much"
        )
    if 2 * sum(abs(lift.relative(lift.estimate)) > 1 for lift in lifts) > len(lifts):
        raise Invalid(f"most of these lifts are above 100%; if they are percentages, {NO_PERCENT}")
