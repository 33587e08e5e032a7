"""`alphaledger audit`: past results under every policy, with no server."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alphaledger.cli.output import Json, emit
from alphaledger.client.text import table
from alphaledger.errors import Invalid

if TYPE_CHECKING:
    import polars as pl


def audit(
    file: Annotated[
        Path, typer.Argument(help="A table with id, p_value or e_value, and optionally started and ended.")
    ],
    alpha: Annotated[float, typer.Option(help="The false discovery rate to control.")] = 0.05,
    pace: Annotated[float, typer.Option(help="Experiments over which half of a reward is spent.")] = 20,
    seed: Annotated[int | None, typer.Option(help="For ur_lond and ue_lond. Default: from the data.")] = None,
    as_json: Json = False,
) -> None:
    """Show which past wins survive under each policy, how many may be false, and which pace suits them.

    List every experiment, not only the wins. Without started, rows are taken to be in order of time.
    """
    from alphaledger import policies

    frame = _read(file)
    columns = {name: frame[name].to_numpy() for name in frame.columns if frame[name].count()}
    try:
        history = policies.History(
            p_values=columns.get("p_value"),
            e_values=columns.get("e_value"),
            started=columns.get("started"),
            ended=columns.get("ended"),
        )
        result = policies.audit(history, alpha, pace, seed)
    except ValueError as error:
        raise Invalid(str(error)) from None
    ids = columns["id"]
    report = {
        "alpha": alpha,
        "experiments": len(ids),
        "without_result": int((frame["p_value"].is_null() & frame["e_value"].is_null()).sum()),
        "naive": {
            "discoveries": int(result.naive.sum()),
            "wins": ids[result.naive].tolist(),
            "expected_false": result.expected_false,
            "false_at_most": result.false_at_most,
        },
        "policies": {
            name: {
                "discoveries": int(wins.sum()),
                "wins": ids[wins].tolist(),
                "guarantee": policies.Rules(alpha=alpha, policy=name).guarantee,
            }
            for name, wins in result.wins.items()
        },
        "need_e_values": [name for name in policies.POLICIES if name not in result.wins],
        "pace": pace,
        "best_pace": result.best_pace,
        "paces": [{"pace": each, "discoveries": count} for each, count in result.paces.items()],
    }
    emit(report, as_json, lambda: _text(report, dict(zip(ids, history.p_values.tolist(), strict=True))))


def _read(file: Path) -> "pl.DataFrame":
    """Read the file's columns, with times as numbers."""
    from alphaledger.tables.files.past_results import check_ids, with_times
    from alphaledger.tables.read import Column, read_file

    results = [Column(name, "number", optional=True, empty="null") for name in ("p_value", "e_value")]
    frame = with_times(partial(read_file, file), [Column("id", "text"), *results])
    if not frame["p_value"].count() and not frame["e_value"].count():
        raise Invalid(f'{file} needs a column "p_value" or "e_value" with results in it')
    check_ids(frame["id"])
    return frame


def _text(report: dict[str, Any], p_values: dict[str, float]) -> str:
    naive = report["naive"]
    survivors = {name: set(policy["wins"]) for name, policy in report["policies"].items()}
    listed = set(naive["wins"]).union(*survivors.values())
    wins = [
        [id_, p, *(id_ in won for won in survivors.values())] for id_, p in p_values.items() if id_ in listed
    ]
    paces = report["paces"]
    parts = [
        table(wins, ["win", "p_value", *survivors]) if wins else "",
        f"Of {report['experiments']:,} experiments, {naive['discoveries']:,} had p < {report['alpha']:g}."
        f" Up to about {naive['expected_false']:.1f} of those are expected to be false.\n"
        f"With 95% confidence at most {naive['false_at_most']:,} are, if the experiments are independent"
        " and nobody peeked at a fixed-horizon p-value.",
        f"Without a result, and paying as if still running: {report['without_result']:,}."
        if report["without_result"]
        else "",
        table(
            ([name, len(won)] for name, won in survivors.items()),
            ["policy", f"wins at pace {report['pace']:g}"],
        ),
        f"{' and '.join(report['need_e_values'])} need an e_value for every result."
        if report["need_e_values"]
        else "",
        table([["pace", *(p["pace"] for p in paces)], ["lord's wins", *(p["discoveries"] for p in paces)]]),
        f"A pace of {report['best_pace']:g} suits this history. Use it for a new ledger: a policy or a pace"
        " picked for its wins here has no guarantee on these same results.",
    ]
    return "\n\n".join(part for part in parts if part)
