"""Create and read ledgers."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection

from alphaledger import policies
from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.errors import Conflict, Invalid, NotFound
from alphaledger.ledgers import store
from alphaledger.ledgers.account import Account, policy_rules
from alphaledger.people.access import OPERATOR, Caller
from alphaledger.policies.presets import FREE, PRESETS
from alphaledger.schemas.base import Page, Paging, checked
from alphaledger.schemas.ledger import (
    Entry,
    EntryPaging,
    Ledger,
    LedgerRules,
    LedgerSettings,
    NewLedger,
    Preset,
)


def load_ledger(connection: Connection, name: str, named_in_body: bool = False) -> Account:
    row = store.find(connection, name)
    if row is None:
        refusal = Invalid if named_in_body else NotFound
        raise refusal(f'there is no ledger "{name}"; check its name, or ask an admin to create it')
    return Account.of(row)


def presets() -> list[Preset]:
    return [
        Preset(
            name=name,
            purpose=preset.purpose,
            promise=preset.rules.promise,
            measured=preset.measured,
            alpha=preset.rules.alpha,
            policy=preset.rules.policy,
            pace=preset.rules.pace,
            first_alpha=policies.Ledger(preset.rules).level(),
        )
        for name, preset in PRESETS.items()
    ]


def _with_preset(settings: LedgerSettings, stated: Collection[str]) -> LedgerSettings:
    """Fill in the preset's rules. A rule that is `stated` beside it has to agree."""
    if settings.preset is None:
        return settings
    rules = PRESETS[settings.preset].rules
    fixed = {name: getattr(rules, name) for name in LedgerRules.model_fields if name not in FREE}
    for name in fixed:
        if name in stated and getattr(settings, name) not in (None, fixed[name]):
            raise Invalid(f'the preset "{settings.preset}" sets this; leave one of them out', field=name)
    # The starting wealth is left unstated, so that it follows a later change of alpha.
    return settings.model_copy(update=fixed | {"initial": None})


def _stored(settings: LedgerSettings, stated: Collection[str]) -> dict[str, Any]:
    text = _with_preset(settings, stated).model_dump_json(exclude={"name", "review", "preset"})
    try:
        return {"rules": text, "state": policies.Ledger(policy_rules(text)).to_bytes()}
    except ValueError as error:
        raise Invalid(str(error)) from None


def ensure(connection: Connection, request: NewLedger, caller: Caller = OPERATOR) -> bool:
    """Add the ledger unless its name is taken, and say whether it is new."""
    if store.find(connection, request.name):
        trail.nothing_changed()
        return False
    store.add(
        connection,
        name=request.name,
        entries=0,
        created_at=now(),
        review=request.review,
        **_stored(request, request.model_fields_set),
    )
    stated = _with_preset(request, ()).model_dump(exclude={"name"}, exclude_none=True)
    trail.record(connection, caller, f"ledgers/{request.name}", "create", {}, stated)
    return True


def create(service: Service, caller: Caller, request: NewLedger) -> tuple[Ledger, bool]:
    """Create a ledger. Return it, and whether it is new."""
    caller.reach(request.name)
    rules = policy_rules(_stored(request, request.model_fields_set)["rules"])
    with service.database.writing(store.subject(request.name)) as connection:
        created = ensure(connection, request, caller)
        account = load_ledger(connection, request.name)
    if account.ledger.rules != rules:
        raise Conflict(
            f'the ledger "{request.name}" exists with other rules; PATCH changes them until its first draw'
        )
    if "review" in request.model_fields_set and account.review != request.review:
        raise Conflict(f'the ledger "{request.name}" exists with another "review"; PATCH changes that')
    return account.view(), created


def amend(service: Service, caller: Caller, name: str, changes: dict[str, Any]) -> Ledger:
    caller.reach(name)
    with store.writing(service.database, name) as connection:
        account = load_ledger(connection, name)
        if account.entries and set(changes) != {"review"}:
            raise Conflict("a ledger's rules never change after its first draw; create another ledger")
        old = dict(LedgerRules.model_validate_json(account.stated))
        old |= {"review": account.review, "preset": None}
        new = checked(LedgerSettings, old | changes)
        store.update(
            connection, name, review=new.review, **({} if account.entries else _stored(new, changes))
        )
        trail.record(connection, caller, f"ledgers/{name}", "amend", old, dict(_with_preset(new, ())))
        return load_ledger(connection, name).view()


def read(service: Service, caller: Caller, name: str) -> Ledger:
    caller.reach(name)
    with service.database.read() as connection:
        return load_ledger(connection, name).view()


def listing(service: Service, caller: Caller, paging: Paging) -> Page[Ledger]:
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging, caller.ledgers)
    return Page[Ledger](items=[Account.of(row).view() for row in rows], next=cursor)


def entries(service: Service, caller: Caller, name: str, paging: EntryPaging) -> Page[Entry]:
    caller.reach(name)
    with service.database.read() as connection:
        load_ledger(connection, name)
        rows, cursor = store.entry_page(connection, name, paging)
    return Page[Entry](items=[Entry.model_validate(row._asdict()) for row in rows], next=cursor)
