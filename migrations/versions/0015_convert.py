"""Convert what 0.1.0 and 0.2.0 stored, so that the application reads one form of everything.

Experiments are converted one at a time, and their batches a page at a time. The stored formats are spelled
out here, so they stay as they are. Every experiment is left without badges, so that the server derives
them, its headline and its outcome when it starts.
"""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

BATCHES_A_PAGE = 200
FORMAT_1, FORMAT_2 = b"\x01", b"\x02"
BADGES_INDEX = "ix_experiments_badges_ledger_number"
Arrays = dict[str, np.ndarray]


def upgrade() -> None:
    # SQLite can't make an existing column NOT NULL, so the column of badges is made again.
    op.drop_index(BADGES_INDEX, "experiments")
    op.drop_column("experiments", "badges")
    op.add_column("experiments", sa.Column("badges", sa.Text(), nullable=False, server_default=""))
    for number in _run("SELECT number FROM experiments ORDER BY number").scalars().all():
        _convert_experiment(number)
    op.create_index(BADGES_INDEX, "experiments", ["badges", "ledger", "number"])


def _run(statement: str, **values: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)


def _convert_experiment(number: int) -> None:
    row = _run("SELECT setup, view, state FROM experiments WHERE number = :number", number=number).one()
    setup, view = json.loads(row.setup), json.loads(row.view)
    columns: dict[str, Any] = {}
    if not view.get("headline"):
        columns["view"] = _completed_view(view)
    if setup.get("seen") is None:
        # 0.1.0 voided batches without noting what they had shown, so the most is assumed.
        has_voids = any(flag["check"] == "voided" for flag in view["health"])
        setup["seen"] = "counted" if has_voids else "nothing"
        columns["setup"] = msgspec.json.encode(setup).decode()
    if row.state[:1] == FORMAT_1:
        totals = _read_format_1(row.state)
        if view["feed"] == "snapshots":
            totals["units"] = _units_by_metric(number, totals["units"].shape)
        columns["state"] = _state(totals)
    if changes := ", ".join(f"{name} = :{name}" for name in columns):
        _run(f"UPDATE experiments SET {changes} WHERE number = :number", number=number, **columns)
    _convert_batches(number)


def _completed_view(stored: dict[str, Any]) -> str:
    """Complete a view from 0.1.0, which had no drafts, no record of launches and no headline."""
    view = {name: value for name, value in stored.items() if name != "headline"}
    view["started_at"] = view["created_at"]
    if view["decision"]:
        view.setdefault("shipped", _best_passing(view))
    return msgspec.json.encode(view).decode()


def _best_passing(view: dict[str, Any]) -> str | None:
    """Choose, among the treatments whose gate passes, the one that gains most on the first primary."""
    first = next((metric for metric in view["metrics"] if metric["role"] == "primary"), None)
    gains = {
        result["variant"]: (result["estimate"] or 0) * (1 if first["better"] == "higher" else -1)
        for result in view["results"]
        if first and result["metric"] == first["name"]
    }
    passing = [variant for variant, gate in view["gates"].items() if gate["launch"]]
    return max(passing, key=lambda variant: gains.get(variant, 0), default=None)


def _format_1_pages(experiment: int) -> Iterator[list[sa.Row[Any]]]:
    query = (
        "SELECT number, phase, joined, voided, tally FROM batches WHERE experiment = :experiment"
        " AND number > :after AND substr(tally, 1, 1) = :format ORDER BY number LIMIT :most"
    )
    after = 0
    while page := _run(query, experiment=experiment, after=after, format=FORMAT_1, most=BATCHES_A_PAGE).all():
        yield list(page)
        after = page[-1].number


def _convert_batches(experiment: int) -> None:
    update = sa.text("UPDATE batches SET tally = :tally WHERE experiment = :experiment AND number = :number")
    for page in _format_1_pages(experiment):
        values = [{"experiment": experiment, "number": row.number, "tally": _batch(row)} for row in page]
        op.get_bind().execute(update, values)


def _units_by_metric(experiment: int, shape: tuple[int, ...]) -> np.ndarray:
    """Give each metric the units of its own latest snapshot. 0.1.0 kept one count for all metrics."""
    units = np.zeros(shape)
    for row in itertools.chain.from_iterable(_format_1_pages(experiment)):
        if row.joined and not row.voided:
            posted = _read_format_1(row.tally)["units"]
            units[row.phase - 1] = np.where(posted >= 0, posted, units[row.phase - 1])
    return units


def _read_format_1(data: bytes) -> Arrays:
    """Read the format's number, the header's length, a JSON header of each array's shape, and the doubles."""
    _, length = struct.unpack_from("<BI", data)
    values, arrays, start = np.frombuffer(data, "<f8", offset=5 + length), {}, 0
    for name, shape in json.loads(bytes(data[5 : 5 + length])).items():
        end = start + math.prod(shape)
        arrays[name], start = values[start:end].reshape(shape), end
    return arrays


def _write_format_2(fields: dict[str, Any]) -> bytes:
    """Write the format's number, and the fields in MessagePack. An array is [NumPy type, shape, bytes]."""
    return FORMAT_2 + msgspec.msgpack.encode(fields, enc_hook=lambda a: (a.dtype.str, a.shape, a.tobytes()))


def _batch(row: sa.Row[Any]) -> bytes:
    arrays = _read_format_1(row.tally)
    tally = {"units": arrays["units"], "moments": _moments(arrays), "details": _details(arrays, 0)}
    return _write_format_2({"closed": {row.phase - 1: tally}})


def _state(arrays: Arrays) -> bytes:
    """Keep the totals. The memory of earlier looks comes back when a running experiment is analysed again."""
    phases, variants, metrics = arrays["units"].shape
    sums = {
        "units": arrays["units"],
        "blank": np.zeros((phases, variants, metrics)),
        "moments": _moments(arrays),
        "details": [_details(arrays, phase) for phase in range(phases)],
    }
    silence = "units", "total", "squares", "quiet", "surprise", "lost", "mean_before"
    totals = {
        "closed": sums,
        "as_of": np.zeros((phases, metrics)),
        "silence": dict.fromkeys(silence, np.zeros((variants, metrics))),
        "windowed": np.zeros(metrics, bool),
    }
    return _write_format_2({"totals": totals, "analysis": 1, "memory": None})


def _moments(arrays: Arrays) -> Arrays:
    return {name: arrays[name] for name in ("n", "mean", "comoment")}


def _details(arrays: Arrays, phase: int) -> dict[str, Any]:
    """Gather a phase's histograms, which are named "histogram.PHASE.METRIC.VARIANT" and stand in order."""
    histograms: dict[int, list[Arrays]] = {}
    for name, array in arrays.items():
        if name.startswith(f"histogram.{phase}."):
            low, high, count = array
            histogram = {"low": low, "high": high, "count": count.astype(np.int64)}
            histograms.setdefault(int(name.split(".")[2]), []).append(histogram)
    return {"histograms": histograms}
