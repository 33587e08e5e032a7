"""The options with which `ingest` and `analyse` take files as people have them."""

from pathlib import Path
from typing import Annotated

import typer

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="CSV, TSV, JSON, NDJSON, Parquet, Arrow, xlsx or zip.", show_default=False
    ),
]
Sheets = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Read only this sheet or zipped file; repeatable.")
]
Aggregates = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN=HOW", help="How a unit's rows combine: sum, mean, min, max, any or first; repeatable."
    ),
]
Time = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Tells which variant a unit in two of them saw first.")
]
SkipRepeats = Annotated[bool, typer.Option("--skip-repeats", help="Skip exact copies of a row.")]
KeepRepeats = Annotated[bool, typer.Option("--keep-repeats", help="Count identical rows as separate events.")]


def by_column(pairs: list[str] | None, option: str, example: str) -> dict[str, str]:
    found = {}
    for pair in pairs or []:
        column, _, value = (part.strip() for part in pair.partition("="))
        if not (column and value) or column in found:
            raise typer.BadParameter(f"{option} takes each column once, like {example}")
        found[column] = value
    return found
