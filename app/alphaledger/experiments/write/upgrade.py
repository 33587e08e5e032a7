"""Analyse running experiments again after an upgrade, in the background."""

import logging
import random
import time

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.context import Service
from alphaledger.errors import Unavailable
from alphaledger.experiments.store import rows
from alphaledger.experiments.write.change import Change
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.rebuild import REPORT_SECONDS
from alphaledger.people.access import OPERATOR

log = logging.getLogger(__name__)


def analyse_outdated(service: Service) -> bool:
    """Analyse each outdated experiment again, and say whether any was locked and needs another try.

    Any number of processes may do this at once. Each takes its own order, so they share the work.
    """
    with service.database.read() as connection:
        ids = rows.outdated(connection, ANALYSIS_VERSION)
    busy, failed, reported = False, False, 0.0
    for done, id in enumerate(random.sample(ids, len(ids))):
        if service.stopping.is_set():
            return False
        if time.monotonic() >= reported + REPORT_SECONDS:
            log.info("running experiments left to analyse again: %d", len(ids) - done)
            reported = time.monotonic()
        try:
            # Every write begins by bringing the analysis up to date.
            write(service, OPERATOR, id, lambda _: Change(), patient=False)
        except Unavailable:
            busy = True
        except Exception:
            log.exception('"%s" could not be analysed again', id)
            failed = True
    if ids and not (busy or failed):
        log.info("every running experiment is up to date")
    return busy
