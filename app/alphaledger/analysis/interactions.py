"""Whether an effect depends on the arm that its units have in another experiment.

A treatment can change who goes on to meet a second experiment. So only the arms of the one that came first
may split the units, and within them the later one's effect is randomized. Either way round, the contrast of
the four groups' means is 0 without an interaction, so both orders of meeting add to one test.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from alphaledger.analysis.decision import describe_flag
from alphaledger.analysis.lasting import follow_ups, information, relative, sequential_p_value, shows_a_gain
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.running import Totals
from alphaledger.schemas.breakdowns import GroupEffect, Interaction
from alphaledger.schemas.experiment import Flag, Gate
from alphaledger.schemas.follow_up import Effect, Overlap
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.delta import CHANCE_ERRORS
from alphaledger.stats.paired import lift_change

# At most this share of the experiments without an interaction is ever flagged, with any number of neighbours.
LEVEL = 0.05
MOST_FLAGS = 5


def interactions(setup: Setup, totals: Totals) -> list[Interaction]:
    """Test each primary and treatment against each treatment of each neighbour, the most evident first."""
    return [each for each, _ in _judged(setup, totals)]


def with_a_rival(setup: Setup, totals: Totals) -> set[str]:
    """Return the treatments that would be blocked if a neighbour that is still running were to ship."""
    return {each.variant for each, is_rival in _judged(setup, totals) if is_rival}


def _judged(setup: Setup, totals: Totals) -> list[tuple[Interaction, bool]]:
    """Return each interaction, and whether its other experiment is a rival."""
    groups: dict[tuple[str, ...], list[Overlap]] = defaultdict(list)
    for metric, follow_up in follow_ups(setup, totals):
        for each in follow_up.overlaps:
            groups[metric.name, each.variant, each.experiment, each.other_variant].append(each)
    metrics = {metric.name: metric for metric in setup.design.metrics}
    found = (
        _interaction(setup, totals, metrics[key[0]], own, LEVEL / len(groups)) for key, own in groups.items()
    )
    return sorted(found, key=lambda each: each[0].p_value)


def _interaction(
    setup: Setup, totals: Totals, metric: Metric, overlaps: Sequence[Overlap], level: float
) -> tuple[Interaction, bool]:
    """Effects that simply add up, or simply multiply, don't interact, so both scales have to differ."""
    figures = [(o.alone.means + o.together.means, o.alone.errors + o.together.errors) for o in overlaps]
    z = _pooled_z((m[3] - m[2] - m[1] + m[0], math.hypot(*errors) ** 2) for m, errors in figures)
    # A lift means little for values that may be 0 or below, so there the difference alone decides.
    if changes := list(filter(None, (lift_change(*each) for each in figures))):
        in_lifts = _pooled_z(changes)
        z = min(z, in_lifts, key=abs) if z * in_lifts > 0 else 0.0
    weight = sum(1 / sum(1 / max(information(e), 1) for e in (o.alone, o.together)) for o in overlaps)
    p = min(1.0, 2 * sequential_p_value(abs(z), weight))
    shown = max(overlaps, key=lambda each: sum(each.alone.units + each.together.units))
    alone, together = (shown.alone, shown.together) if shown.other_first else _other_way_round(shown)
    undoes = p <= level and metric.sign * z < 0
    is_undone = undoes and not (
        _is_comparable(setup, totals, metric, shown) and shows_a_gain(setup, metric, shown.together)
    )
    found = Interaction(
        metric=metric.name,
        variant=shown.variant,
        experiment=shown.experiment,
        ledger=shown.ledger,
        other_variant=shown.other_variant,
        units=sum(sum(each.alone.units + each.together.units) for each in overlaps),
        effect_of=setup.design.id if shown.other_first else shown.experiment,
        alone=_group_effect(alone),
        together=_group_effect(together),
        p_value=p,
        alpha=level,
        differs=p <= level,
        undoes=undoes,
        blocks=is_undone and shown.other_shipped,
    )
    return found, is_undone and shown.other_running


def _is_comparable(setup: Setup, totals: Totals, metric: Metric, overlap: Overlap) -> bool:
    """Say whether the overlap's arms are alike, as they are unless the treatment chose who met the other."""
    arms = [0, setup.design.variants.index(overlap.variant)]
    everybody = totals.closed.moments.n[:, arms, setup.design.metrics.index(metric)].sum(axis=0)
    met = np.add(overlap.alone.units, overlap.together.units)
    share = everybody[1] / max(everybody.sum(), 1)
    error = math.sqrt(met.sum() * share * (1 - share))
    return overlap.other_first or bool(abs(met[1] - share * met.sum()) <= CHANCE_ERRORS * error)


def _pooled_z(estimates: Iterable[tuple[float, float]]) -> float:
    """Combine independent estimates by their inverse variances."""
    usable = [(estimate, variance) for estimate, variance in estimates if variance > 0]
    precision = sum(1 / variance for _, variance in usable)
    return sum(estimate / variance for estimate, variance in usable) / math.sqrt(precision) if usable else 0.0


def _other_way_round(overlap: Overlap) -> list[Effect]:
    """Return the other experiment's effect in this one's control, and in its treatment."""
    a, b = overlap.alone, overlap.together
    return [
        Effect((a.units[arm], b.units[arm]), (a.means[arm], b.means[arm]), (a.errors[arm], b.errors[arm]))
        for arm in range(2)
    ]


def _group_effect(effect: Effect) -> GroupEffect:
    return GroupEffect(
        units=sum(effect.units),
        estimate=effect.means[1] - effect.means[0],
        standard_error=math.hypot(*effect.errors),
        relative=relative(effect),
    )


def interaction_flags(setup: Setup, totals: Totals) -> Iterator[Flag]:
    design = setup.design
    metrics = {metric.name: metric for metric in design.metrics}
    found = [(each, is_rival) for each, is_rival in _judged(setup, totals) if each.differs]
    for place, (each, is_rival) in enumerate(sorted(found, key=lambda pair: not pair[0].blocks)):
        if place >= MOST_FLAGS and not (each.blocks or is_rival):
            continue
        # A token that is tied to this ledger reads the flag too.
        is_named = each.ledger == design.ledger
        other = (
            f'"{each.other_variant}" of "{each.experiment}"' if is_named else "another ledger's experiment"
        )
        subject, beside = "this one", "the other"
        if each.effect_of != design.id:
            subject, beside = beside, subject
        alone, together = (group.shown(metrics[each.metric]) for group in (each.alone, each.together))
        advice = "Launch only one of them" if each.undoes else "Each gains more if the other is launched too"
        if each.blocks:
            advice = "The other has shipped, and no gain is shown beside it. Test this again, on new data"
        elif is_rival and design.auto_finalize:
            advice += ". While the other runs, this one is not finalized automatically"
        detail = (
            f"This experiment and {other} {'undo' if each.undoes else 'strengthen'} each other: the effect"
            f' of {subject} on "{each.metric}" is {alone} alone, and {together} with {beside}. {advice}'
        )
        yield Flag(
            check="interaction", detail=detail, blocks=each.blocks, metric=each.metric, variant=each.variant
        )


def with_interactions(gates: dict[str, Gate], health: list[Flag]) -> dict[str, Gate]:
    """Add to each gate's reasons the interactions that don't block it. It has the others already."""
    cautions = [flag for flag in health if flag.check == "interaction" and not flag.blocks]
    return {
        variant: gate.model_copy(
            update={"reasons": gate.reasons + [describe_flag(f) for f in cautions if f.variant == variant]}
        )
        for variant, gate in gates.items()
    }
