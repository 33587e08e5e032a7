"""The planner's page measures its figures once an entry event is named."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from testkit.api import ok


def test_an_entry_event_takes_the_place_of_the_typed_figures(tab, live, name):
    now, rows = datetime.now(UTC), ["unit,event,time,total"]
    for unit in range(1200):
        time = now - timedelta(days=unit / 100)
        rows.append(f"{unit},{name} visit,{time.isoformat()},")
        if unit % 2:
            rows.append(f"{unit},{name} order,{time.isoformat()},{900 if unit == 601 else 20 + unit % 9}")
    ok(live.http.post("/events", content="\n".join(rows), headers={"Content-Type": "text/csv"}))
    spend = {"event": f"{name} order", "value": "total", "aggregate": "sum", "window": "1d"}
    ok(live.http.put(f"/library/{name}", json=spend))
    page, plan = tab.open("planner"), tab.section("Plan")
    tab.fill({"Metric": [name], "How the data comes": ["Events from the product"]})
    tab.fill({"Improvement to look for (%)": "50", "Longest run (days)": ""})
    tab.fill({"Event at which users would enter": f"{name} vist"})
    expect(plan).to_contain_text("has been sent")
    tab.fill({"Event at which users would enter": f"{name} visit"})
    expect(plan).to_contain_text("With a cap of 28", timeout=60_000)
    expect(page.get_by_label("New users a day")).to_have_count(0)
    expect(page.get_by_label("Average today")).to_have_count(0)
    plan.get_by_text("What your events show").click()
    expect(plan).to_contain_text("Users on the first day100")
    page.get_by_role("button", name="Allow up to").click()
    expect(plan).to_contain_text("days gives a chance of")
