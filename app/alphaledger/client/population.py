"""Exclusions and closed days, as `client.population`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from alphaledger.client.connection import Connection, Model
from alphaledger.client.documents import validated
from alphaledger.schemas.base import Request
from alphaledger.schemas.population import ClosedDays, Eligibility, Exclusions, NewExclusions

Fields = Mapping[str, Any] | str | Path


class PopulationClient:
    def __init__(self, connection: Connection, path: Callable[..., str]) -> None:
        self._connection, self._path = connection, path

    def exclusions(self) -> Exclusions:
        return self._get(Exclusions, "/exclusions")

    def set_exclusions(self, exclusions: Exclusions | Fields | None = None, **fields: Any) -> Exclusions:
        """Replaces the company's `where` and `units` in every running experiment too, for a `reason`."""
        given = exclusions.model_dump() if isinstance(exclusions, Exclusions) else exclusions or {}
        return self._put(Exclusions, "/exclusions", validated(NewExclusions, given, **fields))

    def closed_days(self) -> ClosedDays:
        return self._get(ClosedDays, "/closed-days")

    def set_closed_days(self, closed: ClosedDays | Fields | None = None, **fields: Any) -> ClosedDays:
        """Replaces the company's `days`, `weekdays` and `time_zone`, likewise (admin)."""
        return self._put(ClosedDays, "/closed-days", validated(ClosedDays, closed or {}, **fields))

    def eligibility(self, id: str) -> Eligibility:
        """The dates and exclusions that decide who counts in one experiment."""
        return self._get(Eligibility, self._path("experiments", id, "eligibility"))

    def _get(self, model: type[Model], path: str) -> Model:
        return self._connection.parse(model, self._connection.send("GET", path))

    def _put(self, model: type[Model], path: str, rules: Request) -> Model:
        response = self._connection.send("PUT", path, json=rules.model_dump(mode="json"))
        return self._connection.parse(model, response)
