"""The stored form of posts and states: a format number (1 byte), then their fields by name in MessagePack.

An array is the list [NumPy type, shape, bytes]. A new field needs a default, and no new format.
"""

import json
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from alphaledger.analysis.claims import Claims
from alphaledger.analysis.look import ANALYSIS_VERSION, Memory, State
from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.open_windows import OpenWatch
from alphaledger.analysis.post import Post
from alphaledger.analysis.sums import Details, Sums, Tally
from alphaledger.analysis.totals import Totals
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments

FORMAT = b"\x02"


@dataclass(frozen=True)
class _StoredState:
    """Totals open in every release. Memory is only read by the analysis that wrote it."""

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
    for kind in (Post, _StoredState, _StoredMemory | None, *METHODS.values())
}


def _decoded(kind: Any, data: Any) -> Any:
    return _DECODERS[kind].decode(data)


def pack_post(post: Post) -> bytes:
    return FORMAT + _ENCODER.encode(post)


def unpack_post(data: bytes, phase: int) -> Post:
    """`phase` is the index of the batch's phase, which format 1 does not hold."""
    if data[:1] == FORMAT:
        post: Post = _decoded(Post, memoryview(data)[1:])
        return post
    units, moments, histograms = _format_1(data)
    return Post.of(Tally(units, moments, Details(histograms.get(0, {}))), phase)


def pack_state(state: State) -> bytes:
    return FORMAT + _ENCODER.encode(
        {"totals": state.totals, "analysis": ANALYSIS_VERSION, "memory": state.memory}
    )


def unpack_state(data: bytes) -> State:
    if data[:1] != FORMAT:
        units, moments, histograms = _format_1(data)
        by_phase = [Details(histograms.get(phase, {})) for phase in range(len(units))]
        return State(Totals.of(Sums(units, np.zeros_like(units), moments, by_phase)))
    stored: _StoredState = _decoded(_StoredState, memoryview(data)[1:])
    memory = _decoded(_StoredMemory | None, stored.memory) if stored.analysis == ANALYSIS_VERSION else None
    if memory is None:
        return State(stored.totals)
    methods = {name: _decoded(METHODS[name], fields) for name, fields in memory.methods.items()}
    return State(stored.totals, Memory(**vars(memory) | {"methods": methods}))


def _format_1(data: bytes) -> tuple[Array, Moments, Mapping[int, dict[int, list[Histogram]]]]:
    """After the format: the header's length (4 bytes), a JSON header of each array's shape, the doubles."""
    version, length = struct.unpack_from("<BI", data)
    if version != 1:
        raise ValueError(f"stored format {version} is unknown to this release")
    values = np.frombuffer(data, "<f8", offset=5 + length).astype(np.float64)
    arrays, start, histograms = {}, 0, dict[int, dict[int, list[Histogram]]]()
    for name, shape in json.loads(data[5 : 5 + length]).items():
        end = start + math.prod(shape)
        arrays[name], start = values[start:end].reshape(shape), end
        if name.startswith("histogram."):
            (_, phase, metric, _), (low, high, count) = name.split("."), arrays[name]
            variants = histograms.setdefault(int(phase), {}).setdefault(int(metric), [])
            variants.append(Histogram(low, high, count.astype(int)))
    return arrays["units"], Moments(arrays["n"], arrays["mean"], arrays["comoment"]), histograms
