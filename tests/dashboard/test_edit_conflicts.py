"""Two people edit one experiment at the same time."""

import re

from playwright.sync_api import expect

from testkit.api import ok


def test_an_edit_is_refused_only_if_somebody_has_changed_the_same_field(tab, live, name, ledger):
    live.win(name, ledger=ledger())
    tab.open(f"experiments/{name}")
    tab.press("Edit details")
    dana = live.token("write", name="dana")
    ok(live.http.patch(f"/experiments/{name}", json={"owner": "Dana"}, headers=dana))
    tab.fill({"Owner": "Eli", "Description": "One page"})
    tab.press("Save")
    expect(tab.dialog).to_contain_text(re.compile(r".dana. changed it at .* \(owner\)"))
    tab.fill({"Owner": ""})
    tab.press("Save")
    expect(tab.section("Design")).to_contain_text("OwnerDana")
    expect(tab.dialog).to_be_hidden()
    assert live.get(id=name)["description"] == "One page"
