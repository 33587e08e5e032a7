"""What a request to each route needs in order to succeed. A new route may need a line here."""

import itertools
from datetime import UTC, datetime

from testkit.api import GUARDRAIL, NO_IDS, Api, design, ok, rows, summaries
from testkit.people import person

METRICS = [{"name": "value"}, {"name": "median", "column": "value", "type": "quantile", "quantile": 0.5}]
DEFINITION = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}
FROM_EVENTS, DRAFT, BLOCKED, ASSIGNED, PAUSED, LAUNCHED = range(6, 12)
KINDS = {
    "exposures": FROM_EVENTS,
    "refresh": FROM_EVENTS,
    "overrides": BLOCKED,
    "assignment": ASSIGNED,
    "pause": ASSIGNED,
    "resume": PAUSED,
    "rollback": LAUNCHED,
}
REVIEWED = "/review", "/approve", "/assumptions"


def kind_for(method, path):
    """The kind of experiment on which this request succeeds."""
    if (method, path) == ("DELETE", "/experiments/{id}") or path.endswith(("/start", *REVIEWED)):
        return DRAFT
    if kind := KINDS.get(path.rpartition("/")[2]):
        return kind
    if (method, path) == ("PATCH", "/ledgers/{name}") or any(
        part in path for part in ("upload", "quantiles", "observations")
    ):
        return 0
    return 3 if path.endswith(("restatements", "{phase}")) else 1


class Site:
    """A service without single sign-on, and things for requests to act on. `http` has an admin's token."""

    def __init__(self, http, service, receiver):
        self.http, self.service, self.receiver, self.api = http, service, receiver, Api(http)
        ok(http.post("/ledgers", json={"name": "elsewhere"}))
        self._names = (f"n{number}" for number in itertools.count())

    def caller(self, path):
        """Headers of an admin who may call this route."""
        if path.startswith(("/me/", "/session")) or path.endswith("/approve"):
            return person(self.service, "ada", "admin")
        return {"Authorization": self.http.headers["Authorization"]}

    def set_review(self, is_on):
        ok(self.http.patch("/ledgers/default", json={"review": is_on}))

    def experiment(self, kind):
        api, id = self.api, next(self._names)
        if kind == 0:
            api.analyse(rows(value=[range(150), range(50, 200)]), id, metrics=METRICS)
            ok(api.response(rows(300, value=[[1], [2]]), id, upload="open", more=True))
        elif kind == 1:
            api.win(id, planned_units=4000, **NO_IDS)
        elif kind == 2:
            api.register(id, max_units=5000, metrics=[{"name": "value", "type": "proportion"}, GUARDRAIL])
        elif kind == 3:
            api.register(id, feed="snapshots")
        elif kind == 4:
            api.external(id)
        elif kind == FROM_EVENTS:
            api.register(id, feed="events", metrics=[{"name": "value", "events": DEFINITION}])
        elif kind in (ASSIGNED, PAUSED, LAUNCHED):
            api.register(id, feed="events", metrics=[{"name": "value", "events": DEFINITION}], assignment={})
            if kind == PAUSED:
                ok(self.http.post(f"/experiments/{id}/pause"))
            elif kind == LAUNCHED:
                api.finalize(id, shipped="treatment")
        elif kind == DRAFT:
            api.register(id, draft=True)
        elif kind == BLOCKED:
            api.analyse(summaries((1000, 0, 1), (2000, 1, 1)), id, **NO_IDS)
        else:
            api.win(id)
            api.finalize(id)
        return id

    def parameters(self, path, kind=0):
        """Values for the path that name things that exist."""
        post = self.http.post
        if path.startswith("/experiments/"):
            self.set_review(False)
            known = {"id": self.experiment(kind), "batch": 1, "phase": 1, "upload": "open"}
            self.set_review(path.endswith(REVIEWED))
        elif path.startswith("/ledgers/"):
            known = {
                "name": "default"
                if kind % 2
                else ok(post("/ledgers", json={"name": next(self._names)}))["name"]
            }
        elif path.startswith(("/people/", "/groups/")):
            known = ok(self.http.put(path.format(name=f"{next(self._names)}@shop.example"), json={}))
        elif path.startswith("/me/tokens/"):
            known = ok(post("/me/tokens", json={"name": "own", "scope": "read"}, headers=self.caller(path)))
        elif "{key}" in path:
            known = {"key": ok(post("/tokens", json={"name": "app", "scope": "events"}))["token"]}
        elif path.startswith("/tokens/"):
            known = ok(post("/tokens", json={"name": "spare", "scope": "read"}))
        elif path.startswith("/webhooks/"):
            known = ok(post("/webhooks", json={"url": self.receiver, "ledgers": ["elsewhere"]}))
        elif path.startswith("/library/"):
            known = ok(self.http.put(f"/library/{next(self._names)}", json=DEFINITION))
        else:
            self.set_review(False)
            known = {"id": "u1"}
        return {name: value for name, value in known.items() if f"{{{name}}}" in path}

    def valid_body(self, method, path):
        bodies = {
            "experiments": design(next(self._names)),
            "plan": design(baseline={"mean": 1, "variance": 1}, effect={"relative": 0.1}),
            "observations": rows(1000, value=[[0, 1], [1, 1]]).with_columns(errors=0).to_dicts(),
            "summaries": summaries((500, 0.5, 0.25), (500, 0.5, 0.25)),
            "restatements": {
                "as_of": "2026-01-01",
                "rows": summaries((500, 0.5, 0.25), (500, 0.5, 0.25)),
                "metrics": {"value": {"definition": {}}},
            },
            "{phase}": {"weights": [2, 1]},
            "phases": {"weights": [1, 2]},
            "library": {"metrics": {next(self._names): DEFINITION}},
            "events": [{"unit": "u1", "event": "order", "time": "2026-01-02", "total": 3}],
            "exposures": [{"unit": "u1", "variant": "control", "time": datetime.now(UTC).isoformat()}],
            "imports": [{"id": next(self._names), "estimate": 1, "standard_error": 2, "control_mean": 90}],
            "overrides": {"check": "sample_ratio_mismatch", "reason": "The flag really splits one to two"},
            "assumptions": {"baseline": {"mean": 1, "variance": 1}, "effect": {"relative": 0.1}},
            "exclusions": {"units": [next(self._names)]},
            "closed-days": {"weekdays": ["sunday"]},
            "void": {"reason": "a test"},
            "ledgers": {"name": next(self._names)},
            "tokens": {"name": "new", "scope": "read"},
            "webhooks": {"url": self.receiver, "ledgers": ["elsewhere"]},
        }
        if path == "/library/{name}" and method == "PUT":
            return DEFINITION | {"window": "3d"}
        if path.startswith(("/v1/", "/beacon/", "/track")):
            event = f"{next(self._names)}-event"
            if path == "/track":
                return [{"event_name": event, "device_id": "u1"}]
            return {"batch": [{"type": "track", "userId": "u1", "event": event}]}
        changes = {
            "/experiments/{id}": {"description": "Changed"},
            "/ledgers/{name}": {"alpha": 0.1},
            "/webhooks/{id}": {"name": "Changed"},
            "/people/{name}": {"scope": "read"},
            "/groups/{name}": {"scope": "read"},
        }
        if path in changes and method in ("PATCH", "PUT"):
            return changes[path]
        return bodies.get(path.rpartition("/")[2], {}) if method in ("POST", "PATCH", "PUT") else None
