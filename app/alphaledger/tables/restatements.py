"""A restatement: whether it fits the design, and its post."""

from dataclasses import replace

from pydantic import ValidationError

from alphaledger.analysis.post import Fault, Origin, Post
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.schemas.explain import explain
from alphaledger.schemas.restatement import Restatement
from alphaledger.tables.columns import quoted
from alphaledger.tables.summaries import post_of_summaries


def read_restatement(body: bytes) -> Restatement:
    try:
        return Restatement.model_validate_json(body)
    except ValidationError as error:
        raise Invalid(explain(error.errors())) from None


def post_of_restatement(setup: Setup, restatement: Restatement) -> Post:
    design = setup.design
    names = [metric.name for metric in design.metrics]
    if odd := restatement.metrics.keys() ^ set(names):
        raise Invalid(
            f"metrics: give one for each metric of the design, and no other; see {quoted(min(odd))}"
        )
    if restatement.left_out > restatement.mixed:
        raise Invalid('"left_out" is a part of "mixed", and can\'t be above it')
    for row, summary in enumerate(restatement.rows, 1):
        if summary.phase > len(setup.phases):
            raise Invalid(f"row {row}: there is no phase {summary.phase}; the last is {len(setup.phases)}")
    origins = []
    for name in names:
        source = restatement.metrics[name]
        faults = [Fault(each.check, each.detail, each.variant) for each in source.findings]
        if odd := {fault.variant for fault in faults if fault.variant} - set(design.variants):
            raise Invalid(f"metrics.{name}: {quoted(min(odd))} is not a variant")
        origins.append(Origin(source.definition, (source.covers or restatement.as_of).timestamp(), faults))
    post = post_of_summaries(setup, ((summary.phase - 1, summary) for summary in restatement.rows))
    return replace(post, origins=origins, mixed=restatement.mixed, left_out=restatement.left_out)
