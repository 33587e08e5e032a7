"""Build a ledger's report and an experiment's readout."""

import csv
import io

from alphaledger.analysis.programme import outcomes, report
from alphaledger.analysis.programme.launches import Launches
from alphaledger.analysis.segments import segments
from alphaledger.client.text import for_a_spreadsheet
from alphaledger.context import Service
from alphaledger.experiments import records
from alphaledger.experiments.present import presenter
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.programme import store
from alphaledger.programme.learning import history_of
from alphaledger.reporting.programme_table import slide, spreadsheet
from alphaledger.reporting.readout import readout
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.programme import Period, Report


def ledger_report(service: Service, caller: Caller, name: str, period: Period) -> Report:
    caller.reach(name)
    period = period.dated()
    with service.database.snapshot() as connection:
        account = load_ledger(connection, name)
        everything = list(map(outcomes.decode, reversed(store.finalized(connection, name))))
        chosen, imported = report.within(period, everything), store.imported(connection, name)
        briefs = store.holdouts(connection, name, [each.id for each in chosen if each.holdout])
    history = history_of(everything, imported)
    launches = Launches((each for each in everything if not each.holdout), history)
    overridden, total = report.overridden(chosen), report.figures(chosen, launches)
    chosen = [each for each in chosen if not each.holdout]
    found = Report(
        **dict(total),
        ledger=name,
        start=period.start,
        to=period.to,
        team=period.team,
        reason=None if chosen else report.EMPTY,
        learned_from=history.size,
        imported=len(imported),
        next_alpha_reason=account.next_level_reason(),
        teams=report.by_team(chosen, launches),
        quarters=report.by_quarter(chosen, launches),
        launches=report.latest_launches(chosen, launches),
        overridden=overridden,
        holdouts=[
            launches.holdout(view)
            for view in map(Experiment.model_validate_json, briefs)
            if view.finalized_at or report.runs_in(period, view)
        ],
    )
    return found.model_copy(update={"slide": slide(found)})


def as_csv(found: Report) -> str:
    # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(for_a_spreadsheet, row) for row in spreadsheet(found))
    return f"\ufeff{text.getvalue()}"


def experiment_readout(service: Service, caller: Caller, id: str) -> str:
    with service.database.snapshot() as connection:
        record = records.load(connection, caller, id)
        view = presenter.shown(connection, service.settings, record.view)
    setup = record.setup
    if not setup.design.feeding.analysed:
        return readout(view)
    return readout(view, segments(setup, record.state.totals.extended(len(setup.phases))))
