"""One experiment of each kind that the dashboard has words for."""

from typing import NamedTuple

from testkit.api import GUARDRAIL, ok, summaries

UP, FLAT, DOWN = (1000, 11, 1), (1000, 10, 1), (1000, 9, 1)
WIN, TIE, LOSS = (summaries(FLAT, arm) for arm in (UP, FLAT, DOWN))
MARGIN = GUARDRAIL | {"margin": {"relative": 0.05}}
GUARDED = [{"name": "value"}, MARGIN]
ARMS = ["control", "a", "b"]
SHIP, STOP = "Ship “treatment”", "Stop “treatment”: it does harm"
WAIT, NO_CASE = "Don't ship yet: keep it running", "No case for shipping “treatment”"
NOTHING = "Inconclusive: nothing shipped"


class Kind(NamedTuple):
    given: dict  # Fields of its design, with its `data`, its ledger's `rules` and the `end` that it is given.
    title: str
    badges: str


def errors(control, treatment):
    return summaries(control, treatment, metric="errors")


def several(a, b):
    return {"variants": ARMS, "data": summaries(FLAT, a, b, variants=ARMS)}


NOISY = errors((1000, 10, 900), (1000, 10, 900))
ROLLOUT = {"metrics": [MARGIN], "data": errors(FLAT, FLAT)}
KINDS = {
    "win": Kind({"data": WIN}, SHIP, "ship"),
    "tie": Kind({"data": TIE}, WAIT, "running"),
    "loss": Kind({"data": LOSS}, STOP, "harm"),
    "lower-is-better": Kind({"metrics": [{"name": "value", "better": "lower"}], "data": WIN}, STOP, "harm"),
    "no-data": Kind({}, "Don't ship yet: waiting for the first data", "no_data"),
    "too-few": Kind({"data": summaries((5, 1, 1), (5, 9, 1))}, WAIT, "running"),
    "spent": Kind({"max_units": 2000, "data": TIE}, NO_CASE, "stop"),
    "hopeless": Kind({"max_units": 2500, "data": TIE}, "Time to stop: a win is unlikely", "stop"),
    "past-plan": Kind({"planned_units": 2000, "futility": None, "data": TIE}, WAIT, "past_plan"),
    "harm": Kind({"metrics": GUARDED, "data": WIN + errors(FLAT, UP)}, STOP, "harm"),
    "open-margin": Kind({"metrics": GUARDED, "futility": None, "data": WIN + NOISY}, WAIT, "running"),
    "rollout": Kind(ROLLOUT, SHIP, "ship"),
    "mismatch": Kind(
        {"data": summaries(FLAT, (2000, 11, 1))}, "Don't ship: the data has a problem", "data_problem"
    ),
    "rehearsal": Kind(
        {"ledger": None, "data": TIE}, "A rehearsal: there is nothing to ship", "running rehearsal"
    ),
    "harmful-rehearsal": Kind({"ledger": None, "data": LOSS}, STOP, "harm rehearsal"),
    "one-of-two": Kind(several(DOWN, UP), "Stop “a”: it does harm. Ship “b”", "harm ship"),
    "both": Kind(several(UP, UP), "Ship “a”", "ship"),
    "neither": Kind(several(DOWN, DOWN), "Stop “a” and “b”: they do harm", "harm"),
    "one-left": Kind(several(DOWN, FLAT), "Stop “a”: it does harm", "harm"),
    "no-lift": Kind({"data": summaries((1000, 0, 1), (1000, 1, 1))}, SHIP, "ship"),
    "external": Kind({"feed": "external"}, "Don't ship yet: waiting for the result", "awaiting_result"),
    "finalized-win": Kind({"data": WIN, "end": {}}, "Win: “treatment” shipped", "win"),
    "finalized-tie": Kind({"data": TIE, "end": {}}, NOTHING, "inconclusive"),
    "finalized-loss": Kind(several(DOWN, FLAT) | {"end": {}}, "Loss: nothing shipped", "loss"),
    "finalized-rollout": Kind(ROLLOUT | {"end": {}}, "Safe: “treatment” shipped", "safe"),
    "invalid": Kind({"data": WIN, "end": {"invalid": "bots"}}, "Invalid: nothing shipped", "invalid"),
    "fcr": Kind(
        {"rules": {"controls": "fcr"}, "data": WIN, "end": {"report": True}},
        "An estimate, not a launch decision",
        "estimate",
    ),
    "external-win": Kind({"feed": "external", "end": {"p_value": 1e-6}}, "Win: this change shipped", "win"),
    "external-miss": Kind({"feed": "external", "end": {"p_value": 0.04}}, NOTHING, "inconclusive"),
}


def make(api, id, kind):
    """Its view. It has a ledger of its own, so that its level depends on no other."""
    fields = dict(kind.given)
    data, end, rules = fields.pop("data", None), fields.pop("end", None), fields.pop("rules", {})
    ok(api.http.post("/ledgers", json={"name": id} | rules))
    view = api.external(id, ledger=id) if "feed" in fields else api.register(id, **({"ledger": id} | fields))
    if data:
        view = api.send(data, id)
    return view if end is None else api.finalize(id, **end)
