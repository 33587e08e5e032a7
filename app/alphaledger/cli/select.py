"""`alphaledger select`: conformal selection on scores in files, with no server."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alphaledger.cli.output import Json, emit
from alphaledger.client.text import table
from alphaledger.errors import Invalid

if TYPE_CHECKING:
    import polars as pl


def select(
    calibration: Annotated[Path, typer.Argument(help="Scores at known outcomes: score, optionally weight.")],
    test: Annotated[Path, typer.Argument(help="Candidates' scores: score, optionally id and weight.")],
    alpha: Annotated[float, typer.Option(help="The false discovery rate to control.")] = 0.05,
    online: Annotated[bool, typer.Option("--online", help="Decide row by row, with e-LOND.")] = False,
    pace: Annotated[float | None, typer.Option(help="The pace of --online. Default: 20.")] = None,
    randomize: Annotated[bool, typer.Option(help="Randomizing only ever adds selections.")] = True,
    seed: Annotated[int | None, typer.Option(help="Default: from the calibration scores.")] = None,
    as_json: Json = False,
) -> None:
    """Select candidates whose unseen outcome exceeds a threshold, with false discovery rate control.

    A calibration score is outcome - prediction and a test score is threshold - prediction (or any score that
    never falls as the outcome rises), so low test scores are the promising ones.
    """
    import polars as pl

    from alphaledger import policies
    from alphaledger.tables.files.past_results import check_ids

    if pace is not None and not online:
        raise Invalid("--pace applies only with --online")
    known, new = _read(calibration, ids=False), _read(test, ids=True)
    check_ids(new["id"])
    known_weights, new_weights = (
        f["weight"].to_numpy() if f["weight"].count() else None for f in (known, new)
    )
    method = partial(policies.select_online, pace=pace) if online else policies.select
    try:
        result = method(
            known["score"].to_numpy(),
            new["score"].to_numpy(),
            alpha,
            calibration_weights=known_weights,
            test_weights=new_weights,
            randomize=randomize,
            seed=seed,
        )
    except ValueError as error:
        raise Invalid(str(error)) from None
    candidates = new.select(
        pl.col("id").fill_null((pl.int_range(pl.len()) + 1).cast(pl.String)),
        "score",
        p_value=result.p_values,
        selected=result.selected,
    )
    chosen = candidates.filter("selected").drop("selected")
    name = ("online " if online else "batch ") + ("unweighted" if new_weights is None else "weighted")
    summary = (
        f"Selected {len(chosen):,} of {len(new):,} candidates at a false discovery rate of {alpha:g} ({name};"
        f" {len(known):,} calibration scores; low scores are promising)."
    )
    report = {"alpha": alpha, "method": name, "selected": chosen["id"].to_list()}
    emit(
        report | {"candidates": candidates.to_dicts()} if as_json else report,
        as_json,
        lambda: f"{table(chosen.rows(), chosen.columns)}\n\n{summary}" if len(chosen) else summary,
    )


def _read(file: Path, *, ids: bool) -> "pl.DataFrame":
    from alphaledger.tables.read import Column, read_file

    columns = [Column("score", "number"), Column("weight", "number", optional=True)]
    try:
        return read_file(file, [*columns, Column("id", "text", optional=True)] if ids else columns)
    except Invalid as error:
        raise error.within(str(file)) from None
