"""A problem document has a code, and a field and a row where they apply."""

import pickle
import re
from pathlib import Path
from typing import get_args

import pytest

from alphaledger.errors import Code, Conflict, ErrorDetail, Invalid, TooFrequent
from testkit.api import design, ok

HEADER = "unit,variant,value\n"


def place(response):
    problem = response.json()
    return problem["code"], problem.get("field"), problem.get("row")


def send(api, text, key="first"):
    headers = {"Content-Type": "text/csv", "Idempotency-Key": key}
    return api.http.post("/experiments/test/observations", content=text, headers=headers)


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[2] / "docs/reference/api.md").read_text()
    assert sorted(re.findall(r"^\| `(\w+)` \| \d{3}", manual, re.MULTILINE)) == sorted(get_args(Code))


def test_a_refusal_without_a_cause_of_its_own_has_the_code_of_its_status(api):
    assert place(api.http.get("/experiments/none")) == ("not_found", None, None)
    assert place(api.http.get("/no/such/route")) == ("not_found", None, None)
    assert place(api.http.get("/me", headers={"Authorization": "Bearer no"}))[0] == "unauthenticated"


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"id": "my test"}, "id"),
        ({"variants": ["a", "b", "a"]}, "variants[2]"),
        ({"weights": [1, -1]}, "weights[1]"),
        ({"weights": [1]}, "weights"),
        ({"weights": 1}, "weights"),
        ({"metrics": [{"name": "a"}, {"name": "unit"}]}, "metrics[1]"),
        ({"metrics": [{"name": "a", "margin": {"relative": -1}}]}, "metrics[0].margin.relative"),
        ({"stake": 6}, "stake"),
    ],
)
def test_a_wrong_design_names_its_field(api, fields, field):
    assert place(api.http.post("/experiments", json=design(**fields))) == ("invalid", field, None)


def test_each_wrong_field_is_listed(api):
    problem = api.http.post("/experiments", json=design(id="", colour="red")).json()
    assert problem["detail"] == "id: it must not be empty; colour: unknown field"
    assert problem["errors"] == [
        {"field": "id", "message": "it must not be empty"},
        {"field": "colour", "message": "unknown field"},
    ]


def test_a_plan_tells_a_wrong_design_from_one_that_it_cannot_size(api):
    assert place(api.http.post("/plan", json=design(baseline={}))) == ("cannot_plan", "baseline", None)
    assert place(api.http.post("/plan", json=design(baseline={}, variants=["a"])))[0] == "invalid"


def test_refused_data_names_its_cause_and_its_cell(api):
    api.register()
    ok(send(api, HEADER + "1,control,1\n"))
    for text, expected in {
        HEADER + "2,control,1\n3,control,much\n": ("invalid", "value", 2),
        HEADER + "2,other,1\n": ("invalid", "variant", 1),
        HEADER + "2,control,1\n3,control\n": ("invalid", None, 2),
        HEADER: ("no_rows", None, None),
        "unit,variant\n2,control\n": ("missing_columns", None, None),
        HEADER + "1,control,1\n": ("unit_repeated", None, None),
        HEADER + "1,control,2\n": ("unit_values_differ", None, None),
        HEADER + "1,treatment,1\n": ("unit_in_two_variants", None, None),
    }.items():
        assert place(send(api, text, "second")) == expected
    assert place(send(api, HEADER + "2,control,1\n"))[0] == "key_reused"
    assert place(api.http.post("/experiments", json=design(owner="Dana")))[0] == "id_taken"
    api.finalize()
    assert place(send(api, HEADER + "2,control,1\n", "second"))[0] == "finalized"


@pytest.mark.parametrize(
    "refusal",
    [
        Invalid("it is no number", field="spend", row=3).within("orders.csv"),
        Invalid.of([ErrorDetail("unknown field", "a"), ErrorDetail("unknown field", "b")]),
        Conflict("add `?on_repeat=skip`", code="unit_repeated"),
        TooFrequent("slow down", 7),
    ],
)
def test_a_refusal_is_the_same_in_another_process(refusal):
    copy = pickle.loads(pickle.dumps(refusal))
    assert (type(copy), vars(copy), str(copy)) == (type(refusal), vars(refusal), str(refusal))


def test_only_marked_options_are_spelled_for_an_interface():
    refusal = Invalid('"as_of" needs `?phase=`', field="as_of", row=1)
    assert refusal.worded_for("command") == 'row 1, column "as_of": "as_of" needs --phase'
