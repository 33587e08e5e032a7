"""A request's body as it arrived."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from alphaledger.errors import Invalid, TooLarge

BLOCK = 2**18


@contextmanager
def gzip_damage() -> Iterator[None]:
    """Turn the `gzip` module's errors into a refusal."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Invalid(f"the data is not gzip, or is cut off or damaged ({error})") from None


@dataclass(frozen=True)
class Body:
    data: bytes
    media_type: str
    gzipped: bool = False

    def blocks(self, limit: int) -> Iterator[bytes]:
        """Yield the decompressed content, and refuse it once it passes `limit` bytes."""
        with gzip_damage():
            source = gzip.GzipFile(fileobj=io.BytesIO(self.data)) if self.gzipped else io.BytesIO(self.data)
            while block := source.read(BLOCK):
                if source.tell() > limit:
                    raise TooLarge(f"the body holds more than {limit:,} bytes; send it in parts")
                yield block

    def digest(self, context: str, limit: int) -> str:
        """Hash the decompressed content, since gzip stores a timestamp and a retry may compress again."""
        digest = hashlib.sha256(context.encode() + b"\n")
        for block in self.blocks(limit):
            digest.update(block)
        return digest.hexdigest()
