"""Take erased ids out of everything but the log of events.

An id that decides who counts, as in a stored row or a list of exclusions, gets one random alias in all those
places, so that no total changes. An id that a message quotes is blanked.
"""

import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from msgspec import json, msgpack
from sqlalchemy import Column, ColumnElement, Connection, func, or_, select, union
from xxhash import xxh3_64_intdigest

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.fingerprints import RowSample
from alphaledger.context import Service
from alphaledger.db.schema import batches, experiments, outbox, traces
from alphaledger.events import refusal_store
from alphaledger.experiments.change_log import id_columns
from alphaledger.experiments.store import fingerprints
from alphaledger.experiments.write.change import Change, Write
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import store as batch_store
from alphaledger.people.access import Caller
from alphaledger.population import store as population_store
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.population import Exclusions
from alphaledger.tables.columns import quoted
from alphaledger.tables.reduce.rows import from_blob, to_blob

BLANK = '"(erased)"'
MESSAGES = {"detail", "reason", "reasons", "text"}
FILTERS = {"exclusions", "exclude", "audience"}
# Only a filter on such a property lists units. In `store_id: 17`, the 17 is no user's id.
_NAMES_A_UNIT = re.compile(
    r"((unit|user|customer|visitor|anonymous|device|cookie|client|member|subscriber|player|person)s?)?"
    r"[\W_]?(u?ids?|emails?)?|email[\W_]?(id|address)",
    re.IGNORECASE,
)
# The start of an id that JSON writes as it is, at any depth of quoting.
_PLAIN_START = re.compile(r"[ !#-\[\]-~]{0,20}")

e, b = experiments.c, batches.c


class ErasedIds:
    """Finds and replaces one person's ids, and any other quotations that have `masks`."""

    def __init__(self, ids: Collection[str], masks: Mapping[str, str] | None = None) -> None:
        self.aliases = {id: f"erased-{secrets.token_hex(8)}" for id in ids}
        self.quotations = {quote(id): BLANK for id in ids for quote in (quoted, _as_in_findings)}
        self.quotations |= masks or {}
        self.hashes = np.array([xxh3_64_intdigest(id.encode()) for id in ids], np.uint64)

    def may_be_in(self, *documents: Column[str]) -> ColumnElement[bool]:
        """Select the JSON texts that may hold one of the ids."""
        return or_(*(_may_hold(each, id) for each in documents for id in self.aliases))

    def blanked(self, message: str) -> str:
        for quotation, replacement in self.quotations.items():
            message = message.replace(quotation, replacement)
        return message

    def removed_from(
        self, value: Any, columns: Collection[str | None] = (), path: tuple[str, ...] = ()
    ) -> Any:
        """Return a decoded document without the ids. `columns` are the design's names for ids."""
        if isinstance(value, list):
            return [self.removed_from(each, columns, path) for each in value]
        if isinstance(value, dict):
            forced = self.aliases if path[-1:] == ("force",) else {}
            kept = (name for name in value if name not in forced)
            return {name: self.removed_from(value[name], columns, (*path, str(name))) for name in kept}
        holds_ids = FILTERS.intersection(path) and any(
            name in columns or _NAMES_A_UNIT.fullmatch(name) for name in path
        )
        if holds_ids and str(value) in self.aliases:
            return self.aliases[str(value)]
        return self.blanked(value) if isinstance(value, str) and MESSAGES.intersection(path) else value

    def removed_from_packed(self, packed: bytes) -> bytes:
        """Blank the ids in stored statistics, which are a format byte and then MessagePack."""
        if not any(quotation.encode() in packed for quotation in self.quotations):
            return packed
        return packed[:1] + msgpack.encode(self.removed_from(msgpack.decode(packed[1:])))


def remove(service: Service, caller: Caller, ids: Collection[str]) -> int:
    """Remove the ids, one experiment at a time, and return how many rows of batches had one."""
    erased, database = ErasedIds(ids), service.database
    with database.writing(population_store.LOCK) as connection:
        old = population_store.rules(connection).exclusions.model_dump(mode="json")
        if (new := erased.removed_from(old, path=("exclusions",))) != old:
            document = Exclusions.model_validate(new).model_dump_json(exclude_none=True)
            population_store.put(connection, "exclusions", document)
    with database.write() as connection:
        refusal_store.delete_quoting(connection, list(erased.quotations))
        refusal_store.delete_rows_of(connection, ids)
    with database.read() as connection:
        holding = _batches_holding(connection, erased)
        numbers = {*holding, *_experiments_naming(connection, erased)}
        found = connection.execute(select(e.number, e.id).where(e.number.in_(numbers))).all()
    for number, id in found:
        write(service, caller, id, _without, erased, holding.get(number, {}))
    with database.read() as connection:
        messages = connection.scalars(select(outbox.c.number).where(erased.may_be_in(outbox.c.body))).all()
    for number in messages:
        with database.write() as connection:
            _remove_from_message(connection, erased, number)
    return sum(rows for own in holding.values() for rows in own.values())


def mask(service: Service, caller: Caller, experiment: str, masks: Mapping[str, str]) -> None:
    """Replace these quotations in the messages that are stored with an experiment."""
    write(service, caller, experiment, _without, ErasedIds((), masks), ())


