"""Whether groups of units, such as schools or stores, were randomized rather than the units themselves."""

from collections.abc import Collection, Sequence

import polars as pl

from alphaledger.analysis.totals.groups import MOST_CLUSTERS
from alphaledger.errors import Invalid
from alphaledger.standalone import vocabulary
from alphaledger.standalone.choices import NONE, Ask, Question
from alphaledger.standalone.survey import ColumnProfile, Survey
from alphaledger.standalone.units import is_group, is_id
from alphaledger.tables.cells import as_text
from alphaledger.tables.columns import Column, listed, quoted
from alphaledger.tables.files.gathering import Gathered

# A column nests in the arms if the units that share a value are in different arms at most this often,
# relative to what randomizing each unit would give. That allows for a few pupils who changed schools.
MAX_DISAGREEMENT = 0.2
# With fewer disagreements to expect, their absence could be chance.
MIN_EXPECTED = 10


def candidates(survey: Survey, taken: Collection[str | None]) -> list[str]:
    """Return the columns whose values could each name a cluster."""
    return [name for name, column in survey.columns.items() if name not in taken and _could_label(column)]


def _could_label(column: ColumnProfile) -> bool:
    if column.unique or not column.varies:
        return False
    if column.kind == "number":
        named = is_id(column.name) or not vocabulary.is_outcome(column.name)
        return column.whole_numbers and named and not column.binary
    return column.kind == "text" or (column.kind == "time" and column.distinct <= MOST_CLUSTERS)


def cluster_column(
    survey: Survey, units: pl.DataFrame, variant: str, names: Sequence[str], ask: Ask
) -> str | None:
    """Ask for the cluster if any of the named columns nests in the arms. `units` has one row for each."""
    nested = [name for name in names if _nests(survey.columns[name], units[name], units[variant])]
    if not nested:
        return None
    nested.sort(key=lambda name: units[name].n_unique())
    text = (
        f"Rows that share a value of {listed(nested)} are in the same arm, as when whole schools or stores"
        " are randomized. Counting such rows as independent would give false wins."
        " Which column was randomized?"
    )
    answer = ask(Question(text, [*nested, NONE], "--cluster COLUMN, or --no-cluster if single units were"))
    return None if answer == NONE else answer


def _nests(column: ColumnProfile, cells: pl.Series, arms: pl.Series) -> bool:
    counts = pl.DataFrame({"value": cells, "arm": arms}).drop_nulls().group_by("value", "arm").len("count")
    sizes = counts.group_by("arm").agg(pl.col("count").sum())["count"]
    # A column with one value for each arm, such as the page that was shown, only repeats the variant.
    if counts["value"].n_unique() <= len(sizes) and not (is_group(column.name) or column.kind == "time"):
        return False
    count, total = pl.col("count").cast(pl.Float64), pl.col("total")
    shared = counts.with_columns(total=count.sum().over("value")).filter(total > 1)
    # For each unit, this is the share of the others with its value that are in another arm.
    disagreements = shared.select((count * (total - count) / (total - 1)).sum()).item()
    expected = float(shared["count"].sum()) * (1 - float(((sizes / sizes.sum()) ** 2).sum()))
    return bool(expected >= MIN_EXPECTED and disagreements <= MAX_DISAGREEMENT * expected)


def names(cells: pl.Series) -> pl.Series:
    """Return each row's cluster as text, and refuse a row that has none."""
    if cells.has_nulls():
        raise Invalid(
            f"--cluster: {quoted(cells.name)} is empty in {cells.null_count():,} rows; each needs one"
        )
    return as_text(cells)


def covariate(source: Gathered, covariates: Sequence[str]) -> pl.Series:
    """Read the covariate as numbers, since a design with clusters takes only one, and no categories."""
    if len(covariates) > 1:
        raise Invalid("with --cluster, give at most one --covariate")
    return source.column(Column(covariates[0], "number", empty="null"))
