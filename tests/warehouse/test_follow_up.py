"""On every engine, a sync gives the effect by days since exposure, for units and for clusters."""

import numpy as np
import polars as pl
import pytest

from alphaledger.warehouse import sync
from tests.events.feed import DAY, START
from tests.events.test_follow_up import shop as fading_shop
from tests.warehouse import shop
from tests.warehouse.test_engines import clickhouse, folder, spark_url  # noqa: F401
from tests.warehouse.test_library import place  # noqa: F401

SOURCE = {
    "assignments": {"table": "seen", "unit": "unit", "variant": "variant", "time": "time"},
    "events": {"order": {"table": "sales", "unit": "unit", "time": "time"}},
}
ORDERS = {"name": "orders", "events": {"event": "order", "aggregate": "count", "window": "2d"}}


@pytest.mark.usefixtures("totals_only")
@pytest.mark.parametrize("place", ["postgres", "spark", "clickhouse"], indirect=True)
def test_a_gain_that_is_gone_blocks_a_sync(client, place):  # noqa: F811
    exposed, orders, ordered = fading_shop([2.0] * 2 + [0] * 2, size=2000, rate=0.15)
    exposed = exposed.with_columns(store=pl.col("unit") % 80)
    source, backend = place(SOURCE, {"seen": exposed.to_arrow(), "sales": orders.to_arrow()})
    for columns in {}, {"cluster": "store"}:
        id = shop.register(client, [ORDERS], variants=["control", "treatment"], columns=columns)
        report = sync(source | {"experiment": id}, client, connection=backend, as_of=START + 9.5 * DAY)
        assert [(flag.check, flag.blocks) for flag in report.experiment.health] == [("fading", True)]
        late = client.segments(id, by="days_since_exposure").items[1]
        counts = ordered[:, 2:].sum(axis=1)
        assert [late.control_mean, late.mean] == pytest.approx([np.mean(counts[arm::2]) for arm in range(2)])
