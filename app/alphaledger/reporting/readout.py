"""An experiment in plain words, as Markdown. It needs only the view, and takes its reasons from the gates."""

from collections.abc import Iterator

from alphaledger.analysis.decision import describe_flag, gates
from alphaledger.analysis.lasting import DAYS
from alphaledger.analysis.levels import plural
from alphaledger.reporting.markdown import bullets, document, section, sentence, table, text
from alphaledger.schemas.breakdowns import SegmentResult, Segments
from alphaledger.schemas.experiment import Experiment, Result
from alphaledger.schemas.formats import UNKNOWN, chance, lift, ranged, traffic_saving
from alphaledger.schemas.headline import Headline
from alphaledger.schemas.metrics.metric import Metric, Role
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.prior import CONFIDENCE

SIZES = "Metric", "Variant", "Control", "Treatment", "Difference", "Observed lift", "Result"
SEGMENT_ROWS = 40


def readout(view: Experiment, segments: Segments | None = None, of_a_file: bool = False) -> str:
    """Write the readout. One `of_a_file` comes from a single look, and has no dates."""
    late = (result.coverage for result in view.results)
    return document(
        f"# {text(view.id)}",
        view.description and text(view.description),
        view.hypothesis and f"**Hypothesis:** {text(view.hypothesis)}",
        _about(view, of_a_file),
        section("Decision", *_decision(view, of_a_file), *_shipped_and_note(view)),
        section("Primary results", _sizes(view, "primary"), _savings(view), *_after_launch(view)),
        section("Guardrails", _sizes(view, "guardrail")),
        section("Other metrics", _sizes(view, "secondary")),
        section("Late metrics", bullets(map(sentence, dict.fromkeys(filter(None, late))))),
        section("Segments", *_segments(view, segments) if segments else ()),
        section("Population", None if of_a_file else _population(view)),
        section("Health", _health(view)),
        section("Confidence", *_confidence(view, of_a_file)),
    )


def _about(view: Experiment, of_a_file: bool) -> str:
    started = view.starts or view.started_at or view.created_at
    end = f" to {view.finalized_at:%Y-%m-%d}" if view.finalized_at else f", as of {view.updated_at:%Y-%m-%d}"
    facts = {
        "Dates": None if of_a_file or view.status == "draft" else f"{started:%Y-%m-%d}{end}",
        "Units": view.units and f"{view.units:,}",
        "Owner": view.owner,
        "Team": view.team,
        "Ledger": view.ledger,
        "Rerun of": view.follows,
        "Run again as": ", ".join(view.followed_by),
        "Holdout of": ", ".join(view.holdout_of or []),
    }
    return bullets(f"{name}: {text(fact)}" for name, fact in facts.items() if fact)


def _decision(view: Experiment, of_a_file: bool) -> Iterator[str]:
    if view.status == "draft":
        yield "**A draft: it has not started.**"
        yield from _advice(view.headline)
        return
    label = "Result" if of_a_file else "Finalized"
    status = f"{label}: {view.decision}" if view.decision else "Still running"
    headline = None if of_a_file else view.headline
    yield f"**{status}.**" + (f" {sentence(headline.title)}" if headline else "")
    if headline:
        yield from _advice(headline)
    for variant, gate in view.gates.items():
        yield f"The gate{variant and ' for '}{text(variant)} says **{gate.verdict}**:"
        yield bullets(map(sentence, gate.reasons))
    if view.gates:
        return
    if view.invalid:
        yield sentence(view.invalid)
        return
    for variant, gate in gates(view, view.results, view.health, finalized=bool(view.decision)).items():
        yield f"For {text(variant)}:"
        yield bullets(map(sentence, gate.reasons))


def _advice(headline: Headline) -> Iterator[str]:
    if headline.next_step:
        yield f"**Next step:** {text(headline.next_step)}" + (
            f" **Who:** {sentence(headline.who)}" if headline.who else ""
        )
    yield bullets(f"**Caution:** {text(caution)}" for caution in headline.cautions)
    if len(headline.steps) > 1 or any(step.latest_end for step in headline.steps):
        yield table(
            ("Treatment", "Advice", "Earliest end", "Latest end"),
            (
                [step.variant, step.advice, step.earliest_end or "", step.latest_end or ""]
                for step in headline.steps
            ),
        )


def _shipped_and_note(view: Experiment) -> Iterator[str]:
    if view.shipped is not None:
        yield f"**Shipped:** {text(view.shipped) or 'yes'}"
    elif view.decision and view.gates:
        yield "**Shipped:** nothing"
    if view.note:
        yield f"**Note:** {text(view.note)}"


def _results(view: Experiment, role: Role) -> list[tuple[Metric, Result]]:
    metrics = {metric.name: metric for metric in view.metrics}
    return [(metrics[result.metric], result) for result in view.results if result.role == role]


def _sizes(view: Experiment, role: Role) -> str:
    return table(SIZES, (_row(view, metric, result) for metric, result in _results(view, role)))


