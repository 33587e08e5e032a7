"""Everything about an experiment that its data does not change.

A batch holds its metrics by position, and a key says which metric a position stands for. The key is the
metric's name until its definition changes. It then gets a new key, so that totals under the old definition
are never added to the new.
"""

from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from alphaledger.analysis.grid import BETTER, WORSE, Grid
from alphaledger.analysis.levels import REHEARSAL, ROLLOUT, USUAL_LEVEL, Funding, explain_level
from alphaledger.analysis.programme.priors import Priors
from alphaledger.schemas.assignment import Serving
from alphaledger.schemas.changes import Override
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Phase
from alphaledger.schemas.kinds import Method
from alphaledger.schemas.population import CompanyRules, Eligibility, filtered_columns
from alphaledger.schemas.review import Review
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION

# The most that the results have ever shown: nothing, estimates from uncounted looks, or a counted look.
Seen = Literal["nothing", "estimates", "counted"]


class Layout(BaseModel):
    """The metrics and columns with which batches were stored until a change of design."""

    model_config = ConfigDict(frozen=True)

    through: int  # The number of the last batch with this layout.
    keys: list[str]
    columns: list[str]  # The columns of their stored rows.


class Revision(BaseModel):
    """Records that a metric was added, corrected or made a guardrail after data had arrived."""

    model_config = ConfigDict(frozen=True)

    key: str
    at: datetime
    guardrails: int | None = None  # If it became one: how many there were then, itself included.


class Terms(BaseModel):
    """What the ledger fixed at registration. The defaults are a rehearsal's."""

    model_config = ConfigDict(frozen=True)

    level: float | None = USUAL_LEVEL
    ledger_alpha: float = 0.05
    controls: Literal["fdr", "fsr", "fcr"] = "fdr"
    e_values: bool = False
    funding: Funding | None = None
    priors: Priors = Priors()
    fitted_information: float | None = None
    raised_level: float | None = None  # A randomized policy's, at finalize. Only wins are judged at it.

    @property
    def sides(self) -> int:
        return 1 if self.controls == "fdr" else 2