def _may_hold(document: Column[str], id: str) -> ColumnElement[bool]:
    """Select the JSON texts that may have the id as a value, a key or a quotation.

    The plain search is quick, and the pattern keeps a short id such as 17 from matching every long number.
    """
    start = plain[0] if (plain := _PLAIN_START.match(id)) else ""
    pattern = r'["\[,: ]' + re.escape(start) + (r'["\\,\]}]' if start == id else "")
    return document.contains(start, autoescape=True) & document.regexp_match(pattern)


def _as_in_findings(id: str) -> str:
    """Quote an id as the checks of the join have done in every release."""
    return json.encode(id[:60]).decode()


def _batches_holding(connection: Connection, erased: ErasedIds) -> dict[int, dict[int, int]]:
    """Count the rows with the ids, by experiment and batch. It reads the ids of all rows that are kept."""
    found: dict[int, dict[int, int]] = {}
    has_rows = select(b.number).where(b.experiment == e.number, b.units.is_not(None)).exists()
    for experiment, last in connection.execute(select(e.number, e.batches).where(has_rows)).all():
        for chunk in batch_store.unit_chunks(connection, experiment, 0, last, None):
            for number, units in chunk:
                if rows := int(from_blob(units).to_series().is_in(list(erased.aliases)).sum()):
                    found.setdefault(experiment, {})[number] = rows
    return found


def _experiments_naming(connection: Connection, erased: ErasedIds) -> Iterator[int]:
    yield from connection.scalars(
        union(
            select(e.number).where(erased.may_be_in(e.setup, e.view)),
            select(b.experiment).where(_quotes(connection, erased)),
            select(traces.c.experiment).where(
                _holds(connection, traces.c.sample, [each.tobytes() for each in erased.hashes])
            ),
        )
    )


def _quotes(connection: Connection, erased: ErasedIds) -> ColumnElement[bool]:
    """Select the batches whose findings quote one of the ids."""
    quotations = [quotation.encode() for quotation in erased.quotations]
    return (b.kind == "restatement") & _holds(connection, b.tally, quotations)


def _holds(connection: Connection, blob: Column[bytes], parts: list[bytes]) -> ColumnElement[bool]:
    find = func.instr if connection.dialect.name == "sqlite" else func.pg_catalog.position
    return or_(*(find(blob, part) > 0 for part in parts))


def _without(snapshot: Snapshot, erased: ErasedIds, holding: Collection[int]) -> Change:
    """Decide how one experiment is stored without the ids. None of its numbers changes."""
    connection, record = snapshot.connection, snapshot.record
    old = [each.model_dump(mode="json") for each in (record.setup, record.view)]
    columns = {*id_columns(record.setup.design)} - {record.setup.design.columns.cluster}
    setup, view = (erased.removed_from(each, columns) for each in old)
    own = b.experiment == record.number
    quoting = connection.execute(select(b.number, b.tally).where(own, _quotes(connection, erased)))
    writes: list[Write] = [partial(_rename_units, erased, batch) for batch in holding]
    return Change(
        setup=Setup.model_validate(setup) if setup != old[0] else None,
        view=Experiment.model_validate(view) if view != old[1] else None,
        batch_stats={number: erased.removed_from_packed(tally) for number, tally in quoting},
        writes=[*writes, partial(_blank_state, erased), partial(_remove_from_sample, erased)],
    )


def _blank_state(erased: ErasedIds, connection: Connection, experiment: int) -> None:
    own = e.number == experiment
    state = connection.execute(select(e.state).where(own)).scalar_one()
    if (blanked := erased.removed_from_packed(state)) != state:
        connection.execute(experiments.update().where(own).values(state=blanked))


def _rename_units(erased: ErasedIds, batch: int, connection: Connection, experiment: int) -> None:
    own = b.experiment == experiment, b.number == batch, b.units.is_not(None)
    if units := connection.scalar(select(b.units).where(*own)):
        renamed = from_blob(units).with_columns(pl.first().replace(erased.aliases))
        connection.execute(batches.update().where(*own).values(units=to_blob(renamed)))


def _remove_from_sample(erased: ErasedIds, connection: Connection, experiment: int) -> None:
    """Replace the ids' hashes in a finalized experiment's fingerprint, keeping its size and its order."""
    if packed := fingerprints.sample_of(connection, experiment):
        sample = RowSample.unpacked(packed)
        hashes = sample.hashes.copy()
        for at in np.flatnonzero(np.isin(hashes, erased.hashes)):
            hashes[at] = hashes[at - 1] + 1 if at else 0
        own = traces.update().where(traces.c.experiment == experiment)
        connection.execute(own.values(sample=replace(sample, hashes=hashes).packed()))


def _remove_from_message(connection: Connection, erased: ErasedIds, number: int) -> None:
    own = outbox.c.number == number
    if body := connection.scalar(select(outbox.c.body).where(own)):
        old = json.decode(body)
        if (new := erased.removed_from(old)) != old:
            connection.execute(outbox.update().where(own).values(body=json.encode(new).decode()))
