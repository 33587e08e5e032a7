"""Read how large an Arrow or Parquet file says that it is unpacked, which PyArrow does not tell.

PyArrow allocates by the header of each message or page, whatever the footer states. It neither shows those
headers nor takes a limit on memory, and reading every body in a sandbox is several times slower.
The numbers of the fields below are from parquet.thrift.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from flatbuffers.table import Table
from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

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


_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 0, 2, 3
_DICTIONARY_ENCODINGS = {2, 8}
# PLAIN, RLE, DELTA_BINARY_PACKED and BYTE_STREAM_SPLIT. The delta encodings of text state sizes of their own
# inside the compressed page.
_PREDICTABLE_ENCODINGS = {0, 3, 5, 9} | _DICTIONARY_ENCODINGS
_BYTES_PER_DICTIONARY_ENTRY = 16


@dataclass(frozen=True)
class Page:
    group: int
    values: int
    size: int  # In bytes, once unpacked.
    predictable: bool
    """Whether `size`, `values` and the dictionary that its column opens with bound the memory it takes."""


def _struct(**fields: tuple[int, Any]) -> Any:
    """Define a Thrift struct from each field's number and type. Other fields are skipped."""
    spec: list[Any] = [None] * (1 + max(number for number, _ in fields.values()))
    for name, (number, kind) in fields.items():
        if isinstance(kind, list):
            wire = TType.LIST, (TType.STRUCT, [kind[0], kind[0].thrift_spec], False)
        else:
            wire = (kind, None) if isinstance(kind, int) else (TType.STRUCT, [kind, kind.thrift_spec])  # type: ignore[assignment]
        spec[number] = (number, wire[0], name, wire[1], None)
    return type("Struct", (TBase,), {"thrift_spec": tuple(spec), **dict.fromkeys(fields)})


_Chunk = _struct(values=(5, TType.I64), data_at=(9, TType.I64), dictionary_at=(11, TType.I64))
_Footer = _struct(groups=(4, [_struct(columns=(1, [_struct(chunk=(3, _Chunk))]))]))
_Header = _struct(
    type=(1, TType.I32),
    unpacked=(2, TType.I32),
    packed=(3, TType.I32),
    data=(5, _struct(values=(1, TType.I32), encoding=(2, TType.I32))),
    dictionary=(7, _struct(values=(1, TType.I32))),
    data_v2=(8, _struct(values=(1, TType.I32), encoding=(4, TType.I32))),
)


def pages(file: bytes, columns: list[int]) -> Iterator[Page]:
    """Yield every page that PyArrow would read for these columns. A damaged file raises ValueError."""
    transport = TMemoryBuffer(file)
    position = transport.cstringio_buf
    protocol = TCompactProtocolAccelerated(
        transport, string_length_limit=len(file), container_length_limit=len(file), fallback=False
    )

    def read(struct: Any, at: int) -> Any:
        position.seek(at)
        (value := struct()).read(protocol)
        return value

    try:
        footer = read(_Footer, len(file) - 8 - footer_size(file))
        for group, chunk in ((n, g.columns[c].chunk) for n, g in enumerate(footer.groups) for c in columns):
            at = chunk.dictionary_at if 0 < (chunk.dictionary_at or 0) < chunk.data_at else chunk.data_at
            left, plain_before = chunk.values, False
            while left > 0:
                header = read(_Header, at)
                data = {_DATA_PAGE: header.data, _DATA_PAGE_V2: header.data_v2}.get(header.type)
                values = data.values if data else 0
                entries = header.dictionary.values if header.type == _DICTIONARY_PAGE else 0
                if min(values, entries, header.packed, header.unpacked) < 0:
                    raise ValueError("a page has a negative size")
                at, left, predictable = position.tell() + header.packed, left - values, True
                if data:
                    indexed = data.encoding in _DICTIONARY_ENCODINGS
                    predictable = data.encoding in _PREDICTABLE_ENCODINGS and not (indexed and plain_before)
                    plain_before = plain_before or not indexed or not values
                size = max(header.packed, header.unpacked) + _BYTES_PER_DICTIONARY_ENTRY * entries
                yield Page(group, values, size, predictable)
    except (TException, EOFError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise ValueError("a page's header can't be read") from error


def footer_size(file: bytes) -> int:
    return int.from_bytes(file[-8:-4], "little")
