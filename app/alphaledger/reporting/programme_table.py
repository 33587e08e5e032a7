"""A ledger's report as one table for a slide, and as a spreadsheet. Both have the same rows and figures."""

from collections.abc import Iterator

from alphaledger.analysis.levels import plural
from alphaledger.schemas.formats import UNKNOWN, lift, span
from alphaledger.schemas.programme import Figures, Gain, Report, Slide, SlideRow

# The metrics with the most launches get a column each, and the others share one.
METRIC_COLUMNS = 3
COUNTS = "Tests", "Wins", "Wins shipped", "Shipped without a win", "Harm stopped"
NOTHING = "–"


def _groups(report: Report) -> Iterator[tuple[SlideRow, Figures]]:
    yield SlideRow(label="All"), report
    if any(each.team for each in report.teams):
        yield from ((SlideRow(label=each.team or "No team", team=each.team), each) for each in report.teams)
    if len(report.quarters) > 1:
        yield from ((SlideRow(label=each.quarter, quarter=each.quarter), each) for each in report.quarters)


def _counts(figures: Figures) -> list[int]:
    tests = figures.tests
    unproven = tests.shipped_without_a_win
    return [tests.run, tests.won, tests.shipped - unproven, unproven, figures.harm.experiments]


def gain_name(gain: Gain) -> str:
    return f"{gain.metric} (lower is better)" if gain.better == "lower" else gain.metric


def _gains(figures: Figures) -> dict[str, Gain]:
    return {gain_name(gain): gain for gain in figures.gains}


def _worth(gain: Gain) -> str:
    unknown = f"{gain.left_out:,} launch{'' if gain.left_out == 1 else 'es'} of unknown size"
    if gain.expected is None:
        return unknown
    return lift(gain.expected.relative) + (f", and {unknown}" if gain.left_out else "")


def slide(report: Report) -> Slide:
    names = list(_gains(report))
    leading, others = names[:METRIC_COLUMNS], names[METRIC_COLUMNS:]
    rows = []
    for row, figures in _groups(report):
        gains, days = _gains(figures), figures.days_to_decision.median
        row.cells = [f"{count:,}" for count in _counts(figures)]
        row.cells.append(UNKNOWN if days is None else f"{days:.1f}")
        row.cells += [_worth(gains[name]) if name in gains else NOTHING for name in leading]
        if others:
            rest = (f"{name}: {_worth(gain)}" for name, gain in gains.items() if name not in leading)
            row.cells.append("; ".join(rest) or NOTHING)
        rows.append(row)
    columns = [*COUNTS, "Median days", *(f"Expected gain: {name}" for name in leading)]
    return Slide(
        period=_period(report),
        columns=[*columns, "Other gains"] if others else columns,
        rows=rows,
        notes=list(_notes(report)),
    )


def _period(report: Report) -> str:
    start = f" from {report.start:%Y-%m-%d}" if report.start else ""
    end = f" up to {report.to:%Y-%m-%d}" if report.to else " so far"
    zone = " (UTC)" if report.start or report.to else ""
    teams = f", by {', '.join(report.team)}" if report.team else ""
    return f"Finalized{start}{end}{zone}{teams}."


def _notes(report: Report) -> Iterator[str]:
    """Say how far the figures can be trusted, and why any of them differ from each other or the ledger's."""
    tests, false_wins = report.tests, report.false_wins
    if false_wins.expected is not None:
        average = f"{max(false_wins.expected, 0.01):,.{2 if false_wins.expected < 10 else 0}f}"
        bound = "there are too few wins yet for a firm limit"
        if (false_wins.at_most or 0) < tests.won:
            bound = f"with 95% confidence at most {false_wins.at_most:,} of the {tests.won:,} wins are false"
        yield f"Luck alone would give these tests up to {average} wins on average; {bound}."
    if report.gains:
        yield "Expected gains have the winners' luck taken out. They compound, so rows don't add up exactly."
    leading = report.gains[:METRIC_COLUMNS]
    if ranges := [f"{span(gain.expected.interval)} on {gain.metric}" for gain in leading if gain.expected]:
        yield f"In total, they are likely {'; '.join(ranges)}."
    if tests.shipped_again:
        yield f"{plural(tests.shipped_again, 'rerun')} shipped a change again, which is no further launch."
    if tests.shipped_external:
        yield f"No gain includes the {plural(tests.shipped_external, 'external experiment')} that shipped."
    if tests.holdouts:
        yield (
            f"The ledger also counts {plural(tests.holdouts, 'holdout')}, with"
            f" {plural(tests.holdouts_won, 'win')}. A holdout measures launches again, so it is in no row."
        )
    if tests.rollouts:
        yield f"{plural(tests.rollouts, 'safe rollout')} ran as well, counted only in harm stopped and days."
    if report.harm.shipped_anyway:
        yield f"{report.harm.shipped_anyway:,} shipped in spite of proven harm."
    if report.overridden:
        yield f"An admin overrode a safeguard in {plural(len(report.overridden), 'experiment')}."


def spreadsheet(report: Report) -> Iterator[list[object]]:
    """Give the slide's rows as numbers, under a header. Every metric has columns; a lift of 0.02 is 2%."""
    names = list(_gains(report))
    parts = "launches", "observed lift", "expected lift", "expected lift, low", "expected lift, high"
    yield ["Group", *COUNTS, "Median days", *(f"{name}: {part}" for name in names for part in parts)]
    for row, figures in _groups(report):
        cells: list[object] = [row.label, *_counts(figures), figures.days_to_decision.median]
        for gain in map(_gains(figures).get, names):
            lifts: list[float | None] = [None] * 4
            if gain and gain.observed and gain.expected:
                lifts = [gain.observed.relative, gain.expected.relative, *gain.expected.interval]
            cells += [gain.launches + gain.left_out if gain else 0, *lifts]
        yield cells
