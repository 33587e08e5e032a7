"""Experiments that an earlier release finalized are part of the history and the report."""

from collections import Counter

import pytest

from testkit.api import ok
from tests.db.release import opened
from tests.db.test_releases import FOLDERS, unpacked


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_they_are_counted_learned_from_and_read_out(folder, tmp_path):
    with opened(f"sqlite:///{unpacked(folder, tmp_path)}") as api:
        views = ok(api.http.get("/experiments", params={"limit": 1000}))["items"]
        wins = Counter(v["ledger"] for v in views if v["ledger"] and v["decision"] == "win" and v["alpha"])
        names = [ledger["name"] for ledger in ok(api.http.get("/ledgers"))["items"]]
        reports = {name: ok(api.http.get(f"/ledgers/{name}/report")) for name in names}
        assert +Counter({name: report["tests"]["won"] for name, report in reports.items()}) == wins
        assert any(gain["expected"] for report in reports.values() for gain in report["gains"])
        for path in [f"/ledgers/{name}" for name in names] + [f"/experiments/{v['id']}" for v in views]:
            assert api.http.get(f"{path}/readout").text.startswith("# ")
