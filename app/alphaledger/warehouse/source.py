"""A source file: where the assignments and events are, and the engine that holds their tables."""

from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, SecretStr, model_validator

from alphaledger.schemas.base import Count, Identifier, Name, Request, Time
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.metrics.counting import is_day
from alphaledger.schemas.metrics.metric import event_columns
from alphaledger.warehouse.join.binding import label_columns, measured, step_names
from alphaledger.warehouse.join.definitions import ColumnDefinition, Definitions


class Selection(Request):
    ledger: Identifier | None = None
    team: Name | None = None
    tag: Name | None = None


class ExperimentSettings(Request):
    """The settings of one experiment in a source that serves many."""

    metrics: dict[Name, ColumnDefinition] = Field({})
    phase_starts: dict[int, Time] = Field({})
    erased: Count = 0


class Source(Definitions):
    model_config = ConfigDict(hide_input_in_errors=True)

    experiment: Identifier | None = Field(None, description="Default: every running one that it can serve")
    only: Selection = Field(Selection(), description="Without `experiment`: narrows those that it serves")
    experiments: dict[Identifier, ExperimentSettings] = Field({}, description="Without `experiment`: by id")
    connection: SecretStr = Field(SecretStr("duckdb://"), description="An Ibis URL; may hold ${VARIABLES}")
    erased: Count = Field(0, description="How many units may be deleted from the assignments between runs")
    temporary_tables: bool = Field(True, description="Copy what several experiments need of a table, once")
    folder: Path = Field(
        Path(), description="Where relative paths start; itself relative to the source's file"
    )

    @model_validator(mode="after")
    def _one_or_many(self) -> Self:
        if self.experiment:
            if self.experiments or self.only != Selection():
                raise ValueError('"only" and "experiments" are for a source that names no "experiment"')
        elif not self.assignments.experiment:
            raise ValueError(
                'name the "experiment"; or, for many, the column with their ids as "assignments.experiment"'
            )
        elif self.phase_starts:
            raise ValueError('"phase_starts" differ between experiments, so they go under "experiments"')
        return self

    def of(self, design: DesignFields) -> "Source":
        """The source of this one experiment, without other designs' columns and variants."""
        if self.experiment:
            return self
        names = {*measured(design), *label_columns(design)}
        names.update(*(step_names(*pair) for pair in event_columns(design.metrics).items()))
        shared = {}
        for name, column in self.metrics.items():
            if name in names:
                trusted = [each for each in column.trusted if is_day(each) or each in design.variants]
                shared[name] = column.model_copy(update={"trusted": trusted})
        own = self.experiments.get(design.id, ExperimentSettings())
        for name, column in own.metrics.items():
            # An entry that only trusts something adds to the shared one, and keeps its table.
            if name in shared and column.model_fields_set == {"trusted"}:
                column = shared[name].model_copy(update={"trusted": [*shared[name].trusted, *column.trusted]})
            shared[name] = column
        particulars = {field: getattr(own, field) for field in own.model_fields_set}
        return self.model_copy(update=particulars | {"experiment": design.id, "metrics": shared})
