"""Start a draft, or delete it."""

from alphaledger.errors import Conflict
from alphaledger.service import change_log, library, registration
from alphaledger.service.change import Change, LogLine
from alphaledger.service.snapshot import Snapshot
from alphaledger.store import changes


def start(snapshot: Snapshot) -> Change:
    """Take the library's latest versions and draw its level. One that has started is left as it is."""
    if snapshot.record.row.status != "draft":
        return Change()
    held = snapshot.setup.design
    draft = library.with_latest_versions(snapshot.connection, held)
    design = draft.model_copy(update={"draft": False})
    change = registration.opened(snapshot, design, snapshot.view.created_at, started_at=snapshot.time)
    change.view.updated_at = snapshot.time
    log = [LogLine("amend", *change_log.between(held, draft))] if draft != held else []
    log.append(LogLine("start", {"status": "draft"}, {"status": "running", "alpha": change.view.alpha}))
    return change.preceded_by(log)


def delete(snapshot: Snapshot) -> Change:
    if snapshot.record.row.status != "draft":
        raise Conflict(
            f'"{snapshot.view.id}" has started, and only a draft can be deleted;'
            " to end it, finalize it as invalid"
        )
    return Change(writes=[changes.delete_draft])
