"""From files to a design and its data, with a note of every choice on the way."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.schemas.base import checked
from alphaledger.schemas.data import Summary
from alphaledger.schemas.design import Design, DesignFields
from alphaledger.schemas.population import Omitted
from alphaledger.standalone import arms, buyers, clusters, conversions, metrics, totals, units
from alphaledger.standalone.choices import Ask, Choices
from alphaledger.standalone.conversions import Conversion
from alphaledger.standalone.metrics import Fields, Guess, MetricParser, columns_of
from alphaledger.standalone.reading import Files, Rows, excluded_values
from alphaledger.standalone.survey import survey
from alphaledger.tables.columns import Column, listed, quoted
from alphaledger.tables.files import combining
from alphaledger.tables.files.combining import Combined
from alphaledger.tables.files.sources import stem, tables_in
from alphaledger.tables.reduce.rows import declared_columns

_ADVICE = {
    "number": "fix it or leave it empty, or name other metrics with --metric",
    "unit": "fix it, or give another --unit, or --no-unit",
}


@dataclass(frozen=True)
class Dataset:
    fields: dict[str, Any]  # The design as a person would write it.
    design: Design  # The same design, checked, and with no ledger.
    units: Combined | None  # One row for each unit. A table of totals has none.
    summaries: list[Summary]  # The units that have no row of their own.
    omitted: Omitted
    notes: list[str]


def load(paths: Sequence[Path], choices: Choices, ask: Ask) -> Dataset:
    if choices.cluster and choices.no_cluster:
        raise Invalid("give --cluster or --no-cluster, not both")
    loader = _Loader(paths, choices, ask)
    users = loader.users_column()
    return loader.from_totals(users) if users else loader.from_units()


def _refuse_options(given: Mapping[str, object], option: str, reason: str) -> None:
    for other, value in given.items():
        if value:
            raise Invalid(f"{other} can't go with {option}, since {reason}")


class _Loader:
    """Chooses the columns from a survey of the files, and then checks those choices against the rows."""

    def __init__(self, paths: Sequence[Path], choices: Choices, ask: Ask) -> None:
        self.choices, self.ask, self.id = choices, ask, _identifier(paths)
        tables = tables_in(paths, choices.sheets)
        self.survey = found = survey(tables)
        self.segments = [found.column(text, "--segment") for text in choices.segments]
        self.covariates = [found.column(text, "--covariate") for text in choices.covariates]
        self.time = choices.time and found.column(choices.time, "--time")
        self.cluster = choices.cluster and found.column(choices.cluster, "--cluster")
        where = {found.column(text, "--where"): value for text, value in choices.where.items()}
        self.parser = MetricParser(found)
        if choices.visitors not in (None, buyers.ALL):
            self._add_bought_metric()
        self.primaries = [self.parser.parse(text) for text in choices.metrics]
        self.secondaries = [self.parser.parse(text, "secondary") for text in choices.secondaries]

        exclude = excluded_values(found, choices.exclude)
        self.files = Files(tables, found, arms.variant_column(found, choices, ask), where, exclude)
        self.variant = self.files.variant
        self.taken = {self.variant, self.time, self.cluster, *self.segments, *self.covariates, *where}
        self.taken |= self._columns_behind(self.metrics)
        outcomes = {self.variant, *self._columns_behind(self.metrics)}
        for name in exclude:
            if name in outcomes or metrics.seems_an_outcome(found.columns[name]):
                raise Invalid(
                    f"--exclude: {quoted(name)} is the variant or an outcome; exclude only by what was fixed"
                    " before the test, or the arms are no longer comparable"
                )
        arms.refuse_several_experiments(found, self.taken)
        self.unit = None if choices.users else units.unit_column(found, choices, self.taken, ask)
        self.sign_of_totals = None
        if not (choices.unit or self.cluster or (self.unit and units.is_randomized(self.unit))):
            self.sign_of_totals = totals.sign_of_totals(found, self.files.variant_column)

    @property
    def metrics(self) -> list[Fields]:
        return self.primaries + self.secondaries

    def users_column(self) -> str | None:
        """Return the column that counts each row's users, or None if the rows are not totals."""
        if self.choices.users:
            return self.survey.column(self.choices.users, "--users")
        if self.choices.no_unit or not self.sign_of_totals:
            return None
        return totals.ask_for_users(self.survey, self.sign_of_totals, self.taken, self.ask)

    def from_units(self) -> Dataset:
        choices, visitors = self.choices, self._visitors()
        guess = self._guess(visitors) if not self.primaries else Guess([], answered=True)
        guessed = [self.parser.parse(name) for name in [*guess.likely, *guess.doubtful]]
        labels = []
        if not (self.cluster or choices.no_cluster):
            labels = clusters.candidates(self.survey, {*self.taken, self.unit})
        rows = self._read_units(self.metrics + guessed, labels)
        frame = rows.frame.with_columns(
            each.values(rows.frame) for each in self._conversions(self.metrics + guessed)
        )
        if labels:
            firsts = rows.frame.filter(pl.col(self.unit).is_first_distinct()) if self.unit else rows.frame
            self.cluster = clusters.cluster_column(self.survey, firsts, self.variant, labels, self.ask)
        if self.cluster:
            frame = frame.with_columns(clusters.names(frame[self.cluster]))
        if visitors:
            details = {"--cluster": self.cluster, "--segment": self.segments, "--covariate": self.covariates}
            _refuse_options(details, "--visitors", "that needs a row for each visitor")
        if not self.primaries:
            guess = metrics.confirm(guess.without(self.cluster), frame, self.variant, self.ask)
            self.primaries = [metric for metric in guessed if metric["name"] in guess.likely]
        assumed = metrics.set_directions(self.metrics, choices, self.ask)
        if self.cluster and self.covariates:
            frame = frame.with_columns(clusters.covariate(rows.source, self.covariates).filter(rows.wanted))
        for metric in self.metrics if self.covariates else []:
            metric["covariate"] = self.covariates[0] if self.cluster else self.covariates

        combined = self._combined(rows, frame)
        empty = {
            metric["name"]: combined.frame.select(
                pl.any_horizontal(pl.col(columns_of(metric)).is_null()).sum()
            ).item()
            for metric in self.metrics
        }
        missing = list(metrics.set_missing(self.metrics, empty, choices.missing, self.ask))
        present = dict(combined.frame[self.variant].alias("label").value_counts().rows())
        absent = buyers.non_buyers(visitors, rows.variants, present) if visitors else {}
        sizes = {name: present.get(name, 0) + absent.get(name, 0) for name in rows.variants}
        fields, design = self._design(rows, sizes)
        notes = [
            *rows.notes(sizes, fields.get("weights")),
            *self._notes_on_units(combined, absent),
            *self._notes_on_metrics(assumed),
            *(self._notes_on_constants(frame) if choices.metrics and not visitors else ()),
            *missing,
            *guess.notes,
        ]
        summaries = list(buyers.zero_summaries(self.metrics, absent))
        return Dataset(fields, design, combined, summaries, self._omitted(rows, combined), notes)

    def from_totals(self, users: str) -> Dataset:
        choices, variant = self.choices, self.variant
        details = {
            "--unit": choices.unit,
            "--no-unit": choices.no_unit,
            "--cluster": self.cluster,
            "--visitors": choices.visitors,
            "--segment": self.segments,
            "--covariate": self.covariates,
        }
        _refuse_options(details, "--users", "a table of totals has no row for each unit")
        self.unit = None
        if unfit := [
            m["name"] for m in self.metrics if m["name"] not in self.survey.columns or m["name"] == users
        ]:
            raise Invalid(f"with --users, a metric is another column, and not {quoted(unfit[0])}")
        guess = Guess([], answered=True)
        if not self.primaries:
            guess = metrics.guess(self.survey, None, {*self.taken, users, *self.files.exclude}, self.ask)
            guess = totals.without_rates(guess, self.survey)
        named = [metric["name"] for metric in self.metrics]
        columns = [Column(variant, "text"), Column(users, "number")]
        columns += [Column(name, "number", empty="null") for name in dict.fromkeys(named + guess.likely)]
        period = dated.name if (dated := totals.period_column(self.survey)) else None
        rows = Rows.read(self.files, columns, [period] if period else [], None, choices, self.ask)
        how = combining.checked_aggregates(choices.aggregates, [users]).get(users)
        frame, notes = totals.counted_once(rows.frame, variant, users, period, how, self.ask)

        guess = totals.conversions_among(guess, named, frame, users)
        guess = metrics.confirm(guess, frame, variant, self.ask)
        self.primaries += [self.parser.parse(name) for name in guess.likely]
        assumed = metrics.set_directions(self.metrics, choices, self.ask)
        empty = {m["name"]: int(frame.filter(pl.col(m["name"]).is_null())[users].sum()) for m in self.metrics}
        missing = list(metrics.set_missing(self.metrics, empty, choices.missing, self.ask))
        summaries = []
        for metric in self.metrics:
            own, note = totals.summarize(frame, variant, users, period, metric)
            summaries += own
            notes += [note] if note else []
        sizes = {summary.variant: summary.units or 0 for summary in summaries}
        fields, design = self._design(rows, sizes)
        notes = [*rows.notes(sizes, fields.get("weights")), *notes, *self._notes_on_metrics(assumed)]
        omitted = Omitted(excluded=int(rows.everything.filter(~rows.wanted)[users].sum()))
        return Dataset(fields, design, None, summaries, omitted, [*notes, *missing, *guess.notes])

    def _add_bought_metric(self) -> None:
        if buyers.BOUGHT not in self.survey.columns:
            self.parser.conversions[buyers.BOUGHT] = Conversion(buyers.BOUGHT, None)

    def _visitors(self) -> str | None:
        """Return the text that gives each arm's visitors, or None if every unit has a row."""
        visitors = self.choices.visitors
        if not (visitors or self.sign_of_totals):
            visitors = buyers.ask_for_visitors(self.survey, self.unit, self.ask)
        if not visitors or visitors == buyers.ALL:
            return None
        self._add_bought_metric()
        return visitors

    def _guess(self, visitors: str | None) -> Guess:
        taken = {*self.taken, self.unit, *self.files.exclude}
        if not visitors:
            return metrics.guess(self.survey, self.files.variant_column, taken, self.ask)
        bought = [buyers.BOUGHT] if buyers.BOUGHT in self.parser.conversions.keys() - self.taken else []
        return buyers.guess_per_visitor(self.survey, taken, bought)

    def _conversions(self, among: list[Fields]) -> list[Conversion]:
        return [each for metric in among if (each := self.parser.conversions.get(metric["name"]))]

    def _columns_behind(self, among: list[Fields]) -> set[str | None]:
        named = {name for metric in among for name in columns_of(metric)}
        return {*named, *(conversion.column for conversion in self._conversions(among))}

    def _read_units(self, among: list[Fields], labels: list[str]) -> Rows:
        """Read as `ingest` would, except that what an empty cell means is asked only if there is one."""
        roles = [
            self.unit,
            self.variant,
            self.cluster,
            *dict.fromkeys(n for m in among for n in columns_of(m)),
        ]
        sources = [each.column for each in self._conversions(among) if each.column]
        roles += [name for name in sources if name == self.variant]
        if twice := [name for name in roles if name and roles.count(name) > 1]:
            raise Invalid(
                f"column {quoted(twice[0])} can be only one of the unit, variant, cluster and metric"
            )
        events = [name for name in sources if conversions.holds_events(self.survey.columns[name])]
        if events and not (self.unit or self.choices.no_unit):
            raise Invalid(
                f"rows are events of {quoted(events[0])}, but no column seems to say whose; name the"
                " users' ids with --unit COLUMN, or add --no-unit if each row is one user"
            )
        stored = [m | {"missing": "skip"} for m in among if m["name"] not in self.parser.conversions]
        sketch = {"id": self.id, "columns": self._roles(), "segments": self.segments, "metrics": stored}
        columns = [
            replace(
                column, advice=column.advice and _ADVICE["unit" if column.name == self.unit else "number"]
            )
            for column in declared_columns(checked(DesignFields, sketch))
        ]
        declared = {column.name for column in columns}
        texts = dict.fromkeys(name for name in [*sources, *self.covariates] if name not in declared)
        columns += [Column(name, "text", empty="null") for name in texts]
        rows = Rows.read(self.files, columns, labels, self.unit, self.choices, self.ask)
        if rows.frame.height <= len(rows.variants):
            raise Invalid("each variant has one row, as in a table of totals; see --users")
        return rows

    def _roles(self) -> dict[str, str | None]:
        return {"unit": self.unit, "variant": self.variant} | (
            {"cluster": self.cluster} if self.cluster else {}
        )

    def _combined(self, rows: Rows, frame: pl.DataFrame) -> Combined:
        """Keep the columns that the design reads, and make one row of each unit's rows."""
        choices, unit = self.choices, self.unit
        outcomes = list(dict.fromkeys(name for metric in self.metrics for name in columns_of(metric)))
        values = list(dict.fromkeys([*outcomes, *self.segments, *self.covariates]))
        frame = frame.select(*filter(None, self._roles().values()), *values, combining.TABLE, combining.ROW)
        how = combining.checked_aggregates(choices.aggregates, values)
        if unit is None or (several := frame.filter(combining.repeated(frame[unit]))).is_empty():
            return Combined(frame)
        if choices.skip_repeats:
            several = several.unique([unit, self.variant, *values])
        if not self.time and len(combining.in_two_variants(several, unit, self.variant)):
            self.time = units.time_column(self.survey, self._columns_behind(self.metrics), self.ask)
        for metric in self.metrics:
            for name in (name for name in columns_of(metric) if name not in how):
                if name in self.parser.conversions:
                    how[name] = "any"
                elif metric["type"] == "ratio":
                    how[name] = "sum"
                else:
                    how[name] = units.aggregate(self.survey.columns[name], several, unit, self.ask)
            if metric["type"] == "proportion" and how[metric["name"]] in ("sum", "mean"):
                metric["type"] = "mean"
        how = dict.fromkeys(filter(None, [*self.segments, self.cluster]), "first") | how
        rules = combining.CombineRules(
            unit, self.variant, how, outcomes, choices.skip_repeats, choices.keep_repeats
        )

        def times() -> pl.Series | None:
            if not self.time:
                return None
            counted = self.survey.columns[self.time].kind == "number"  # Such as seconds since 1970.
            column = Column(self.time, "number" if counted else "time", empty="null")
            return rows.source.column(column).filter(rows.wanted)

        return combining.combine(
            frame, rules, rows.source, lambda: rows.source.row_hashes(rows.columns).filter(rows.wanted), times
        )

    def _omitted(self, rows: Rows, combined: Combined) -> Omitted:
        received = rows.everything.height
        distinct = combined.frame.height + combined.left_out
        if not rows.wanted.all():
            distinct = rows.everything[self.unit].n_unique() if self.unit else received
        return Omitted(
            repeated=received - distinct, excluded=distinct - combined.frame.height - combined.left_out
        )

    def _design(self, rows: Rows, sizes: Mapping[str, int]) -> tuple[dict[str, Any], Design]:
        weights = self.choices.weights
        fields = {
            "id": self.id,
            "variants": rows.variants,
            "weights": weights and arms.number_per_variant(weights, rows.variants, "--weights"),
            "max_units": sum(sizes.values()),
            "feed": "batches",
            "exclude": self.files.exclusion,
            "columns": self._roles(),
            "segments": self.segments,
            "metrics": self.metrics,
        }
        fields = {name: value for name, value in fields.items() if value}
        return fields, checked(Design, fields | {"ledger": None})

    def _notes_on_units(self, combined: Combined, absent: Mapping[str, int]) -> Iterator[str]:
        yield (
            f"Unit: {quoted(self.unit)}."
            if self.unit
            else "There are no ids, so each row is one unit (--unit)."
        )
        if self.cluster:
            count = combined.frame[self.cluster].n_unique()
            yield f"Cluster: {quoted(self.cluster)}. The ranges rest on its {count:,} values."
        yield from combined.notes()
        if combined.kept_in_first:
            yield f"The first variant is told by {quoted(self.time)} (--time)."
        if combined.left_out and not self.time:
            yield "If a column tells their order, name it with --time."
        if absent:
            yield (
                f"The file has {combined.frame.height:,} buyers. The other {sum(absent.values()):,} visitors"
                " count as one row each, with 0 in every metric (--visitors)."
            )

    def _notes_on_metrics(self, assumed: list[str]) -> Iterator[str]:
        primaries = [metric["name"] for metric in self.primaries]
        if len(primaries) > 1:
            shared = "They share the level; one named alone with --metric has all of it."
            yield f"Metrics: {listed(primaries)}. {shared}"
        else:
            yield f"Metric: {listed(primaries)}."
        yield from (conversion.note() for conversion in self._conversions(self.metrics))
        for better, other in ("higher", "lower"), ("lower", "higher"):
            if names := [m["name"] for m in self.metrics if m["name"] in assumed and m["better"] == better]:
                yield f"{better.title()} is assumed to be better for {listed(names)} (--{other})."
        if self.covariates:
            yield f"Adjusted for {listed(self.covariates)}, which must date from before the test."

    def _notes_on_constants(self, frame: pl.DataFrame) -> Iterator[str]:
        for metric in self.primaries:
            if cause := metrics.constant_in_an_arm(frame, self.variant, columns_of(metric)[0]):
                yield f"{cause}. Its result holds only if that arm could have had other values."


def _identifier(paths: Sequence[Path]) -> str:
    name = stem(paths[0].name) if len(paths) == 1 else ""
    return re.sub(r"[^A-Za-z0-9._]+", "-", name).strip(".-")[:128] or "experiment"
