"""Apply a PATCH to a design, and compare its metrics with the stored ones."""

from alphaledger.errors import Invalid
from alphaledger.experiments.change_log import Fields
from alphaledger.schemas.base import checked
from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.metric import Metric, QuantileLimit

# These fields say how a metric is judged. Its values don't depend on them.
JUDGING = {"role", "better", "margin", "min_effect"}
METRIC_LABELS = {"description", "format"}
# These fields of a metric may be set after data has come, but never changed.
STATED_LATE = "missing", "window"


def patched(design: Design, changes: Fields, has_data: bool, settled: bool) -> Design:
    """Replace each field that is given. The `metrics` can also be changed one by one.

    Until the plan is `settled`, a minimum duration that was left to its default follows the duration.
    """
    fields, given = design.model_dump(), changes.get("metrics")
    if has_data and isinstance(given, list) and all(isinstance(metric, dict) for metric in given):
        given = _by_name(design, given)
    if isinstance(given, dict):
        changes = changes | {"metrics": _merged(fields["metrics"], given)}
    if not settled and design.min_duration == design.usual_min_duration:
        del fields["min_duration"]
    return checked(Design, fields | changes)


def _by_name(design: Design, listed: list[Fields]) -> dict[str, Fields | None]:
    """Turn a list of metrics into changes by name.

    A list with all the deciding metrics replaces the stored list, unless it only sets `STATED_LATE` fields.
    """
    names = [str(metric.get("name") or metric.get("use")).strip() for metric in listed]
    given: dict[str, Fields | None] = dict(zip(names, listed, strict=True))
    if len(given) < len(listed):
        raise Invalid(f'"{max(names, key=names.count)}" appears twice', field="metrics")
    leading = {m.name for m in design.metrics if m.role == ("primary" if design.has_primary else "guardrail")}
    late = all(len(each) < len(Metric.model_fields) and any(map(each.get, STATED_LATE)) for each in listed)
    if late or not leading <= given.keys():
        return given
    return dict.fromkeys(metric.name for metric in design.metrics) | given


def _merged(stored: list[Fields], given: Fields) -> list[Fields]:
    """Merge changes into the stored metrics. A metric needs only the fields that change; null removes it."""
    metrics = {metric["name"]: metric for metric in stored}
    for name, change in given.items():
        if isinstance(change, dict) and str(change.get("name") or name).strip() == name:
            metrics[name] = _carried_over(metrics.get(name, {}), change) | change | {"name": name}
        elif change is not None:
            raise Invalid(
                "give the fields that change, but no other name, or null to remove it",
                field=f"metrics.{name}",
            )
        elif not metrics.pop(name, None):
            raise Invalid(
                f'there is no "{name}" to remove; the design has {", ".join(metrics)}', field="metrics"
            )
    if any(metric["name"] in metrics for metric in stored):  # A new metric is no primary by default.
        metrics = {
            name: metric | {"role": metric.get("role") or "secondary"} for name, metric in metrics.items()
        }
    order = given if metrics.keys() <= given.keys() else metrics
    return [metrics[name] for name in order if name in metrics]


def _carried_over(stored: Fields, given: Fields) -> Fields:
    """Keep those of a metric's stored fields that the change does not make obsolete."""
    if any(field in given and given[field] not in (None, stored.get(field)) for field in ("use", "version")):
        stored = {
            field: stored[field] for field in stored.keys() & {"name", "use", "role", "margin", "min_effect"}
        }
    stale = {"window"} if given.get("events") not in (None, stored.get("events")) else set()
    had_history = (stored.get("events") or {}).get("damp_history") and isinstance(stored["covariate"], str)
    if had_history and (stale or given.get("covariate", "") is None):
        stale |= {"covariate", "covariate_denominator"}  # They follow from the events.
    if given.get("role") == "guardrail" != stored.get("role"):
        stale |= {"margin"} if stored.get("use") else {"better", "margin"}  # A guardrail has to state them.
    return {field: value for field, value in stored.items() if field not in stale}


def reads_alike(new: Metric, old: Metric) -> bool:
    """Say whether totals that were computed for the old metric are valid for the new one."""
    late = {field: getattr(old, field) or getattr(new, field) for field in STATED_LATE}
    ignored = JUDGING | METRIC_LABELS
    return new.model_dump(exclude=ignored) == old.model_copy(update=late).model_dump(exclude=ignored)


def give_the_same_results(metrics: list[Metric], old: list[Metric]) -> bool:
    """Say whether the metrics differ only in labels, or in a new `missing`, which affects only later rows."""
    return len(metrics) == len(old) and all(
        new.model_dump(exclude=METRIC_LABELS)
        == was.model_copy(update={"missing": was.missing or new.missing}).model_dump(exclude=METRIC_LABELS)
        for new, was in zip(metrics, old, strict=True)
    )


def with_pins(design: Design, old: Design) -> Design:
    """Keep each cap or floor that was taken from the data, unless its metric has been redefined."""
    stored, metrics = {metric.name: metric for metric in old.metrics}, []
    for metric in design.metrics:
        if (was := stored.get(metric.name)) and reads_alike(metric.pinned_as(was), was):
            metric = metric.pinned_as(was)
        elif was:
            taken = {
                name: QuantileLimit(quantile=limit.quantile)
                for name in ("floor", "cap")
                if isinstance(limit := getattr(metric, name), QuantileLimit) and limit == getattr(was, name)
            }
            metric = metric.model_copy(update=taken)
        metrics.append(metric)
    return design.model_copy(update={"metrics": metrics})
