"""Start a draft, or delete it."""

from alphaledger.errors import Conflict
from alphaledger.schemas.experiment import Experiment
from alphaledger.service import change_log, records, registration, reruns
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.store import changes


def start(service: Service, caller: Caller, id: str) -> Experiment:
    """Draw its level. One that has started is left as it is."""
    while True:
        with service.database.read() as connection:
            seen = records.load(connection, caller, id)
        if seen.row.status != "draft":
            return seen.view
        design = seen.setup.design.model_copy(update={"draft": False})
        learned = registration.lessons(service, design)
        with service.database.write() as connection:
            record = records.load(connection, caller, id, lock=True)
            if record.row.setup != seen.row.setup:  # Another request has edited or started it meanwhile.
                continue
            followed = reruns.original(connection, caller, design)
            account = registration.account_of(connection, design, lock=True)
            setup = registration.offered(account, design, learned).replace(started_at=now())
            view, columns = registration.opened(connection, account, setup, record.view.created_at)
            reruns.tie(connection, followed, id)
            before, after = {"status": "draft"}, {"status": "running", "alpha": view.alpha}
            change_log.write(connection, record.number, caller, "start", before, after)
            view.updated_at = now()
            return records.save(connection, record, view, **columns)


def delete(service: Service, caller: Caller, id: str) -> None:
    with service.database.write() as connection:
        record = records.load(connection, caller, id, lock=True)
        if record.row.status != "draft":
            raise Conflict(
                f'"{id}" has started, and only a draft can be deleted; to end it, finalize it as invalid'
            )
        changes.delete_draft(connection, record.number)
