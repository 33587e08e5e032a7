"""Pin a cap or floor that is given as a quantile, once there is enough data to take it from."""

from contextlib import suppress

import numpy as np
from sqlalchemy import Connection

from alphaledger.analysis.totals.limits import is_ready, quantile_limits_of
from alphaledger.context import Service
from alphaledger.errors import Unavailable
from alphaledger.experiments import change_log
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import store as batch_store
from alphaledger.ingest import stored_rows
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.arrays import Array
from alphaledger.tables.reduce.rows import has_columns_for
from alphaledger.tables.reduce.values import uncapped

# The limits by metric, and then by "cap" or "floor".
Pins = dict[str, dict[str, float]]


def pin_if_ready(service: Service, view: Experiment) -> Experiment:
    """Pin the limits that have enough data, after the look's own transaction.

    Until they are pinned the gate waits, and each look tries again.
    """
    if not any(metric.unpinned for metric in view.metrics):
        return view
    with suppress(Unavailable):
        return write(service, OPERATOR, view.id, _pin, patient=False).view
    return view


def _from_restatement(record: StoredExperiment) -> Pins:
    """Give the limits that came with a restatement, whose sender has the rows and takes the quantiles."""
    origins = zip(record.setup.design.metrics, record.state.totals.origins or [], strict=False)
    return {metric.name: origin.limits for metric, origin in origins if metric.unpinned and origin.limits}


def _from_rows(connection: Connection, record: StoredExperiment) -> Pins:
    """Take the limits from the stored rows of all arms together, unless an arm seems to lack rows."""
    counts = record.state.totals.closed.moments.n.sum(axis=(0, 1))
    ready = [
        metric
        for metric, count in zip(record.setup.design.metrics, counts, strict=True)
        if is_ready(metric, count)
    ]
    if not ready or any(flag.check == "sample_ratio_mismatch" for flag in record.view.health):
        return {}
    values: dict[str, list[Array]] = {metric.name: [] for metric in ready}
    joined = batch_store.live_batches(connection, record.number, through=record.row.batches)
    for counted in stored_rows.with_rows(connection, record.number, joined):
        for metric in ready:
            if counted.rows is not None and has_columns_for(counted.rows, metric):
                values[metric.name].append(uncapped(counted.rows, metric))
    return {m.name: _quantiles(m, np.concatenate(values[m.name])) for m in ready if values[m.name]}


def _quantiles(metric: Metric, values: Array) -> dict[str, float]:
    values = values[~np.isnan(values)]
    return quantile_limits_of(
        metric,
        values.min(),
        values.max(),
        lambda q, without: float(np.quantile(values if without is None else values[values != without], q)),
    )


def _pin(snapshot: Snapshot) -> Change:
    record, setup = snapshot.record, snapshot.setup
    pins = _from_restatement(record) or _from_rows(snapshot.connection, record)
    metrics = [metric.pinned(pins.get(metric.name, {})) for metric in setup.design.metrics]
    if metrics == setup.design.metrics or record.row.status != "running":
        return Change()
    design = setup.design.model_copy(update={"metrics": metrics})
    line = LogLine("amend", *change_log.between(setup.design, design))
    return reanalysed(snapshot, setup.replace(design=design)).preceded_by([line])
