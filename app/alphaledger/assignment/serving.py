"""Decide what is served when an assigned experiment starts, and when its design is changed."""

import secrets
from datetime import datetime
from typing import Any

from alphaledger.analysis.setup import Seen
from alphaledger.assignment import holdouts, store
from alphaledger.assignment.bucketing import as_spans, buckets_in, part_of, size_of
from alphaledger.errors import Conflict
from alphaledger.experiments.write.snapshot import BaseSnapshot, Snapshot
from alphaledger.schemas.assignment import BUCKETS, Assignment, RampStep, Serving, Span
from alphaledger.schemas.design import Design

# A change of these would move units between variants, or into another experiment's share of a layer.
FIXED_AT_START = "by", "layer", "adaptive"
# A change of these makes it another experiment.
FIXED_BY_RESULTS = "audience", "values"


def started(snapshot: BaseSnapshot, design: Design) -> Serving | None:
    """Draw the seeds and reserve the traffic. A draft has neither, so nobody can choose its split."""
    if design.draft or not (assignment := design.assignment):
        return None
    holdouts.check_start(snapshot, design)
    layers_seed, reserved = _reserve(snapshot, design.id, assignment, [])
    return Serving(
        seed=secrets.token_hex(8),
        traffic_seed=layers_seed or secrets.token_hex(8),
        reserved=reserved,
        ramp=[RampStep(at=snapshot.time, traffic=assignment.traffic)],
    )


def _reserve(
    snapshot: BaseSnapshot, id: str, assignment: Assignment, held: list[Span]
) -> tuple[str | None, list[Span]]:
    """Add to the buckets that are `held` until they cover the traffic. Also return the layer's seed."""
    others = []
    if layer := assignment.layer:
        snapshot.service.database.lock(f'the layer "{layer}"')
        others = store.others_in_layer(snapshot.connection, layer, id)
    if others and (by := others[0].assignment.by) != assignment.by:
        raise Conflict(f'the layer "{layer}" keeps units apart by "{by}"', field="assignment.by")
    servings = [each.serving for each in others if each.serving]
    own = buckets_in(held)
    taken = {*own, *buckets_in(span for each in servings for span in each.reserved)}
    available = own + [each for each in range(BUCKETS) if each not in taken]
    if (wanted := size_of(assignment.traffic)) > len(available):
        raise Conflict(
            f'the layer "{layer}" has room for {len(available) / BUCKETS:g}. Each of its other experiments'
            " keeps the most traffic that it has had until it is finalized",
            field="assignment.traffic",
        )
    return servings[0].traffic_seed if servings else None, as_spans(available[: max(wanted, len(own))])


def merged(design: Design, changes: dict[str, Any]) -> dict[str, Any]:
    """Complete a PATCH's `assignment` from the stored one. A null restores a field's default."""
    if not (design.assignment and isinstance(given := changes.get("assignment"), dict)):
        return changes
    fields = design.assignment.model_dump() | given
    known = Assignment.model_fields
    return changes | {"assignment": {k: v for k, v in fields.items() if v is not None or k not in known}}


def amended(snapshot: Snapshot, design: Design, seen: Seen) -> Serving | None:
    """Check a change to the design of an experiment that has started, and return what is then served."""
    old, serving = snapshot.setup.design, snapshot.setup.serving
    before, after = old.assignment, design.assignment
    rerun = f'register a new id with "follows": "{old.id}"'
    if snapshot.view.status == "finalized" or not (before or after):
        if after not in (None, before):
            raise Conflict(
                'once there is a decision, "shipped" says what is served. "assignment" can only be set to'
                " null, which takes the feature out of the payload",
                field="assignment",
            )
        return serving
    if not (before and after and serving):
        raise Conflict(f"who assigns its units can't change after its start; {rerun}", field="assignment")
    changed = [name for name, value in after if value != getattr(before, name)]
    fixed = [name for name in ("variants", "planned_weights") if getattr(design, name) != getattr(old, name)]
    if fixed := [*fixed, *(name for name in changed if name in FIXED_AT_START)]:
        raise Conflict(
            f"{fixed[0].removeprefix('planned_')} can't change after its start, since users would move"
            f' between variants. Ramp it with "traffic", or {rerun}'
        )
    if seen != "nothing" and (fixed := [name for name in changed if name in FIXED_BY_RESULTS]):
        raise Conflict(f"{fixed[0]} can't change once estimates have been shown; {rerun}", field="assignment")
    holdouts.check_change(snapshot, old, design)
    if "traffic" not in changed:
        return serving
    # Units that a ramp down takes out are still analysed, so they must not enter another test of the layer.
    is_unused = after.layer and not snapshot.view.units
    held = part_of(serving.reserved, 0, size_of(after.traffic)) if is_unused else serving.reserved
    reserved = _reserve(snapshot, old.id, after, held)[1]
    return with_ramp_step(snapshot, serving.model_copy(update={"reserved": reserved}), after)


def with_ramp_step(snapshot: Snapshot, serving: Serving, assignment: Assignment) -> Serving:
    step = RampStep(at=moment(snapshot), traffic=0 if serving.paused else assignment.traffic)
    return serving.model_copy(update={"ramp": [*serving.ramp, step]})


def moment(snapshot: Snapshot) -> datetime:
    """Return the time of a change. It is not before any look, whichever replica's clock dated that."""
    return max([snapshot.time, *(phase.as_of for phase in snapshot.view.phases if phase.as_of)])
