"""Keep the library of metrics, and copy its definitions into designs."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

from sqlalchemy import Connection

from alphaledger.errors import Forbidden, Invalid, NotFound
from alphaledger.schemas.base import Page
from alphaledger.schemas.copying import Version, copied
from alphaledger.schemas.design import Design
from alphaledger.schemas.explain import checked
from alphaledger.schemas.library import Change, Changes, Definition, LibraryEntry, LibraryFilter, Use
from alphaledger.schemas.metric import Metric
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.store import library
from alphaledger.store.library import VersionRow

AnyDesign = TypeVar("AnyDesign", bound=Design)


def put(service: Service, caller: Caller, name: str, definition: Definition) -> tuple[LibraryEntry, bool]:
    """The definition as it is stored, and whether its name is new."""
    with service.database.write() as connection:
        library.lock(connection)
        change, *_ = _apply(connection, caller, {name: definition}, dry_run=False)
        return _entries(connection, caller, library.find(connection, [name]))[0], change.action == "added"


def apply(service: Service, caller: Caller, definitions: Mapping[str, Definition], dry_run: bool) -> Changes:
    with service.database.snapshot() if dry_run else service.database.write() as connection:
        if not dry_run:
            library.lock(connection)
        changes = _apply(connection, caller, definitions, dry_run)
        listed = {change.name for change in changes}
        unlisted = [name for name in library.names(connection) if name not in listed]
    return Changes(dry_run=dry_run, changes=changes, unlisted=unlisted)


def entry(service: Service, caller: Caller, name: str, version: int | None) -> LibraryEntry:
    with service.database.read() as connection:
        rows = (
            library.find(connection, [], [(name, version)]) if version else library.find(connection, [name])
        )
        if not rows:
            raise NotFound(_absence(connection, name, version))
        return _entries(connection, caller, rows)[0]


def listing(service: Service, caller: Caller, wanted: LibraryFilter) -> Page[LibraryEntry]:
    with service.database.read() as connection:
        names, cursor = library.listing(connection, wanted)
        rows = {row.name: row for row in library.find(connection, names)}
        return Page(items=_entries(connection, caller, [rows[name] for name in names]), next=cursor)


def metrics(connection: Connection) -> list[Metric]:
    """The latest version of every definition, as a design would get it."""
    return [_version(row).metric() for row in library.latest(connection)]


def resolved(connection: Connection, design: AnyDesign, held: Design | None = None) -> AnyDesign:
    """With a copy of each definition that it uses.

    A metric that `held` has too keeps its version unless it names one, so that a retry after an edit of the
    library is still the same design.
    """
    copies = {(metric.name, metric.use): metric for metric in held.metrics} if held else {}
    wanted: dict[str, tuple[str, int | None]] = {}
    for metric in design.metrics:
        copy = copies.get((metric.name, metric.use))
        if metric.use and metric != copy:
            wanted[metric.name] = metric.use, metric.version or (copy.version if copy else None)
    if not wanted:
        return design
    latest = [name for name, number in wanted.values() if not number]
    rows = library.find(connection, latest, [(name, number) for name, number in wanted.values() if number])
    found: dict[tuple[str, int | None], VersionRow] = {(row.name, row.version): row for row in rows}
    found |= {(row.name, None): row for row in rows if row.version == row.latest}
    fields = design.model_dump(exclude_unset=True)
    for position, metric in enumerate(design.metrics):
        if key := wanted.get(metric.name):
            if key not in found:
                raise Invalid(f"metrics[{position}].use: {_absence(connection, *key)}")
            fields["metrics"][position] = copied(_version(found[key]), metric)
    return checked(type(design), fields)


def _apply(
    connection: Connection, caller: Caller, given: Mapping[str, Definition], dry_run: bool
) -> list[Change]:
    """A change for each definition that is given, in their order, and for each ratio that they change."""
    rows = library.dividing_by(connection, given.keys())
    definitions = {**given, **{row.name: _version(row).definition for row in rows if row.name not in given}}
    needed = {*definitions, *filter(None, (definition.divides_by for definition in definitions.values()))}
    before = {row.name: _version(row) for row in library.find(connection, needed)}
    after = dict(before)
    # Ratios come last, so that each finds its denominator as it will be.
    for name, definition in sorted(definitions.items(), key=lambda pair: bool(pair[1].divides_by)):
        below = definition.divides_by
        if below and below not in after and below not in definitions:
            raise Invalid(
                f'metric "{name}": its denominator is another definition, but {_absence(connection, below)}'
            )
        if below and not (definitions.get(below) or after[below].definition).can_divide:
            raise Invalid(
                f'metric "{name}": its denominator "{below}" has to come from events,'
                " and be no ratio or quantile"
            )
        after[name] = Version.following(before.get(name), name, definition, after[below] if below else None)
    new = [version for name, version in after.items() if version is not before.get(name)]
    if caller.ledgers is not None and (
        shared := library.used_outside(connection, [version.name for version in new], caller.ledgers)
    ):
        raise Forbidden(
            f'this would change "{shared}", which experiments outside this token\'s ledgers use;'
            " define a metric under another name, or use a token for all ledgers"
        )
    if not dry_run:
        for version in sorted(new, key=lambda version: bool(version.denominator)):
            _store(connection, version)
    running = library.running(connection, definitions.keys(), caller.ledgers)
    changes = [after[name].change_from(before.get(name), running.get(name, 0)) for name in definitions]
    return [change for change in changes if change.name in given or change.action != "unchanged"]


def _store(connection: Connection, version: Version) -> None:
    below = version.denominator
    library.add_version(
        connection,
        version.name,
        version.number,
        search=f"{version.name} {version.definition.description or ''}".casefold(),
        definition=version.definition.model_dump_json(exclude_none=True),
        denominator=below and below.name,
        denominator_version=below and below.number,
        created_at=now(),
    )


def _version(row: VersionRow) -> Version:
    definition, below = Definition.model_validate_json(row.definition), None
    if definition.divides_by and row.denominator_version and row.denominator_definition:
        divisor = Definition.model_validate_json(row.denominator_definition)
        below = Version(definition.divides_by, row.denominator_version, divisor)
    return Version(row.name, row.version, definition, below)


def _entries(connection: Connection, caller: Caller, rows: Iterable[VersionRow]) -> list[LibraryEntry]:
    rows = list(rows)
    uses = library.uses(connection, [row.name for row in rows], caller.ledgers)
    return [
        LibraryEntry(
            **_version(row).definition.model_dump(),
            name=row.name,
            version=row.version,
            latest=row.latest,
            denominator_version=row.denominator_version,
            created_at=row.created_at,
            experiments=[
                Use(id=use.experiment, version=use.version, status=use.status) for use in uses[row.name]
            ],
            experiment_count=max((use.total for use in uses[row.name]), default=0),
        )
        for row in rows
    ]


def _absence(connection: Connection, name: str, version: int | None = None) -> str:
    for row in library.find(connection, [name]):
        return f'"{name}" has no version {version}; its latest is {row.latest}'
    similar = get_close_matches(name.lower(), library.names(connection), n=1)
    return f'the library has no "{name}"' + (f'; did you mean "{similar[0]}"?' if similar else "")
