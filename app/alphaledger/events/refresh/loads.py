"""Tell whether a load of past rows is still arriving for an experiment.

A row is late if it is older than the design's `lateness` when it comes. All of this follows from the stored
rows, so a refresher that has just started gives the same answer.
"""

from datetime import timedelta

from alphaledger.events.refresh.engine import MirrorEngine
from alphaledger.events.refresh.sources import Source, literal
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.duration import midnight
from alphaledger.schemas.metrics.metric import event_columns

QUIET = timedelta(minutes=5)
"""Late rows count for this long."""
# Late rows are a load if they exceed this share of their kind. A steady trickle's share falls with time.
LOAD_SHARE = 0.01
# This many rows or fewer are not a load, unless they are most of their kind.
FEW_ROWS = 10
LEAST_LATENESS = timedelta(minutes=1)


def is_loading(engine: MirrorEngine, design: DesignFields, loaded: int | None) -> bool:
    """Judge its exposures, the links, and each event that its gate rests on, since the day it began.

    A caller has said that the load up to the position `loaded` is complete.
    """
    tables, run = engine.tables, engine.cursor.execute
    if (loaded or 0) >= tables.state.through:
        return False
    columns = event_columns(metric for metric in design.metrics if metric.role != "secondary")
    names = {step.event for column in columns.values() for step in column.event_steps}
    events = (tables.rows_of(source) for source in tables.events.values() if source.event in names)
    since = literal(midnight(tables.first_exposure))
    lateness = max(design.lateness or LEAST_LATENESS, LEAST_LATENESS).total_seconds()
    is_late = (
        f"position > {loaded or 0} AND received_at > {literal(tables.time - QUIET)}"
        f" AND time < received_at - to_seconds({lateness})"
    )
    for rows in Source(tables.number).table, "links", *events:
        count = f"SELECT count(*) FROM {rows} WHERE time >= {since}"
        if late := run(f"{count} AND {is_late}").fetchall()[0][0]:
            [(held,)] = run(count).fetchall()
            if late > max(LOAD_SHARE * held, min(FEW_ROWS, held / 2)):
                return True
    return False
