"""A fault in a summary is named by its row and place, however the rows are cut up to be validated."""

import json

import pytest

from alphaledger.errors import Invalid
from alphaledger.tables.read import Limits
from alphaledger.tables.reduce.restatements import read_restatement
from alphaledger.tables.reduce.summaries import read_summaries
from testkit.bodies import JSON
from testkit.forgeries import restating

ROW = {"variant": "a", "metric": "m", "n": 5}
BUCKETS = [{"low": n, "high": n, "count": 1} for n in range(42_443)]


def summaries(rows):
    return read_summaries(json.dumps(rows).encode(), JSON, Limits())


def test_the_largest_histograms_are_read_whole():
    rows = summaries([ROW | {"histogram": BUCKETS}] * 3)
    assert len(rows) == 3
    assert [[bucket.low for bucket in row.histogram] for row in rows] == [list(range(42_443))] * 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": -1}, 'column "n": Input should be greater'),
        (
            {"histogram": [*BUCKETS[:450], {"low": 1, "high": 1}]},
            r'column "histogram": histogram\[450\].count',
        ),
        ({"covariance": [[1, "x"]]}, r'column "covariance": covariance\[0\]\[1\]'),
        ({"means": [1] * 67}, 'column "means": it holds more than'),
        ({f"k{n}": 1 for n in range(100)}, 'column "k0": unknown field'),
    ],
)
def test_a_fault_is_named_by_its_place(fields, cause):
    with pytest.raises(Invalid, match=f"^row 3001, {cause}"):
        list(summaries([ROW] * 3000 + [ROW | fields]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"[]", "a JSON object"),
        (b'{"row":[]}', "unknown field `row`"),
        (b'{"rows":[]', "not valid JSON"),
        (b'{"rows":[],"metrics":{}}', "as_of: Field required"),
        (restating(b"{}"), "rows: Input should be a valid array"),
        (restating(b"[1]"), "row 1: it is not an object"),
    ],
)
def test_a_malformed_restatement_is_refused_with_its_cause(body, cause):
    with pytest.raises(Invalid, match=cause):
        list(read_restatement(body).rows)
