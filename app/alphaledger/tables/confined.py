"""Reading a body in a process of its own, which is ended if it takes too much memory or time.

This is for the few layouts in which nothing states how much memory a library will ask for.
"""

import io
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO

import polars as pl
import psutil

from alphaledger.errors import Refusal, TooLarge, Unavailable
from alphaledger.tables.cells import Reading

Reader = Callable[[IO[bytes], Reading], Iterator[pl.DataFrame]]

# What Python and the libraries take before they read anything, with room for a small table.
_BYTES_TO_START = 256 << 20
_SECONDS = 300
_STARTED = b"started"
# However small the bodies, each process may take the whole limit.
_SLOTS = threading.Semaphore(2)
_SECONDS_FOR_A_SLOT = 3


def read(reader: Reader, source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    """What `reader` gives, or a refusal if it needs more memory than the limit on bytes."""
    if not _SLOTS.acquire(timeout=_SECONDS_FOR_A_SLOT):
        raise Unavailable("other workbooks or Parquet files are being read; try again, or send CSV")
    try:
        return _in_a_process(reader, source, reading)
    finally:
        _SLOTS.release()


def _in_a_process(reader: Reader, source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    source.seek(0)
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child,
        ThreadPoolExecutor(1) as pool,
    ):
        process = psutil.Process(child.pid)
        exchange = pool.submit(child.communicate, pickle.dumps((reader, reading)) + source.read())
        deadline = time.monotonic() + _SECONDS
        while not wait([exchange], timeout=0.005).done:
            with suppress(psutil.NoSuchProcess):
                too_large = process.memory_info().rss > _BYTES_TO_START + reading.limits.bytes
                if too_large or time.monotonic() > deadline:
                    child.kill()
        output, errors = exchange.result()
    if not output.startswith(_STARTED):
        raise Unavailable(f"the service could not start a reader ({errors[-200:].decode('latin-1')})")
    if child.returncode:
        raise TooLarge(
            f"the table takes more than {reading.limits.bytes:,} bytes or {_SECONDS} seconds to read;"
            " send it in parts"
        )
    frames: list[pl.DataFrame] | Refusal = pickle.loads(memoryview(output)[len(_STARTED) :])
    if isinstance(frames, Refusal):
        raise frames
    reading.meet(name for frame in frames for name in frame.columns)
    reading.rows += sum(frame.height for frame in frames)
    return iter(frames)


def _serve() -> None:
    os.write(sys.stdout.fileno(), _STARTED)
    reader, reading = pickle.load(sys.stdin.buffer)
    try:
        pickle.dump(list(reader(io.BytesIO(sys.stdin.buffer.read()), reading)), sys.stdout.buffer)
    except Refusal as refusal:
        pickle.dump(refusal, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
