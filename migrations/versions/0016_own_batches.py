"""Give every batch its own rows and statistics, and store every number as a plain float.

Release 0.2.0 stored the rows and statistics of batches that came together with the last of them. It also
stored a long column of floats as integers, with a scale in the column's metadata.
A batch that has rows is left with empty statistics, so that the server derives them when it starts.
"""

import msgspec
import polars as pl
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

# In a group's rows, this column says how many batches before the last one each row came.
MARK = " batch"
SCALED_ABOVE = 10_000  # Rows.
NO_STATISTICS = b"\x02" + msgspec.msgpack.encode({"closed": {}})

batches = sa.table(
    "batches",
    *map(sa.column, ["experiment", "number", "joined", "upload", "rows", "tally", "units", "data"]),
)
c = batches.c


def upgrade() -> None:
    connection = op.get_bind()
    grouped = c.upload.is_(None) & (c.joined > c.number)
    groups = set(connection.execute(sa.select(c.experiment, c.joined).where(grouped).distinct()))
    large = set(connection.execute(sa.select(c.experiment, c.number).where(c.rows > SCALED_ABOVE)))
    for experiment, number in sorted(groups | large):
        query = sa.select(c.units, c.data).where(c.experiment == experiment, c.number == number)
        units, data = connection.execute(query).one()
        if data is None:
            continue
        frame = _unscaled(bytes(data))
        if MARK in frame.columns:
            _split(experiment, number, units and pl.read_ipc_stream(bytes(units)), frame)
        else:
            _update(experiment, number, data=_blob(frame))
    # Where retention has deleted a group's rows, its last batch keeps the statistics of them all.
    shared = (sa.func.length(c.tally) == 0) & c.data.is_(None)
    connection.execute(batches.update().where(shared).values(tally=NO_STATISTICS))


def _unscaled(blob: bytes) -> pl.DataFrame:
    frame = pl.read_ipc_stream(blob)
    for place, field in enumerate(pa.ipc.open_stream(blob).schema):
        if scale := (field.metadata or {}).get(b"scale"):
            # NumPy checked the division when it was stored, and another way to divide may round otherwise.
            values = frame.to_series(place).to_numpy().astype(float) / float(scale)
            frame.replace_column(place, pl.Series(field.name, values))
    return frame


def _split(experiment: int, last: int, units: pl.DataFrame | None, frame: pl.DataFrame) -> None:
    connection, ids = op.get_bind(), [] if units is None else units.columns
    # A void has already given the batches of its group statistics of their own.
    is_shared = not connection.scalar(
        sa.select(c.tally).where(c.experiment == experiment, c.number == last - 1)
    )
    whole = frame if units is None else units.hstack(frame)
    for (before,), rows in whole.partition_by(MARK, as_dict=True, include_key=False).items():
        values = {"units": _blob(rows.select(ids)) if ids else None, "data": _blob(rows.drop(ids))}
        if is_shared:
            values["tally"] = b""
        _update(experiment, last - before, **values)


def _blob(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc_stream(None, compression="zstd", compat_level=pl.CompatLevel.oldest()).getvalue()


def _update(experiment: int, number: int, **values: bytes | None) -> None:
    op.get_bind().execute(
        batches.update().where(c.experiment == experiment, c.number == number).values(values)
    )
