"""A finished dataset as one look of the service's own analysis."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import yaml

from alphaledger.analysis.conclusion import conclude
from alphaledger.analysis.look import State, advance
from alphaledger.analysis.segments import segments
from alphaledger.analysis.setup import Setup, Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.view import opening_view, updated
from alphaledger.reporting.headline import headline
from alphaledger.reporting.markdown import bullets, section, text
from alphaledger.reporting.readout import readout
from alphaledger.schemas.breakdowns import Segments
from alphaledger.schemas.experiment import Experiment, Finalization, Phase
from alphaledger.standalone.dataset import Dataset
from alphaledger.tables.columns import quoted
from alphaledger.tables.reduce.rows import reduce_rows, with_arms
from alphaledger.tables.reduce.summaries import stats_of_summaries

NO_LEDGER = (
    "This is one look at a finished file, at the full level (two-sided {level:g}). No ledger stands behind"
    " it: it does not allow for earlier looks at the data, or for your other experiments."
)
UNEQUAL = "The split is not equal. If it was planned so, give the planned shares, like --weights 90,10."
DESIGN_HEADING = (
    "# For the next run of this test. Check its size with `alphaledger plan`, since a ledger's level is\n"
    "# stricter than a file's. Then `alphaledger register` it before the first user sees it.\n"
)


@dataclass(frozen=True)
class Analysis:
    view: Experiment
    segments: Segments | None
    notes: list[str]

    def markdown(self) -> str:
        assert self.view.population
        population = section("Who was counted", bullets(map(text, self.view.population.lines)))
        choices = section("How the file was read", bullets(map(text, self.notes)))
        return f"{readout(self.view, self.segments, of_a_file=True)}\n{population}\n\n{choices}\n"


def analyse(dataset: Dataset) -> Analysis:
    """Analyse the dataset. Its design ends at its size, so this look is the last and has the whole level."""
    now, terms = datetime.now(UTC), Terms()
    description = (
        f"The control is {quoted(dataset.design.variants[0])}. {NO_LEDGER.format(level=terms.ledger_alpha)}"
    )
    design = dataset.design.model_copy(update={"description": description})
    phase = Phase(phase=1, weights=design.planned_weights, started_at=now)
    setup = Setup(design=design, terms=terms, phases=[phase])
    look = advance(setup, State.start(setup), _batch_stats(setup, dataset), BatchStamp(1, now))
    view = conclude(setup, updated(setup, opening_view(setup, now), look), Finalization(), terms.level).view
    view = view.model_copy(update={"status": "finalized", "finalized_at": now, "looks": 1})
    view.headline = headline(view)
    uneven = not design.weights and any(flag.check == "sample_ratio_mismatch" for flag in view.health)
    by_segment = segments(setup, look.state.totals) if design.segments else None
    return Analysis(view, by_segment, [*dataset.notes, UNEQUAL] if uneven else dataset.notes)


def _batch_stats(setup: Setup, dataset: Dataset) -> BatchStats:
    stats = stats_of_summaries(setup, ((0, summary) for summary in dataset.summaries))
    if units := dataset.units:
        phase = reduce_rows(setup, with_arms(setup, units.frame, 0), 0)
        stats += BatchStats({0: phase}, mixed=units.kept_in_first + units.left_out, left_out=units.left_out)
    return replace(stats, omitted=dataset.omitted)


def design_to_register(dataset: Dataset) -> str:
    """Return the design as YAML, without the anchors that a shared list would get."""
    dumper = type("Dumper", (yaml.SafeDumper,), {"ignore_aliases": lambda self, data: True})
    return DESIGN_HEADING + yaml.dump(dataset.fields, Dumper=dumper, sort_keys=False, allow_unicode=True)
