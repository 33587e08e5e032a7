"""The readout and its charts as one HTML page, which loads nothing and runs no script."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from markdown_it import MarkdownIt

from alphaledger.reporting.readout import SEGMENT_ROWS
from alphaledger.schemas.experiment import Experiment, Result
from alphaledger.schemas.formats import ranged
from alphaledger.standalone.result import Analysis

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LIFT_LEGEND = (
    "The dot is the observed lift over the control, and the bar is its range. A bar that crosses the line"
    " at 0 leaves open which is better."
)


def page(analysis: Analysis) -> str:
    view = analysis.view
    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(analysis.markdown())
    body = body.replace("<table>", '<div class="wide" tabindex="0"><table>').replace(
        "</table>", "</table></div>"
    )
    # Charts follow the first section, which is the decision. A user's "<h2>" has been escaped.
    top, decision, rest = body.split("<h2>", 2)
    charts = "" if view.invalid else "".join(_charts(analysis))
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(view.id)}: {view.decision}</title>\n<style>\n{style}</style>\n<main>\n{top}"
        f'<section class="decision {view.decision}"><h2>{decision}</section>\n'
        f"{charts}<h2>{rest}</main>\n</html>\n"
    )


def _charts(analysis: Analysis) -> Iterator[str]:
    view = analysis.view

    def label(result: Result) -> str:
        return f"{result.metric}, {result.variant}" if len(view.variants) > 2 else result.metric

    yield _lifts("Lift", [(label(result), result) for result in view.results], _LIFT_LEGEND)
    yield f'<h2>Averages</h2><div class="averages">{"".join(_averages(view))}</div>\n'
    for by in view.segments if analysis.segments else []:
        assert analysis.segments
        primaries = {metric.name for metric in view.metrics if metric.role == "primary"}
        items = [item for item in analysis.segments.items if item.by == by and item.metric in primaries]
        items = sorted(items, key=label)[:SEGMENT_ROWS]
        yield _lifts(f"Lift by {by}", [(f"{label(item)}: {item.value or '(empty)'}", item) for item in items])


def _lifts(title: str, results: Sequence[tuple[str, Result]], legend: str = "") -> str:
    """Draw the lifts on one axis. An end that is unbounded runs to the edge."""
    drawn = [(name, result, result.relative) for name, result in results if result.relative]
    if not drawn:
        return ""
    points = [
        0.0,
        *(x for *_, lift in drawn for x in (lift.estimate, *(lift.interval or ())) if x is not None),
    ]
    least, span = min(points), max(points) - min(points) or 1

    def at(value: float | None, edge: float = 0) -> float:
        return edge if value is None else 4 + 92 * (value - least) / span

    rows = []
    for name, result, lift in drawn:
        low, high = lift.interval or (None, None)
        rows.append(
            f'<div class="row {result.verdict}"><span>{escape(name)}</span><svg aria-hidden="true">'
            f'<line class="zero" x1="{at(0):.2f}%" x2="{at(0):.2f}%" y1="0" y2="100%"/>'
            f'<line class="range" x1="{at(low):.2f}%" x2="{at(high, 100):.2f}%" y1="50%" y2="50%"/>'
            f'<circle cx="{at(lift.estimate):.2f}%" cy="50%" r="5"/></svg>'
            f"<span><b>{result.verdict}</b> {ranged(lift.estimate, lift.interval)}</span></div>\n"
        )
    caption = f"<figcaption>{legend}</figcaption>" if legend else ""
    return f'<h2>{escape(title)}</h2><figure class="lifts">{"".join(rows)}{caption}</figure>\n'


def _averages(view: Experiment) -> Iterator[str]:
    """Draw each arm's mean as a bar from 0, so that a small difference looks small."""
    for metric in view.metrics:
        own = [result for result in view.results if result.metric == metric.name]
        bars = [(view.variants[0], own[0].control_mean, ""), *((r.variant, r.mean, r.verdict) for r in own)]
        ends = [0.0, *(mean or 0 for _, mean, _ in bars)]
        least, span = min(ends), max(ends) - min(ends) or 1
        rows = (
            f'<div class="row {verdict}"><span>{escape(name)}</span><svg aria-hidden="true">'
            f'<rect x="{(min(mean or 0, 0) - least) / span:.2%}" width="{abs(mean or 0) / span:.2%}"'
            f' y="25%" height="50%" rx="2"/></svg>'
            f"<span>{escape(metric.format_value(mean))}</span></div>"
            for name, mean, verdict in bars
        )
        yield f"<figure><h3>{escape(metric.name)}</h3>{''.join(rows)}</figure>\n"