def _row(view: Experiment, metric: Metric, result: Result) -> list[str]:
    margin = {None: "", True: ", margin cleared", False: ", margin not cleared"}[result.cleared]
    found = "invalid" if view.invalid else result.verdict + margin
    estimate = result.estimate
    return [
        f"{metric.name} (lower is better)" if metric.better == "lower" else metric.name,
        result.variant,
        *result.shown_means(metric),
        UNKNOWN if estimate is None else ranged(estimate, result.interval, metric.format_change),
        ranged(result.relative.estimate, result.relative.interval) if result.relative else UNKNOWN,
        found + (f"; {result.reason}" if result.reason else ""),
    ]


def _savings(view: Experiment) -> str:
    return bullets(
        sentence(f'"{metric.name}" in {result.variant}: {saving}')
        for metric, result in _results(view, "primary")
        if (saving := traffic_saving(result.traffic_saved, result.days_saved))
    )


def _after_launch(view: Experiment) -> Iterator[str]:
    primaries = _results(view, "primary")
    if not primaries:
        return
    yield "What to expect after launch:"
    yield bullets(text(_expected(metric, result)) for metric, result in primaries)
    if learned := [result.expected.learned_from for _, result in primaries if result.expected]:
        source = f"{plural(learned[0], 'earlier experiment')} on its ledger"
        if learned[0] < MIN_EXPERIMENTS:
            source = f"a cautious default and {source}" if learned[0] else "a cautious default"
        yield f"Observed lifts include luck. These take it out, judging by {source}. They decide nothing."


def _expected(metric: Metric, result: Result) -> str:
    name, expected = f'"{metric.name}" in {result.variant}', result.expected
    if expected is None or result.chance_to_beat_control is None:
        reason = result.expected_reason or "an earlier release analysed it; see the ledger's report"
        return f"{name}: unknown, as {reason}."
    change = metric.format_change(expected.relative * abs(result.control_mean or 0))
    size = f", or {change}" if metric.shown_as else ""
    low, high = map(lift, expected.interval)
    return (
        f"{name}: {lift(expected.relative)}{size} ({CONFIDENCE:.0%} likely between {low} and {high})."
        f" The chance that it beats control is {chance(result.chance_to_beat_control)}."
        f" {expected.reason or ''}"
    ).rstrip()


def _segments(view: Experiment, segments: Segments) -> Iterator[str]:
    """Show the primaries by the design's segment columns, and anything else only if its effect differs."""
    metrics = {metric.name: metric for metric in view.metrics}
    differing = [(each.by, each.metric, each.variant) for each in segments.differences if each.differs]

    def rank(item: SegmentResult) -> int | None:
        if (item.by, item.metric, item.variant) in differing:
            return 0
        return 1 if metrics[item.metric].role == "primary" and item.by in (*view.segments, DAYS) else None

    shown = sorted((item for item in segments.items if rank(item) is not None), key=lambda x: rank(x) or 0)
    if view.invalid or not shown:
        return
    yield (
        bullets(
            sentence(f'the effect of {variant} on "{metric}" differs by {by}')
            for by, metric, variant in differing[:SEGMENT_ROWS]
        )
        or "No effect is shown to differ between segments."
    )
    yield table(
        ("Segment", *SIZES),
        (
            [f"{item.by}: {item.value or '(empty)'}", *_row(view, metrics[item.metric], item)]
            for item in shown[:SEGMENT_ROWS]
        ),
    )
    more = f" This shows {SEGMENT_ROWS} of {len(shown):,} rows." if len(shown) > SEGMENT_ROWS else ""
    yield f"Segments inform the next experiment, and never open the gate.{more}"


def _population(view: Experiment) -> str | None:
    return bullets(map(text, view.population.lines)) if view.population and view.population.received else None


def _health(view: Experiment) -> str | None:
    if view.health:
        return bullets(
            ("**Blocks a pass.** " if flag.blocks else "") + sentence(describe_flag(flag))
            for flag in view.health
        )
    return "No check found a problem." if view.units else None


def _confidence(view: Experiment, of_a_file: bool) -> Iterator[str]:
    if view.alpha_reason and not of_a_file:
        yield text(view.alpha_reason)
    if view.final_alpha:
        yield f"At finalize, the ledger's policy raised it to {view.final_alpha:.2g}."
    names = {"primary": "primaries", "guardrail": "guardrails", "secondary": "other metrics"}
    # Late guardrails have stricter levels, so each role shows its largest. A secondary's covers both ends.
    by_level = sorted(view.results, key=lambda result: result.alpha)
    misses = {r.role: r.alpha * (1 if r.role == "secondary" else 2) for r in by_level if r.interval}
    if parts := [
        f"{_percentage(1 - misses[role])} for {name}" for role, name in names.items() if role in misses
    ]:
        looks = "" if of_a_file else ", however often anyone looked"
        yield f"The tables' ranges have a confidence of {', '.join(parts)}{looks}."


def _percentage(confidence: float) -> str:
    return "over 99.99%" if confidence > 0.9999 else f"{100 * confidence:.4g}%"
