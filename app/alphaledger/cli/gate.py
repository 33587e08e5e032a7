"""`alphaledger gate`: the launch gate, as an exit code."""

import os
import time
from html import escape
from typing import Annotated

import typer

from alphaledger.cli.output import ExperimentId, Json, Url, emit, warn
from alphaledger.client import Client
from alphaledger.client.text import printable
from alphaledger.errors import Unavailable
from alphaledger.schemas.duration import in_seconds
from alphaledger.schemas.experiment import Gate

EXIT_CODES = {"pass": 0, "fail": 1, "wait": 3, "inconclusive": 4}


def _seconds(text: str) -> float:
    try:
        return in_seconds(text)
    except ValueError as error:
        raise typer.BadParameter(f'"{text}" is not a duration: it {error}') from None


def gate(
    id: ExperimentId,
    variant: Annotated[str | None, typer.Option(help="The treatment, if there are several.")] = None,
    wait: Annotated[str, typer.Option(metavar="TIME", help="Keep asking this long, like 30m.")] = "0s",
    every: Annotated[str, typer.Option(metavar="TIME", help="The pause between two tries.")] = "5s",
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask whether to launch. Exits 0 on pass, 1 on fail, 3 on wait, 4 on inconclusive and 2 on an error."""
    deadline, pause = time.monotonic() + _seconds(wait), max(_seconds(every), 0.05)
    with Client(url, timeout=15, retries=2) as client:
        answer = _poll(client, id, variant, deadline, pause)
    subject = id if variant is None else f"{id}, {variant}"
    lines = [f"{answer.verdict}: {subject}", *(f"- {reason}" for reason in answer.reasons)]
    emit(answer, as_json, lambda: "\n".join(map(printable, lines)))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        _summarize(path, subject, answer)
    raise typer.Exit(EXIT_CODES[answer.verdict])


def _poll(client: Client, id: str, variant: str | None, deadline: float, pause: float) -> Gate:
    """Return the first verdict other than `wait`, or the last one. An outage is waited out too."""
    last_cause = None
    while True:
        try:
            answer = client.gate(id, variant)
            if answer.verdict != "wait" or time.monotonic() >= deadline:
                return answer
            cause = "; ".join(answer.reasons)
        except Unavailable as error:
            if time.monotonic() >= deadline:
                raise
            cause = str(error)
        if cause != last_cause:
            warn(f"waiting: {(last_cause := cause)}")
        time.sleep(max(0, min(pause, deadline - time.monotonic())))


def _summarize(path: str, subject: str, answer: Gate) -> None:
    # One HTML block with no blank line in it, so that nothing inside is read as Markdown.
    reasons = "".join(f"<li>{escape(printable(reason))}</li>" for reason in answer.reasons)
    try:
        with open(path, "a", encoding="utf-8") as summary:
            summary.write(
                f"\n<h3>Gate for {escape(printable(subject))}: {answer.verdict}</h3><ul>{reasons}</ul>\n\n"
            )
    except OSError as error:
        warn(f"the step summary was not written: {error.strerror}")
