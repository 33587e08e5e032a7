"""Learn priors from a ledger's past experiments, and import more of them. No fit is made under a lock."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import chain, islice

from sqlalchemy import Connection

from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.programme.learning import LATEST, PastEffects
from alphaledger.analysis.programme.outcomes import Outcome, Primary, decode, decode_primaries, encode
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.audit import trail
from alphaledger.context import Service
from alphaledger.errors import Invalid
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.programme import store
from alphaledger.programme.store import ImportedRow
from alphaledger.schemas.base import Page
from alphaledger.schemas.design import Design
from alphaledger.schemas.imports import ImportedResult, ImportFilter
from alphaledger.schemas.programme import Imported, ImportOptions
from alphaledger.tables.body import Body
from alphaledger.tables.files.past_results import past_experiments
from alphaledger.tables.read import Limits, read_table

MAX_IMPORTED = 20_000
Z_95 = 1.959964
# An imported date is in microseconds since 1970. A file may give other numbers, which only set the order.
FIRST_DATE, LAST_DATE = 1e14, 1e16
IMPORT_LIMITS = Limits(rows=MAX_IMPORTED, bytes=8 * 2**20)
# The ledger's own outcomes as JSON, and its imported results. It is hashable, to be a cache's key.
Past = tuple[tuple[str, ...], tuple[ImportedRow, ...]]


def history_of(
    outcomes: Iterable[Outcome], imported: Iterable[ImportedRow], limit: int | None = None
) -> PastEffects:
    """Combine the ledger's own results with imported ones. Under a limit, its own come first."""
    own = (each.primaries for each in outcomes if each.primaries and not each.holdout)
    return PastEffects(islice(chain(own, (decode_primaries(row.primaries) for row in imported)), limit))


def latest(connection: Connection, design: Design) -> Past | None:
    """Read the latest finalized and imported results that this design can learn from, if there are any."""
    if not (design.ledger and design.has_primary and design.feeding.analysed):
        return None
    own = store.finalized(connection, design.ledger, LATEST)
    imported = store.imported(connection, design.ledger, LATEST)
    return (tuple(own), tuple(imported)) if own or imported else None


@lru_cache(maxsize=8)
def _history(past: Past) -> PastEffects:
    """Decode the history. It is cached, since plans and registrations come far more often than it changes."""
    return history_of(map(decode, past[0]), past[1], LATEST)


def with_fitted_priors(setup: Setup, past: Past | None) -> Setup:
    """Return the setup with priors fitted to past results, and a mixture that is matched to them."""
    if past is None:
        return setup
    history, fitted = _history(past), None
    if setup.method == "mixture" and not setup.target:
        fitted = history.mixture_information(setup.grid.levels[BETTER, setup.grid.primary][0])
    priors = history.priors(metric.name for metric in setup.design.metrics if metric.role == "primary")
    return setup.replace(
        terms=setup.terms.model_copy(update={"priors": priors, "fitted_information": fitted})
    )


def with_priors_from(setup: Setup, learned: Terms | None) -> Setup:
    """Return the setup with priors that were fitted before the ledger's lock, perhaps at another level."""
    if learned is None:
        return setup
    fitted = {"priors": learned.priors, "fitted_information": learned.fitted_information}
    return setup.replace(terms=setup.terms.model_copy(update=fitted))


def import_results(
    service: Service, caller: Caller, name: str, body: Body, options: ImportOptions
) -> Imported:
    """Import past results. A known id is replaced, so sending the same file again adds nothing."""
    caller.reach(name)
    with service.database.read() as connection:
        load_ledger(connection, name)
        registered = store.ids_on(connection, name)
    read = partial(read_table, body.data, body.media_type, gzipped=body.gzipped, limits=IMPORT_LIMITS)
    found = past_experiments(read, relative=options.scale == "relative")
    external = {id: each for id, each in found.items() if id not in registered}
    rows = [
        ImportedRow(id, ended, encode(primaries)) for id, (ended, primaries) in external.items() if primaries
    ]
    with ledger_store.writing(service.database, name) as connection:
        load_ledger(connection, name)
        stored = {row.id: row for row in store.imported(connection, name)}
        added = [row for row in rows if row.id not in stored]
        changed = [row for row in rows if stored.get(row.id, row) != row]
        if len(stored) + len(added) > MAX_IMPORTED:
            raise Invalid(
                f"a ledger holds at most {MAX_IMPORTED:,} imported experiments; this one has {len(stored):,}"
            )
        store.save_imported(connection, name, added, changed)
        if added or changed:
            after = {"results": len(stored) + len(added), "corrected": len(changed)}
            trail.record(connection, caller, f"ledgers/{name}", "import", {"results": len(stored)}, after)
        else:
            trail.nothing_changed()
    return Imported(
        added=len(added),
        corrected=len(changed),
        unchanged=len(rows) - len(added) - len(changed),
        registered_here=len(found) - len(external),
        without_a_lift=len(external) - len(rows),
        total=len(stored) + len(added),
    )


def list_imports(service: Service, caller: Caller, name: str, wanted: ImportFilter) -> Page[ImportedResult]:
    """Give a page of the imported results, the latest first. The cursor counts the matches before it."""
    caller.reach(name)
    with service.database.read() as connection:
        load_ledger(connection, name)
        rows = store.imported(connection, name)
    words, start = wanted.q.casefold().split()[:20], wanted.cursor or 0
    matches = (
        (row, primary)
        for row in rows
        for primary in decode_primaries(row.primaries)
        if all(word in f"{row.id} {primary.metric} {primary.variant}".casefold() for word in words)
    )
    found = [_listed(*match) for match in islice(matches, start, start + wanted.limit + 1)]
    cursor = str(start + wanted.limit) if len(found) > wanted.limit else None
    return Page[ImportedResult](items=found[: wanted.limit], next=cursor)


def _listed(row: ImportedRow, primary: Primary) -> ImportedResult:
    lift = primary.lift
    assert lift
    low, high = sorted(lift.relative(lift.estimate + side * Z_95 * lift.error) for side in (-1, 1))
    is_date = FIRST_DATE < row.ended < LAST_DATE
    return ImportedResult(
        id=row.id,
        ended=datetime.fromtimestamp(row.ended / 1e6, UTC) if is_date else None,
        metric=primary.metric or None,
        variant=primary.variant or None,
        better="lower" if primary.lower_is_better else "higher",
        lift=lift.relative(lift.estimate),
        interval=(low, high),
    )


def forget_imports(service: Service, caller: Caller, name: str) -> None:
    caller.reach(name)
    with ledger_store.writing(service.database, name) as connection:
        load_ledger(connection, name)
        before = {"results": len(store.imported(connection, name))}
        store.delete_imported(connection, name)
        trail.record(connection, caller, f"ledgers/{name}", "import", before, {"results": 0})
