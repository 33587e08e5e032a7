"""The units that a table has in two variants, found in about 8 bytes a row however long their ids are."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray


def mixed_units(
    frames: Callable[[], Iterable[pl.DataFrame]], unit: str, variant: str, variants: Sequence[str]
) -> pl.Series:
    """Their ids, in the table's order. `frames` reads the table from its start, and is called up to twice."""
    arms, bits = pl.Enum(variants), len(variants).bit_length()

    def rows() -> Iterable[pl.DataFrame]:
        # A variant that the design lacks is a mistake of another kind, which the service names.
        return (
            frame.select(unit=frame[unit], arm=frame[variant].cast(arms, strict=False)).drop_nulls()
            for frame in frames()
        )

    def hashes(frame: pl.DataFrame) -> NDArray[np.uint64]:
        return np.asarray(frame["unit"].hash().to_numpy() >> np.uint64(bits))

    # Each row becomes one number: its id's hash, then its variant. Sorted, a unit's rows are neighbours.
    packed = bytearray()
    for frame in rows():
        packed += ((hashes(frame) << np.uint64(bits)) | frame["arm"].to_physical().to_numpy()).tobytes()
    codes = np.frombuffer(packed, np.uint64)
    codes.sort()
    changes = codes[1:] ^ codes[:-1]
    suspects = codes[1:][(changes > 0) & (changes < 1 << bits)] >> np.uint64(bits)
    del codes, changes, packed
    if not len(suspects):
        return pl.Series(dtype=pl.String)

    # Two ids can share a hash, so the ids themselves decide.
    found = []
    for frame in rows():
        own = hashes(frame)
        places = np.searchsorted(suspects, own).clip(max=len(suspects) - 1)
        # Through Arrow the ids are copied; a filtered frame would keep all of its block's text alive.
        kept = frame.filter(suspects[places] == own).to_arrow(compat_level=pl.CompatLevel.oldest())
        found.append(pl.DataFrame(kept))
    units = pl.concat(found).unique(maintain_order=True)["unit"]
    return units.filter(units.is_duplicated()).unique(maintain_order=True)
