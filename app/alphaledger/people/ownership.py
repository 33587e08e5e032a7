"""Who may change an experiment on a ledger with `review`. On other ledgers, anybody who may write can."""

import re

from sqlalchemy import bindparam, select

from alphaledger.context import Service
from alphaledger.db.schema import experiments, ledgers
from alphaledger.errors import Forbidden
from alphaledger.people import directory, store
from alphaledger.people.access import Caller, authorized, digest
from alphaledger.schemas.base import IDENTIFIER_PATTERN
from alphaledger.schemas.design import Design

e = experiments.c
_UNDER_REVIEW = (
    select(e.ledger, e.owner, e.team).join(ledgers).where(e.id == bindparam("id"), ledgers.c.review)
)


def require(service: Service, secret: str, id: str) -> None:
    """Refuse a person who is neither an admin, nor the experiment's owner, nor in its team."""
    with service.database.read() as connection:
        caller = authorized(store.by_hash(connection, digest(secret)), "write")
        if not caller.is_person or caller.scope == "admin" or not re.fullmatch(IDENTIFIER_PATTERN, id):
            return
        row = connection.execute(_UNDER_REVIEW, {"id": id}).first()
        # The route itself answers for an experiment that the caller can't see.
        if row is None or not caller.reaches(row.ledger) or is_same(row.owner, caller.name):
            return
        if row.team not in directory.teams_of(connection, caller):
            owners = [row.owner and f'its owner "{row.owner}"', row.team and f'the team "{row.team}"']
            raise Forbidden(
                f'the ledger "{row.ledger}" has review, so "{id}" can only be changed by'
                f" {', '.join(filter(None, [*owners, 'a pipeline']))} or an admin"
            )


def is_same(owner: str | None, name: str) -> bool:
    return (owner or "").lower() == name.lower()


def with_default_owner(design: Design, caller: Caller) -> Design:
    """A person owns what they register, unless they name another owner."""
    return (
        design.model_copy(update={"owner": caller.name}) if caller.is_person and not design.owner else design
    )
