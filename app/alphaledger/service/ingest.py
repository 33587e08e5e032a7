"""Store batches, whole or not at all, and take the look that follows them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, reduce
from operator import add
from typing import Self

from sqlalchemy import Connection, exc

from alphaledger.analysis import overrides, stakes
from alphaledger.analysis.packing import pack_post, pack_state, unpack_post
from alphaledger.analysis.post import Post
from alphaledger.errors import Conflict, Invalid, Refusal, Unavailable
from alphaledger.schemas.experiment import Experiment
from alphaledger.service import reanalysis, records, replay, reuse
from alphaledger.service.access import Caller
from alphaledger.service.admission import check_place, check_sequence
from alphaledger.service.context import Service, now
from alphaledger.service.finalization import finalize_if_settled
from alphaledger.service.limits import pin_if_ready
from alphaledger.service.preparation import CannotShare, Prepared, Submission, prepare, without
from alphaledger.service.reanalysis import Change
from alphaledger.service.records import Head, StoredExperiment
from alphaledger.service.repeats import Search
from alphaledger.service.seen import seen
from alphaledger.store import batches, experiments, looks
from alphaledger.store.batches import SHARED, BatchRow, Tallied
from alphaledger.store.locks import Locked
from alphaledger.tables.rows import from_blob

__all__ = ["Ingest", "Stored", "Submission", "ingest"]

TRIES = 3


@dataclass(frozen=True, slots=True)
class Stored:
    """What a batch's sender is told."""

    batch: BatchRow
    view: str  # The experiment as JSON, written once for all the batches of a look.
    new: bool = True  # Or it was a retry.


class _Overtaken(Exception):
    """What the batches were prepared against has changed since."""


def ingest(service: Service, caller: Caller, id: str, submission: Submission) -> Stored:
    with service.database.read() as connection:
        head = records.head(connection, caller, id)
    return Ingest(service, caller, id, head, [submission], maybe_retry=True).store()[0]


