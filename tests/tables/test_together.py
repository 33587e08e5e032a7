"""Bodies read together give what each gives alone."""

import json
import random

import polars as pl
import pytest

from alphaledger.errors import Refusal
from alphaledger.tables import together
from alphaledger.tables.body import Body
from alphaledger.tables.columns import Column, Limits
from alphaledger.tables.read import read_table

COLUMNS = [Column("unit", "text"), Column("value", "number", empty="null")]
UNITS = ["u1", "a b", 7, 7.0, "007", "x@y.z", "10.0.0.1", "é", "unit", " pad ", None]
VALUES = [1.2, 0, 1e-7, True, None, "1.200", "1.234.567", "1,5", "1 000", "1'000", "TRUE", "n/a", "value", ""]


def rows(chance):
    odd = chance.random() < 0.3
    keys = chance.choice([("unit", "value"), ("unit", "Value"), ("value", "unit"), ("unit",)][: 1 + 3 * odd])
    cells = {"unit": UNITS if odd else UNITS[:1], "value": VALUES if odd else [1.2, 3, "1.200"]}
    return [
        {key: chance.choice(cells[key.lower()]) for key in keys} for _ in range(chance.randrange(not odd, 3))
    ]


def csv(chance):
    table, end = rows(chance), chance.choice(["\n"] * 8 + ["\r\n", "\n\n", "\n,\n"])
    lines = [table[0] if table else ["unit", "value"], *(row.values() for row in table)]
    text = end.join(",".join("" if cell is None else str(cell) for cell in line) for line in lines)
    return text + chance.choice([end, ""])


def numeric(table):
    return [{key: 1.2 if cell == "1.200" else cell for key, cell in row.items()} for row in table]


FORMS = {
    "text/csv": csv,
    "application/json": lambda chance: json.dumps(chance.choice([numeric] * 3 + [list])(rows(chance))),
    "application/x-ndjson": lambda chance: "\n".join(map(json.dumps, numeric(rows(chance)))),
}


@pytest.mark.parametrize("media_type", FORMS)
def test_no_body_changes_how_another_is_read(media_type, monkeypatch):
    chance, calls, joined = random.Random(0), [], 0
    monkeypatch.setattr(together, "read_table", lambda *a, **k: calls.append(1) or read_table(*a, **k))
    for _ in range(600):
        bodies = [Body(FORMS[media_type](chance).encode(), media_type) for _ in range(2)]
        calls.clear()
        try:
            frame, sizes = together.read_together(bodies, COLUMNS, Limits())
        except Refusal:
            continue  # Each is then read alone.
        alone = [read_table(body.data, media_type, COLUMNS) for body in bodies]
        assert (frame.rows(), sizes) == (pl.concat(alone).rows(), [each.height for each in alone]), bodies
        joined += len(calls) == 1
    assert joined > 100


def test_one_body_does_not_prove_the_decimal_mark_of_another():
    bodies = [Body(f"unit,value\na,{value}\n".encode(), "text/csv") for value in ("1.234.567", "1.200")]
    assert together.read_together(bodies, COLUMNS, Limits())[0]["value"][1] == 1.2
