"""Run the storing of a batch under its experiment's lock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from alphaledger.service import commit, records
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.service.records import StoredExperiment

Result = TypeVar("Result")


@dataclass
class Change:
    connection: Connection
    record: StoredExperiment


def change(service: Service, caller: Caller, id: str, work: Callable[[Change], Result]) -> Result:
    with service.database.transaction():
        commit.write(service, caller, id, lambda _: commit.Change())
        with service.database.write() as connection:
            return work(Change(connection, records.load(connection, caller, id)))
