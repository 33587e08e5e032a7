"""Count the events, exposures and links that the log holds."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from alphaledger.context import Service
from alphaledger.events import chunks, refusal_store
from alphaledger.events.packing import time_of
from alphaledger.events.required_events import event_names, fed_experiments
from alphaledger.people.access import Caller
from alphaledger.schemas.events import MOST_NAMES, Arrivals, EventCount, ExposureCount


@dataclass
class _Count:
    rows: int = 0
    latest: int = 0
    received: datetime | None = None

    @property
    def fields(self) -> dict[str, Any]:
        last_time = time_of(self.latest) if self.rows else None
        return {"count": self.rows, "last_time": last_time, "last_received": self.received}


def arrivals(service: Service, caller: Caller) -> Arrivals:
    caller.reach_all()
    counts, links = defaultdict[int | None, defaultdict[str, _Count]](lambda: defaultdict(_Count)), 0
    with service.database.snapshot() as connection:
        setups, refused = fed_experiments(connection), refusal_store.latest(connection)
        for head, names in chunks.names(connection, setups.keys()):
            links += head.rows if head.kind == "links" else 0
            for name, (rows, latest) in json.loads(names).items():
                count = counts[head.experiment][name]
                count.rows, count.latest = count.rows + rows, max(count.latest, latest)
                count.received = head.received_at
    events, users = counts[None], defaultdict(list)
    for setup in setups.values():
        for name in event_names(setup):
            users[name].append(setup.design.id)
    ranked = sorted({*events, *users}, key=lambda name: (name not in users, -events[name].rows, name))
    return Arrivals(
        events=[
            EventCount(event=name, experiments=users.get(name, []), **events[name].fields)
            for name in ranked[: max(MOST_NAMES, len(users))]
        ],
        exposures=[
            ExposureCount(experiment=setup.design.id, variant=variant, **counts[number][variant].fields)
            for number, setup in setups.items()
            for variant in setup.design.variants
        ],
        links=links,
        refusals=refused,
    )
