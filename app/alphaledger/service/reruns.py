"""The tie between a rerun and the experiment that it follows."""

from sqlalchemy import Connection

from alphaledger.schemas.design import Design
from alphaledger.service import records
from alphaledger.service.access import OPERATOR
from alphaledger.store import experiments


def earlier_runs(connection: Connection, design: Design) -> list[str]:
    """The id that it follows, the id that this one follows, and so on."""
    ids = list[str]()
    while design.follows and design.follows not in ids and experiments.head(connection, design.follows):
        ids.append(design.follows)
        design = records.head(connection, OPERATOR, design.follows).setup.design
    return ids
