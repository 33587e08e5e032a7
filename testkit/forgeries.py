"""Small bodies that stand for far more memory than they state, and a way to see what reading one takes."""

import io
import json
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from flatbuffers.table import Table

from testkit.bodies import ARROW_STREAM, CSV, JSON, NDJSON, PARQUET, XLSX, workbook

MIB = 1 << 20


def _parquet(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, compression="zstd", store_schema=False, write_statistics=False, **options)
    return out.getvalue()


def _understated(body):
    """With every size in the footer's first row group set to 1, in as many bytes as it had."""
    size = pq.ParquetFile(io.BytesIO(body)).metadata.row_group(0).total_byte_size
    zigzag, length = 2 * size, -(-(2 * size).bit_length() // 7)
    true = bytes((zigzag >> 7 * at) & 0x7F | 0x80 * (at < length - 1) for at in range(length))
    start = len(body) - 8 - int.from_bytes(body[-8:-4], "little")
    body = body[:start] + body[start:].replace(true, b"\x82" + b"\x80" * (length - 2) + b"\0")
    assert pq.ParquetFile(io.BytesIO(body)).metadata.row_group(0).total_byte_size == 1
    return body


def _copies(count):
    """One MiB of text, this many times, without the memory for them."""
    return pa.table({"unit": pa.chunked_array([pa.array(["x" * MIB])] * count)})


def parquet_page(mebibytes):
    table = _copies(mebibytes)
    return PARQUET, _understated(_parquet(table, use_dictionary=False, data_page_size=2000 * MIB))


def parquet_dictionary(mebibytes):
    table = pa.table({"unit": pa.DictionaryArray.from_arrays([0] * mebibytes, ["x" * MIB])})
    return PARQUET, _understated(_parquet(table, dictionary_pagesize_limit=2 * MIB))


def parquet_prefixes(mebibytes):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "data_page_size": 2000 * MIB}
    return PARQUET, _parquet(_copies(mebibytes), **options)


def _arrow(table, metadata=None, **options):
    out = io.BytesIO()
    with pa.ipc.new_stream(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_batch(table.to_batches()[0], metadata)
    return out.getvalue()


def arrow_views(mebibytes):
    _, view, text = pa.array(["x" * MIB], pa.string_view()).buffers()
    views = pa.py_buffer(view.to_pybytes()[:16] * mebibytes)
    array = pa.Array.from_buffers(pa.string_view(), mebibytes, [None, views, text])
    return ARROW_STREAM, _arrow(pa.table({"unit": array}), compression="zstd")


def arrow_old_compression(mebibytes):
    """Compressed as before format version 5, when only a key in the message's metadata said so."""
    table = _copies(mebibytes).combine_chunks()
    key = {"ARROW:experimental_compression": "zstd"}
    body = bytearray(_arrow(table, key, compression="zstd", metadata_version=pa.ipc.MetadataVersion.V4))
    _, batch = pa.ipc.MessageReader.open_stream(bytes(body))
    start = body.index(batch.metadata.to_pybytes())
    message = Table(body, Table(body, 0).Indirect(start))
    header = message.Indirect(message.Pos + message.Offset(8))
    index = header - int.from_bytes(body[header : header + 4], "little", signed=True)
    body[index + 10 : index + 12] = bytes(2)
    return ARROW_STREAM, bytes(body)


def workbook_shared_text(mebibytes):
    return XLSX, workbook([["unit"], *[["x" * 32_000]] * (33 * mebibytes)])


def workbook_unnamed_cells(mebibytes):
    """One long row and many short ones, whose cells don't name their places. A cell takes 32 bytes."""
    cell = b"<c><v>1</v></c>"
    rows = b"<row>" + cell * 16_384 + b"</row>" + (b"<row>" + cell + b"</row>") * (2 * mebibytes)
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook([["unit"]]))) as old, zipfile.ZipFile(out, "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    return XLSX, out.getvalue()


FORGERIES = [
    parquet_page,
    parquet_dictionary,
    parquet_prefixes,
    arrow_views,
    arrow_old_compression,
    workbook_shared_text,
    workbook_unnamed_cells,
]
EMPTY_OBJECTS = b"[" + b"{}," * 1_000_000 + b"{}]"
EMPTINESS = {
    "a million empty rows": (JSON, EMPTY_OBJECTS),
    "the same inside one row": (JSON, b'[{"unit":"a","x":' + EMPTY_OBJECTS + b"}]"),
    "the same as lines": (NDJSON, b"{}\n" * 1_000_000),
    "a million blank rows": (CSV, b"unit,spend\n" + b",\n" * 1_000_000),
}


def _array(item, count):
    return b"[" + b",".join([item] * count) + b"]"


def _summary(name, value):
    return b'[{"variant":"a","metric":"m","n":5,"%b":%b}]' % (name, value)


def _many_keys():
    return b"{" + b",".join(b'"k%d":1' % n for n in range(300_000)) + b"}"


WRONG_SUMMARIES = {
    "400,000 raw rows": lambda: _array(
        b'{"unit":"u1234567","variant":"control","paid":0,"spend":12.25}', 400_000
    ),
    "a million empty rows": lambda: EMPTY_OBJECTS,
    "a million empty buckets": lambda: _summary(b"histogram", EMPTY_OBJECTS),
    "190,000 empty buckets": lambda: _summary(b"histogram", _array(b"{}", 190_000)),
    "a bucket with 300,000 keys": lambda: _summary(b"histogram", _array(_many_keys(), 1)),
    "a row with 300,000 keys": lambda: _array(_many_keys(), 1),
    "a covariance of 1,000 by 1,000": lambda: _summary(b"covariance", _array(_array(b"1.5", 1000), 1000)),
    "a million wrong means": lambda: _summary(b"means", _array(b'"x"', 1_000_000)),
}


def restating(rows, metrics=b"{}"):
    return b'{"as_of":"2026-01-01T00:00:00Z","metrics":%b,"rows":%b}' % (metrics, rows)


_MEASURE = """
import json, resource, sys, threading, time
from alphaledger.errors import Refusal
from alphaledger.tables.read import Column, Limits, read_table
from alphaledger.tables.reduce.restatements import read_restatement
from alphaledger.tables.reduce.summaries import read_summaries

def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

def work():
    try:
        if route == "summaries":
            all(read_summaries(body, media_type, Limits(bytes=int(limit))))
        elif route == "restatements":
            all(read_restatement(body).rows)
        else:
            read_table(body, media_type, [Column("unit", "text")], limits=Limits(bytes=int(limit)))
    except Refusal as refusal:
        seen.update(status=refusal.status, detail=str(refusal))

(route, media_type, limit), body, seen = sys.argv[1:], sys.stdin.buffer.read(), {"status": 201, "stall": 0}
read_table(b"a\\n1", "text/csv", [Column("a", "text")])
before, start = peak(), time.perf_counter()
(thread := threading.Thread(target=work)).start()
while thread.is_alive():
    asleep = time.perf_counter()
    time.sleep(0.001)
    seen["stall"] = max(seen["stall"], time.perf_counter() - asleep)
child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
print(json.dumps(seen | {"seconds": time.perf_counter() - start, "own": peak() - before, "child": child}))
"""


def measured(route, media_type, body, limit):
    """The outcome in a fresh process: the MiB that it grew by, its child's peak, and its longest stall."""
    command = [sys.executable, "-c", _MEASURE, route, media_type, str(limit)]
    return json.loads(subprocess.run(command, input=body, stdout=subprocess.PIPE, check=True).stdout)
