"""Exclusions and closed days, as `client.population`."""

from typing import Any

from alphaledger.client.connection import Connection, path_of
from alphaledger.client.documents import Fields, validated
from alphaledger.schemas.population import ClosedDays, Eligibility, Exclusions, NewExclusions


class PopulationClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def exclusions(self) -> Exclusions:
        return self._connection.call(Exclusions, "GET", "/exclusions")

    def set_exclusions(self, exclusions: Exclusions | Fields | None = None, **fields: Any) -> Exclusions:
        """Replace the company's `where` and `units` in every running experiment too, for a `reason`."""
        given = exclusions.model_dump() if isinstance(exclusions, Exclusions) else exclusions or {}
        body = validated(NewExclusions, given, **fields).model_dump(mode="json")
        return self._connection.call(Exclusions, "PUT", "/exclusions", json=body)

    def closed_days(self) -> ClosedDays:
        return self._connection.call(ClosedDays, "GET", "/closed-days")

    def set_closed_days(self, closed: ClosedDays | Fields | None = None, **fields: Any) -> ClosedDays:
        """Replace the company's `days`, `weekdays` and `time_zone`. It needs an admin's token."""
        body = validated(ClosedDays, closed or {}, **fields).model_dump(mode="json")
        return self._connection.call(ClosedDays, "PUT", "/closed-days", json=body)

    def eligibility(self, id: str) -> Eligibility:
        """Return the dates and exclusions that decide who counts in one experiment."""
        return self._connection.call(Eligibility, "GET", path_of("experiments", id, "eligibility"))
