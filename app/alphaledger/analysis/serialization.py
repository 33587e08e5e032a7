"""The stored form of batch statistics and states: a format byte, then their fields by name in MessagePack.

An array is the list [NumPy type, shape, bytes]. A new field needs a default, and no new format.
"""

from dataclasses import dataclass
from typing import Any, cast

import msgspec
import numpy as np

from alphaledger.analysis.claims import Claims
from alphaledger.analysis.look import ANALYSIS_VERSION, Memory, OpenWatch, State
from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.analysis.totals.running import Totals
from alphaledger.stats.arrays import Array, Mask

FORMAT = b"\x02"


@dataclass(frozen=True)
class _StoredState:
    """Every release can read the totals. The memory is read only by the analysis version that wrote it."""

    totals: Totals
    analysis: int
    memory: msgspec.Raw


@dataclass(frozen=True)
class _StoredMemory:
    methods: dict[str, msgspec.Raw]
    claims: Claims
    before_last: Claims
    ended_at: Array
    trusted: Mask
    ended: Mask
    drifted: Mask
    open_watch: OpenWatch | None


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, value.tobytes()


def _decode_array(_: type, value: Any) -> Any:
    dtype, shape, data = value
    return np.frombuffer(data, dtype).reshape(shape).copy()


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
_DECODERS = {
    kind: msgspec.msgpack.Decoder(kind, dec_hook=_decode_array)
    for kind in (BatchStats, _StoredState, _StoredMemory | None, *METHODS.values())
}


def _decoded(kind: Any, data: Any) -> Any:
    return _DECODERS[kind].decode(data)


def pack_batch_stats(batch: BatchStats) -> bytes:
    return FORMAT + _ENCODER.encode(batch)


def unpack_batch_stats(data: bytes) -> BatchStats:
    return cast(BatchStats, _decoded(BatchStats, memoryview(data)[1:]))


def pack_state(state: State) -> bytes:
    return FORMAT + _ENCODER.encode(
        {"totals": state.totals, "analysis": ANALYSIS_VERSION, "memory": state.memory}
    )


def unpack_state(data: bytes) -> State:
    stored: _StoredState = _decoded(_StoredState, memoryview(data)[1:])
    memory = _decoded(_StoredMemory | None, stored.memory) if stored.analysis == ANALYSIS_VERSION else None
    if memory is None:
        return State(stored.totals)
    methods = {name: _decoded(METHODS[name], fields) for name, fields in memory.methods.items()}
    return State(stored.totals, Memory(**vars(memory) | {"methods": methods}))
