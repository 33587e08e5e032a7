"""Count the events, exposures and links that the log holds."""

from collections import defaultdict
from typing import Any

from alphaledger.context import Service
from alphaledger.events import refusal_store, store
from alphaledger.events.required_events import event_names, fed_experiments
from alphaledger.events.store import NameCount
from alphaledger.people.access import Caller
from alphaledger.schemas.events import MOST_NAMES, Arrivals, EventCount, ExposureCount
from alphaledger.tables.events import EVENTS, LINKS


def arrivals(service: Service, caller: Caller) -> Arrivals:
    caller.reach_all()
    users = defaultdict[str, list[str]](list)
    with service.database.snapshot() as connection:
        setups, refused = fed_experiments(connection), refusal_store.latest(connection)
        for setup in setups.values():
            for name in event_names(setup):
                users[name].append(setup.design.id)
        found = store.listed_counts(connection, users.keys(), [LINKS, *setups], MOST_NAMES)
    counts = {(count.stream, count.name): count for count in found}
    events = [
        EventCount(event=name, experiments=users.get(name, []), **_fields(counts.get((EVENTS, name))))
        for name in {*users, *(count.name for count in found if count.stream == EVENTS)}
    ]
    events.sort(key=lambda each: (not each.experiments, -each.count, each.event))
    return Arrivals(
        events=events[: max(MOST_NAMES, len(users))],
        exposures=[
            ExposureCount(experiment=setup.design.id, variant=name, **_fields(counts.get((number, name))))
            for number, setup in setups.items()
            for name in setup.design.variants
        ],
        links=sum(count.rows for count in found if count.stream == LINKS),
        refusals=refused,
    )


def _fields(count: NameCount | None) -> dict[str, Any]:
    if count is None:
        return {"count": 0, "last_time": None, "last_received": None}
    return {"count": count.rows, "last_time": count.latest, "last_received": count.received_at}
