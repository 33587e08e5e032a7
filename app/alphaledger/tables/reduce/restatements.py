"""Read a restatement, check it against the design, and reduce it to statistics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec
from pydantic import ValidationError

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats, Origin, SourceFinding
from alphaledger.errors import Invalid, TooLarge
from alphaledger.schemas.base import explain
from alphaledger.schemas.restatement import PhaseSummary, Restatement
from alphaledger.tables.columns import quoted
from alphaledger.tables.formats.text import BOM, count
from alphaledger.tables.reduce.summaries import stats_of_summaries
from alphaledger.tables.reduce.summary_rows import SummaryRows, json_summaries

MAX_VALUES = 50_000
"""The most values that a restatement may hold outside its rows, as counted by commas."""
# Cuts the body into the text of each field, and parses none of them.
_FIELDS: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
    msgspec.defstruct(
        "Fields",
        [(name, msgspec.Raw, msgspec.Raw()) for name in Restatement.model_fields],
        forbid_unknown_fields=True,
    )
)


@dataclass(frozen=True)
class ReadRestatement:
    head: Restatement
    """Every field but the rows."""
    rows: SummaryRows[PhaseSummary]

    @property
    def as_of(self) -> datetime:
        return self.head.as_of


def read_restatement(body: bytes) -> ReadRestatement:
    try:
        fields = msgspec.structs.asdict(_FIELDS.decode(body.removeprefix(BOM)))
    except msgspec.ValidationError as error:
        raise Invalid(f"a restatement is a JSON object of known fields ({str(error)[:100]})") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"the body is not valid JSON ({error})") from None
    given = {name: text for name, text in fields.items() if len(text)}
    rows = bytes(given.get("rows", b""))
    head = msgspec.json.encode(given | {"rows": [] if rows.startswith(b"[") else None} if rows else given)
    if count(head, ",") > MAX_VALUES:
        raise TooLarge(f"the restatement holds more than {MAX_VALUES:,} values beside its rows")
    try:
        return ReadRestatement(Restatement.model_validate_json(head), json_summaries(PhaseSummary, rows))
    except ValidationError as error:
        raise explain(error.errors(include_input=False, include_url=False)) from None


def _by_phase(setup: Setup, rows: SummaryRows[PhaseSummary]) -> Iterator[tuple[int, PhaseSummary]]:
    for row, summary in enumerate(rows, 1):
        if summary.phase > len(setup.phases):
            raise Invalid(f"there is no phase {summary.phase}; the last is {len(setup.phases)}", row=row)
        yield summary.phase - 1, summary


def stats_of_restatement(setup: Setup, read: ReadRestatement) -> BatchStats:
    design, restatement = setup.design, read.head
    names = [metric.name for metric in design.metrics]
    if unexpected := restatement.metrics.keys() ^ set(names):
        raise Invalid(
            f"give one for each metric of the design, and no other; see {quoted(min(unexpected))}",
            field="metrics",
        )
    if restatement.left_out > restatement.mixed:
        raise Invalid('"left_out" is a part of "mixed", and can\'t be above it')
    origins = []
    for name in names:
        source = restatement.metrics[name]
        faults = [
            SourceFinding(each.check, each.detail, each.variant, each.blocks) for each in source.findings
        ]
        named = {fault.variant for fault in faults if fault.variant} | source.link_bias.keys()
        if unexpected := named - set(design.variants):
            raise Invalid(f"{quoted(min(unexpected))} is not a variant", field=f"metrics.{name}")
        origins.append(
            Origin(
                source.definition,
                (source.covers or restatement.as_of).timestamp(),
                faults,
                {str(name): value for name, value in source.limits.items()},
                through=source.through.timestamp() if source.through else None,
                link_bias=source.link_bias,
                entry_days=source.entry_days,
                follow_up=source.follow_up,
            )
        )
    stats = stats_of_summaries(setup, _by_phase(setup, read.rows))
    return replace(
        stats,
        origins=origins,
        mixed=restatement.mixed,
        left_out=restatement.left_out,
        omitted=restatement.omitted,
        eligibility=restatement.eligibility,
    )
