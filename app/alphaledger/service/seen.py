"""How much an experiment's results have ever shown, which decides what of its design may still change."""

from collections.abc import Iterable
from itertools import chain
from typing import get_args

from sqlalchemy import Connection

from alphaledger.analysis.revisions import Seen
from alphaledger.schemas.experiment import Look, Result
from alphaledger.service.records import StoredExperiment
from alphaledger.stats.comparison import MIN_UNITS
from alphaledger.store import changes

ORDER: tuple[Seen, ...] = get_args(Seen)


def seen(connection: Connection, record: StoredExperiment) -> Seen:
    """Store it in the setup before a replay that may take looks out of the history."""
    most = record.setup.seen
    summaries = changes.look_summaries(connection, record.number)
    for results in chain([record.view.results], (Look.model_validate_json(s).results for s in summaries)):
        if (most := max(most, _shown(results), key=ORDER.index)) == "counted":
            break
    return most


def _shown(results: Iterable[Result]) -> Seen:
    found: Seen = "nothing"
    for result in results:
        if result.interval or result.verdict != "undecided":
            return "counted"
        control, units, differs = result.control_units, result.units, result.mean != result.control_mean
        if young := result.open:
            control, units, differs = (
                control + young.control_units,
                units + young.units,
                differs or bool(young.estimate),
            )
        if differs and min(control, units) >= MIN_UNITS:
            found = "estimates"
    return found
