"""Number the mirror's ids, and keep each one's unit current at a cost that follows what changed.

The rules are those of `events.identities`, and a test holds the two equal. In `ids`, `linked` says since
when an id stands for another, and a placeholder has no unit. `steps` has each id's first link.
"""

from collections.abc import Iterable
from functools import cache

import ibis
from duckdb import DuckDBPyConnection

from alphaledger.events.identities import LONGEST_CHAIN, MOST_LINKS
from alphaledger.tables.events import LINKS
from alphaledger.warehouse.checks.ids import plain

TABLES = """
    CREATE OR REPLACE TABLE ids (code INTEGER, id VARCHAR, plain UBIGINT, unit INTEGER, linked TIMESTAMP);
    CREATE OR REPLACE TABLE alike (code INTEGER);
    CREATE OR REPLACE TABLE steps (code INTEGER, next INTEGER, time TIMESTAMP);
    CREATE OR REPLACE TABLE placeholders (code INTEGER, others BIGINT);
"""
PAIRS = "(SELECT sender AS code, device AS other FROM links UNION ALL SELECT device, sender FROM links)"

# An id that has become a placeholder, or is one no longer, changes the first link of those linked to it.
_STEPS = f"""
    CREATE OR REPLACE TEMP TABLE crowds AS
    SELECT code, count(DISTINCT other) AS others FROM {PAIRS} SEMI JOIN touched USING (code)
    GROUP BY code HAVING others > {MOST_LINKS};

    INSERT INTO touched SELECT DISTINCT device FROM links WHERE sender IN (
        SELECT code FROM touched
        WHERE (code IN (SELECT code FROM crowds)) != (code IN (SELECT code FROM placeholders))
    ) EXCEPT FROM touched;

    DELETE FROM placeholders WHERE code IN (FROM ends);
    INSERT INTO placeholders FROM crowds;

    DELETE FROM steps WHERE code IN (FROM touched);
    INSERT INTO steps
    SELECT device, arg_min(sender, (time, id)), min(time) FROM links JOIN ids ON sender = code
    WHERE device IN (SELECT code FROM touched EXCEPT SELECT code FROM placeholders)
        AND sender NOT IN (SELECT code FROM placeholders) AND sender != device
    GROUP BY device
"""
# Whatever goes on past the longest chain is inside a circle, which stands for its least id.
_MOVED = f"""
    CREATE OR REPLACE TEMP TABLE moved AS
    WITH RECURSIVE affected (code, depth) AS (
        SELECT code, 0 FROM touched UNION ALL
        SELECT steps.code, depth + 1 FROM affected JOIN steps ON next = affected.code
        WHERE depth <= {2 * LONGEST_CHAIN} AND steps.code NOT IN (FROM touched)
    ), walks (sender, reached, since, depth) AS (
        SELECT code, code, NULL::TIMESTAMP, 0 FROM affected UNION ALL
        SELECT sender, next, greatest(since, time), depth + 1 FROM walks JOIN steps ON code = reached
        WHERE depth <= {2 * LONGEST_CHAIN}
    ), arrivals AS (
        SELECT sender, max(since) AS since, if(
            max(depth) > {2 * LONGEST_CHAIN},
            arg_min(reached, id) FILTER (depth > {LONGEST_CHAIN + 1}),
            arg_max(reached, depth)
        ) AS reached
        FROM walks JOIN ids ON code = reached GROUP BY sender
    )
    SELECT sender, since, unit AS old_unit,
           if(sender IN (SELECT code FROM placeholders), NULL, reached) AS new_unit
    FROM arrivals JOIN ids ON code = sender
    WHERE new_unit IS DISTINCT FROM old_unit OR since IS DISTINCT FROM linked
"""


@cache
def _plain_ids() -> str:
    new = ibis.table({"id": "string"}, "unknown")
    return str(ibis.to_sql(new.mutate(plain=plain(new.id)), dialect="duckdb"))


def number(database: DuckDBPyConnection) -> bool:
    """Number the new ids in `incoming`, and say whether any of them resembles another id."""
    [(last,)] = database.execute("SELECT coalesce(max(code), 0) FROM ids").fetchall()
    [(added,)] = database.execute(f"""
        INSERT INTO ids
        WITH named AS (SELECT unit AS id FROM incoming UNION ALL SELECT anonymous FROM incoming),
             unknown AS (SELECT DISTINCT id FROM named ANTI JOIN ids USING (id) WHERE id IS NOT NULL)
        SELECT {last} + row_number() OVER () AS code, id, hash(plain), code, NULL FROM ({_plain_ids()})
    """).fetchall()
    alike = f"""
        INSERT INTO alike SELECT code FROM ids WHERE plain IN (SELECT plain FROM ids WHERE code > {last})
        QUALIFY count(*) OVER (PARTITION BY plain) > 1 EXCEPT FROM alike
    """
    return bool(added and database.execute(alike).fetchall()[0][0])


def as_fresh(links: bool) -> str:
    """Write the statement that numbers the links in `incoming`, or its other rows, as the table `fresh`.

    A placeholder's row belongs to its anonymous id.
    """
    is_own = "true" if links else "ids.unit IS NOT NULL OR devices.code IS NULL"
    return f"""
        CREATE OR REPLACE TEMP TABLE fresh AS
        SELECT position, received_at, if({is_own}, ids.code, devices.code) AS sender, devices.code AS device,
               coalesce(ids.unit, devices.unit) AS unit, time, stream, name, properties
        FROM incoming JOIN ids ON incoming.unit = ids.id
        LEFT JOIN (FROM ids SEMI JOIN incoming ON id = anonymous) AS devices ON anonymous = devices.id
        WHERE (stream = {LINKS}) = {links}
    """


def resolve(database: DuckDBPyConnection, ends: str) -> bool:
    """Follow a change to the links of the ids that `ends` selects. Say whether any id has been `moved`."""
    database.execute(f"""
        CREATE OR REPLACE TEMP TABLE ends AS SELECT DISTINCT code FROM ({ends}) WHERE code IS NOT NULL;
        CREATE OR REPLACE TEMP TABLE touched AS FROM ends;
        {_STEPS}
    """)
    [(moved,)] = database.execute(_MOVED).fetchall()
    if moved:
        database.execute("UPDATE ids SET unit = new_unit, linked = since FROM moved WHERE code = sender")
    return bool(moved)


def forget_unused(database: DuckDBPyConnection, candidates: str, tables: Iterable[str]) -> None:
    """Delete those of the candidate ids that no row of these tables names."""
    database.execute(f"CREATE OR REPLACE TEMP TABLE unused AS SELECT DISTINCT code FROM ({candidates})")
    named = [f"SELECT {column} AS code FROM {table}" for table in tables for column in ("sender", "device")]
    if named:
        used = f"FROM unused SEMI JOIN ({' UNION ALL '.join(named)}) USING (code)"
        database.execute(f"DELETE FROM unused WHERE code IN ({used})")
    for table in "ids", "alike", "steps", "placeholders":
        database.execute(f"DELETE FROM {table} WHERE code IN (FROM unused)")
