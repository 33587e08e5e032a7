"""What a decision rests on, as a digest. An ETag ends with it, and finalize compares only that part."""

from collections.abc import Collection
from hashlib import sha256

from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.experiment import Experiment, Result

_DESIGN = set(DesignFields.model_fields)


def digest(view: Experiment) -> str:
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
    return sha256(repr(grounds).encode()).hexdigest()[:16]


def are_named(view: Experiment, etags: Collection[str]) -> bool:
    """Say whether one of these ETags came with a view that had the same grounds."""
    wanted = digest(view)
    return any(etag.endswith(wanted) for etag in etags)


def _figures(result: Result, rounded: bool) -> list[str]:
    figures = [result.control_units, result.units, result.control_mean, result.mean]
    return [f"{figure or 0:.{2 if rounded else 10}g}" for figure in figures]
