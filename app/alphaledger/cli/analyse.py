"""`alphaledger analyse`: analyse a finished experiment's file, with no server."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alphaledger.cli.data import Aggregates, Files, KeepRepeats, Sheets, SkipRepeats, Time, by_column
from alphaledger.cli.output import Json, Texts, emit, warn
from alphaledger.client.text import printable
from alphaledger.errors import Invalid

if TYPE_CHECKING:
    from alphaledger.standalone.choices import Question


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


def analyse(
    files: Files,
    variant: Annotated[str | None, _column("Holds each unit's variant.")] = None,
    control: Annotated[str | None, typer.Option(metavar="NAME", help="The variant to compare with.")] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="SHARES", help="The planned split, control first, like 90,10.")
    ] = None,
    unit: Annotated[str | None, _column("Holds the ids of what was randomized.")] = None,
    no_unit: Annotated[bool, typer.Option("--no-unit", help="Each row is one unit.")] = False,
    cluster: Annotated[str | None, _column("Holds the schools or stores that were randomized.")] = None,
    no_cluster: Annotated[bool, typer.Option("--no-cluster", help="Single units were randomized.")] = False,
    users: Annotated[str | None, _column("Counts each row's users, in a table of totals.")] = None,
    visitors: Annotated[
        str | None,
        typer.Option(metavar="COUNTS", help="Each arm's visitors, if only buyers have a row; or all."),
    ] = None,
    metric: Annotated[
        Texts, _column("A metric that decides; or revenue/orders, event=click, order_id=*; repeatable.")
    ] = None,
    secondary: Annotated[Texts, _column("A metric that only informs; repeatable.")] = None,
    higher: Annotated[Texts, _column("A metric for which higher is better; repeatable.")] = None,
    lower: Annotated[Texts, _column("A metric for which lower is better; repeatable.")] = None,
    missing: Annotated[
        Texts, typer.Option(metavar="HOW", help="An empty cell: zero or skip, or COLUMN=zero; repeatable.")
    ] = None,
    covariate: Annotated[
        Texts, _column("A fact from before the test, to narrow the ranges; repeatable.")
    ] = None,
    segment: Annotated[Texts, _column("Also show results by its values; repeatable.")] = None,
    where: Annotated[Texts, typer.Option(metavar="COLUMN=VALUE", help="Only these rows; repeatable.")] = None,
    exclude: Annotated[
        Texts, typer.Option(metavar="COLUMN=VALUE", help="Leave out these units, such as bots; repeatable.")
    ] = None,
    sheet: Sheets = None,
    aggregate: Aggregates = None,
    time: Time = None,
    skip_repeats: SkipRepeats = False,
    keep_repeats: KeepRepeats = False,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Write one page with charts.")] = None,
    design: Annotated[Path | None, typer.Option(metavar="OUT", help="Write a design to register.")] = None,
    as_json: Json = False,
) -> None:
    """Analyse a finished experiment's file, with no server and no design. It says what it assumes."""
    from alphaledger.standalone import result
    from alphaledger.standalone.choices import Choices, refuse_to_guess
    from alphaledger.standalone.dataset import load

    outputs = [path.resolve() for path in (html, design) if path]
    if len(set(outputs) - {file.resolve() for file in files}) < len(outputs):
        raise Invalid("--html and --design each need a file of their own, and not one that is read")
    choices = Choices(
        variant=variant,
        control=control,
        weights=weights,
        unit=unit,
        no_unit=no_unit,
        cluster=cluster,
        no_cluster=no_cluster,
        users=users,
        visitors=visitors,
        metrics=metric or (),
        secondaries=secondary or (),
        higher=higher or (),
        lower=lower or (),
        missing=missing or (),
        covariates=covariate or (),
        segments=segment or (),
        where=by_column(where, "--where", "country=DE"),
        exclude=exclude or (),
        sheets=sheet or (),
        aggregates=by_column(aggregate, "--aggregate", "revenue=sum"),
        time=time,
        skip_repeats=skip_repeats,
        keep_repeats=keep_repeats,
    )
    dataset = load(files, choices, _prompt if sys.stdin.isatty() and sys.stderr.isatty() else refuse_to_guess)
    analysis = result.analyse(dataset)
    if design:
        _write(design, result.design_to_register(dataset))
    if html:
        from alphaledger.standalone.page import page

        _write(html, page(analysis))
    if as_json or html:
        for note in analysis.notes:
            warn(note)
        emit(analysis.view, as_json, lambda: f"Result: {analysis.view.decision}. {analysis.view.description}")
    else:
        _show(analysis.markdown())


def _prompt(question: "Question") -> str:
    """Ask at the terminal until the answer is one of the question's, or its number."""
    warn(question.text)
    for number, answer in enumerate(question.answers, 1):
        warn(f"  {number}. {answer}")
    answers = {printable(answer): answer for answer in question.answers}
    answers |= {str(number): answer for number, answer in enumerate(question.answers, 1)}
    try:
        if not answers:
            return str(typer.prompt(f"Answer (as for {question.option})", err=True)).strip()
        while (
            typed := typer.prompt(f"Number (next time, {question.option})", err=True).strip()
        ) not in answers:
            warn(f"Type a number from 1 to {len(question.answers)}.")
    except typer.Abort:
        raise Invalid(f"there was no answer; say with {question.option}") from None
    return answers[typed]


def _write(path: Path, content: str) -> None:
    try:
        path.write_text(content, "utf-8")
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    warn(f"Wrote {path}")


def _show(markdown: str) -> None:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.markdown import Markdown

        Console().print(Markdown(markdown))
    else:
        print(markdown, end="")
