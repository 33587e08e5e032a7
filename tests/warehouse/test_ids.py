"""Ids that differ by case are a fault where they are one id, and none where they are two."""

import random
import string
from uuid import UUID

import ibis
import pyarrow as pa
import pytest

from alphaledger.warehouse.checks.ids import near_misses
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join.definitions import Definitions
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join
from tests.warehouse import shop

LETTERS = string.digits + string.ascii_letters
SOURCE = {
    "assignments": {"table": "units", "unit": "user", "variant": "arm", "time": "at"},
    "metrics": {"x": {"table": "events", "unit": "user", "time": "at", "aggregate": "any", "window": "1d"}},
}
KINDS = {
    "counter in base 62": lambda rng, i: "005" + "".join(LETTERS[i // 62**k % 62] for k in (2, 1, 0)),
    "4 random letters": lambda rng, i: "".join(rng.choices(LETTERS, k=4)),
    "5 random letters": lambda rng, i: "".join(rng.choices(LETTERS, k=5)),
    "28 random letters": lambda rng, i: "".join(rng.choices(LETTERS, k=28)),
    "UUID": lambda rng, i: str(UUID(int=rng.getrandbits(128))),
    "signed number": lambda rng, i: str(i // 2 * (-1) ** i),
}


def checks(kind, respell, units=1000, seed=0):
    """Most events are of people outside the experiment. One in five is logged through `respell`."""
    rng = random.Random(seed)
    people = sorted({KINDS[kind](rng, i) for i in range(20_000)})
    rng.shuffle(people)
    logged = [respell(id) if rng.random() < 0.2 else id for id in people]
    backend = ibis.duckdb.connect()
    assigned = {"user": people[:units], "arm": ["a", "b"] * (units // 2), "at": [shop.START] * units}
    backend.con.register("units", pa.table(assigned))
    backend.con.register("events", pa.table({"user": logged, "at": [shop.START] * len(logged)}))
    scope = Scope.of(
        Definitions(**SOURCE), shop.design([{"name": "x"}], ["a", "b"]), {}, shop.START + shop.DAY
    )
    found = near_misses(Join(scope, Engine(backend)), scope.columns).get("x", [])
    return [(finding.check, finding.blocks) for finding in found]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("units", [40, 1000, 10_000])
def test_ids_that_are_spelled_in_one_way_raise_nothing(kind, units):
    assert checks(kind, str, units) == []


@pytest.mark.parametrize(
    ("kind", "respell"),
    [
        ("UUID", str.upper),
        ("UUID", lambda id: id.replace("-", "")),
        ("UUID", lambda id: f"{{{id}}}"),
        ("28 random letters", str.lower),
        ("5 random letters", str.lower),
        ("4 random letters", str.upper),
        ("signed number", lambda id: f"{id}.0"),
        ("signed number", lambda id: f"{int(id):,}"),
    ],
)
def test_ids_that_some_events_respell_are_found_among_many_outsiders(kind, respell):
    assert checks(kind, respell) == [("unmatched_ids", True)]
