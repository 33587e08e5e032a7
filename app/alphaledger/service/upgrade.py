"""Analyse running experiments again after an upgrade, beside the service."""

import logging
import random
import time
from concurrent.futures import Executor
from contextlib import suppress

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.errors import Unavailable
from alphaledger.schemas.experiment import Gate
from alphaledger.service import reanalysis, records
from alphaledger.service.access import OPERATOR
from alphaledger.service.context import Service, now
from alphaledger.service.long_work import other_process
from alphaledger.store import experiments
from alphaledger.store.database import brief_waits
from alphaledger.store.locks import Locked

log = logging.getLogger(__name__)


def withheld(gates: dict[str, Gate]) -> dict[str, Gate]:
    """Of an earlier analysis, only harm stands until this one has been through the data."""
    return {variant: gate if gate.verdict == "fail" else records.WITHHELD for variant, gate in gates.items()}


def withhold_passes(service: Service) -> None:
    """So that no view or list still shows one. Webhooks hear only of one that turns out not to stand."""
    with service.database.read() as connection:
        ids = experiments.outdated(connection, ANALYSIS_VERSION, passing=True)
    for id in ids:
        with suppress(Locked), brief_waits(), service.database.write() as connection:
            record = records.load(connection, OPERATOR, id, lock=True)
            if records.is_outdated(record.row):
                gates = {
                    name: records.WITHHELD if gate.launch else gate
                    for name, gate in record.view.gates.items()
                }
                view = record.view.model_copy(update={"gates": gates, "outlook": None, "updated_at": now()})
                experiments.update(connection, record.number, **records.view_columns(view))


def analyse_outdated(service: Service) -> None:
    """Any number of processes may do this at once. Each takes its own order, so they share the work."""
    if not (ids := _outdated(service)):
        return
    failed = set[str]()
    with other_process() as process:
        while True:
            failed |= _analyse(service, random.sample(ids, len(ids)), process)
            if not (ids := [id for id in _outdated(service) if id not in failed]):
                break
            if service.stopping.wait(1):  # Those that are left were busy.
                return
    if not failed:
        log.info("every running experiment is up to date")


def _analyse(service: Service, ids: list[str], process: Executor) -> set[str]:
    """Returns those that failed."""
    failed, reported = set[str](), 0.0
    for done, id in enumerate(ids):
        if service.stopping.is_set():
            break
        if time.monotonic() >= reported + reanalysis.REPORT_SECONDS:
            log.info("running experiments left to analyse again: %d", len(ids) - done)
            reported = time.monotonic()
        try:
            with suppress(Locked), brief_waits():
                reanalysis.bring_up_to_date(service, id, process)
        except Unavailable:
            raise
        except Exception:
            log.exception('"%s" could not be analysed again', id)
            failed.add(id)
    return failed


def _outdated(service: Service) -> list[str]:
    with service.database.read() as connection:
        return experiments.outdated(connection, ANALYSIS_VERSION)
