"""Send any number of rows as one look. A second run sends the same parts under the same keys."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import PurePath
from typing import Any

import polars as pl
from pydantic import Field

from alphaledger.client.connection import Connection, fingerprint, is_repeat
from alphaledger.client.parts import ARROW, Input, Part, PreparedUpload, UploadOptions, encoded
from alphaledger.client.views import Experiment, Receipt
from alphaledger.errors import Code, Conflict, Invalid, Refusal, TooLarge, Unsupported
from alphaledger.schemas.data import Batch
from alphaledger.tables.files.sources import Table
from alphaledger.tables.reduce.repeats import IN_TWO_VARIANTS, named

_ABOUT_UNITS: tuple[Code, ...] = ("unit_in_two_variants", "unit_values_differ", "unit_repeated")


class UploadReceipt(Receipt):
    left_out: int = Field(0, description="Units that were not sent, because they are in two variants")
    kept_in_first: int = Field(0, description="Units in two variants that were sent in their first")
    notes: list[str] = Field([], description="What was done to the rows before they were sent")

    def _headline(self) -> str:
        return " ".join([super()._headline(), *self.notes])


def upload(
    connection: Connection,
    path: str,
    design: Experiment,
    rows: Any,
    params: Mapping[str, Any],
    key: str | None,
    progress: Callable[[int, float], object],
    options: UploadOptions,
) -> UploadReceipt:
    # Without `combine`, the column of times goes to the service, which finds each unit's phase by it.
    time = None if options.combine else options.time
    source, params = Input(design, rows, options.sheets, time), {**params, "time": time} if time else params
    prepared = source.prepare(options, skip_repeats=params.get("on_repeat") == "skip")
    # Without unit ids, only a key shows a repeat, so each table gets the keys that it would get alone.
    by_table = source.digests if design.columns.unit is None and not key else {}
    if len(by_table) > 1:
        _refuse_stored_tables(connection, path, by_table, params, _upload_name(None, prepared.digest, params))
    try:
        receipt = _send(connection, path, prepared, by_table, params, key, progress)
    except Conflict as refusal:
        if options.combine:
            raise
        # The service has seen only some of the parts, so it can't count them all.
        in_two_variants = refusal.code == "unit_in_two_variants"
        if in_two_variants and not options.leave_out_mixed and len(mixed := source.mixed()):
            raise Conflict(
                f"{named(mixed)} {IN_TWO_VARIANTS}, and nothing was stored; fix the assignment, or add"
                " `leave_out_mixed=True` to send the others and record how many were left out. To count each"
                " in its first variant, add `combine=True`, and name the column of times with `time=`",
                code=refusal.code,
            ) from None
        if refusal.code == "unit_values_differ":
            refusal.add("if all of a unit's rows are in this file, add `combine=True`")
        raise
    return receipt.model_copy(update={**prepared.counts, "notes": [*source.notes(), *prepared.notes]})


def _upload_name(key: str | None, digest: str, params: Mapping[str, Any]) -> str:
    return fingerprint([key, digest, params.get("phase"), params.get("as_of")])


def _refuse_stored_tables(
    connection: Connection, path: str, digests: Mapping[Table, str], params: Mapping[str, Any], upload: str
) -> None:
    tables = {f"{_upload_name(None, digest, params)}-1": table for table, digest in digests.items()}
    for batch in connection.items(Batch, f"{path}/batches"):
        if batch.key in tables and batch.upload != upload:
            raise Conflict(
                f"{tables[batch.key].label} was sent before, as batch {batch.batch}, and nothing was stored;"
                " leave it out or, if it holds other units, give it a `key=`",
                code="duplicate_batch",
            )


def _send(
    connection: Connection,
    path: str,
    prepared: PreparedUpload,
    by_table: Mapping[Table, str],
    params: Mapping[str, Any],
    key: str | None,
    progress: Callable[[int, float], object],
) -> UploadReceipt:
    name, counts = _upload_name(key, prepared.digest, params), Counter[str]()
    sent = stored = skipped = 0
    try:
        for number, (part, last) in enumerate(_read_ahead(prepared.parts), 1):
            digest = by_table.get(part.table, prepared.digest)
            counts[series := fingerprint(key) if key else _upload_name(None, digest, params)] += 1
            # An empty column carries the input's digest, so a key reused for other rows fails at once.
            body = encoded(part.frame.with_columns(pl.lit(None).alias(digest)))
            headers = {"Content-Type": ARROW, "Idempotency-Key": f"{series}-{counts[series]}"}
            place = {} if last and not sent else {"upload": name, "part": number, "more": not last}
            # The counts of units in two variants are sent once, with the last part.
            once = {name: count for name, count in prepared.counts.items() if last and count}
            file = PurePath(part.table.name).name
            with _in_terms_of_the_input(part, whole=not place):
                response = connection.send(
                    "POST",
                    f"{path}/observations",
                    content=body,
                    headers=headers,
                    params={**params, **({"name": file} if file else {}), **place, **once},
                )
            receipt = connection.parse(UploadReceipt, response)
            sent, stored, skipped = sent + part.frame.height, stored + receipt.rows, skipped + receipt.skipped
            progress(sent, part.fraction)
    except (Invalid, Conflict, TooLarge, Unsupported):
        # These rows can never be finished, and an open upload would hold their units and block finalizing.
        if sent:
            with suppress(Refusal):
                connection.send("DELETE", f"{path}/uploads/{name}")
        raise
    totals = {"rows": stored, "skipped": skipped, "repeated": is_repeat(response)}
    return receipt.model_copy(update=totals)


def _read_ahead(parts: Iterator[Part]) -> Iterator[tuple[Part, bool]]:
    """Yield each part and whether it is the last. The next is read while the service takes this one."""
    part, following = next(parts), next(parts, None)
    with ThreadPoolExecutor(1) as reader:
        while following is not None:
            ahead = reader.submit(next, parts, None)
            yield part, False
            part, following = following, ahead.result()
    yield part, True


@contextmanager
def _in_terms_of_the_input(part: Part, *, whole: bool) -> Iterator[None]:
    """Renumber a refusal's rows, which the service counts within a part, as in the user's whole file."""
    try:
        yield
    except Refusal as refusal:
        if refusal.row:
            refusal.renumber(lambda row: part.numbers[row - 1])
            refusal.within(part.table.label)
        elif not whole and refusal.code in _ABOUT_UNITS:
            rows = f"in rows {part.numbers[0]:,} to {part.numbers[-1]:,} alone"
            refusal.within(part.table.placed(rows))
        raise
