"""Answers that show themselves as a table, in a terminal or a notebook."""

from html import escape

from pydantic import Field

from alphaledger.client.text import printable, shown, table
from alphaledger.schemas import data, experiment, plan
from alphaledger.schemas.formats import UNKNOWN, chance, lift, span
from alphaledger.schemas.metrics.metric import Metric

_HEADER = ("metric", "role", "variant", "control", "mean", "difference", "interval", "lift", "verdict")
# Without these classes, a notebook would typeset text between dollar signs as a formula.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Experiment(experiment.Experiment):
    """An experiment as the service last judged it."""

    def __repr__(self) -> str:
        results = [table(self._rows(), _HEADER)] if self.results else []
        notes = "\n".join(map(printable, self._notes()))
        return "\n\n".join(filter(None, [self._headline(), *results, notes]))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        def cells(tag: str, values: tuple[object, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(shown(value))}</{tag}>" for value in values) + "</tr>"

        rows = "".join(cells("td", row) for row in self._rows())
        notes = "".join(f"<li>{escape(note)}</li>" for note in self._notes())
        return (
            f'<div class="{_NO_MATH}"><p><b>{escape(self._headline())}</b></p>'
            f"<table><thead>{cells('th', _HEADER)}</thead><tbody>{rows}</tbody></table><ul>{notes}</ul></div>"
        )

    def _rows(self) -> list[tuple[object, ...]]:
        metrics = {metric.name: metric for metric in self.metrics}
        return [_row(result, metrics[result.metric]) for result in self.results]

    def _headline(self) -> str:
        parts = [f"finalized as {self.decision}" if self.decision else self.status]
        if self.progress and self.progress.ends:
            parts.append(
                f"{self.units:,} units, "
                f"{self.progress.fraction:.0%} of the way to {shown(self.progress.ends)}"
            )
        elif self.progress:
            parts.append(f"{self.units:,} of {self.progress.target:,} units")
        elif self.feeding.analysed:
            parts.append(f"{self.units:,} units")
        no_level = "nothing drawn yet" if self.draft else "safe rollout"
        parts.append(no_level if self.alpha is None else f"level {self.alpha:.3g}")
        parts.append(f"ledger {self.ledger}" if self.ledger else "rehearsal")
        return printable(f"{self.id}: {', '.join(parts)}")

    def _notes(self) -> list[str]:
        notes = [f"invalid: {self.invalid}"] if self.invalid else []
        about = {
            "hypothesis": self.hypothesis,
            "a rerun of": self.follows,
            "run again as": ", ".join(self.followed_by),
            "shipped": self.shipped,
            "note": self.note,
        }
        notes += [f"{name}: {text}" for name, text in about.items() if text]
        notes += dict.fromkeys(result.coverage for result in self.results if result.coverage)
        if self.population and self.population.received:
            notes.append(f"population: {'; '.join(self.population.lines)}")
        notes += [f"health, {f.check}{' (blocks)' if f.blocks else ''}: {f.detail}" for f in self.health]
        if self.units:
            notes += [f"{r.metric} in {r.variant}: {r.reason}" for r in self.results if r.reason]
        notes += [_expected(r, r.expected) for r in self.results if r.expected]
        for variant, gate in self.gates.items():
            # A waiting gate repeats the outlook, which has a line of its own here.
            outlook = (self.outlook or {}).get(variant)
            repeats = outlook.reason if outlook and gate.verdict == "wait" else None
            reasons = "; ".join(text for text in gate.reasons if not (repeats and text.endswith(repeats)))
            notes.append(f"gate{variant and ' for '}{variant}: {gate.verdict} ({reasons})")
        for variant, outlook in (self.outlook or {}).items():
            step = next((each for each in self.headline.steps if each.variant == variant), None)
            ends = {"earliest": step.earliest_end, "latest": step.latest_end} if step else {}
            rest = f"; {outlook.units_left:,} units left" if outlook.units_left else ""
            rest += "".join(f"; {name} end: {when}" for name, when in ends.items() if when)
            notes.append(f"outlook for {variant}: {outlook.advice} ({outlook.reason}{rest})")
        notes += [f"caution: {caution}" for caution in self.headline.cautions]
        if self.headline.who:
            notes.append(f"next step: {self.headline.next_step} Who: {self.headline.who}.")
        return notes


class Receipt(data.Receipt):
    """What was stored. For an upload in parts, `rows` and `skipped` are totals and `batch` is the last."""

    experiment: Experiment
    repeated: bool = Field(False, description="All of it had been stored before, so nothing changed")

    def __repr__(self) -> str:
        return f"{printable(self._headline())}\n\n{self.experiment}"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return f'<p class="{_NO_MATH}">{escape(self._headline())}</p>{self.experiment._repr_html_()}'

    def _headline(self) -> str:
        if self.repeated:
            return f"These {self.rows:,} rows were already stored; nothing changed."
        return f"Stored {self.rows:,} rows" + (
            f" and skipped {self.skipped:,} copies." if self.skipped else "."
        )


def plan_text(answer: plan.Plan) -> str:
    expected = answer.expected
    rows = {
        "units, over all variants": answer.units,
        "days": answer.days,
        "power": f"{answer.power:.0%}",
        "expected units with the effect": expected.with_effect.units,
        "expected units without it": expected.without_effect.units,
        "power if it gives up when advised": f"{expected.power:.0%}",
        "level": answer.alpha,
        "boundary": answer.method,
        "units with a single look": answer.fixed_horizon_units,
    }
    for name, found in answer.measured.metrics.items() if answer.measured else ():
        rows |= {f"mean of {name}": found.baseline.mean, f"variance of {name}": found.baseline.variance}
    figures = table((name, value) for name, value in rows.items() if value is not None)
    return "\n".join([figures, "", *map(printable, answer.advice)])


def _expected(result: experiment.Result, expected: experiment.Expected) -> str:
    return (
        f"{result.metric} in {result.variant}: expect {lift(expected.relative)} after launch"
        f" ({span(expected.interval)}); its chance to beat control is"
        f" {chance(result.chance_to_beat_control or 0)}"
    ) + (f". {expected.reason}" if expected.reason else "")


def _row(result: experiment.Result, metric: Metric) -> tuple[object, ...]:
    margin = {None: "", True: ", cleared", False: ", not cleared"}[result.cleared]
    return (
        result.metric,
        result.role,
        result.variant,
        *result.shown_means(metric),
        metric.format_change(result.estimate),
        span(result.interval, metric.format_change) or UNKNOWN,
        lift(result.relative.estimate) if result.relative else UNKNOWN,
        result.verdict + margin,
    )
