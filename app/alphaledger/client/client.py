"""The client, with one method for each thing that the service does."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel

from alphaledger.client.assignment import AssignmentClient
from alphaledger.client.connection import Connection, fingerprint, is_repeat, path_of
from alphaledger.client.documents import Fields, body_of, read_document, validated
from alphaledger.client.events import EventsClient
from alphaledger.client.library import LibraryClient
from alphaledger.client.people import AuditClient, PeopleClient
from alphaledger.client.population import PopulationClient
from alphaledger.client.programme import ProgrammeClient, Readout
from alphaledger.client.views import Experiment, Receipt
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.breakdowns import (
    Allocation,
    Comparisons,
    Interactions,
    PairResult,
    Quantiles,
    Segments,
)
from alphaledger.schemas.changes import LogEntry
from alphaledger.schemas.data import Batch, BatchParams, Summary
from alphaledger.schemas.design import Design, NewPhase, PhaseCorrection
from alphaledger.schemas.duration import written
from alphaledger.schemas.experiment import Finalization, Gate, Look, Phase
from alphaledger.schemas.filters import ExperimentFilter
from alphaledger.schemas.ledger import Entry, Ledger, LedgerRules, NewLedger, Preset
from alphaledger.schemas.metrics.history import with_default_history
from alphaledger.schemas.plan import Plan, PlanRequest
from alphaledger.schemas.restatement import Restatement
from alphaledger.schemas.review import ReviewSheet
from alphaledger.schemas.token import IssuedToken, NewToken, Scope, Token

if TYPE_CHECKING:
    from alphaledger.client.upload import UploadReceipt

Time = datetime | str
Weights = Sequence[float] | Mapping[str, float]


class Client:
    """A running service, at `url` or ALPHALEDGER_URL, with `token` or ALPHALEDGER_TOKEN.

    A call that gets no answer is tried `retries` more times, and does nothing twice. A refusal is raised as
    its class in `alphaledger.errors`. Lists are iterators that fetch their pages as they go.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 120, retries: int = 4
    ) -> None:
        self._connection = Connection(url, token, timeout, retries)
        self.assignment = AssignmentClient(self._connection)
        self.events = EventsClient(self._connection)
        self.library = LibraryClient(self._connection)
        self.people = PeopleClient(self._connection)
        self.audit = AuditClient(self._connection)
        self.population = PopulationClient(self._connection)
        self.programme = ProgrammeClient(self._connection)

    def __repr__(self) -> str:
        return f"Client({self._connection.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def plan(self, design: Design | Fields, **fields: Any) -> Plan:
        """Return the units that a design needs, given `effect`, and `entry` or `baseline`."""
        return self._connection.call(Plan, "POST", "/plan", json=body_of(PlanRequest, design, **fields))

    def register(self, design: Design | Fields, **fields: Any) -> Experiment:
        """Register a design and, unless it is a `draft`, draw its level. Repeating this draws nothing."""
        return self._connection.call(
            Experiment, "POST", "/experiments", json=body_of(Design, design, **fields)
        )

    def review(self, id: str) -> ReviewSheet:
        """Return a draft as its reviewer sees it, on a ledger with `review`."""
        return self._connection.call(ReviewSheet, "GET", path_of("experiments", id, "review"))

    def set_assumptions(self, id: str, assumptions: Fields) -> ReviewSheet:
        """Store the `baseline`, `effect` and `units_per_day` from which a reviewer sees a draft's power."""
        body = _as_json(assumptions) if isinstance(assumptions, Mapping) else read_document(assumptions)
        return self._connection.call(ReviewSheet, "PUT", path_of("experiments", id, "assumptions"), json=body)

    def approve(self, id: str, *, if_match: str | None = None) -> Experiment:
        """Approve somebody else's draft. With the `etag` of its `review`, it must not have changed since."""
        path, headers = path_of("experiments", id, "approve"), {"If-Match": if_match} if if_match else {}
        return self._connection.call(Experiment, "POST", path, headers=headers)

    def start(self, id: str) -> Experiment:
        """Start a draft, and draw its level. Starting it again draws nothing."""
        return self._connection.call(Experiment, "POST", path_of("experiments", id, "start"))

    def delete(self, id: str) -> None:
        """Delete a draft."""
        self._connection.send("DELETE", path_of("experiments", id))

    def update(self, id: str, **changes: Any) -> Experiment:
        """Change these fields. `metrics` may map a name to what changes in it, or to None to remove it."""
        return self._connection.call(Experiment, "PATCH", path_of("experiments", id), json=_as_json(changes))

    def replace(self, id: str, design: Design | Fields, *, reason: str | None = None) -> Experiment:
        """Make this the whole design: what it leaves out goes back to its default, or is removed."""
        wanted = validated(Design, design)
        if wanted.id != id:
            raise Invalid(f'this is the design of "{wanted.id}", not of "{id}"')
        stored = self.experiment(id)
        wanted = with_default_history(wanted, wanted, stored)
        metrics = {m.name: m.model_dump(mode="json", exclude_unset=bool(m.use)) for m in wanted.metrics}
        removed = {each.name: None for each in stored.metrics if each.name not in metrics}
        fields = wanted.model_dump(mode="json", exclude={"id", "draft", "metrics"})
        return self.update(id, **fields, metrics=metrics | removed, reason=reason)

    def log(self, id: str) -> Iterator[LogEntry]:
        """List who changed what, oldest first."""
        return self._connection.items(LogEntry, path_of("experiments", id, "log"))

    def experiment(self, id: str) -> Experiment:
        return self.with_etag(id)[0]

    def with_etag(self, id: str) -> tuple[Experiment, str]:
        """Return the experiment, and the tag that `finalize` takes as `if_match`."""
        response = self._connection.send("GET", path_of("experiments", id))
        return self._connection.parse(Experiment, response), response.headers.get("ETag", "")

    def experiments(self, **filters: Any) -> Iterator[Experiment]:
        """List experiments by the filters of `GET /experiments`, such as status, ledger, team, tag and q."""
        return self._connection.items(Experiment, "/experiments", body_of(ExperimentFilter, filters))

    def readout(self, id: str) -> Readout:
        """Return the decision, its reasons and the results in plain words, as Markdown."""
        return Readout(self._connection.send("GET", path_of("experiments", id, "readout")).text)

    def history(self, id: str) -> Iterator[Look]:
        return self._connection.items(Look, path_of("experiments", id, "history"))

    def gate(self, id: str, variant: str | None = None) -> Gate:
        """Ask whether to launch. Test the answer's `launch`."""
        return self._connection.call(
            Gate, "GET", path_of("experiments", id, "gate"), params={"variant": variant}
        )

    def finalize(self, id: str, *, if_match: str | None = None, **outcome: Any) -> Experiment:
        """Decide it and credit its ledger. It takes note, shipped, invalid, report, p_value, e_value and
        direction. With `if_match`, it raises `Moved` if the experiment has changed since `with_etag`."""
        path, headers = path_of("experiments", id, "finalize"), {"If-Match": if_match} if if_match else {}
        return self._connection.call(
            Experiment, "POST", path, json=body_of(Finalization, outcome), headers=headers
        )

    def ingest(
        self,
        id: str,
        rows: Any,
        *,
        phase: int | None = None,
        as_of: Time | None = None,
        on_repeat: Literal["error", "skip"] = "error",
        leave_out_mixed: bool = False,
        combine: bool = False,
        aggregate: Mapping[str, str] = {},
        time: str | None = None,
        keep_repeats: bool = False,
        sheets: Sequence[str] = (),
        key: str | None = None,
        progress: Callable[[int, float], object] = lambda rows, fraction: None,
    ) -> "UploadReceipt":
        """Send one row a unit, as one look: files, a pandas, Polars or Arrow table, or a list of dicts.

        The same rows again are a retry, which stores only what is missing, unless `key` names another batch.
        `leave_out_mixed` drops the units that the rows have in two variants, and tells the service how many.
        `combine` makes one row of a unit's several, with `aggregate` by column, `time` as the column that
        orders them, and `keep_repeats` to count identical ones. `sheets` picks from a workbook or a zip file.
        Without `combine`, `time` names the column by which each unit's phase is found.
        `progress` is told the rows and the share of the input sent so far.
        """
        from alphaledger.client.parts import UploadOptions
        from alphaledger.client.upload import upload

        params = body_of(BatchParams, {"on_repeat": on_repeat}, phase=phase, as_of=as_of)
        design, path = self.experiment(id), path_of("experiments", id)
        options = UploadOptions(leave_out_mixed, combine, aggregate, time, keep_repeats, sheets)
        return upload(self._connection, path, design, rows, params, key, progress, options)

    def summaries(
        self, id: str, rows: Iterable[Summary | Mapping[str, Any]], *, key: str | None = None, **options: Any
    ) -> Receipt:
        """Send totals by variant and metric. It takes phase, as_of, upload, more, after and until.

        Two batches can have the same totals, so sending the same again is refused unless `key` or a time
        tells which it is: a retry, or another batch.
        """
        if hasattr(rows, "columns"):
            import polars as pl

            rows = pl.DataFrame(rows).to_dicts()
        body, params = [body_of(Summary, row) for row in rows], body_of(BatchParams, {}, **options)
        path = path_of("experiments", id, "summaries")
        receipt = self._send_totals(path, key or [body, params], json=body, params=params)
        if receipt.repeated and not (key or {"as_of", "until"} & set(params)):
            raise Conflict(
                f"these summaries are already batch {receipt.batch}; if they are of other units, give a key",
                code="duplicate_batch",
            )
        return receipt

    def restate(self, id: str, restatement: Restatement | Fields) -> Receipt:
        """Replace all totals with those computed from the raw tables, as `sync` does."""
        body = body_of(Restatement, restatement)
        return self._send_totals(path_of("experiments", id, "restatements"), body, json=body)

    def _send_totals(self, path: str, key: object, **request: Any) -> Receipt:
        response = self._connection.send(
            "POST", path, headers={"Idempotency-Key": fingerprint(key)}, **request
        )
        return self._connection.parse(Receipt, response).model_copy(update={"repeated": is_repeat(response)})

    def batches(self, id: str) -> Iterator[Batch]:
        return self._connection.items(Batch, path_of("experiments", id, "batches"))

    def discard_upload(self, id: str, upload: str) -> None:
        """Drop the parts of an upload that was never finished."""
        self._connection.send("DELETE", path_of("experiments", id, "uploads", upload))

    def void(self, id: str, batch: int, reason: str) -> Experiment:
        path = path_of("experiments", id, "batches", batch, "void")
        return self._connection.call(Experiment, "POST", path, json={"reason": reason})

    def override(self, id: str, check: str, reason: str) -> Experiment:
        """Lift the block of a health check. It needs an admin's token, and stays on the record."""
        path = path_of("experiments", id, "overrides")
        return self._connection.call(Experiment, "POST", path, json={"check": check, "reason": reason})

    def start_phase(
        self, id: str, weights: Weights, starts: Time | None = None, *, reason: str | None = None
    ) -> Phase:
        body = body_of(NewPhase, {"weights": weights}, starts=starts, reason=reason)
        return self._connection.call(Phase, "POST", path_of("experiments", id, "phases"), json=body)

    def correct_phase(
        self,
        id: str,
        phase: int,
        weights: Weights | None = None,
        starts: Time | None = None,
        *,
        reason: str | None = None,
    ) -> Phase:
        """Correct a phase's weights or start, which is allowed until that phase has data."""
        body = body_of(PhaseCorrection, {}, weights=weights, starts=starts, reason=reason)
        return self._connection.call(Phase, "PATCH", path_of("experiments", id, "phases", phase), json=body)

    def allocation(self, id: str) -> Allocation:
        """Propose the next phase's weights, and name the best arm once it is identified."""
        return self._connection.call(Allocation, "GET", path_of("experiments", id, "allocation"))

    def quantiles(self, id: str, metric: str | None = None) -> Quantiles:
        return self._connection.call(
            Quantiles, "GET", path_of("experiments", id, "quantiles"), params={"metric": metric}
        )

    def segments(self, id: str, **filters: str | list[str]) -> Segments:
        """Return results by segment and by week. The filters are by, metric and variant."""
        return self._connection.call(Segments, "GET", path_of("experiments", id, "segments"), params=filters)

    def interactions(self, id: str) -> Interactions:
        """Say whether the primaries' effects depend on other experiments on the same units."""
        return self._connection.call(Interactions, "GET", path_of("experiments", id, "interactions"))

    def comparisons(self, id: str, **filters: str | list[str]) -> list[PairResult]:
        """Compare each treatment with each other one. The filters are metric, variant and against."""
        return self._connection.call(
            Comparisons, "GET", path_of("experiments", id, "comparisons"), params=filters
        ).items

    def ledger(self, name: str = "default") -> Ledger:
        return self._connection.call(Ledger, "GET", path_of("ledgers", name))

    def ledgers(self) -> Iterator[Ledger]:
        return self._connection.items(Ledger, "/ledgers")

    def entries(self, ledger: str = "default") -> Iterator[Entry]:
        return self._connection.items(Entry, path_of("ledgers", ledger, "entries"))

    def create_ledger(self, name: str, rules: LedgerRules | Fields | None = None, **fields: Any) -> Ledger:
        body = body_of(NewLedger, rules or {}, name=name, **fields)
        return self._connection.call(Ledger, "POST", "/ledgers", json=body)

    def presets(self) -> list[Preset]:
        """List the ready-made rules that a ledger can take as its `preset`."""
        return [Preset(**each) for each in self._connection.send("GET", "/presets").json()]

    def update_ledger(self, name: str, **changes: Any) -> Ledger:
        """Change its rules, which only a ledger with no draws allows, or its `review`."""
        return self._connection.call(Ledger, "PATCH", path_of("ledgers", name), json=changes)

    def create_token(
        self, name: str, scope: Scope, ledgers: Sequence[str] | None = None, *, expires: Time | None = None
    ) -> IssuedToken:
        """Create a token that belongs to the company. `people.create_token` makes one of your own."""
        body = body_of(NewToken, {}, name=name, scope=scope, ledgers=ledgers, expires=expires)
        return self._connection.call(IssuedToken, "POST", "/tokens", json=body)

    def tokens(self) -> Iterator[Token]:
        return self._connection.items(Token, "/tokens")

    def revoke_token(self, id: str) -> None:
        self._connection.send("DELETE", path_of("tokens", id))


def _as_json(value: Any) -> Any:
    """Convert models, times and durations to what JSON can hold."""
    match value:
        case BaseModel():
            return value.model_dump(mode="json", exclude_unset=True)
        case Mapping():
            return {name: _as_json(each) for name, each in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case datetime():
            return value.isoformat()
    return written(value) if isinstance(value, timedelta) else value