class Setup(BaseModel):
    model_config = ConfigDict(frozen=True)

    design: Design
    terms: Terms
    phases: list[Phase]
    first_phase_posted: bool = False
    started_at: datetime | None = None  # When it was started, if it began as a draft.
    followed_by: list[str] = []
    overrides: list[Override] = []
    review: Review | None = None
    layouts: list[Layout] = []
    revised: dict[str, Revision] = {}  # By metric.
    seen: Seen = "nothing"  # As of the last change that could take looks out of its history.
    company: CompanyRules = CompanyRules()
    serving: Serving | None = None  # From its start, if the service assigns its units.
    eligibility_since: int = 0  # Restatements before this batch were made under earlier exclusions.

    def replace(self, **changes: Any) -> "Setup":
        """Return a changed copy, without the cached properties that `model_copy` would carry over."""
        fields = {name: getattr(self, name) for name in Setup.model_fields}
        return Setup(**fields | changes)

    @cached_property
    def method(self) -> Method | None:
        design = self.design
        if not design.feeding.analysed:
            return None
        if self.terms.e_values and design.method != "exact":
            return "mixture"
        return design.method or design.default_method

    @property
    def target(self) -> int | None:
        return self.design.planned_units or self.design.max_units

    @property
    def starts(self) -> datetime:
        return self.design.starts or self.phases[0].started_at

    @property
    def ends(self) -> datetime | None:
        return self.starts + self.design.duration if self.design.duration else None

    @cached_property
    def eligibility(self) -> Eligibility:
        """Who may count. The company's filter is dropped if it reads the variant or one of the outcomes."""
        design, exclusions = self.design, self.company.exclusions
        if design.caused_among(filtered_columns(exclusions.where)):
            exclusions = exclusions.model_copy(update={"where": {}})
        return Eligibility(
            starts=design.starts,
            ends=self.ends,
            exclude=design.exclude or {},
            exclusions=exclusions,
            closed_days=self.company.closed_days,
            dropped=self._dropped if self.serving else {},
        )

    @property
    def _dropped(self) -> dict[int, datetime]:
        """By arm, the start of the first phase in which it has no weight."""
        phases = reversed(self.phases)
        return {
            arm: each.started_at for each in phases for arm, share in enumerate(each.weights) if not share
        }

    @property
    def min_duration_ends(self) -> datetime | None:
        return self.starts + self.design.min_duration if self.design.min_duration else None

    @property
    def known_start(self) -> float | None:
        """The start, if the design has dates. One without may have been registered after its first units."""
        return self.starts.timestamp() if self.design.starts or self.design.duration else None

    @property
    def has_designs_weights(self) -> bool:
        """Whether its only phase is the one that came with the design."""
        weights = [phase.weights for phase in self.phases]
        return not self.first_phase_posted and weights == [self.design.planned_weights]

    @cached_property
    def windows(self) -> Array:
        """Each metric's window in seconds, or 0 where none is stated."""
        return np.array([m.window.total_seconds() if m.window else 0.0 for m in self.design.metrics])

    @cached_property
    def keys(self) -> list[str]:
        """The key by which stored batches know each metric."""
        return [self.revised[m.name].key if m.name in self.revised else m.name for m in self.design.metrics]

    def keys_of_batch(self, number: int) -> list[str]:
        return next((layout.keys for layout in self.layouts if number <= layout.through), self.keys)

    @cached_property
    def late_guardrails(self) -> Mask:
        """Marks the guardrails added later. Having no share of the plan, they get an open-ended boundary."""
        late = {name for name, revision in self.revised.items() if revision.guardrails}
        return np.array([metric.name in late for metric in self.design.metrics], dtype=bool)

    @property
    def prior_information(self) -> float:
        """The information I₀ of the mixing distribution, for a design with no plan."""
        return self.terms.fitted_information or DEFAULT_PRIOR_INFORMATION

    def level_reason(self, days: float | None = None) -> str:
        terms = self.terms
        if self.design.draft:
            return "A draft draws nothing. Its level is set when it starts."
        if terms.level is None or self.design.ledger is None:
            return ROLLOUT if terms.level is None else REHEARSAL
        return explain_level(
            terms.level, terms.ledger_alpha, terms.controls, terms.funding, self.design, days
        )

    @property
    def gated(self) -> bool:
        """Whether the ledger protects a launch decision."""
        return self.design.ledger is not None and self.terms.controls != "fcr"

    @cached_property
    def weights(self) -> Array:
        """Shares of traffic, shaped (phase, variant)."""
        weights = np.array([phase.weights for phase in self.phases])
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @cached_property
    def grid(self) -> Grid:
        terms = self.terms
        drawn = (terms.level or 0) / terms.sides
        raised = terms.raised_level / terms.sides if terms.raised_level else drawn
        grid = Grid.of(self.design, raised, drawn, terms.ledger_alpha)
        return self._with_guardrails_as_they_began(grid) if self.late_guardrails.any() else grid

    def _with_guardrails_as_they_began(self, grid: Grid) -> Grid:
        """Keep each guardrail's first level, since sharing it with a late one could undo proven harm."""
        metrics, levels = self.design.metrics, grid.levels.copy()
        guardrails = [at for at, metric in enumerate(metrics) if metric.role == "guardrail"]
        first = len(guardrails) - int(self.late_guardrails.sum())
        for at in guardrails:
            revision = self.revised.get(metrics[at].name)
            among = (revision.guardrails if revision else None) or first
            levels[[[BETTER], [WORSE]], grid.metric == at] = self.terms.ledger_alpha / (2 * among)
        return replace(grid, levels=levels)

    @cached_property
    def grids_by_method(self) -> dict[str, Grid]:
        """The comparisons, by the method that judges them."""
        grid, metrics = self.grid, self.design.metrics
        methods = np.full(len(grid.index), self.method, dtype=object)
        # A secondary's level moves from look to look, so it needs a boundary that holds at every level.
        sized = self.target and self.method in ("planned", "spending")
        methods[grid.secondary] = "planned" if sized else "mixture"
        if self.method != "exact":
            methods[self.late_guardrails[grid.metric]] = "planned" if sized else "mixture"
        methods[np.array([metric.type == "quantile" for metric in metrics])[grid.metric]] = "quantile"
        return {method: grid[methods == method] for method in dict.fromkeys(methods)}
