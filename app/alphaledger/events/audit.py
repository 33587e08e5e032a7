"""Check that the log's chunks can be read, and hold what their counts say."""

import json
from collections.abc import Iterator

from alphaledger.events import ids
from alphaledger.events.packing import pack, unpack
from alphaledger.service.context import Service
from alphaledger.store import chunks
from alphaledger.store.chunks import Chunk


def differences(service: Service) -> Iterator[str]:
    with service.database.snapshot() as connection:
        last = chunks.log(connection).last
        for page in chunks.pages(chunks.of_kinds(connection, ["events", "exposures", "links"])):
            for chunk in chunks.read(connection, page, "names", "ids", "units", "data"):
                if fault := _fault(chunk, last):
                    yield f"chunk {chunk.head.number} of {chunk.head.kind}: {fault}"


def _fault(chunk: Chunk, last: int) -> str | None:
    try:
        ids.unpacked([chunk.ids])
        again = pack(chunk.head, unpack([chunk]), chunk.ids)
        is_same = again.head == chunk.head and json.loads(again.names) == json.loads(chunk.names)
    except Exception as error:  # Damage can break a reader anywhere, and the rest must still be checked.
        return f"it can't be read ({type(error).__name__})"
    if chunk.head.number > last:
        return f"the log ends at {last}"
    return None if is_same else "its rows do not give its stored counts and times"
