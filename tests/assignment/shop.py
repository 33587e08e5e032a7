"""An app that GrowthBook's Python SDK assigns, in a test's words."""

import random

from growthbook import GrowthBook

from testkit.api import ok
from tests.events.feed import BOUGHT, MINUTE, event, exposure

THREE = ["control", "a", "b"]


def users(count, first=0):
    return [f"user-{number}" for number in range(first, first + count)]


class Sdk:
    """The SDK with one payload, which it keeps however old it gets."""

    def __init__(self, payload):
        self.payload, self.exposures = payload, []
        self._sdk = GrowthBook(features=payload["features"], on_experiment_viewed=self._viewed)

    def _viewed(self, experiment, result, user_context):
        self.exposures.append((experiment.key, result.hashValue, result.key))

    def evaluate(self, attributes, id="test"):
        self._sdk.set_attributes(attributes)
        return self._sdk.eval_feature(id)

    def value(self, unit, id="test", **attributes):
        return self.evaluate({"id": unit} | attributes, id).value

    def values(self, units, id="test"):
        return {self.value(unit, id) for unit in units}

    def tested(self, units, id="test"):
        """The variant of each unit that is in the test."""
        results = {unit: self.evaluate({"id": unit}, id).experimentResult for unit in units}
        return {unit: result.key for unit, result in results.items() if result}


class Shop:
    def __init__(self, feed, clock):
        self.feed, self.clock, self.http, self._random = feed, clock, feed.http, random.Random(1)
        self.key = self.new_key()

    def new_key(self, scope="events", **fields):
        return self.feed.token(scope, **fields)["Authorization"].removeprefix("Bearer ")

    def register(self, id="test", assignment=None, **fields):
        return self.feed.register(id, assignment=assignment or {}, **{"metrics": [BOUGHT]} | fields)

    def patch(self, id="test", **assignment):
        return self.http.patch(f"/experiments/{id}", json={"assignment": assignment})

    def post(self, action, id="test", **request):
        return self.http.post(f"/experiments/{id}/{action}", **request)

    def fetch(self, key=None, **headers):
        return self.http.get(f"/api/features/{key or self.key}", headers={"Authorization": ""} | headers)

    def sdk(self, key=None):
        return Sdk(ok(self.fetch(key)))

    def track(self, events):
        return self.http.post("/track", params={"client_key": self.key}, json=events)

    def look_up(self, unit, id="test"):
        return self.feed.get("/assignment", id, unit=unit)

    def log(self, id="test"):
        return self.feed.get("/log", id)["items"]

    def visit(self, units, rates, sdk=None, name="order"):
        """Expose the units that are in the test, and let them order at their variant's rate."""
        self.clock.time += MINUTE
        seen, time = (sdk or self.sdk()).tested(units), self.clock.time
        self.feed.expose([exposure(unit, variant, time) for unit, variant in seen.items()])
        buyers = [unit for unit, variant in seen.items() if self._random.random() < rates[variant]]
        self.feed.events([event(unit, name, time, id=f"{unit} {time}") for unit in buyers])
        return seen
