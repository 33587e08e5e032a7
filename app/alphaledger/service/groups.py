"""Store batches that have waited together, so that each fares as it would have alone."""

from dataclasses import dataclass

from alphaledger.errors import Refusal, Unavailable
from alphaledger.service import records
from alphaledger.service.access import authenticate
from alphaledger.service.context import Service
from alphaledger.service.ingest import Ingest, Stored
from alphaledger.service.preparation import Submission

Outcome = Stored | Exception


@dataclass(frozen=True)
class Member:
    secret: str
    submission: Submission


def store(service: Service, id: str, members: list[Member]) -> list[Outcome]:
    """Each one's outcome. If they can't all share a look, each half tries, down to single batches.

    So the rules for one batch stand once, and a bad one among many costs only a few more looks.
    """
    ingest = None
    try:
        ingest = Ingest.by_token(service, members[0].secret, id, [each.submission for each in members])
        for secret in {each.secret for each in members} - {members[0].secret}:
            records.reached(ingest.head.row, authenticate(service, secret, "write"), id)
        return list(ingest.store())
    except Exception as error:
        if len(members) == 1 or isinstance(error, Unavailable) or (ingest and ingest.committed):
            return [error.with_traceback(None) if isinstance(error, Refusal) else error] * len(members)
    first = store(service, id, members[: len(members) // 2])
    rest = members[len(first) :]
    # The rest would only wait for the same lock or database, and must not get ahead of those that did.
    return first + (
        [first[-1]] * len(rest) if isinstance(first[-1], Unavailable) else store(service, id, rest)
    )
