"""Experiments that an earlier release stored take today's changes."""

import pytest

from alphaledger.server.verification import verify
from testkit.api import GUARDRAIL, ok, refused
from tests.db.release import opened
from tests.db.test_releases import FOLDERS, unpacked


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_they_take_late_metrics_reruns_and_notes(folder, tmp_path):
    with opened(f"sqlite:///{unpacked(folder, tmp_path)}") as api:
        ok(api.http.delete("/experiments/uploads/uploads/open"))
        for view in ok(api.http.get("/experiments"))["items"]:
            path = f"/experiments/{view['id']}"
            if view["owner"]:
                assert view in ok(api.http.get("/experiments", params={"owner": view["owner"]}))["items"]
            if view["status"] == "finalized":
                shipped = ok(api.http.patch(path, json={"note": "Seen"}))["shipped"]
                assert shipped in ([name for name, gate in view["gates"].items() if gate["launch"]] or [None])
            elif view["units"] and view["feed"] != "events":
                first = view["metrics"][0]
                again = {"name": "again", "column": first["column"], "missing": "zero"}
                late = [again, GUARDRAIL | {"name": "late", "bounds": [0, 1]}]
                after = ok(api.http.patch(path, json={"metrics": late}))
                assert after["units"] == view["units"]
                assert not any(gate["launch"] for gate in after["gates"].values())
                refused(api.http.patch(path, json={"correction": "bonferroni"}), 409)
        api.register("rerun", follows="lord-finalized")
        assert api.get(id="lord-finalized")["followed_by"] == ["rerun"]
        assert verify(api.service).differences == []
