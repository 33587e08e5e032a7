"""What an assigned experiment serves, as `client.assignment`."""

from alphaledger.client.connection import Connection, path_of
from alphaledger.client.views import Experiment
from alphaledger.schemas.assignment import SERVICE_URL, UnitAssignment


class AssignmentClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, id: str, unit: str | int | None = None) -> UnitAssignment:
        """Return a unit's variant and why it gets it or, without a unit, the lines to paste into an app."""
        path = path_of("experiments", id, "assignment")
        found = self._connection.call(UnitAssignment, "GET", path, params={"unit": unit})
        url = self._connection.url
        found.code = {language: lines.replace(SERVICE_URL, url) for language, lines in found.code.items()}
        return found

    def pause(self, id: str) -> Experiment:
        """Give everybody the control, whether the experiment is running or rolled out."""
        return self._connection.call(Experiment, "POST", path_of("experiments", id, "pause"))

    def resume(self, id: str) -> Experiment:
        return self._connection.call(Experiment, "POST", path_of("experiments", id, "resume"))

    def roll_back(self, id: str) -> Experiment:
        """Take back the launch of a finalized experiment. Its decision stands."""
        return self._connection.call(Experiment, "POST", path_of("experiments", id, "rollback"))
