"""Keep the words that count from today true, such as "in 3 days" and "no data since", while no data comes."""

from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel

from alphaledger.context import Service, now
from alphaledger.errors import Refusal
from alphaledger.experiments.store import holds
from alphaledger.experiments.write.change import Change
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.headline import Headline


class _Brief(BaseModel):
    id: str
    headline: Headline


def reword_outdated(service: Service) -> None:
    """Store each view again whose headline has gone out of date. It is a periodic job."""
    with service.database.read() as connection:
        briefs = [_Brief.model_validate_json(text) for text in holds.running_briefs(connection)]
    for brief in briefs:
        if _has_passed(brief.headline.valid_until) and not service.stopping.is_set():
            # An experiment that is locked is being stored anyway.
            with suppress(Refusal):
                write(service, OPERATOR, brief.id, _reword, patient=False)


def _reword(snapshot: Snapshot) -> Change:
    return Change(snapshot.view.model_copy()) if _has_passed(snapshot.view.headline.valid_until) else Change()


def _has_passed(time: datetime | None) -> bool:
    return time is not None and time <= now()
