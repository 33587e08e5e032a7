"""The company's exclusions and closed days, which every running experiment follows."""

from collections.abc import Collection
from hashlib import sha256
from typing import Literal

from alphaledger.analysis.overrides import blocks_of
from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.db.database import Locked
from alphaledger.errors import Conflict, Forbidden, Moved
from alphaledger.experiments import change_log, overrides, records
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.people.access import Caller
from alphaledger.population import store
from alphaledger.schemas.changes import Override
from alphaledger.schemas.population import ClosedDays, CompanyRules, Eligibility, Exclusions, filtered_columns

Part = Literal["exclusions", "closed_days"]
NO_REASON = "they hold for every experiment"


def company_rules(service: Service) -> CompanyRules:
    with service.database.read() as connection:
        return store.rules(connection)


def eligibility(service: Service, caller: Caller, id: str) -> Eligibility:
    with service.database.read() as connection:
        setup = records.head(connection, caller, id).setup
    rules = setup.eligibility if setup.design.feeding.analysed else Eligibility()
    shared = rules.exclusions
    lists_ids = shared.units or any(map(trail.IDENTIFYING.search, filtered_columns(shared.where)))
    if lists_ids and caller.ledgers is not None:
        raise Forbidden(
            "the company's exclusions list ids, which a token that is tied to ledgers may not read; use"
            ' a token that is not tied, or exclude those units by a property such as "is_staff"'
        )
    return rules


def etag(rules: Exclusions | ClosedDays) -> str:
    return sha256(rules.model_dump_json().encode()).hexdigest()[:16]


def replace(
    service: Service,
    caller: Caller,
    part: Part,
    rules: Exclusions | ClosedDays,
    reason: str | None = None,
    etags: Collection[str] = (),
) -> None:
    """Replace part of the company's rules, and apply them to every running experiment.

    Each experiment changes in its own transaction. If some fail, the same call again completes the change.
    """
    caller.reach_all()
    with service.database.writing(store.LOCK) as connection:
        old = getattr(store.rules(connection), part)
        if etags and etag(old) not in etags and old != rules:
            what = part.replace("_", " ")
            raise Moved(f"the {what} have changed since you read them. Read them again, and make your change")
        store.put(connection, part, rules.model_dump_json(exclude_none=True))
        if old != rules:
            before, after = _difference(old.model_dump(mode="json"), rules.model_dump(mode="json"))
            after |= {"reason": reason} if reason else {}
            trail.record(connection, caller, part.replace("_", "-"), part, before, after)
    with service.database.read() as connection:
        ids = store.running_ids(connection)
    action = f"changed the company's {part.replace('_', ' ')}"
    override = Override(by=caller.name, at=now(), action=action, reason=reason or NO_REASON)
    refusals = []
    for id in ids:
        try:
            write(service, caller, id, _follow, part, override)
        except (Locked, Conflict) as refusal:  # One experiment must not keep the others on the old rules.
            refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _follow(snapshot: Snapshot, part: Part, override: Override) -> Change:
    """Decide how one experiment follows the company's current rules."""
    connection, record = snapshot.connection, snapshot.record
    stored = record.setup.company
    old, new = getattr(stored, part), getattr(store.rules(connection), part)
    if old == new or record.row.status != "running" or not record.setup.design.feeding.analysed:
        return Change()
    line = LogLine(part, *_difference(old.model_dump(mode="json"), new.model_dump(mode="json")))
    setup = record.setup.replace(company=stored.model_copy(update={part: new}), seen=snapshot.seen)
    if part == "exclusions":
        # Earlier looks stay in the history, unless the plan's last look could be among them.
        has_ended = record.view.progress and record.view.progress.fraction >= 1
        setup = setup.replace(eligibility_since=0 if has_ended else record.row.batches)
    # Closed days can only help an experiment that is blocked for an absence of events.
    if setup.seen != "nothing" and (part == "exclusions" or blocks_of(record.view, "stale_source")):
        setup = overrides.recorded(setup, override)
    return reanalysed(snapshot, setup).preceded_by([line])


def _difference(
    old: change_log.Fields, new: change_log.Fields
) -> tuple[change_log.Fields, change_log.Fields]:
    """Give what changed. For a list, the log keeps only the entries that were removed or added."""
    before, after = change_log.differing(old, new)
    for name in [name for name, value in before.items() if isinstance(value, list)]:
        both = set(old[name]) & set(new[name])
        before[name], after[name] = ([each for each in side[name] if each not in both] for side in (old, new))
    return before, after
