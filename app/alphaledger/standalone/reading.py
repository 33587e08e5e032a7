"""The rows of the user's files, with the variants spelled alike and the control known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.schemas.metrics.counting import ANY_OF
from alphaledger.schemas.population import Eligibility
from alphaledger.standalone import arms
from alphaledger.standalone.choices import Ask, Choices
from alphaledger.standalone.survey import Survey
from alphaledger.tables.columns import Column, listed, nearest, quoted
from alphaledger.tables.files import combining
from alphaledger.tables.files.gathering import PICK, Gathered, respelled, spelling_notes
from alphaledger.tables.files.sources import Table
from alphaledger.tables.reduce.exclusion import matching


@dataclass(frozen=True)
class Files:
    """The tables to read, and which of their rows belong to the experiment."""

    tables: list[Table]
    survey: Survey
    variant_column: str | None  # None if each table is a variant.
    where: Mapping[str, str]
    exclude: Mapping[str, list[str]]  # By column, the values that leave a unit out.

    @property
    def exclusion(self) -> dict[str, Any]:
        """The design's `exclude`, which matches a unit that has any of the values."""
        filters = [{name: values} for name, values in self.exclude.items()]
        return {ANY_OF: filters} if len(filters) > 1 else dict(self.exclude)

    @property
    def variant(self) -> str:
        """The name that the variants have in the rows, even if no table has such a column."""
        return self.variant_column or ("variant" if "variant" not in self.survey.columns else "(table)")


@dataclass(frozen=True)
class Rows:
    files: Files
    source: Gathered
    columns: list[Column]
    everything: pl.DataFrame  # Every row of the files.
    wanted: pl.Series  # For each of those, whether --where and --exclude keep it.
    frame: pl.DataFrame  # The rows that they keep.
    variants: list[str]  # The control comes first.
    why_control: str
    spellings: dict[str, str]

    @classmethod
    def read(
        cls,
        files: Files,
        columns: list[Column],
        extra: Sequence[str],
        unit: str | None,
        choices: Choices,
        ask: Ask,
    ) -> Self:
        """Read the columns, and the `extra` ones as text from the tables that have them."""
        variant, names = files.variant, {column.name for column in columns}
        source = Gathered.of(files.tables, columns, variant, known=())
        if source.arms and (unread := [t.label for t in files.survey.tables if t not in source.tables]):
            raise Invalid(f"{unread[0]} lacks a column of the other variants; add it, or {PICK}")
        others = [Column(name, "text", True, "null") for name in dict.fromkeys(extra) if name not in names]
        everything = combining.numbered(source.blocks([*columns, *others]))
        wanted = _selected(files.where, source, everything.height)
        if files.exclude:
            wanted &= ~_excluded(files, source, everything[unit] if unit else None, wanted)
        frame, spellings = everything.filter(wanted), dict[str, str]()
        variants = arms.usual_spellings(frame[variant])
        frame = frame.with_columns(respelled(frame[variant], variants, spellings))
        control, why = arms.control(variants, files.variant_column, choices.control, ask)
        variants = [control, *(name for name in variants if name != control)]
        return cls(files, source, columns, everything, wanted, frame, variants, why, spellings)

    def notes(self, sizes: Mapping[str, int], weights: list[float] | None) -> Iterator[str]:
        """Say how the arms were found. `sizes` holds each variant's number of units."""
        yield from self.source.notes()
        for name, value in self.files.where.items():
            yield f"Only rows where {quoted(name)} is {quoted(value)}."
        for name, values in self.files.exclude.items():
            yield f"Excluded the units whose first row has {listed(values)} in {quoted(name)}."
        counts = ", ".join(f"{quoted(name)} has {sizes.get(name, 0):,} units" for name in self.variants)
        column, why = self.files.variant_column, self.why_control
        yield f"Variant: {quoted(column)}. {counts}." if column else f"{counts}."
        yield f"Control: {quoted(self.variants[0])}" + (f", assumed {why} (--control)." if why else ".")
        if weights:
            yield f"The split was planned as {' to '.join(f'{weight:g}' for weight in weights)}."
        else:
            yield "The split is assumed to have been planned as equal (--weights)."
        yield from spelling_notes(self.spellings)


def excluded_values(survey: Survey, texts: Sequence[str]) -> dict[str, list[str]]:
    """Parse each COLUMN=VALUE of --exclude, and return the values by column."""
    values: dict[str, list[str]] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise Invalid(f"--exclude takes COLUMN=VALUE, like is_bot=true, and not {quoted(text)}")
        values.setdefault(survey.column(name, "--exclude"), []).append(value)
    return values


def _excluded(files: Files, source: Gathered, ids: pl.Series | None, selected: pl.Series) -> pl.Series:
    """Mark every row of the units whose first row matches, since a treatment may have changed later ones."""
    texts = pl.DataFrame([source.column(Column(name, "text", empty="null")) for name in files.exclude])
    excluded = pl.repeat(False, texts.height, eager=True)
    for name, values in files.exclude.items():
        for value in values:
            matches = matching(texts, Eligibility(exclude={name: [value]}).exclude)
            if not matches.any():
                held = listed(texts[name].drop_nulls().unique().sort().to_list())
                raise Invalid(f"--exclude: {quoted(name)} is never {quoted(value)}; it has {held}")
            excluded |= matches
    if ids is not None:
        firsts = ids.set(~selected, None).is_first_distinct() & selected
        excluded = ids.is_in(ids.filter(firsts & excluded).implode())
    if not (selected & ~excluded).any():
        raise Invalid("--exclude leaves out every unit")
    return excluded


def _selected(where: Mapping[str, str], source: Gathered, height: int) -> pl.Series:
    wanted = pl.repeat(True, height, eager=True)
    for name, value in where.items():
        cells = source.column(Column(name, "text", empty="null"))
        values = cells.filter(wanted).drop_nulls().unique().sort().to_list()
        if not nearest(value, values):
            raise Invalid(f"--where: {quoted(name)} is never {quoted(value)}; it has {listed(values)}")
        wanted &= (cells == nearest(value, values)).fill_null(False)
    return wanted
