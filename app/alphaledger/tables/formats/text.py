"""What the text formats share: blocks of whole lines, and UTF-8."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from alphaledger.errors import Invalid, TooLarge
from alphaledger.tables.cells import Reading

BLOCK = 8 << 20
"""The bytes of text that become one frame, which is also the most that one row may take."""
BOM = b"\xef\xbb\xbf"


def blocks(source: IO[bytes], reading: Reading) -> Iterator[bytes]:
    """Yield the source in blocks that end at a line break."""
    block = source.read(BLOCK)
    size = len(block)
    block = block.removeprefix(BOM)
    while True:
        more = source.read(BLOCK)
        size += len(more)
        reading.admit(size=size)
        if not more:
            yield block
            return
        if end := (block.rfind(b"\n") + 1) or (block.rfind(b"\r") + 1):
            yield block[:end]
        elif len(block) > BLOCK:
            raise endless(reading.rows + 1)
        block = block[end:] + more


def endless(row: int) -> TooLarge:
    return TooLarge(f"it is longer than {BLOCK:,} bytes, or never ends", row=row)


def count(block: bytes, character: str) -> int:
    """Count a character. On a large block this is several times faster than `bytes.count`."""
    codes, code, step = np.frombuffer(block, np.uint8), ord(character), 1 << 18
    return sum(int(np.count_nonzero(codes[at : at + step] == code)) for at in range(0, len(codes), step))


def require_utf8(block: bytes, reading: Reading) -> None:
    try:
        if not block.isascii():
            block.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(reading.rows + block.count(b"\n", 0, error.start) + 1) from None


def not_utf8(line: int) -> Invalid:
    return Invalid(f"the text is not UTF-8 (near line {line}); save it as UTF-8")
