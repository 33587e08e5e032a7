"""What has to hold between an experiment's verdict box, its readout and its gates, in every state."""

import re

from alphaledger.reporting.markdown import text


def check_advice(view, readout):
    headline, passing = view.headline, view.passing
    step, badges = headline.next_step, {badge.name for badge in headline.badges}
    assert badges
    assert text(step) in readout
    assert bool(headline.who) != ("nothing" in step.lower())
    assert headline.tone != "good" or passing
    if view.status == "draft":
        return
    for caution in headline.cautions:
        assert text(caution) in readout
    if "promising" in badges:
        assert "inconclusive" in {gate.verdict for gate in view.gates.values()}
        assert any("threshold" in caution for caution in headline.cautions)
    if view.decision:
        assert not re.search("Ship |Launch |[Ff]inalize |Keep ", headline.title + step)
        if view.gates:
            assert ("nothing shipped" in headline.title) == (view.shipped is None)
        return
    if view.feeding.analysed:
        _check_running(view, step, badges)


def _check_running(view, step, badges):
    headline, passing = view.headline, view.passing
    advice = {each.variant: each.advice for each in headline.steps}
    assert list(advice) == headline.variants
    assert ("ship" in badges) == bool(passing) == ("Ship “" in headline.title)
    launched = re.findall(r"(?:Launch|[Rr]olls?) “(.*?)”", step)
    assert launched == (passing[:1] if view.holdout_of is None else [])
    if passing:
        assert "invalid" not in step
        assert f"Ship “{passing[0]}”" in headline.title
    # Nobody is told both to end the test and to keep a treatment running.
    if "Keep it running" in advice.values():
        assert not re.search("(^|[.] |and |Then )[Ff]inalize the experiment", step)
    if "Keep it running" in step:
        assert not badges & {"harm", "data_problem", "ship", "stop", "past_plan", "no_recent_data"}
        assert "continue" in {each.advice for each in view.outlook.values()}
    assert ("data_problem" in badges) >= ("Fix the data" in advice.values())
    assert ("harm" in badges) == ("Switch it off" in advice.values())
    for each in headline.steps:
        gate, outlook = view.gates.get(each.variant), view.outlook[each.variant]
        assert (each.advice == "Ship it") == bool(gate and gate.launch)
        if each.advice in ("Keep it running", "Send its data"):
            assert outlook.advice == "continue"
            assert gate is None or gate.verdict == "wait"
            assert not any(f.blocks and f.variant in (None, each.variant) for f in view.health)
        if each.advice == "Switch it off":
            assert f"“{each.variant}”" in step
        if each.advice == "Run it again":
            assert gate.verdict == "inconclusive"
        assert "ago" not in f"{each.earliest_end} {each.latest_end}"
        if outlook.advice == "continue" and (outlook.chance_to_win or 1) < 0.01:
            assert ", but " in outlook.reason
