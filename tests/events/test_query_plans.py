"""Looking for copies must not read the whole table, whatever plan Postgres has kept."""

import pytest

from alphaledger.events import store
from tests.events.feed import event


@pytest.mark.storage
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_first_load_after_a_few_single_events_uses_the_index_of_keys(feed):
    def look_up(count):
        """Return how often it read the whole table."""
        scans = "SELECT pg_stat_get_xact_numscans('events'::regclass)"
        with feed.service.database.write() as connection:
            before = connection.exec_driver_sql(scans).scalar_one()
            store.reserve(connection, 0)
            store.known_keys(connection, [number.to_bytes(12, "big") for number in range(count)])
            return connection.exec_driver_sql(scans).scalar_one() - before

    feed.events([event(id=f"first{number}") for number in range(60)])
    with feed.service.database.write() as connection:
        connection.exec_driver_sql("ANALYZE events")
    assert all(look_up(5) for _ in range(15))
    feed.events([event(id=number) for number in range(10_000)])
    assert look_up(10_000) == 0
