"""The HTTP API in a test's words."""

import itertools
import json

import numpy as np
import polars as pl

VARIANTS = "control", "treatment"
GUARDRAIL = {"name": "errors", "role": "guardrail", "better": "lower", "margin": None}
NO_IDS = {"columns": {"unit": None}}


def ok(response, status=None):
    assert response.status_code == status if status else response.is_success, response.text
    return response.json() if response.content else None


def refused(response, status, *words):
    """Asserts a problem document whose detail has these words."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    for word in words:
        assert word in response.json()["detail"]


def design(id="test", **fields):
    """Fields that are `...` are left out."""
    full = {"id": id, "variants": list(VARIANTS), "feed": "batches", "metrics": [{"name": "value"}]} | fields
    return {name: value for name, value in full.items() if value is not ...}


def summaries(*arms, metric="value", variants=VARIANTS):
    """Each arm is (n, successes) or (n, mean, variance)."""
    forms = {2: ("n", "successes"), 3: ("n", "mean", "variance")}
    return [
        {"variant": variant, "metric": metric} | dict(zip(forms[len(arm)], arm, strict=True))
        for variant, arm in zip(variants, arms, strict=False)
    ]


def rows(first_unit=0, variants=VARIANTS, **columns):
    """Each column is a sequence of values for each arm."""
    sizes = [len(arm) for arm in next(iter(columns.values()))]
    return pl.DataFrame(
        {
            "unit": [f"u{number}" for number in range(first_unit, first_unit + sum(sizes))],
            "variant": np.repeat(variants[: len(sizes)], sizes),
        }
        | {name: np.concatenate(arms, dtype=float) for name, arms in columns.items()}
    )


class Api:
    """Methods that end in a response leave its status to the test; the others assert success."""

    def __init__(self, http):
        self.http, self._keys = http, itertools.count()

    def register(self, id="test", **fields):
        return ok(self.http.post("/experiments", json=design(id, **fields)), 201)

    def get(self, path="", id="test", **params):
        return ok(self.http.get(f"/experiments/{id}{path}", params=params))

    def gate(self, id="test", **params):
        return self.get("/gate", id, **params)["verdict"]

    def ledger(self, name="default"):
        return ok(self.http.get(f"/ledgers/{name}"))

    def finalize(self, id="test", **body):
        return ok(self.http.post(f"/experiments/{id}/finalize", json=body))

    def response(self, data, id="test", key=..., headers=None, **params):
        """Posts a list as summaries, and a frame, text or bytes as CSV; by default with a new key."""
        key = f"key-{next(self._keys)}" if key is ... else key
        path, media_type = "observations", "text/csv"
        if isinstance(data, list):
            path, media_type, data = "summaries", "application/json", json.dumps(data)
        elif isinstance(data, pl.DataFrame):
            data = data.fill_nan(None).write_csv()
        headers = {"Content-Type": media_type} | ({"Idempotency-Key": key} if key else {}) | (headers or {})
        return self.http.post(f"/experiments/{id}/{path}", content=data, headers=headers, params=params)

    def send(self, data, id="test", **options):
        """The experiment after this batch."""
        return ok(self.response(data, id, **options), 201)["experiment"]

    def analyse(self, data, id="test", **fields):
        """The results of a new experiment after this batch."""
        self.register(id, **fields)
        return self.send(data, id)["results"]

    def win(self, id="test", **fields):
        self.analyse(summaries((1000, 0, 1), (1000, 1, 1)), id, **fields)

    def external(self, id, **fields):
        return self.register(id, feed="external", variants=..., metrics=..., **fields)

    def token(self, scope, **fields):
        """Headers that carry a new token."""
        issued = ok(self.http.post("/tokens", json={"name": scope, "scope": scope} | fields), 201)
        return {"Authorization": f"Bearer {issued['token']}"}
