"""Keep single users out of the results that a token which is tied to ledgers can read.

Such a token may not read the events, which all ledgers share. But it can expose one user to an experiment of
its own. Views are stored as they are shown, so on its ledgers the same results are withheld from everybody.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from math import isclose

from sqlalchemy import select, union

from alphaledger.context import Service
from alphaledger.db.schema import experiments, people, tokens
from alphaledger.events import mentions
from alphaledger.experiments import records
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.metric import event_columns
from alphaledger.schemas.restatement import Finding, PhaseSummary, Restatement

FEWEST_UNITS = 5
WITHHELD = (
    "has no result yet, since it would show a single user's value to the tokens that are tied to this ledger."
    f" Each arm needs {FEWEST_UNITS} units, and an amount has to come from more than one"
)
# The quoted words of messages that are the service's own.
OWN_WORDS = {"unit", "event", "variant", "time", "timestamp", "type", "userId", "anonymousId", "previousId"}
OWN_WORDS |= {"where", "format", "currency", "missing", "zero", "skip", "events", "trusted", "variant_labels"}
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')


def readable(service: Service, design: Design, restatement: Restatement) -> Restatement:
    """Return a refresh's totals as all the readers of its experiment may see them."""
    return _protected(restatement, design) if design.ledger in _tied_ledgers(service) else restatement


def mask_stored(service: Service, done: set[str]) -> None:
    """Mask the flags that were stored before their ledger had a tied reader. `done` lists past ledgers."""
    tied = _tied_ledgers(service)
    for ledger in tied - done:
        with service.database.read() as connection:
            query = select(experiments.c.id, experiments.c.setup).where(experiments.c.ledger == ledger)
            own = connection.execute(query).all()
            fed = [id for id, setup in own if records.parsed_setup(setup).design.feeding.joins]
            masks = {id: _stored_masks(records.load(connection, OPERATOR, id)) for id in fed}
        for id in filter(masks.get, fed):
            mentions.mask(service, OPERATOR, id, masks[id])
    done.clear()
    done.update(tied)


def _stored_masks(record: records.StoredExperiment) -> dict[str, str]:
    details = (finding.detail for origin in record.state.totals.origins or () for finding in origin.faults)
    quotations = {text[0] for detail in details for text in _QUOTED.finditer(detail)}
    return {text: mask for text in quotations if (mask := _masked(text, record.setup.design)) != text}


def _tied_ledgers(service: Service) -> set[str]:
    """Return the ledgers whose experiments some token or person that is tied to ledgers can read."""
    readers = select(tokens.c.ledgers).where(tokens.c.scope != "events")
    with service.database.read() as connection:
        lists = connection.scalars(union(readers, select(people.c.ledgers).where(~people.c.removed))).all()
    return {ledger for names in lists if names for ledger in json.loads(names)}


def _protected(restatement: Restatement, design: Design) -> Restatement:
    """Withhold the values of too few units, and mask the ids and cells that findings quote."""
    rows, metrics = list[PhaseSummary](), {}
    for metric in design.metrics:
        own = [row for row in restatement.rows if row.metric == metric.name]
        is_amount = any(column.value for column in event_columns([metric]).values())
        groups = defaultdict[str, list[PhaseSummary]](list)
        for row in own:
            groups[_group(row)].append(row)
        revealing = {group for group, parts in groups.items() if _reveals(parts, is_amount)}
        provenance = restatement.metrics[metric.name]
        findings = [f.model_copy(update={"detail": _masked(f.detail, design)}) for f in provenance.findings]
        if any(_group(row) in revealing for row in own if not (row.open or row.segment)):
            rows += [_without_values(row) for row in own if not row.segment]
            findings.append(Finding(check="stale_source", detail=f'"{metric.name}" {WITHHELD}', blocks=False))
        else:
            rows += [_without_values(row) if _group(row) in revealing else row for row in own]
        metrics[metric.name] = provenance.model_copy(update={"findings": findings})
    return restatement.model_copy(update={"rows": rows, "metrics": metrics})


def _masked(message: str, design: Design) -> str:
    """Show only the shape of what a message quotes from the events: "Ab-07" becomes "Aa-09"."""
    known = OWN_WORDS | set(_QUOTED.findall(design.model_dump_json()))
    known |= event_columns(design.metrics).keys()
    return _QUOTED.sub(lambda text: text[0] if text[1] in known else "".join(map(_shape, text[0])), message)


def _shape(character: str) -> str:
    if character.isalpha():
        return "A" if character.isupper() else "a"
    return "9" if character.isalnum() and character != "0" else character


def _group(row: PhaseSummary) -> str:
    """Name the figure that a row is part of. Phases and clusters are only shown added up."""
    return repr((row.variant, row.open, row.segment))


def _reveals(rows: Sequence[PhaseSummary], is_amount: bool) -> bool:
    """Say whether the rows have too few units, or an amount that only one of them contributes to."""
    if 0 < sum(row.n for row in rows) < FEWEST_UNITS:
        return True
    total = squares = 0.0
    for row in rows if is_amount else ():
        mean = row.means[0] if row.means else row.mean or 0
        variance = row.covariance[0][0] if row.covariance else row.variance or 0
        total += row.n * mean
        squares += (row.n - 1) * variance + row.n * mean**2
    # The square of a sum equals the sum of squares if all values but one are zero.
    return total != 0 and isclose(total**2, squares, rel_tol=1e-6)


def _without_values(row: PhaseSummary) -> PhaseSummary:
    kept = row.model_dump(include={"phase", "variant", "metric", "open", "cluster", "segment"})
    return PhaseSummary(**kept, units=row.n if row.units is None else row.units, n=0)
