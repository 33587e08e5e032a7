"""Events that miss their units because an id is written in two ways: U1 and u1, 7.0 and 7, 007 and 7."""

from math import sqrt

import ibis
from ibis import Table
from scipy.special import bdtrc

from alphaledger.analysis.health.losses import FEW_UNITS, LARGEST_BIAS, LOST_SHARE
from alphaledger.schemas.restatement import Finding
from alphaledger.warehouse.checks.invalid_values import TOO_FEW
from alphaledger.warehouse.engine import Row, shown
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.units import Join, Scan

CHANCE = 1e-6
LONG_ID = 20
"""Two random ids of this many characters never differ by case alone."""
_NOISE = "[ \t\r\n\xa0\u200b\ufeff\"'{},]|[.]0*$"
_UUID = 32


def near_misses(join: Join, scan: Scan) -> dict[str, list[Finding]]:
    """Report each column's ids that almost match a unit. A few are counted, and block nothing."""
    if not has_text_ids(join, scan):
        return {}
    [row] = join.engine.rows(comparison(join, scan))
    found = {}
    for name, column in scan.items():
        key = join.field(name)
        if _is_misspelling(row, key):
            stray, _, unit = row[f"{key}_example"].partition("\x1f")
            near, matched = int(row[f"{key}_near"]), int(row[f"{key}_matched"])
            # If all were in one arm, they would move the comparison by near / √matched standard errors.
            blocks = near > min(LOST_SHARE * (near + matched), max(FEW_UNITS, LARGEST_BIAS * sqrt(matched)))
            detail = (
                f'{near:,} ids in "{column.unit}" almost match a unit, such as {shown(stray)} '
                f'for {shown(unit)}, and {matched:,} match. Their events are missing from "{name}". '
                + ("Write the ids in one way in both tables" if blocks else TOO_FEW)
            )
            found[name] = [Finding(check="unmatched_ids", detail=detail, blocks=blocks)]
    return found


def has_text_ids(join: Join, scan: Scan) -> bool:
    """Integer ids have one spelling, and need no query."""
    return not (cells.is_whole(join.exposures().unit) and cells.is_whole(join.recent(scan).owner))


def plain(id: Expression) -> Expression:
    """Normalize an id: drop case, padding, quotes, leading zeros, a trailing `.0` and a UUID's dashes."""
    bare = id.lower().re_replace(_NOISE, "").re_replace("^[+0]+", "")
    return (id.length() >= _UUID).ifelse(bare.replace("-", "").re_replace("^0+", ""), bare)


def comparison(join: Join, scan: Scan) -> Table:
    """Count, in one row, the strays (ids with events but no exposure) that match a unit once normalized."""
    keys = [join.field(name) for name in scan]
    events, units = join.recent(scan), join.exposures()
    one, zero = ibis.literal(1, "int32"), ibis.literal(0, "int32")
    counts = {
        key: events[f"{key}_where"].ifelse(one, zero) if f"{key}_where" in events.columns else one
        for key in keys
    }
    both = ibis.union(
        events.select(id=events.owner.cast("string"), assigned=zero, **counts),
        units.select(id=units.unit.cast("string"), assigned=one, **dict.fromkeys(keys, zero)),
    )
    both = both.filter(both.id.notnull())
    ids = both.group_by("id").aggregate(**{f"is_{name}": both[name].max() for name in ["assigned", *keys]})
    is_unit, one_case = ids.is_assigned == 1, (ids.id == ids.id.lower()) | (ids.id == ids.id.upper())
    fields = {
        "units": ids.count(where=is_unit),
        "units_in_one_case": ids.count(where=is_unit & one_case),
        "unit": ids.id.min(where=is_unit),
    }
    for key in keys:
        is_stray = ~is_unit & (ids[f"is_{key}"] == 1)
        fields[f"{key}_hits"] = ids.count(where=is_unit & (ids[f"is_{key}"] == 1))
        fields[f"{key}_misses"] = ids.count(where=is_stray)
        fields[f"{key}_misses_in_one_case"] = ids.count(where=is_stray & one_case)
        fields[f"{key}_stray"] = ids.id.min(where=is_stray)
    alike = ids.group_by(plain=plain(ids.id)).aggregate(**fields)
    totals = {
        "all_units": alike.units.sum(),
        "one_case": alike.units_in_one_case.sum(),
        "collisions": (alike.units * (alike.units - 1) / 2).sum(),
    }
    for key in keys:
        misses, stray = alike[f"{key}_misses"], alike[f"{key}_stray"]
        near = (alike.units > 0) & (misses > 0)
        could_be_chance = (stray.lower() == alike.unit.lower()) & (stray.length() < LONG_ID)
        totals |= {
            f"{key}_matched": alike[f"{key}_hits"].sum(),
            f"{key}_strays": misses.sum(),
            f"{key}_near": misses.sum(where=near),
            f"{key}_near_in_one_case": alike[f"{key}_misses_in_one_case"].sum(where=near),
            f"{key}_pairs": (misses * alike.units).sum(),
            f"{key}_striking": alike.count(where=near & ~could_be_chance),
            f"{key}_example": (stray + "\x1f" + alike.unit).min(where=near),
        }
    return alike.aggregate(**totals)


def _is_misspelling(row: Row, key: str) -> bool:
    """Whether the near misses are more than case-sensitive ids have by chance."""
    near, units, collisions = int(row[f"{key}_near"] or 0), int(row["all_units"]), int(row["collisions"])
    if not near:
        return False
    one_case = int(row["one_case"]) / units
    if not collisions and (row[f"{key}_striking"] or one_case > 0.9):
        return True
    # By chance, a stray is as likely to resemble a unit as another unit is, and as likely to be in one case.
    strays, pairs = int(row[f"{key}_strays"]), int(row[f"{key}_pairs"])
    too_many = bdtrc(pairs - 1, pairs + collisions, strays / (strays + (units - 1) / 2))
    too_plain = bdtrc(int(row[f"{key}_near_in_one_case"]) - 1, near, max(one_case, 0.5))
    return bool(too_many < CHANCE or too_plain < CHANCE)
