"""What sending a file to an experiment would do: its columns, and its bad cells by row. Nothing is stored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from heapq import merge
from itertools import islice

import polars as pl

from alphaledger.analysis.setup import Setup
from alphaledger.context import Service, now
from alphaledger.errors import Conflict, ErrorDetail, Invalid, Refusal
from alphaledger.experiments import records
from alphaledger.ingest import service as batch_service
from alphaledger.ingest.admission import FUTURE_ALLOWANCE
from alphaledger.ingest.preparation import Submission, table_columns
from alphaledger.people.access import Caller
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.design import Design
from alphaledger.schemas.previews import FileKind, FilePreview, PreviewColumn
from alphaledger.tables.body import Body
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import Column, Limits, loose
from alphaledger.tables.events import RowRules, Variants, fixed_columns, read_event_rows
from alphaledger.tables.read import read_body
from alphaledger.tables.reduce.rows import unknown_variant
from alphaledger.tables.reduce.summaries import FLAT_COLUMNS
from alphaledger.tables.spellings import without_na

MOST_OTHERS = 200
MOST_ERRORS = 20
# A block is checked again from each bad cell on, so it has to be small.
BLOCK_ROWS = 20_000


def read_texts(body: Body, columns: Sequence[Column], limits: Limits) -> tuple[pl.DataFrame, bool]:
    """Return the table as text, and whether 1.234 has a decimal point. A missing column is all null."""
    texts = [replace(column, kind="text", optional=True, empty="null") for column in columns]
    reading = Reading(texts, limits, MOST_OTHERS)
    return read_body(body.data, body.media_type, reading, body.gzipped), reading.point


def cell_errors(texts: pl.Series, column: Column, point: bool) -> Iterator[ErrorDetail]:
    """Yield errors of bad cells in row order, resuming the check after each one."""
    column = replace(column, advice="")
    reading = Reading([column], Limits(len(texts)))
    while reading.rows < len(texts):
        try:
            reading.check({column: texts.slice(reading.rows, BLOCK_ROWS)}, padded=False, point=point)
        except Invalid as refusal:
            yield refusal.errors[0]
            reading.rows = refusal.row or len(texts)


EXAMPLES, LONGEST_EXAMPLE = 4, 60
MOST_VARIANTS, LONGEST_VARIANT = 50, 200


@dataclass(frozen=True)
class PreviewedTable:
    """A file as text, with the columns that its kind asks for."""

    kind: FileKind
    columns: Sequence[Column]
    variant: str
    texts: pl.DataFrame = field(default_factory=pl.DataFrame)
    point: bool = True
    """Whether the format says that 1.234 has decimals."""

    def has(self, name: str) -> bool:
        return name in self.texts and not self.texts[name].is_null().all()


def preview(service: Service, caller: Caller, id: str, body: Body, params: BatchParams) -> FilePreview:
    with service.database.read() as connection:
        head = records.head(connection, caller, id)
    if head.row.status == "draft":
        raise records.not_started(id)
    if head.row.status == "finalized":
        raise records.finalized(id, "it takes no more data")
    setup, settings = head.setup, service.settings
    limits = Limits(settings.max_rows, settings.max_decompressed_bytes)
    table, errors, code = _read(setup, body, limits, params), [], None
    digest = body.digest("", limits.bytes)
    # The code that stores a file decides whether it is valid, as if its digest were sent as its key.
    try:
        if table.kind == "exposures":
            read_event_rows(
                body, RowRules(head.number, now() + FUTURE_ALLOWANCE, Variants.of(setup.design)), limits
            )
        else:
            batch_service.preview(service, caller, id, Submission(table.kind, body, params, digest))
    except (Invalid, Conflict) as refusal:
        code = refusal.code
        errors = _with_refusal(refusal, _errors(setup, table))
    return FilePreview(
        kind=table.kind,
        media_type=body.media_type,
        digest=digest,
        rows=table.texts.height or None,
        columns=list(_columns(table, _uses(setup.design, table.kind), params)),
        variants=_variants(table),
        errors=errors,
        code=code,
    )


def _read(setup: Setup, body: Body, limits: Limits, params: BatchParams) -> PreviewedTable:
    def as_kind(kind: FileKind, columns: Sequence[Column], variant: str) -> PreviewedTable:
        # If it can't be read even as text, the real reading says why.
        with suppress(Refusal):
            return PreviewedTable(kind, columns, variant, *read_texts(body, columns, limits))
        return PreviewedTable(kind, columns, variant)

    design = setup.design
    if design.feeding.joins:
        return as_kind("exposures", fixed_columns("variant"), "variant")
    columns = table_columns(setup, params)
    rows = as_kind("observations", list(columns.values()), columns[design.columns.variant].name)
    lacks_a_metric = not all(rows.has(columns[str(metric.column)].name) for metric in design.metrics)
    if lacks_a_metric and {"metric", "n"} <= set(map(loose, rows.texts.columns)):
        return as_kind("summaries", FLAT_COLUMNS, "variant")
    return rows


def _errors(setup: Setup, table: PreviewedTable) -> list[ErrorDetail]:
    by_column = [
        cell_errors(table.texts[each.name], each, table.point)
        for each in table.columns
        if table.has(each.name)
    ]
    if table.has(table.variant) and table.kind != "summaries":
        by_column.append(_unknown_variants(setup, table))
    return list(islice(merge(*by_column, key=lambda error: error.row or 0), MOST_ERRORS))


def _unknown_variants(setup: Setup, table: PreviewedTable) -> Iterator[ErrorDetail]:
    """Report each unknown variant once, at its first row."""
    labels = table.texts[table.variant]
    is_unknown = ~labels.is_in(setup.design.variants)
    for at in (is_unknown & labels.is_first_distinct()).arg_true().head(MOST_ERRORS):
        yield ErrorDetail(unknown_variant(setup, 0, labels[at]), labels.name, at + 1)


def _with_refusal(refusal: Refusal, errors: Sequence[ErrorDetail]) -> list[str]:
    """List the errors, with the refusal in place of the error for the same cell, or else first."""
    place = refusal.row, refusal.field
    listed = [str(refusal if (error.row, error.field) == place else error) for error in errors]
    return listed if str(refusal) in listed else [str(refusal), *listed]


def _variants(table: PreviewedTable) -> dict[str, int]:
    if not table.has(table.variant):
        return {}
    counts = table.texts[table.variant].alias("variant").drop_nulls().value_counts(sort=True)
    return {name[:LONGEST_VARIANT]: rows for name, rows in counts.head(MOST_VARIANTS).iter_rows()}


def _uses(design: Design, kind: FileKind) -> dict[str, str]:
    segments = dict.fromkeys(design.segments, "a segment")
    if kind == "exposures":
        return segments | {"unit": "who it is", "variant": "what they saw", "time": "when they saw it"}
    if kind == "summaries":
        return {}
    metrics = defaultdict[str, list[str]](list)
    for metric in design.metrics:
        for name in filter(None, [*metric.slots, *metric.regressors]):
            metrics[name].append(f"“{metric.name}”")
    uses = segments | {name: f"for {', '.join(names[:3])}" for name, names in metrics.items()}
    return uses | {design.columns.unit or "": "who it is", design.columns.variant: "what they saw"}


def _columns(table: PreviewedTable, uses: dict[str, str], params: BatchParams) -> Iterator[PreviewColumn]:
    uses = uses | {header: uses.get(name, "used") for name, header in params.headers.items()}
    uses |= {params.time or "": "when they came"}
    declared = {column.name: column for column in table.columns}
    for cells in table.texts.head(EXAMPLES):
        column, found = declared.get(cells.name), table.has(cells.name)
        if found or (column and not column.optional):
            yield PreviewColumn(
                name=cells.name,
                use=uses.get(cells.name, "used" if column else None),
                found=found,
                empty_cells=without_na(table.texts[cells.name]).null_count(),
                examples=cells.str.head(LONGEST_EXAMPLE).to_list(),
            )
