"""Where a batch's time goes, with the service called in this process, and what it leaves on disk."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pkgutil import resolve_name
from unittest.mock import patch

from alphaledger.context import Service
from alphaledger.experiments import register
from alphaledger.ingest import service as batch_service
from alphaledger.ingest.preparation import Submission
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.design import Design
from alphaledger.server import startup
from alphaledger.settings import Settings
from alphaledger.tables.body import Body
from benchmarks.speed.rig import Rig, shown
from benchmarks.speed.workload import design, encoded, rows

WHOLE = "all of it, without HTTP"
# Functions below `alphaledger`, by the names that their callers use.
STAGES = {
    "parse and check the CSV": "ingest.preparation.read_table",
    "reduce to moments": "ingest.preparation.with_arms ingest.preparation.reduce_rows",
    "compress the rows": "ingest.preparation.to_blob",
    "SHA-256 of the body": "ingest.preparation.Submission.digest",
    "hash ids, look them up, remember them": (
        "ingest.preparation.hash_units ingest.repeats.warm_cache ingest.repeats.earlier_rows"
        " ingest.repeats.remember"
    ),
    "the look": "experiments.write.replay.advance",
    "render the view": "experiments.write.replay.updated experiments.records.view_columns",
    "the lock and four SELECTs": (
        "experiments.store.rows.lock experiments.records.head experiments.records.load"
        " ingest.store.live_with_keys"
    ),
    "two INSERTs and an UPDATE": "ingest.store.add experiments.store.looks.add experiments.store.rows.update",
    WHOLE: "ingest.service.ingest",
}
CASES = {
    "100 rows": (100, False, 500),
    "100,000": (100_000, False, 20),
    "100,000 with ids": (100_000, True, 20),
}


def stages(rig: Rig) -> Iterator[str]:
    service = Service.of(Settings(database_url=rig.cluster.new_database(), admin_token=rig.server.token))
    startup.start(service)
    seconds: dict[str, float] = defaultdict(float)

    def clocked(stage: str, function: Callable) -> Callable:
        def call(*arguments: object, **options: object) -> object:
            start = time.perf_counter()
            result = function(*arguments, **options)
            seconds[stage] += time.perf_counter() - start
            return result

        return call

    def stored() -> int:
        with service.database.read() as connection:
            return connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar_one()

    table: dict[str, list[str]] = defaultdict(list)
    with ExitStack() as stack:
        for stage, names in STAGES.items():
            for name in (f"alphaledger.{name}" for name in names.split()):
                stack.enter_context(patch(name, clocked(stage, resolve_name(name))))
        for case, (size, ids, count) in enumerate(CASES.values()):
            register.register(service, OPERATOR, Design(**design(f"{case}", ids)))
            before, samples = stored(), defaultdict(list)
            for number in range(count):
                body = Body(encoded(rows(size, number * size, ids)), "text/csv")
                seconds.clear()
                submission = Submission("observations", body, BatchParams(), f"{number}")
                assert batch_service.ingest(service, OPERATOR, f"{case}", submission).new
                took = {stage: seconds[stage] for stage in STAGES if stage != WHOLE}
                rest = {"BEGIN, COMMIT and the rest": seconds[WHOLE] - sum(took.values())}
                for stage, value in (took | rest | {WHOLE: seconds[WHOLE]}).items():
                    samples[stage].append(value)
            for stage, values in samples.items():
                table[stage].append(shown(statistics.median(values)) if any(values) else "")
            table["bytes a row in Postgres"].append(f"{(stored() - before) / size / count:.3g}")
    service.database.close()
    yield f"\n| stage | {' | '.join(CASES)} |\n|---|---|---|---|"
    yield from (f"| {stage} | {' | '.join(cells)} |" for stage, cells in table.items())
