"""A stored experiment: loading it for a caller, and the columns that are derived from its view."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Connection

from alphaledger.analysis.look import ANALYSIS_VERSION, State
from alphaledger.analysis.serialization import unpack_state
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import brief, due
from alphaledger.context import Service, now
from alphaledger.errors import Conflict, NotFound
from alphaledger.experiments.store import badges, rows
from alphaledger.experiments.store.rows import ExperimentRow, HeadRow
from alphaledger.people import store as token_store
from alphaledger.people.access import Caller, authorized, digest
from alphaledger.people.store import GatesRow, Part, ViewRow
from alphaledger.policies import Draw
from alphaledger.reporting.headline import headline
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.experiment import DecisionNotes, Experiment, Finalization, Gate, Result
from alphaledger.schemas.token import Scope

Row = TypeVar("Row", bound=HeadRow | ExperimentRow | ViewRow | GatesRow)
_WithSetup = TypeVar("_WithSetup", bound=HeadRow | ExperimentRow)
_DESIGN = set(DesignFields.model_fields)
_EDITABLE = {*_DESIGN, *DecisionNotes.model_fields}
GATES = TypeAdapter(dict[str, Gate])


@lru_cache(maxsize=512)
def parsed_setup(text: str) -> Setup:
    """Parse a stored setup. The result is shared between requests, so never change it in place."""
    return Setup.model_validate_json(text)


@dataclass
class _Loaded(Generic[_WithSetup]):
    row: _WithSetup

    @property
    def number(self) -> int:
        return self.row.number

    @property
    def setup(self) -> Setup:
        return parsed_setup(self.row.setup)


class ExperimentHead(_Loaded[HeadRow]):
    """An experiment without its view and state."""


class StoredExperiment(_Loaded[ExperimentRow]):
    @cached_property
    def view(self) -> Experiment:
        return Experiment.model_validate_json(self.row.view)

    @cached_property
    def state(self) -> State:
        return unpack_state(self.row.state)

    @property
    def draw(self) -> Draw | None:
        return Draw(**json.loads(self.row.draw)) if self.row.draw else None

    @property
    def finalization(self) -> Finalization:
        """Give the request that finalized it."""
        return Finalization.model_validate_json(self.row.finalization or "")

    def changed(self, setup: Setup, state: State, view: Experiment) -> "StoredExperiment":
        """Give the experiment as it will be once these are stored."""
        after = StoredExperiment(self.row._replace(setup=setup.model_dump_json()))
        after.state, after.view = state, view
        return after

    def require_running(self, what: str) -> None:
        if self.row.status == "draft":
            raise not_started(self.view.id)
        if self.row.status == "finalized":
            raise finalized(self.view.id, what)


def not_started(id: str) -> Conflict:
    return Conflict(
        f'"{id}" is a draft, which can only be edited, deleted or started;'
        f" start it first (POST /experiments/{id}/start, or `alphaledger start {id}`)"
    )


def finalized(id: str, what: str) -> Conflict:
    return Conflict(
        f'"{id}" is finalized, so {what}; to run it again, register a new id that "follows" it',
        code="finalized",
    )


def is_outdated(row: ExperimentRow | HeadRow) -> bool:
    """Say whether this release has yet to analyse it. A finalized experiment is never analysed again."""
    return row.status == "running" and row.analysis_version < ANALYSIS_VERSION


def reached(row: Row | None, caller: Caller, id: str) -> Row:
    """Return the row, or raise `NotFound`. A token that is tied to other ledgers gets the same answer."""
    if row is None or not caller.reaches(row.ledger):
        raise NotFound(f'there is no experiment "{id}"')
    return row


def head(connection: Connection, caller: Caller, id: str) -> ExperimentHead:
    return ExperimentHead(reached(rows.head(connection, id), caller, id))


def lock(service: Service, caller: Caller, id: str) -> None:
    """Lock an experiment, once it is known to exist and to be within the caller's reach.

    Postgres can't lock a row that is yet to be registered.
    """
    with service.database.read() as connection:
        head(connection, caller, id)
    rows.lock(service.database, id)


def load(connection: Connection, caller: Caller, id: str) -> StoredExperiment:
    return StoredExperiment(reached(rows.find(connection, id), caller, id))


def part_by_token(
    service: Service, secret: str, scope: Scope, id: str, part: type[Part], etag: str = ""
) -> Part:
    """Check the token and read part of an experiment in one query, for the polls and gates."""
    with service.database.read() as connection:
        grant, row = token_store.with_experiment(connection, digest(secret), id, part, etag)
    return reached(row, authorized(grant, scope), id)


def etag(text: str, view: Experiment | None = None) -> str:
    """Join three digests: of the view's JSON, of its design, and of a decision's grounds."""
    view = view or Experiment.model_validate_json(text)
    return _digest(text) + _design_digest(view) + grounds_digest(view)


def grounds_digest(view: Experiment) -> str:
    """Digest the design, the verdicts, the flags that block, and the figures of the deciding metrics.

    Events never stop coming, so on that feed the figures are rounded to what a reader would notice.
    """
    grounds = (
        view.model_dump_json(include=_DESIGN),
        [gate.verdict for gate in view.gates.values()],
        [(flag.check, flag.metric, flag.variant) for flag in view.health if flag.blocks],
        [
            (result.verdict, result.cleared, _figures(result, rounded=view.feeding.joins))
            for result in view.results
            if result.role != "secondary"
        ],
    )
    return _digest(repr(grounds))


def has_same_grounds(view: Experiment, etags: Collection[str]) -> bool:
    """Say whether one of these ETags came with a view that had the same grounds."""
    wanted = grounds_digest(view)
    return any(etag.endswith(wanted) for etag in etags)


def _figures(result: Result, rounded: bool) -> list[str]:
    figures = [result.control_units, result.units, result.control_mean, result.mean]
    return [f"{figure or 0:.{2 if rounded else 10}g}" for figure in figures]


def design_is_unchanged(record: StoredExperiment, etags: Collection[str]) -> bool:
    """Say whether one of these ETags came with the design as it is now. New data makes no difference."""
    whole, design = _digest(record.row.view), _design_digest(record.view)
    return any(whole in etag or design in etag for etag in etags)


def _design_digest(view: Experiment) -> str:
    return _digest(view.model_dump_json(include=_EDITABLE))


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def view_columns(view: Experiment) -> dict[str, Any]:
    """Give the columns that store a view. Its headline is set here, so that no change leaves an old one."""
    view.headline = headline(view, now())
    text = view.model_dump_json()
    labels = view.id, view.description, view.hypothesis, view.owner, view.team
    names = *view.variants[1:], *(metric.name for metric in view.metrics)
    return {
        "view": text,
        "etag": etag(text, view),
        "gates": GATES.dump_json(view.gates).decode(),
        "brief": brief(view).model_dump_json(),
        "due": due(view),
        "badges": badges.packed(badge.name for badge in view.headline.badges),
        "search": "\n".join(filter(None, [*labels, *view.tags, *names])).casefold(),
        "team": view.team,
        "owner": view.owner,
        "status": view.status,
        "decision": view.decision,
        "finalized_at": view.finalized_at,
    }
