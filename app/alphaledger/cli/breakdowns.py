"""Commands that break results down: by segment, beside other experiments, and between treatments."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from alphaledger.cli.output import ExperimentId, Json, Texts, Url, emit
from alphaledger.client import Client
from alphaledger.client.text import printable, shown, table
from alphaledger.schemas.breakdowns import Interactions, PairResult, SegmentColumn, Segments
from alphaledger.schemas.experiment import Result
from alphaledger.schemas.formats import lift, span
from alphaledger.schemas.metrics.metric import Metric

Metrics = Annotated[Texts, typer.Option(help="Only this metric.")]
Variants = Annotated[Texts, typer.Option(help="Only this treatment.")]
FIGURES = "difference", "likely range", "lift", "finding"


def segments(
    id: ExperimentId,
    by: Annotated[Texts, typer.Option(help="Only this column, `week` or `days_since_exposure`.")] = None,
    metric: Metrics = None,
    variant: Variants = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Show the effect in each segment and week, and whether they really differ."""
    with Client(url) as client:
        found = client.segments(id, by=by or [], metric=metric or [], variant=variant or [])
        metrics = client.experiment(id).metrics
    nothing = (
        f"There are no results by segment yet. Add a column with: alphaledger amend {id} --add-segment COLUMN"
    )
    emit(found, as_json, lambda: "\n\n".join(_sections(found, metrics)) if found.items else nothing)


def _sections(found: Segments, metrics: list[Metric]) -> Iterator[str]:
    differs = {(each.by, each.metric, each.variant): each.differs for each in found.differences}
    for column in found.columns:
        groups = defaultdict(list)
        for result in sorted(found.items, key=lambda result: result.role != "primary"):
            if result.by == column.by:
                groups[result.metric, result.variant].append(result)
        for (metric, variant), group in groups.items():
            verdict = {
                True: "the effect really differs between them",
                False: "no difference between them is proven",
                None: "too few can be compared yet",
            }[differs.get((column.by, metric, variant))]
            rows = [(r.value or "(empty)", r.control_units + r.units, *_figures(r, metrics)) for r in group]
            title = printable(f'"{metric}" in "{variant}", by {column.by}: {verdict}.')
            yield "\n".join([title, table(rows, (column.by, "units", *FIGURES)), *_remarks(column)])
    yield "Segments explain a result. They never open the gate."


def _remarks(column: SegmentColumn) -> Iterator[str]:
    if column.since:
        yield f"It counts from {shown(column.since)} UTC, and covers {column.units:,} units."
    if column.mismatched:
        yield printable(
            f"Not judged, as their split does not follow the weights: {', '.join(column.mismatched)}."
        )


def interactions(id: ExperimentId, url: Url = None, as_json: Json = False) -> None:
    """Show whether the effect depends on other experiments that ran on the same users."""
    with Client(url) as client:
        found, metrics = client.interactions(id), client.experiment(id).metrics
    emit(found, as_json, lambda: _interacting(found, {metric.name: metric for metric in metrics}))


def _interacting(found: Interactions, metrics: dict[str, Metric]) -> str:
    if not found.checked:
        return "Not checked. On the events feed, that happens when a pass is in sight, and at each `refresh`."
    rows = [
        (
            *(
                each.metric,
                each.variant,
                f"{each.experiment}: {each.other_variant}",
                each.units,
                each.effect_of,
            ),
            *(group.shown(metrics[each.metric]) for group in (each.alone, each.together)),
            "they undo each other" if each.undoes else "stronger together" if each.differs else "not proven",
        )
        for each in found.items
    ]
    titles = "metric", "treatment", "beside", "units", "effect of", "alone", "together", "finding"
    return table(rows, titles) if rows else "No other experiment has enough of the same units."


def compare(
    id: ExperimentId,
    variant: Variants = None,
    against: Annotated[Texts, typer.Option(help="Only against this treatment.")] = None,
    metric: Metrics = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Compare the treatments with each other. `status` compares each with the control."""
    with Client(url) as client:
        found = client.comparisons(id, variant=variant or [], against=against or [], metric=metric or [])
        metrics = client.experiment(id).metrics
    emit(found, as_json, lambda: _compared(found, metrics))


def _compared(found: list[PairResult], metrics: list[Metric]) -> str:
    if not found:
        return "There is nothing to compare: that takes two treatments besides the control."
    rows = [(each.metric, each.variant, each.against, *_figures(each, metrics)) for each in found]
    closing = "These comparisons help to choose. Only a treatment's gate says whether it may ship."
    return f"{table(rows, ('metric', 'treatment', 'against', *FIGURES))}\n\n{closing}"


def _figures(result: Result, metrics: list[Metric]) -> tuple[object, ...]:
    change = next(metric for metric in metrics if metric.name == result.metric).format_change
    finding = "not proven" if result.interval else result.reason
    return (
        None if result.estimate is None else change(result.estimate),
        span(result.interval, change) or None,
        result.relative and lift(result.relative.estimate),
        finding if result.verdict == "undecided" else result.verdict,
    )
