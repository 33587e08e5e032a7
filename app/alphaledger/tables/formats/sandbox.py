"""Read a body in a process of its own, which is killed if it takes too much memory or time.

This is for the few layouts in which nothing states how much memory a library will ask for.
"""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import polars as pl

from alphaledger.errors import TooLarge
from alphaledger.jobs.processes import Budget, Pool, WorkerEnded
from alphaledger.tables.cells import Reading

Reader = Callable[[IO[bytes], Reading], Iterator[pl.DataFrame]]

# What Python and the libraries take before they read anything, with room for a small table.
_BYTES_TO_START = 256 << 20
_SECONDS = 300
# The pool is small, since each reader may take the whole memory limit, however small its body is.
_READERS = Pool("file reader", size=3, wait_seconds=3)


def read(reader: Reader, source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    """Run `reader` in a worker, and refuse the table if that takes too much memory or time."""
    source.seek(0)
    budget = Budget(_BYTES_TO_START + reading.limits.bytes, _SECONDS)
    try:
        frames = _READERS.run(partial(_read_whole, reader, source.read(), reading), budget)
    except (WorkerEnded, MemoryError):
        raise TooLarge(
            f"the table takes more than {reading.limits.bytes:,} bytes or {_SECONDS} seconds to read;"
            " send it in parts"
        ) from None
    reading.meet(name for frame in frames for name in frame.columns)
    reading.rows += sum(frame.height for frame in frames)
    return iter(frames)


def _read_whole(reader: Reader, data: bytes, reading: Reading) -> list[pl.DataFrame]:
    return list(reader(io.BytesIO(data), reading))
