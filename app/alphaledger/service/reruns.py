"""The tie between a rerun and the experiment that it follows."""

from sqlalchemy import Connection

from alphaledger.errors import Invalid, NotFound
from alphaledger.schemas.design import Design
from alphaledger.service import records
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.context import now
from alphaledger.service.records import StoredExperiment
from alphaledger.store import experiments


def original(connection: Connection, caller: Caller, design: Design) -> StoredExperiment | None:
    """The experiment that it follows, locked. Take it before a ledger, as finalizing that one would."""
    if not design.follows:
        return None
    try:
        found = records.load(connection, caller, design.follows, lock=True)
    except NotFound as absence:
        raise Invalid(f"follows: {absence}") from None
    if found.row.status == "draft":
        raise Invalid(f'follows: "{design.follows}" is a draft, so there is nothing to run again')
    if design.id in earlier_runs(connection, design):
        raise Invalid(f'follows: "{design.follows}" is itself a rerun of "{design.id}"')
    return found


def earlier_runs(connection: Connection, design: Design) -> list[str]:
    """The id that it follows, the id that this one follows, and so on."""
    ids = list[str]()
    while design.follows and design.follows not in ids and experiments.head(connection, design.follows):
        ids.append(design.follows)
        design = records.head(connection, OPERATOR, design.follows).setup.design
    return ids


def tie(connection: Connection, followed: StoredExperiment | None, rerun: str) -> None:
    """Let the original show a rerun that has started."""
    if followed:
        ids = [*followed.setup.followed_by, rerun]
        view = followed.view.model_copy(update={"followed_by": ids, "updated_at": now()})
        setup = followed.setup.replace(followed_by=ids).model_dump_json()
        experiments.update(connection, followed.number, setup=setup, **records.view_columns(view))
