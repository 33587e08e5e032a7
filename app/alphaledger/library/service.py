"""Keep the library of metrics, and copy its definitions into designs."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import TypeVar

from sqlalchemy import Connection

from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.errors import Forbidden, Invalid, Moved, NotFound
from alphaledger.library import store
from alphaledger.library.store import VersionRow
from alphaledger.people.access import Caller
from alphaledger.schemas.base import Page, checked
from alphaledger.schemas.changes import Action
from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.copying import Version, copied, request_for_latest
from alphaledger.schemas.metrics.history import with_default_history
from alphaledger.schemas.metrics.library import Change, Changes, Definition, LibraryEntry, LibraryFilter, Use

AnyDesign = TypeVar("AnyDesign", bound=Design)


def put(
    service: Service, caller: Caller, name: str, definition: Definition, etags: Collection[str] | None = None
) -> tuple[LibraryEntry, bool]:
    """Store a definition. Return it as it is stored, and whether its name is new.

    With `etags`, which are version numbers, it only replaces one of those versions. An empty list
    stands for any version.
    """
    with service.database.writing(store.LOCK) as connection:
        if etags is not None:
            _require_latest(connection, name, etags)
        change, *_ = _apply(connection, caller, {name: definition}, dry_run=False)
        return _entries(connection, caller, store.find(connection, [name]))[0], change.action == "added"


def _require_latest(connection: Connection, name: str, etags: Collection[str]) -> None:
    latest = next(iter(store.find(connection, [name])), None)
    if latest is None:
        raise Moved(_not_found_message(connection, name))
    if etags and str(latest.version) not in etags:
        by = f' by "{latest.created_by}"' if latest.created_by else ""
        raise Moved(
            f'"{name}" has changed since you read it: version {latest.version} was stored{by} at'
            f" {latest.created_at:%Y-%m-%d %H:%M} UTC. Read it again, and then make your change"
        )


def apply(service: Service, caller: Caller, definitions: Mapping[str, Definition], dry_run: bool) -> Changes:
    with service.database.snapshot() if dry_run else service.database.writing(store.LOCK) as connection:
        changes = _apply(connection, caller, definitions, dry_run)
        listed = {change.name for change in changes}
        unlisted = [name for name in store.names(connection) if name not in listed]
    return Changes(dry_run=dry_run, changes=changes, unlisted=unlisted)


def entry(service: Service, caller: Caller, name: str, version: int | None) -> LibraryEntry:
    with service.database.read() as connection:
        rows = store.find(connection, [], [(name, version)]) if version else store.find(connection, [name])
        if not rows:
            raise NotFound(_not_found_message(connection, name, version))
        return _entries(connection, caller, rows)[0]


def listing(service: Service, caller: Caller, wanted: LibraryFilter) -> Page[LibraryEntry]:
    with service.database.read() as connection:
        names, cursor = store.listing(connection, wanted)
        rows = {row.name: row for row in store.find(connection, names)}
        return Page(items=_entries(connection, caller, [rows[name] for name in names]), next=cursor)


def resolved(connection: Connection, design: AnyDesign, stored: Design | None = None) -> AnyDesign:
    """Return the design as it is stored: with the library's definitions, and its new metrics' history."""
    return with_default_history(_with_copies(connection, design, stored), design, stored)


def _with_copies(connection: Connection, design: AnyDesign, stored: Design | None = None) -> AnyDesign:
    """Return the design with a copy of each library definition that it uses.

    A metric that the `stored` design has too keeps its version unless it names one, so that a retry after an
    edit of the library is still the same design.
    """
    copies = {(metric.name, metric.use): metric for metric in stored.metrics} if stored else {}
    wanted: dict[str, tuple[str, int | None]] = {}
    for metric in design.metrics:
        copy = copies.get((metric.name, metric.use))
        if metric.use and metric != copy:
            wanted[metric.name] = metric.use, metric.version or (copy.version if copy else None)
    if not wanted:
        return design
    latest = [name for name, number in wanted.values() if not number]
    rows = store.find(connection, latest, [(name, number) for name, number in wanted.values() if number])
    found: dict[tuple[str, int | None], VersionRow] = {(row.name, row.version): row for row in rows}
    found |= {(row.name, None): row for row in rows if row.version == row.latest}
    fields = design.model_dump(exclude_unset=True)
    for position, metric in enumerate(design.metrics):
        if key := wanted.get(metric.name):
            if key not in found:
                raise Invalid(f"metrics[{position}].use: {_not_found_message(connection, *key)}")
            if (version := _version(found[key])).definition.archived:
                raise Invalid(
                    f'metrics[{position}].use: "{version.name}" is archived; use another definition, '
                    "or restore this one in the library"
                )
            fields["metrics"][position] = copied(version, metric)
    return checked(type(design), fields)


def with_latest_versions(connection: Connection, design: Design) -> Design:
    """Replace each copy of a definition that has changed since, and keep what the design added to it."""
    used = [(metric.use, metric.version) for metric in design.metrics if metric.use and metric.version]
    rows = store.find(connection, [name for name, _ in used], used)
    outdated: dict[tuple[str | None, int | None], Version] = {
        (row.name, row.version): _version(row) for row in rows if row.version < row.latest
    }
    latest = {row.name: row for row in rows if row.version == row.latest}
    metrics = [
        request_for_latest(metric, old, _version(latest[old.name]))
        if (old := outdated.get((metric.use, metric.version)))
        else metric
        for metric in design.metrics
    ]
    asked = design.model_copy(update={"metrics": metrics})
    kept = design if design.feeding.joins else None  # There, a metric without history has turned it off.
    return with_default_history(_with_copies(connection, asked), asked, kept) if outdated else design


def _apply(
    connection: Connection, caller: Caller, given: Mapping[str, Definition], dry_run: bool
) -> list[Change]:
    """Store new versions. List a change for each given definition, then for those built on them."""
    rows = store.built_on(connection, given.keys())
    definitions = {**given, **{row.name: _version(row).definition for row in rows if row.name not in given}}
    needed = {*definitions, *(name for each in definitions.values() for name in each.built_on.values())}
    before = {row.name: _version(row) for row in store.find(connection, needed)}
    after = dict(before)
    # Definitions that are built on others come last, so that each finds the new versions of its parts.
    for name, definition in sorted(definitions.items(), key=lambda pair: bool(pair[1].built_on)):
        for role, part in definition.built_on.items():
            if part not in after and part not in definitions:
                raise Invalid(
                    f'metric "{name}": its {role} is another definition,'
                    f" but {_not_found_message(connection, part)}"
                )
            if not (definitions.get(part) or after[part].definition).can_be_a_part:
                raise Invalid(
                    f'metric "{name}": its {role} "{part}" has to come from events,'
                    ' and be no ratio or quantile, nor have a "minus"'
                )
        parts = {role: after[part] for role, part in definition.built_on.items()}
        after[name] = Version.following(before.get(name), name, definition, parts)
    new = [version for name, version in after.items() if version is not before.get(name)]
    if caller.ledgers is not None and (
        shared := store.used_outside(connection, [version.name for version in new], caller.ledgers)
    ):
        raise Forbidden(
            f'this would change "{shared}", which experiments outside this token\'s ledgers use;'
            " define a metric under another name, or use a token for all ledgers"
        )
    if dry_run or not new:
        trail.nothing_changed()
    else:
        for version in sorted(new, key=lambda version: bool(version.parts)):
            _store(connection, caller, version)
            old = before.get(version.name)
            action: Action = "amend" if old else "create"
            trail.record(
                connection, caller, f"library/{version.name}", action, _fields(old), _fields(version)
            )
    running = store.running(connection, definitions.keys(), caller.ledgers)
    changes = [after[name].change_from(before.get(name), running.get(name, 0)) for name in definitions]
    return [change for change in changes if change.name in given or change.action != "unchanged"]


def _fields(version: Version | None) -> trail.Fields:
    if version is None:
        return {}
    return {"version": version.number} | version.definition.model_dump(mode="json", exclude_none=True)


def _store(connection: Connection, caller: Caller, version: Version) -> None:
    definition, references = version.definition, dict[str, str | int]()
    for role, part in version.parts.items():
        references |= {role: part.name, f"{role}_version": part.number}
    words = version.name, definition.description, definition.owner, *definition.tags
    unstated = None if version.states_direction else {"better"}
    store.add_version(
        connection,
        version.name,
        version.number,
        search=" ".join(filter(None, words)).casefold(),
        archived=definition.archived,
        definition=definition.model_dump_json(exclude=unstated, exclude_none=True),
        created_at=now(),
        created_by=caller.name,
        **references,
    )


def _version(row: VersionRow) -> Version:
    definition, parts = Definition.model_validate_json(row.definition), {}
    for role, name in definition.built_on.items():
        part = Definition.model_validate_json(getattr(row, f"{role}_definition"))
        parts[role] = Version(name, getattr(row, f"{role}_version"), part, {})
    return Version(row.name, row.version, definition, parts)


def _entries(connection: Connection, caller: Caller, rows: list[VersionRow]) -> list[LibraryEntry]:
    uses = store.uses(connection, [row.name for row in rows], caller.ledgers)
    return [
        LibraryEntry(
            **_version(row).definition.model_dump(),
            name=row.name,
            version=row.version,
            latest=row.latest,
            denominator_version=row.denominator_version,
            minus_version=row.minus_version,
            created_at=row.created_at,
            by=row.created_by,
            experiments=[
                Use(id=use.experiment, version=use.version, status=use.status) for use in uses[row.name]
            ],
            experiment_count=max((use.total for use in uses[row.name]), default=0),
        )
        for row in rows
    ]


def _not_found_message(connection: Connection, name: str, version: int | None = None) -> str:
    for row in store.find(connection, [name]):
        return f'"{name}" has no version {version}; its latest is {row.latest}'
    similar = get_close_matches(name.lower(), store.names(connection), n=1)
    return f'the library has no "{name}"' + (f'; did you mean "{similar[0]}"?' if similar else "")
