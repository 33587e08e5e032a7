"""Give a new metric each unit's own history as a covariate."""

from datetime import timedelta
from typing import TypeVar

from alphaledger.errors import Invalid
from alphaledger.schemas.base import checked
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.metrics.counting import EventColumn, earlier_column
from alphaledger.schemas.metrics.metric import Metric

AnyDesign = TypeVar("AnyDesign", bound=DesignFields)

USUAL_SPAN = timedelta(days=91)
"""On real order logs, this one span removes nearly as much variance as a fitted model does."""


def with_history(metric: Metric) -> Metric:
    """Return the metric with its history damped, over `USUAL_SPAN` unless it has a `cuped` of its own.

    A metric that can't have a history, such as a quantile, is returned as it is.
    """
    if not (events := metric.events) or metric.type == "quantile":
        return metric
    fields, span = metric.model_dump(), events.cuped or USUAL_SPAN
    fields["events"] |= {"cuped": span, "damp_history": True}
    if not events.cuped:
        earlier = [earlier_column(name, span) for name in metric.slots[:2] if name]
        if metric.regressors:
            fields["covariate"] = [*earlier, *metric.regressors]
        elif not metric.covariate:
            fields |= dict(zip(("covariate", "covariate_denominator"), earlier, strict=False))
    try:
        return checked(Metric, fields)
    except Invalid:  # Its columns' names are too long, or it lists too many covariates already.
        return metric


def with_default_history(design: AnyDesign, asked: DesignFields, stored: DesignFields | None) -> AnyDesign:
    """Damp the history of each new metric that has one, and on the events feed give one to the others.

    `asked` is the design as it was stated, before the library's metrics were copied in. A metric that is
    `stored` without a damped history stays so, which keeps existing experiments as they are.
    """
    if design.method == "exact":  # It needs a covariate on the metric's own scale.
        return design
    unchanged = {metric.name for metric in stored.metrics if not metric.damps_history} if stored else set()
    found = list(design.metrics)
    for at, (metric, stated) in enumerate(zip(design.metrics, asked.metrics, strict=True)):
        if not metric.events or metric.name in unchanged:
            continue
        if stated.events and "damp_history" in stated.events.model_fields_set:
            continue
        if metric.events.cuped:
            is_wanted = bool(metric.covariate)
        else:
            is_wanted = design.feeding.joins and "covariate" not in stated.model_fields_set
        if is_wanted:
            found[at] = with_history(metric)
    if found == design.metrics:
        return design
    # A column may be shared, and then has to be computed in one way. Where it would not be, nothing changes.
    columns, clashing = dict[str, EventColumn](), set[str]()
    for metric in found:
        clashing |= {
            name for name, own in metric.event_columns.items() if columns.setdefault(name, own) != own
        }
    pairs = zip(design.metrics, found, strict=True)
    metrics = [old if clashing & new.event_columns.keys() else new for old, new in pairs]
    return design.model_copy(update={"metrics": metrics})
