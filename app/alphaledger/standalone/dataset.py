"""From files to a design and one row for each unit, with a note of every choice on the way."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.schemas.design import Design, DesignFields
from alphaledger.schemas.explain import checked
from alphaledger.standalone import arms, metrics, units
from alphaledger.standalone.choices import Ask, Choices
from alphaledger.standalone.metrics import columns_of
from alphaledger.standalone.survey import survey
from alphaledger.tables import combining
from alphaledger.tables.columns import Column, listed, nearest, quoted
from alphaledger.tables.combining import Combined
from alphaledger.tables.gathering import PICK, Gathered, respelled, spelling_notes
from alphaledger.tables.rows import declared_columns
from alphaledger.tables.sources import stem, tables_in

_ADVICE = {
    "number": "fix it or leave it empty, or name other metrics with --metric",
    "unit": "fix it, or give another --unit, or --no-unit",
}


@dataclass(frozen=True)
class Dataset:
    fields: dict[str, Any]  # Of the design, as a person would write them.
    design: Design  # With no ledger.
    units: Combined
    notes: list[str]


def load(paths: Sequence[Path], choices: Choices, ask: Ask) -> Dataset:
    return _Loading(paths, choices, ask).dataset()


class _Loading:
    """Columns are chosen from a survey of the files; the rest needs the rows themselves."""

    def __init__(self, paths: Sequence[Path], choices: Choices, ask: Ask) -> None:
        self.choices, self.ask, self.id = choices, ask, _identifier(paths)
        self.tables = tables_in(paths, choices.sheets)
        self.survey = found = survey(self.tables)
        self.segments = [found.column(text, "--segment") for text in choices.segments]
        self.covariates = [found.column(text, "--covariate") for text in choices.covariates]
        self.where = {found.column(text, "--where"): value for text, value in choices.where.items()}
        self.time = choices.time and found.column(choices.time, "--time")
        self.metrics = list(metrics.named(found, choices.metrics, "--metric", "primary"))
        secondaries = list(metrics.named(found, choices.secondaries, "--secondary", "secondary"))

        self.variant_column = arms.variant_column(found, choices, ask)
        self.variant = self.variant_column or ("variant" if "variant" not in found.columns else "(table)")
        taken = {self.variant, self.time, *self.segments, *self.covariates, *self.where}
        taken |= {name for metric in self.metrics + secondaries for name in columns_of(metric)}
        arms.refuse_several_experiments(found, taken)
        self.unit = units.unit_column(found, choices, taken, ask)
        self.passed_over: list[str] = []
        if not (self.metrics or self.unit):
            units.refuse_totals(found)
        if not self.metrics:
            self.metrics, self.passed_over = metrics.guessed(
                found, self.variant_column, {*taken, self.unit}, ask
            )
        self.metrics += secondaries
        for metric in self.metrics if self.covariates else []:
            metric["covariate"] = self.covariates

    def dataset(self) -> Dataset:
        columns = self._columns()
        source = Gathered.of(self.tables, columns, self.variant, known=())
        if source.arms and (unread := [t.label for t in self.survey.tables if t not in source.tables]):
            raise Invalid(f"{unread[0]} lacks a column of the other variants; add it, or {PICK}")
        frame = combining.numbered(source.blocks(columns))
        wanted = self._wanted(frame, source)
        frame, spellings = frame.filter(wanted), dict[str, str]()
        variants = arms.usual_spellings(frame[self.variant])
        frame = frame.with_columns(respelled(frame[self.variant], variants, spellings))
        if frame.height <= len(variants):
            raise Invalid("each variant has one row, as in a table of totals; give a row for each unit")
        control, why = arms.control(variants, self.variant_column, self.choices.control, self.ask)
        variants = [control, *(name for name in variants if name != control)]
        assumed = metrics.set_directions(self.metrics, self.choices, self.ask)
        combined = self._combined(frame, source, columns, wanted)
        empty = {
            metric["name"]: combined.frame.select(
                pl.any_horizontal(pl.col(columns_of(metric)).is_null()).sum()
            ).item()
            for metric in self.metrics
        }
        missing = list(metrics.set_missing(self.metrics, empty, self.choices.missing, self.ask))
        weights = arms.weights(self.choices.weights, variants) if self.choices.weights else None
        fields = {
            "id": self.id,
            "variants": variants,
            "weights": weights,
            "max_units": combined.frame.height,
            "feed": "batches",
            "columns": {"unit": self.unit, "variant": self.variant},
            "segments": self.segments,
            "metrics": self.metrics,
        }
        fields = {name: value for name, value in fields.items() if value}
        design = checked(Design, fields | {"ledger": None})
        notes = [
            *source.notes(),
            *(f"Only rows where {quoted(name)} is {quoted(value)}." for name, value in self.where.items()),
            *self._notes_on_arms(design, combined.frame, why),
            *spelling_notes(spellings),
            f"Unit: {quoted(self.unit)}."
            if self.unit
            else "There are no ids, so each row is one unit (--unit).",
            *combined.notes(),
            *[f"The first variant is told by {quoted(self.time)} (--time)."] * bool(combined.kept_in_first),
            *["If a column tells their order, name it with --time."]
            * bool(combined.left_out and not self.time),
            *self._notes_on_metrics(assumed),
            *missing,
            *self.passed_over,
        ]
        return Dataset(fields, design, combined, notes)

    def _columns(self) -> list[Column]:
        """Read as `ingest` would, except that what an empty cell means is asked only if there is one."""
        sketch = {
            "id": self.id,
            "columns": {"unit": self.unit, "variant": self.variant},
            "segments": self.segments,
            "metrics": [metric | {"missing": "skip"} for metric in self.metrics],
        }
        roles = [self.unit, self.variant, *dict.fromkeys(n for m in self.metrics for n in columns_of(m))]
        if twice := [name for name in roles if name and roles.count(name) > 1]:
            raise Invalid(f"column {quoted(twice[0])} can be only one of the unit, the variant and a metric")
        return [
            replace(
                column, advice=column.advice and _ADVICE["unit" if column.name == self.unit else "number"]
            )
            for column in declared_columns(checked(DesignFields, sketch))
        ]

    def _wanted(self, frame: pl.DataFrame, source: Gathered) -> pl.Series:
        wanted = pl.repeat(True, frame.height, eager=True)
        for name, value in self.where.items():
            cells = source.column(Column(name, "text", empty="null"))
            values = cells.filter(wanted).drop_nulls().unique().sort().to_list()
            if not nearest(value, values):
                raise Invalid(f"--where: {quoted(name)} is never {quoted(value)}; it has {listed(values)}")
            wanted &= (cells == nearest(value, values)).fill_null(False)
        return wanted

    def _combined(
        self, frame: pl.DataFrame, source: Gathered, columns: list[Column], wanted: pl.Series
    ) -> Combined:
        choices, unit = self.choices, self.unit
        values = [column.name for column in columns if column.name not in (unit, self.variant)]
        how = combining.checked_aggregates(choices.aggregates, values)
        if unit is None or (several := frame.filter(combining.repeated(frame[unit]))).is_empty():
            return Combined(frame)
        if choices.skip_repeats:
            several = several.unique([unit, self.variant, *values])
        if not self.time and len(combining.in_two_variants(several, unit, self.variant)):
            self.time = units.time_column(self.survey, self.ask)
        for metric in self.metrics:
            for name in (name for name in columns_of(metric) if name not in how):
                column = self.survey.columns[name]
                how[name] = (
                    "sum" if metric["type"] == "ratio" else units.aggregate(column, several, unit, self.ask)
                )
            if metric["type"] == "proportion" and how[metric["name"]] in ("sum", "mean"):
                metric["type"] = "mean"
        outcomes = {name for metric in self.metrics for name in columns_of(metric)}
        how = dict.fromkeys(self.segments, "first") | how
        rules = combining.Rules(unit, self.variant, how, outcomes, choices.skip_repeats, choices.keep_repeats)

        def times() -> pl.Series | None:
            if not self.time:
                return None
            counted = self.survey.columns[self.time].kind == "number"  # Such as seconds since 1970.
            return source.column(Column(self.time, "number" if counted else "time", empty="null")).filter(
                wanted
            )

        return combining.combine(
            frame, rules, source, lambda: source.row_hashes(columns).filter(wanted), times
        )

    def _notes_on_arms(self, design: Design, frame: pl.DataFrame, why: str) -> Iterator[str]:
        counts = dict(frame[self.variant].alias("label").value_counts().rows())
        sizes = ", ".join(f"{quoted(name)} has {counts.get(name, 0):,} units" for name in design.variants)
        yield f"Variant: {quoted(self.variant_column)}. {sizes}." if self.variant_column else f"{sizes}."
        yield f"Control: {quoted(design.variants[0])}" + (f", assumed {why} (--control)." if why else ".")
        if design.weights:
            yield f"The split was planned as {' to '.join(f'{w:g}' for w in design.planned_weights)}."
        else:
            yield "The split is assumed to have been planned as equal (--weights)."

    def _notes_on_metrics(self, assumed: list[str]) -> Iterator[str]:
        primaries = [metric["name"] for metric in self.metrics if metric["role"] == "primary"]
        shared = " They share the level; one named alone with --metric has all of it." * (len(primaries) > 1)
        yield f"{'Metrics' if shared else 'Metric'}: {listed(primaries)}.{shared}"
        for better, other in ("higher", "lower"), ("lower", "higher"):
            if names := [m["name"] for m in self.metrics if m["name"] in assumed and m["better"] == better]:
                yield f"{better.title()} is assumed to be better for {listed(names)} (--{other})."
        if self.covariates:
            yield f"Adjusted for {listed(self.covariates)}, which must date from before the test."


def _identifier(paths: Sequence[Path]) -> str:
    name = stem(paths[0].name) if len(paths) == 1 else ""
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip(".-")[:128] or "experiment"
