"""Read an Arrow file's metadata, to learn how much memory the file will take once it is decompressed.

PyArrow neither shows these sizes nor takes a limit on memory, and reading every body in a sandbox is several
times slower (see docs/timings.md).
"""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from flatbuffers.table import Table

# The offsets of fields in a FlatBuffers vtable, from Arrow's File.fbs and Message.fbs.
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 8, 10
_MESSAGE_HEADER = 8
_DICTIONARY_BATCH = 6
_BATCH_BUFFERS, _BATCH_COMPRESSION = 8, 10
# Before format version 5, this key of a message's own metadata named its compression.
_OLD_COMPRESSION = b"ARROW:experimental_compression"


def message_sizes(source: Any, is_file: bool) -> Iterator[int]:
    """Yield the decompressed size in bytes of each record batch and each dictionary."""
    for message in _file_messages(source) if is_file else _stream_messages(source):
        if message.type in ("record batch", "dictionary"):
            yield _unpacked_size(message)


def _stream_messages(source: Any) -> Iterator[Any]:
    source.seek(0)
    yield from pa.ipc.MessageReader.open_stream(source)


def _file_messages(source: Any) -> Iterator[Any]:
    source.seek(-10, 2)
    length = int.from_bytes(source.read(4), "little")
    source.seek(-10 - length, 2)
    footer = _root(source.read(length))
    for field in _FOOTER_DICTIONARIES, _FOOTER_BATCHES:
        for start, _, _ in _structs(footer, field, "<qqq"):
            source.seek(start)
            yield pa.ipc.read_message(source)


def _unpacked_size(message: Any) -> int:
    metadata, body = message.metadata.to_pybytes(), message.body or b""
    batch = _child(_root(metadata), _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _child(batch, _DICTIONARY_BATCH)
    spans = [(at, length) for at, length in _structs(batch, _BATCH_BUFFERS, "<qq") if length]
    if any(at < 0 or length < 0 for at, length in spans):
        raise ValueError("a buffer has a negative size")
    if not batch.Offset(_BATCH_COMPRESSION) and _OLD_COMPRESSION not in metadata:
        return max(len(body), sum(length for _, length in spans))
    # A compressed buffer starts with its unpacked length, which is all that PyArrow lets it grow to.
    return sum(max(length, struct.unpack_from("<q", body, at)[0]) for at, length in spans)


def _root(data: bytes) -> Table:
    return Table(data, Table(data, 0).Indirect(0))


def _child(table: Table, field: int) -> Table:
    if not (offset := table.Offset(field)):
        raise ValueError("a message has no batch")
    return Table(table.Bytes, table.Indirect(table.Pos + offset))


def _structs(table: Table, field: int, form: str) -> Iterator[tuple[int, ...]]:
    if offset := table.Offset(field):
        start = table.Vector(offset)
        size = struct.calcsize(form) * table.VectorLen(offset)
        yield from struct.iter_unpack(form, table.Bytes[start : start + size])
