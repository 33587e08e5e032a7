"""The settings, database and clock that every use case works with."""

import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sqlalchemy import event

from alphaledger.db.database import Database
from alphaledger.settings import Settings
from alphaledger.tables.reduce.repeats import SeenCache


@dataclass
class Service:
    settings: Settings
    database: Database
    seen: SeenCache
    stopping: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of(cls, settings: Settings) -> "Service":
        database = Database(
            settings.database_url, settings.database_connections, settings.database_timeout_seconds
        )
        service = cls(settings, database, SeenCache(settings.unit_cache_bytes))
        event.listen(database.engine, "invalidate", service.forget)
        return service

    def forget(self, *_: object) -> None:
        """Empty the cache after a lost connection: the database may return without its latest batches."""
        self.seen = SeenCache(self.seen.capacity)


# Only the demo sets this, while it simulates its company's history.
simulated_time: ContextVar[datetime | None] = ContextVar("simulated_time", default=None)


def now() -> datetime:
    return simulated_time.get() or datetime.now(UTC)