class Ingest:
    """One batch, or several that go with one another, on the way into an experiment.

    After `Locked`, `store` may be called again, and does not read the bodies a second time.
    """

    def __init__(
        self,
        service: Service,
        caller: Caller,
        id: str,
        head: Head,
        submissions: Sequence[Submission],
        maybe_retry: bool,
    ) -> None:
        self._service, self._caller, self._id, self._submissions = service, caller, id, submissions
        self._to, self._maybe_retry = submissions[0].delivery, maybe_retry
        self._search: Search | None = None
        self.head = head
        self.prepared: Prepared | None = None
        self.committed = False

    @classmethod
    def by_token(cls, service: Service, secret: str, id: str, submissions: Sequence[Submission]) -> Self:
        caller, head, key_is_used = records.head_by_token(service, secret, id, submissions[0].key)
        return cls(service, caller, id, head, submissions, key_is_used)

    def store(self) -> list[Stored]:
        """All of them in one transaction and one look, or none."""
        if self._maybe_retry and (retried := self._retried()):
            return retried
        for _ in range(TRIES):
            with suppress(_Overtaken):
                return self._try()
            self.prepared = self._search = None
            with self._service.database.read() as connection:
                self.head = records.head(connection, self._caller, self._id)
        raise Locked(f'"{self._id}"')

    def _try(self) -> list[Stored]:
        try:
            self.prepared = self.prepared or self._prepare()
            stored, view = reanalysis.change(self._service, self._caller, self._id, self._store)
        except (Refusal, exc.IntegrityError) as error:
            # A copy under the same key may have got in meanwhile, and so be what this one conflicts with.
            # The database takes each key once, which spares a group from asking for each.
            if isinstance(error, Unavailable) or not (retried := self._retried()):
                raise
            return retried
        self.committed = True
        if self._search and self.prepared.hashes is not None:
            self._search.remember(self.prepared.hashes, stored[-1].batch.number)
        if (
            view
            and (ended := finalize_if_settled(self._service, pin_if_ready(self._service, view))) is not view
        ):
            text = ended.model_dump_json()
            return [Stored(each.batch, text) for each in stored]
        return stored

    def _retried(self) -> list[Stored] | None:
        """The answer, if this is a batch that is stored already."""
        if not (key := self._submissions[0].key):
            return None
        with self._service.database.read() as connection:
            if not (first := batches.live_by(connection, self.head.number, "key", key)):
                return None
            view = records.load(connection, self._caller, self._id).row.view
        if len(self._submissions) > 1:
            raise CannotShare
        if first.digest != self._digests[0]:
            raise Invalid(
                f"this Idempotency-Key was used for batch {first.number}, with another body, phase or time;"
                " a new batch needs a new key"
            )
        return [Stored(first, view, new=False)]

    @cached_property
    def _digests(self) -> list[str]:
        return [each.digest(self._service.settings) for each in self._submissions]

    def _prepare(self) -> Prepared:
        setup = self.head.setup
        if self.head.row.status == "finalized":
            raise records.finalized(self._id, "it takes no more data")
        prepared, _ = prepare(self._service.settings, setup, self._submissions), self._digests
        # Every snapshot has the same units again, so there only the parts of one upload must not overlap.
        restates = setup.design.feeding.restates
        if prepared.hashes is None or (restates and not self._to.upload):
            return prepared
        self._search = Search(self._service.seen, self.head.number, self._to.upload if restates else None)
        with self._service.database.read() as connection:
            return self._without_repeats(connection, prepared, self.head.row.batches)

    def _without_repeats(self, connection: Connection, prepared: Prepared, last: int) -> Prepared:
        if self._search is None or prepared.hashes is None:
            return prepared
        earlier = self._search.earlier_rows(
            connection, last, prepared.hashes, lambda: from_blob(prepared.units or b"").to_series()
        )
        return prepared if earlier is None else without(self.head.setup, prepared, earlier, self._to)

    def _store(self, locked: Change) -> tuple[list[Stored], Experiment | None]:
        """With the new view, unless an upload is still open."""
        connection, record, to = locked.connection, locked.record, self._to
        record.require_running("it takes no more data")
        self._check_not_overtaken(connection, record)
        assert self.prepared
        self._check_not_stored(connection, record, self.prepared)
        check_sequence(
            record.setup, record.state.totals, record.view.phases, self.prepared.post, self.prepared.as_of
        )
        _check_fairness(connection, record, self.prepared.post, self.prepared.as_of or to.until)
        check_place(connection, record, to, self.prepared.phase)
        reuse.check_first_post(
            connection, record, self.prepared.post, self.prepared.units, self.prepared.data
        )
        prepared = self.prepared = self._without_repeats(connection, self.prepared, record.row.batches)
        added = self._rows(record, prepared)
        batches.add(connection, record.number, added, prepared.units, prepared.data)
        if to.more:
            experiments.update(connection, record.number, batches=added[0].batch.number)
            return [Stored(added[0].batch, record.row.view)], None
        view, text = _join(connection, record, prepared, added[-1].batch)
        return [Stored(each.batch, text) for each in added], view

    def _check_not_overtaken(self, connection: Connection, record: StoredExperiment) -> None:
        search = self._search
        if search and search.through > record.row.batches:  # The database was restored from a backup.
            self._service.forget()
        if record.row.setup != self.head.row.setup or (search and search.cache is not self._service.seen):
            raise _Overtaken
        if search and batches.live_among(connection, record.number, search.sources) != search.sources:
            raise _Overtaken

    def _check_not_stored(self, connection: Connection, record: StoredExperiment, prepared: Prepared) -> None:
        """Without a key, a watermark or unit ids, only its bytes tell a batch from its own retry."""
        if prepared.hashes is not None or self._to.until or prepared.post.origins:
            return
        for submission, digest in zip(self._submissions, self._digests, strict=True):
            if submission.key:
                continue
            if self._digests.count(digest) > 1:
                raise CannotShare
            if twin := batches.live_by(connection, record.number, "digest", digest):
                raise Conflict(
                    f"this body is identical to batch {twin.number}, and would count twice;"
                    " if it really is new data, send it with an Idempotency-Key of its own"
                )

    def _rows(self, record: StoredExperiment, prepared: Prepared) -> list[Tallied]:
        to, first, time = self._to, record.row.batches + 1, now()
        last, phases = first + len(self._submissions) - 1, len(record.setup.phases)
        tallies = list(map(pack_post, prepared.own_posts)) or [
            *[SHARED] * (last - first),
            pack_post(prepared.post),
        ]
        return [
            Tallied(
                BatchRow(
                    number=first + at,
                    kind=submission.kind,
                    key=submission.key,
                    digest=self._digests[at],
                    upload=to.upload,
                    joined=None if to.more else last,
                    phase=prepared.phase + 1,
                    phases=phases,
                    as_of=prepared.as_of,
                    until=to.until,
                    rows=prepared.sizes[at],
                    skipped=prepared.skipped,
                    voided=None,
                    created_at=time,
                ),
                tallies[at],
            )
            for at, submission in enumerate(self._submissions)
        ]


def _check_fairness(
    connection: Connection, record: StoredExperiment, post: Post, time: datetime | None
) -> None:
    """Refuse data from before a stake, and a sync that would lift its own block."""
    stakes.check_post(record.setup.design, time)
    held, sent = record.state.totals.origins, post.origins
    is_relaxed = held and sent and overrides.changes_checks_under_a_block(held, sent)
    if is_relaxed and seen(connection, record) != "nothing":
        overrides.check_source_may_change(record.setup, now())


def _join(
    connection: Connection, record: StoredExperiment, prepared: Prepared, last: BatchRow
) -> tuple[Experiment, str]:
    """Join the batches, or the upload that they complete, to the totals. Returns the view and its JSON."""
    parts = batches.close_upload(connection, record.number, last.upload, last.number) if last.upload else []
    post = reduce(add, [*(unpack_post(part, prepared.phase) for part in parts), prepared.post])
    state = record.state
    view, looked = replay.step(record.setup, state, record.view, post, last, secondaries=True)
    if looked:
        state = looked[0].state
        looks.add(connection, record.number, record.row.history, [looked[1]])
    if record.setup.design.feeding.restates and prepared.data:
        batches.delete_earlier_rows(connection, record.number, last.phase, last.number)
    view = reuse.screened(connection, record, record.setup, state, view)
    return view, records.save_as_text(connection, record, view, state=pack_state(state), batches=last.number)
