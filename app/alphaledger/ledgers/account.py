"""A stored ledger: its policy's state, and the entries that change it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from alphaledger import policies
from alphaledger.analysis.levels import BY_TEAM, EXHAUSTED, Funding, explain_level
from alphaledger.context import now
from alphaledger.errors import Invalid
from alphaledger.experiments.write.change import Write
from alphaledger.ledgers import store
from alphaledger.ledgers.store import EntryKind, LedgerRow
from alphaledger.policies.presets import preset_of
from alphaledger.schemas.design import Design
from alphaledger.schemas.ledger import Ledger

REQUESTED = "stake", "importance", "team", "lag"


@lru_cache(maxsize=256)
def policy_rules(stated: str) -> policies.Rules:
    return policies.Rules(**json.loads(stated))


def apply(
    ledger: policies.Ledger, kind: EntryKind, draw: policies.Draw | None, entry: Mapping[str, Any]
) -> policies.Draw:
    """Apply an entry to a ledger, both when it is written and when `verify` replays it."""
    if draw is None:
        return ledger.register(*(entry[name] for name in REQUESTED))
    if kind == "finalize":
        ledger.finalize(draw, p_value=entry["p_value"], discovery=entry["discovery"])
    else:
        ledger.invalidate(draw)
    return draw


@dataclass
class Account:
    name: str
    stated: str  # The rules as they were given, without defaults.
    ledger: policies.Ledger
    entries: int
    created_at: datetime
    review: bool = False

    @classmethod
    def of(cls, row: LedgerRow) -> "Account":
        ledger = policies.Ledger.from_bytes(policy_rules(row.rules), row.state)
        return cls(row.name, row.rules, ledger, row.entries, row.created_at, row.review)

    def quote(self, design: Design) -> float:
        """Give the level that this design would draw now."""
        try:
            return self.ledger.level(*(getattr(design, name) for name in REQUESTED))
        except ValueError as error:
            field = "stake" if design.stake > self.ledger.rules.max_stake else None
            raise Invalid(f'ledger "{self.name}": {error}', field=field) from None

    def enter(
        self, kind: EntryKind, experiment: str, draw: policies.Draw | None, **entry: Any
    ) -> tuple[policies.Draw, Write]:
        """Apply an entry to this copy of a locked ledger. Return its draw, and the write that stores it."""
        before = self.ledger.wealth
        draw = apply(self.ledger, kind, draw, entry)
        self.entries += 1
        entry |= {"ledger": self.name, "number": self.entries, "kind": kind, "experiment": experiment}
        entry |= {"alpha": draw.level, "wealth_before": before, "wealth_after": self.ledger.wealth}
        state = self.ledger.to_bytes()

        def write(connection: Connection, _: int) -> None:
            store.append(connection, **entry, created_at=now())
            store.update(connection, self.name, state=state, entries=entry["number"])

        return draw, write

    def view(self) -> Ledger:
        ledger, rules = self.ledger, self.ledger.rules
        return Ledger(
            **{field.name: getattr(rules, field.name) for field in fields(rules)},
            name=self.name,
            review=self.review,
            preset=preset_of(rules),
            promise=rules.promise,
            guarantee=rules.guarantee,
            registered=ledger.registered,
            discoveries=ledger.discoveries,
            spent=ledger.spent,
            wealth=ledger.wealth,
            next_alpha=ledger.next_level,
            next_alpha_reason=self.next_level_reason(),
            next_alpha_by_team={team: self._next(team) for team in rules.teams} if rules.teams else None,
            fdp_estimate=ledger.fdp_estimate,
            fdp_bound=ledger.fdp_bound(),
            created_at=self.created_at,
        )

    @property
    def funding(self) -> Funding:
        ledger = self.ledger
        return Funding(
            tests=ledger.registered, discoveries=ledger.discoveries, by_team=bool(ledger.rules.teams)
        )

    def next_level_reason(self) -> str:
        rules = self.ledger.rules
        if level := self.ledger.next_level:
            return explain_level(level, rules.alpha, rules.controls, self.funding)
        return BY_TEAM if rules.teams else EXHAUSTED

    def _next(self, team: str) -> float | None:
        try:
            return self.ledger.level(team=team)
        except ValueError:  # Its explicit gamma has run out.
            return None
