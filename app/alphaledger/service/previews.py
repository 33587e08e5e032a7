"""What finalizing an experiment, or sending it a file, would do. Nothing is stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from alphaledger.analysis.conclusion import Conclusion, check, conclude
from alphaledger.analysis.headline import headline
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid, Refusal
from alphaledger.schemas.data import Delivery
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment, Finalization
from alphaledger.schemas.previews import FilePreview, FinalizationPreview, PreviewColumn
from alphaledger.service import records
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.preparation import Submission, prepare
from alphaledger.store.batches import Kind
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Column, Limits, loose, quoted
from alphaledger.tables.preview import MOST_ERRORS, RowError, bad_cells, first_errors, read_texts
from alphaledger.tables.rows import declared_columns, unknown_variant
from alphaledger.tables.summaries import FLAT_COLUMNS

EXAMPLES, LONGEST_EXAMPLE = 4, 60
MOST_VARIANTS = 50


def finalization(service: Service, caller: Caller, id: str, request: Finalization) -> FinalizationPreview:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
        record.require_running("its decision stands")
        setup, view = record.setup, record.view
        randomized = bool(
            record.draw and view.ledger and load_ledger(connection, view.ledger).ledger.rules.randomized
        )
    check(setup, request)
    conclusion = conclude(setup, view, request, setup.terms.level)
    final = conclusion.view.model_copy(update={"status": "finalized"})
    assert final.decision
    return FinalizationPreview(
        etag=f'"{records.etag(record.row.view)}"',
        decision=final.decision,
        headline=headline(final),
        units=view.units,
        passing=[variant for variant, gate in final.gates.items() if gate.launch],
        consequences=list(_consequences(view, conclusion, bool(record.draw), randomized)),
    )


def _consequences(view: Experiment, conclusion: Conclusion, drew: bool, randomized: bool) -> Iterator[str]:
    decision = conclusion.view.decision
    if conclusion.view.invalid:
        yield f"It is recorded as invalid: {conclusion.view.invalid}"
    elif decision != "win" and any(each.advice == "continue" for each in (view.outlook or {}).values()):
        yield "The advice is to keep it running. Ending it now gives up its chance of a win."
    if drew and conclusion.discovery:
        yield f"The ledger “{view.ledger}” counts a discovery, which gives later experiments more to draw on."
    elif drew:
        yield f"The ledger “{view.ledger}” counts no discovery, and the level that it drew stays spent."
    if randomized and decision in ("loss", "inconclusive"):
        yield "This ledger judges again at a level that it raises by chance, so a near miss may still win."
    yield "It takes no more data, and can't be started again."


def file(service: Service, caller: Caller, id: str, body: Body, delivery: Delivery) -> FilePreview:
    with service.database.read() as connection:
        head = records.head(connection, caller, id)
    if head.row.status == "finalized":
        raise records.finalized(id, "it takes no more data")
    setup, settings = head.setup, service.settings
    limits = Limits(settings.max_rows, settings.max_decompressed_bytes)
    columns, texts, point = declared_columns(setup.design), pl.DataFrame(), True
    kind: Kind = "observations"
    # If it can't be read even as text, the real reading below says why.
    with suppress(Refusal):
        texts, point = read_texts(body, columns, limits)
        if _holds_summaries(texts, setup.design):
            kind, columns = "summaries", FLAT_COLUMNS
            texts, point = read_texts(body, columns, limits)
    found = {cells.name for cells in texts if cells.null_count() < len(cells)}
    variant = "variant" if kind == "summaries" else setup.design.columns.variant
    errors = []
    try:
        prepare(settings, setup, [Submission(kind, body, delivery)])
    except Invalid as refusal:
        by_column = [bad_cells(texts[each.name], each, point) for each in columns if each.name in found]
        if variant in found and kind == "observations":
            by_column.append(_unknown_variants(setup, texts[variant], delivery))
        errors = _with_refusal(str(refusal), first_errors(by_column))
    counts = (
        texts[variant].drop_nulls().value_counts(sort=True, name="\0").head(MOST_VARIANTS)
        if variant in found
        else None
    )
    return FilePreview(
        kind=kind,
        media_type=body.media_type,
        rows=texts.height or None,
        columns=list(_columns(texts, columns, found, _uses(setup.design) if kind == "observations" else {})),
        variants={} if counts is None else {name[:200]: rows for name, rows in counts.iter_rows()},
        errors=errors,
    )


def _holds_summaries(texts: pl.DataFrame, design: Design) -> bool:
    lacks_a_metric = any(texts[metric.column or ""].is_null().all() for metric in design.metrics)
    return lacks_a_metric and {"metric", "n"} <= set(map(loose, texts.columns))


def _unknown_variants(setup: Setup, labels: pl.Series, delivery: Delivery) -> Iterator[RowError]:
    """Each name at its first row."""
    phase = min(delivery.phase or len(setup.phases), len(setup.phases)) - 1
    live = [name for name, weight in zip(setup.design.variants, setup.weights[phase], strict=True) if weight]
    for at in (~labels.is_in(live) & labels.is_first_distinct()).arg_true().head(MOST_ERRORS):
        yield (
            at + 1,
            f"row {at + 1}, column {quoted(labels.name)}: {unknown_variant(setup, phase, labels[at])}",
        )


def _with_refusal(refusal: str, errors: Sequence[str]) -> list[str]:
    """The refusal that a post would get takes the place of its own row's error, or else comes first."""
    place = refusal.partition(": ")[0] + ": "
    listed = [refusal if error.startswith(place) else error for error in errors]
    return listed if refusal in listed else [refusal, *listed]


def _uses(design: Design) -> dict[str, str]:
    metrics = defaultdict[str, list[str]](list)
    for metric in design.metrics:
        for name in filter(None, metric.slots):
            metrics[name].append(f"“{metric.name}”")
    uses = {name: f"for {', '.join(names[:3])}" for name, names in metrics.items()}
    return uses | {design.columns.unit or "": "who it is", design.columns.variant: "what they saw"}


def _columns(
    texts: pl.DataFrame, columns: Sequence[Column], found: set[str], uses: dict[str, str]
) -> Iterator[PreviewColumn]:
    declared = {column.name: column for column in columns}
    for cells in texts.head(EXAMPLES):
        column = declared.get(cells.name)
        if cells.name in found or (column and not column.optional):
            yield PreviewColumn(
                name=cells.name,
                use=uses.get(cells.name, "a total") if column else None,
                found=cells.name in found,
                examples=cells.str.head(LONGEST_EXAMPLE).to_list(),
            )
