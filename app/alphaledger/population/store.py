"""Queries on the company's exclusions and closed days."""

import json

from sqlalchemy import Connection, select

from alphaledger.db.queries import upsert
from alphaledger.db.schema import company_rules, experiments
from alphaledger.schemas.population import CompanyRules

# An experiment holds this while it starts, so a change of the rules comes first or finds it running.
LOCK = "the list of exclusions and closed days"


def rules(connection: Connection) -> CompanyRules:
    rows = connection.execute(select(company_rules))
    return CompanyRules.model_validate({name: json.loads(document) for name, document in rows})


def put(connection: Connection, name: str, document: str) -> None:
    insert = upsert(connection, company_rules).values(name=name, document=document)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"document": document}))


def running_ids(connection: Connection) -> list[str]:
    query = select(experiments.c.id).where(experiments.c.status == "running").order_by(experiments.c.number)
    return list(connection.scalars(query))
