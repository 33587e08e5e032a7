import json
import os

import numpy as np
import pytest

from alphaledger.server.verification import verify
from testkit import forked
from testkit.api import rows


@pytest.fixture
def used(unverified_api):
    api = unverified_api
    for id, effect in ("test", 1), ("other", 0):
        api.register(id)
        for first in 0, 1000:
            api.send(rows(first, value=np.random.default_rng(first).normal([[0], [effect]], 1, (2, 200))), id)
    api.finalize()
    assert verify(api.service).differences == []
    return api


def execute(api, statement):
    with api.service.database.write() as connection:
        connection.exec_driver_sql(statement)


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        ("UPDATE experiments SET view = replace(view, '\"undecided\"', '\"better\"')", "results[0].verdict"),
        ("UPDATE experiments SET gates = replace(gates, '\"wait\"', '\"pass\"')", "the gate"),
        ("DELETE FROM batches WHERE number = 2", "do not add up"),
        (
            "UPDATE batches SET data = (SELECT data FROM batches ORDER BY created_at LIMIT 1)",
            "the rows of batch",
        ),
        ("UPDATE batches SET tally = data", "can't be replayed"),
        ("UPDATE experiments SET state = (SELECT state FROM experiments WHERE number = 1)", "do not add up"),
        ("UPDATE ledgers SET rules = replace(rules, '0.05', '0.06')", "entry 1.alpha"),
        ("UPDATE ledgers SET entries = 7", "the number of entries"),
        (
            "INSERT INTO entries SELECT ledger, 4, kind, 'other', alpha, stake, importance, team, lag,"
            " p_value, discovery, uniform, wealth_before, wealth_after, created_at"
            " FROM entries WHERE number = 3",
            'experiment "other": its end',
        ),
    ],
    ids=range(9),
)
def test_damage_is_found(used, damage, found):
    execute(used, damage)
    assert found in "\n".join(verify(used.service).differences)


def test_the_command_exits_1_on_a_difference_and_2_without_a_database(used, database_url, tmp_path):
    def command(url):
        return forked.run(["verify", "--json"], os.environ | {"DATABASE_URL": url})

    sound = command(database_url)
    assert (sound.returncode, json.loads(sound.stdout)["batches"]) == (0, 4)
    execute(used, "DELETE FROM batches WHERE number = 2")
    assert command(database_url).returncode == 1
    assert command(f"sqlite:///{tmp_path}/none.db").returncode == 2
    assert not (tmp_path / "none.db").exists()
