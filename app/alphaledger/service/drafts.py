"""Start a draft, or delete it."""

from alphaledger.errors import Conflict
from alphaledger.schemas.experiment import Experiment
from alphaledger.service import change_log, library, records, registration, reruns
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.store import changes
from alphaledger.store.library import set_metrics


def start(service: Service, caller: Caller, id: str) -> Experiment:
    """Take the library's latest versions and draw its level. One that has started is left as it is."""
    while True:
        with service.database.read() as connection:
            seen = records.load(connection, caller, id)
            if seen.row.status != "draft":
                return seen.view
            draft = library.with_latest_versions(connection, seen.setup.design)
        design = draft.model_copy(update={"draft": False})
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
            if draft != seen.setup.design:
                set_metrics(connection, record.number, design.metrics)
                differences = change_log.between(seen.setup.design, draft)
                change_log.write(connection, record.number, caller, "amend", *differences)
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
