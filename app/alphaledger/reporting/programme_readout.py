"""A ledger's report in plain words, as Markdown."""

from collections.abc import Iterator
from functools import partial

from alphaledger.analysis.levels import plural
from alphaledger.reporting.markdown import bullets, document, section, sentence, table, text
from alphaledger.reporting.programme_table import gain_name
from alphaledger.schemas.formats import UNKNOWN, formatted, lift, ranged
from alphaledger.schemas.programme import ExpectedTotal, Figures, Gain, HoldoutMetric, Report
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.prior import CONFIDENCE

# The report itself has every row.
ROWS, LAUNCHES = 50, 10
EXPECTED = f"Expected ({CONFIDENCE:.0%} range)"


def programme_readout(report: Report) -> str:
    return document(
        f"# Experiments on {text(report.ledger)}",
        text(report.slide.period),
        *([sentence(report.reason)] if report.reason else _slide(report)),
        section("What the launches are worth", *_worth(report)),
        section("Holdouts", *_holdouts(report)),
        section("Harm that was stopped", *_harm(report)),
        section("Overrides", _overrides(report)),
        section("Latest launches", _launches(report)),
        section("The next test", report.next_alpha_reason and text(report.next_alpha_reason)),
    )


def _slide(report: Report) -> Iterator[str]:
    slide = report.slide
    yield table(("", *slide.columns), ([row.label, *row.cells] for row in slide.rows))
    yield bullets([*_summary(report), *map(text, slide.notes)])


def _summary(figures: Figures) -> Iterator[str]:
    tests, traffic, days = figures.tests, figures.traffic, figures.days_to_decision
    yield (
        f"**{plural(tests.run, 'test')} ran, and {tests.won:,} won.** {tests.lost:,} lost,"
        f" {tests.inconclusive:,} ended inconclusive and {tests.invalid:,} invalid."
    )
    if traffic.share_saved is not None:
        yield (
            f"**Traffic saved:** {traffic.saved:,} units, {traffic.share_saved:.0%} of what was planned."
            f" Of {plural(traffic.experiments, 'experiment')} with a plan,"
            f" {traffic.stopped_early:,} stopped early."
        )
    if days.median is not None:
        yield f"**Days to a decision:** {days.median:.1f} for half, {days.nine_in_ten:.1f} for nine in ten."


def _expected(total: ExpectedTotal | None) -> str:
    return ranged(total.relative, total.interval) if total else UNKNOWN


def _worth(report: Report) -> Iterator[str]:
    if report.gains:
        header = "Metric", "Launches", "Observed", EXPECTED, "Expected, in its own units"
        yield table(header, map(_gain, report.gains[:ROWS]))
        yield _more(len(report.gains), "metric")
        imported = f", {report.imported:,} of them imported" if report.imported else ""
        source = f"{plural(report.learned_from, 'experiment')}{imported}"
        yield (
            "Winners are partly picked for their luck, so plan with the expected figures. They come from"
            f" {source}{', and lean on a cautious default' if report.learned_from < MIN_EXPERIMENTS else ''}."
            " Lifts are compounded over the launches that had the metric as a primary."
        )
    yield bullets(
        text(f"{gain.metric}: {gain.expected.reason}")
        for gain in report.gains[:ROWS]
        if gain.expected and gain.expected.reason
    )
    yield bullets(
        sentence(f'left out of "{gain.metric}": {gain.left_out:,}, as {gain.reason}')
        for gain in report.gains[:ROWS]
        if gain.left_out
    )


def _gain(gain: Gain) -> list[str]:
    total, shown = gain.expected, partial(formatted, format=gain.format, difference=True)
    return [
        gain_name(gain),
        f"{gain.launches + gain.left_out:,}",
        lift(gain.observed.relative) if gain.observed else UNKNOWN,
        _expected(total),
        ranged(total.absolute, total.absolute_interval, shown) if total and gain.format else UNKNOWN,
    ]


def _holdouts(report: Report) -> Iterator[str]:
    yield table(
        ("Holdout", "Metric", "Launches", "Observed", EXPECTED, "Measured", "Together"),
        (
            [holdout.experiment + (" (running)" if holdout.status == "running" else ""), *_cells(metric)]
            for holdout in report.holdouts
            for metric in holdout.metrics
        ),
    )
    yield bullets(
        text(f"{holdout.experiment} also names {', '.join(holdout.not_shipped)}, not shipped on this ledger.")
        for holdout in report.holdouts
        if holdout.not_shipped
    )


def _cells(metric: HoldoutMetric) -> list[str]:
    agreement = "they agree" if metric.agrees else "they differ by more than noise"
    return [
        metric.metric,
        f"{metric.launches:,}",
        lift(metric.observed.relative) if metric.observed else UNKNOWN,
        _expected(metric.expected),
        ranged(metric.measured.estimate, metric.measured.interval) if metric.measured else UNKNOWN,
        metric.reason or agreement,
    ]


def _harm(report: Report) -> Iterator[str]:
    harm = report.harm
    if harm.experiments:
        yield f"{plural(harm.experiments, 'experiment')} proved a treatment worse, and it did not ship."
    yield table(
        ("Metric", "Role", "Treatments", "Median observed lift"),
        (
            [each.metric, each.role, f"{each.treatments:,}", each.reason or lift(each.median or 0)]
            for each in harm.metrics[:ROWS]
        ),
    )
    yield _more(len(harm.metrics), "metric")


def _overrides(report: Report) -> str:
    return table(
        ("Experiment", "Decision", "Override"),
        ([each.experiment, each.decision, said] for each in report.overridden for said in each.overrides),
    )


def _launches(report: Report) -> str:
    return table(
        ("Date (UTC)", "Experiment", "Variant", "Metric", "Observed", "Expected"),
        (
            [
                f"{each.finalized_at:%Y-%m-%d}",
                each.experiment,
                each.variant,
                each.metric,
                *(UNKNOWN if share is None else lift(share) for share in (each.observed, each.expected)),
            ]
            for each in report.launches[:LAUNCHES]
        ),
    )


def _more(count: int, noun: str) -> str:
    return f"The report has {plural(count - ROWS, f'more {noun}')}." if count > ROWS else ""
