"""Find a batch's units among those stored before."""

from collections.abc import Callable

import polars as pl
from sqlalchemy import Connection

from alphaledger.service.kept_rows import BATCH, unpacked
from alphaledger.store import batches
from alphaledger.tables.repeats import in_common
from alphaledger.tables.rows import from_blob
from alphaledger.tables.seen import Hashes, Run, Seen, SeenCache, hash_units


class Search:
    """Goes through an experiment's batches once: most before its lock is taken, and the latest under it.

    With an `upload`, only its parts are searched.
    """

    def __init__(self, cache: SeenCache, experiment: int, upload: str | None) -> None:
        self.cache, self._experiment, self._upload = cache, experiment, upload
        self.through = 0
        self.sources: set[int] = set()  # The batches in which it has found any.
        self._seen = Seen()  # It falls behind if there are more units than the cache holds.

    def earlier_rows(
        self, connection: Connection, last: int, hashes: Hashes, units: Callable[[], pl.Series]
    ) -> pl.DataFrame | None:
        """Of these units, in the batches up to `last` that it has not yet been through."""
        before = self.through, self._seen
        try:
            holders = self._holders(connection, last, hashes)
            return self._rows(connection, holders, units()) if holders else None
        except BaseException:
            self.through, self._seen = before  # Another try must go through them again.
            raise

    def _rows(self, connection: Connection, holders: set[int], wanted: pl.Series) -> pl.DataFrame | None:
        """A hash only says where to look: the ids themselves decide."""
        found = []
        for held in batches.blob_chunks(connection, self._experiment, holders):
            rows = unpacked(held)
            found.append(rows.filter(rows[wanted.name].is_in(wanted.implode())))
        if not found:
            return None
        rows = in_common(found)
        live = batches.live_among(connection, self._experiment, rows[BATCH].unique().to_list())
        self.sources |= live
        return rows.filter(rows[BATCH].is_in(list(live))).drop(BATCH) if live else None

    def remember(self, hashes: Hashes, batch: int) -> None:
        """Call once the batch that follows the searched ones is committed."""
        if self._seen.through == self.through:
            self.cache.put((self._experiment, self._upload), self._seen.adding(Run.of(hashes, batch), batch))

    def _holders(self, connection: Connection, last: int, hashes: Hashes) -> set[int]:
        key, holders = (self._experiment, self._upload), set[int]()
        if (cached := self.cache.get(key)).through > self.through:
            self._seen, self.through, holders = cached, cached.through, cached.holders(hashes)
        if self.through >= last:
            return holders
        seen, whole = self._seen, self._seen.through == self.through
        for chunk in batches.unit_chunks(connection, self._experiment, self.through, last, self._upload):
            if chunk:
                run = Run.merged([Run.of(hash_units(from_blob(ids).to_series()), at) for at, ids in chunk])
                holders |= run.holders(hashes)
                if whole := whole and seen.size + run.size <= self.cache.capacity:
                    seen = seen.adding(run, max(at for at, _ in chunk))
        self._seen, self.through = Seen(seen.runs, last) if whole else seen, last
        self.cache.put(key, self._seen)
        return holders
