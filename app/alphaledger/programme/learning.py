"""Read a ledger's history, and add to it. No fit is made under a lock."""

from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import chain, islice

from sqlalchemy import Connection

from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.programme.learning import LATEST, PastEffects
from alphaledger.analysis.programme.outcomes import Outcome, decode, decode_primaries, encode
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.context import Service
from alphaledger.errors import Invalid
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.programme import store
from alphaledger.programme.store import PastRow
from alphaledger.schemas.design import Design
from alphaledger.schemas.programme import Imported, ImportOptions
from alphaledger.tables.body import Body
from alphaledger.tables.files.past_results import past_experiments
from alphaledger.tables.read import Limits, read_table

MOST_IMPORTED = 20_000
IMPORT_LIMITS = Limits(rows=MOST_IMPORTED, bytes=8 * 2**20)
Past = tuple[tuple[str, ...], tuple[PastRow, ...]]


def history_of(
    outcomes: Iterable[Outcome], imported: Iterable[PastRow], limit: int | None = None
) -> PastEffects:
    """Within a limit, imported results make way for the ledger's own."""
    own = (each.primaries for each in outcomes if each.primaries and not each.holdout)
    return PastEffects(islice(chain(own, (decode_primaries(row.primaries) for row in imported)), limit))


def latest(connection: Connection, design: Design) -> Past | None:
    """What this design can learn from, if anything."""
    if not (design.ledger and design.has_primary and design.feeding.analysed):
        return None
    own = store.finalized(connection, design.ledger, LATEST)
    imported = store.past(connection, design.ledger, LATEST)
    return (tuple(own), tuple(imported)) if own or imported else None


@lru_cache(maxsize=8)
def _history(past: Past) -> PastEffects:
    """Plans and registrations come far more often than the history changes."""
    return history_of(map(decode, past[0]), past[1], LATEST)


def informed(setup: Setup, past: Past | None) -> Setup:
    """The setup with its priors, and a mixture that is matched to them."""
    if past is None:
        return setup
    history, fitted = _history(past), None
    if setup.method == "mixture" and not setup.target:
        fitted = history.mixture_information(setup.grid.levels[BETTER, setup.grid.primary][0])
    priors = history.priors(metric.name for metric in setup.design.metrics if metric.role == "primary")
    return setup.replace(
        terms=setup.terms.model_copy(update={"priors": priors, "fitted_information": fitted})
    )


def with_lessons(setup: Setup, learned: Terms | None) -> Setup:
    """The setup with what `informed` found a moment ago, when its level may have been another."""
    if learned is None:
        return setup
    lessons = {"priors": learned.priors, "fitted_information": learned.fitted_information}
    return setup.replace(terms=setup.terms.model_copy(update=lessons))


def import_results(
    service: Service, caller: Caller, name: str, body: Body, options: ImportOptions
) -> Imported:
    """An id that was imported before is replaced, so the same file again adds nothing."""
    caller.reach(name)
    with service.database.read() as connection:
        load_ledger(connection, name)
        registered = store.ids_on(connection, name)
    read = partial(read_table, body.data, body.media_type, gzipped=body.gzipped, limits=IMPORT_LIMITS)
    found = past_experiments(read, relative=options.scale == "relative")
    outside = {id: each for id, each in found.items() if id not in registered}
    rows = [PastRow(id, ended, encode(primaries)) for id, (ended, primaries) in outside.items() if primaries]
    with ledger_store.writing(service.database, name) as connection:
        load_ledger(connection, name)
        held = {row.id: row for row in store.past(connection, name)}
        added = [row for row in rows if row.id not in held]
        changed = [row for row in rows if held.get(row.id, row) != row]
        if len(held) + len(added) > MOST_IMPORTED:
            raise Invalid(
                f"a ledger holds at most {MOST_IMPORTED:,} imported experiments; this one has {len(held):,}"
            )
        store.set_past(connection, name, added, changed)
    return Imported(
        added=len(added),
        corrected=len(changed),
        unchanged=len(rows) - len(added) - len(changed),
        registered_here=len(found) - len(outside),
        without_a_lift=len(outside) - len(rows),
        total=len(held) + len(added),
    )


def forget_imports(service: Service, caller: Caller, name: str) -> None:
    caller.reach(name)
    with ledger_store.writing(service.database, name) as connection:
        load_ledger(connection, name)
        store.delete_past(connection, name)
