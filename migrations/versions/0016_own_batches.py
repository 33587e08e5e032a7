"""Give every batch its own rows and statistics, and store every number as a plain float.

Release 0.2.0 stored the rows and statistics of batches that came together with the last of them. It also
stored a long column of floats as integers, with a scale in the column's metadata.
"""

import polars as pl
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

from alphaledger.analysis.serialization import pack_batch_stats
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.ingest.stored_stats import of_rows
from alphaledger.tables.reduce.rows import to_blob

revision = "0016"
down_revision = "0015"

# In a group's rows, this column says how many batches before the last one each row came.
MARK = " batch"
SCALED_ABOVE = 10_000  # Rows.

batches = sa.table(
    "batches",
    *map(sa.column, ["experiment", "number", "joined", "upload", "phase", "rows", "tally", "units", "data"]),
)
c = batches.c


def upgrade() -> None:
    connection = op.get_bind()
    grouped = c.upload.is_(None) & (c.joined > c.number)
    groups = set(connection.execute(sa.select(c.experiment, c.joined).where(grouped).distinct()))
    large = set(connection.execute(sa.select(c.experiment, c.number).where(c.rows > SCALED_ABOVE)))
    for experiment, number in sorted(groups | large):
        query = sa.select(c.phase, c.units, c.data).where(c.experiment == experiment, c.number == number)
        phase, units, data = connection.execute(query).one()
        if data is None:
            continue
        frame = _unscaled(bytes(data))
        if MARK in frame.columns:
            _split(experiment, number, phase - 1, units and pl.read_ipc_stream(bytes(units)), frame)
        else:
            _update(experiment, number, data=to_blob(frame))
    # Where retention has deleted a group's rows, its last batch keeps the statistics of them all.
    shared = sa.func.length(c.tally) == 0
    connection.execute(batches.update().where(shared).values(tally=pack_batch_stats(BatchStats({}))))


def _unscaled(blob: bytes) -> pl.DataFrame:
    frame = pl.read_ipc_stream(blob)
    for place, field in enumerate(pa.ipc.open_stream(blob).schema):
        if scale := (field.metadata or {}).get(b"scale"):
            # NumPy checked the division when it was stored, and another way to divide may round otherwise.
            values = frame.to_series(place).to_numpy().astype(float) / float(scale)
            frame.replace_column(place, pl.Series(field.name, values))
    return frame


def _split(experiment: int, last: int, phase: int, units: pl.DataFrame | None, frame: pl.DataFrame) -> None:
    connection = op.get_bind()
    text = connection.scalar(
        sa.text("SELECT setup FROM experiments WHERE number = :own"), {"own": experiment}
    )
    setup, ids = Setup.model_validate_json(text), [] if units is None else units.columns
    # A void has already given the batches of its group statistics of their own.
    is_shared = not connection.scalar(
        sa.select(c.tally).where(c.experiment == experiment, c.number == last - 1)
    )
    whole = frame if units is None else units.hstack(frame)
    for (before,), rows in whole.partition_by(MARK, as_dict=True, include_key=False).items():
        values = {"units": to_blob(rows.select(ids)) if ids else None, "data": to_blob(rows.drop(ids))}
        if is_shared:
            values["tally"] = pack_batch_stats(
                of_rows(setup, rows.cast({pl.selectors.enum(): pl.String}), phase)
            )
        _update(experiment, last - before, **values)


def _update(experiment: int, number: int, **values: bytes | None) -> None:
    op.get_bind().execute(
        batches.update().where(c.experiment == experiment, c.number == number).values(values)
    )
