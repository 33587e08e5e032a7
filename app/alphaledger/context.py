"""What every use case works with."""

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
        """A connection was lost, and the database may come back without its latest batches."""
        self.seen = SeenCache(self.seen.capacity)


# Set only by the demo, while it plays its company's past.
simulated_time: ContextVar[datetime | None] = ContextVar("simulated_time", default=None)


def now() -> datetime:
    return simulated_time.get() or datetime.now(UTC)
