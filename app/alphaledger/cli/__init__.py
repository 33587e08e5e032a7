"""The `alphaledger` command. Each command imports what it needs when it runs, so that all start quickly."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from alphaledger import __version__
from alphaledger.cli import (
    admin,
    analyse,
    assignment,
    audit,
    breakdowns,
    changes,
    data,
    database,
    experiments,
    export,
    gate,
    imports,
    ledgers,
    library,
    people,
    select,
    serve,
)
from alphaledger.cli.demo import command as demo_command
from alphaledger.cli.output import warn
from alphaledger.errors import Refusal

ERROR = 2
"""The exit code of every error. Other codes are verdicts."""

app = typer.Typer(
    add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]}
)

COMMANDS: dict[str, Callable[..., object]] = {
    "demo": demo_command.demo,
    "analyse": analyse.analyse,
    "serve": serve.serve,
    "plan": experiments.plan,
    "register": experiments.register,
    "review": people.review,
    "approve": people.approve,
    "start": changes.start,
    "amend": changes.amend,
    "delete": changes.delete,
    "phase": changes.phase,
    "assignment": assignment.assignment,
    "pause": assignment.pause,
    "resume": assignment.resume,
    "rollback": assignment.rollback,
    "ingest": data.ingest,
    "batches": changes.batches,
    "void": changes.void,
    "override": changes.override,
    "status": experiments.status,
    "segments": breakdowns.segments,
    "interactions": breakdowns.interactions,
    "compare": breakdowns.compare,
    "log": changes.log,
    "list": experiments.list_experiments,
    "gate": gate.gate,
    "finalize": experiments.finalize,
    "ledger": ledgers.ledger,
    "exclusions": admin.exclusions,
    "closed-days": admin.closed_days,
    "readout": ledgers.readout,
    "report": ledgers.report,
    "import": ledgers.import_results,
    "imports": imports.imports,
    "export": export.export,
    "whoami": people.whoami,
    "trail": people.trail,
    "sync": data.sync,
    "verify": database.verify,
    "move": database.move,
    "audit": audit.audit,
    "select": select.select,
}
for name, function in COMMANDS.items():
    app.command(name)(function)
app.add_typer(data.events, name="events")
app.add_typer(library.library, name="library")
app.add_typer(people.people, name="people")
app.add_typer(admin.token, name="token")


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A/B tests that stay valid under peeking and across experiments.

    Commands that call the service read ALPHALEDGER_URL and ALPHALEDGER_TOKEN.
    """
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit(0 if version else ERROR)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit. Any error is one line and exit code 2, so none can pass for a verdict."""
    # Set this before NumPy loads: its threads spin after each small product, which slows every batch.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    command = typer.main.get_command(app)
    try:
        with command.make_context(
            "alphaledger", list(sys.argv[1:] if arguments is None else arguments)
        ) as context:
            command.invoke(context)
        sys.stdout.flush()
        code = 0
    except typer.Exit as stop:
        code = stop.exit_code
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = ERROR
    except Exception as error:
        if os.environ.get("ALPHALEDGER_TRACEBACK"):
            sys.excepthook(*sys.exc_info())
        warn(f"error: {_cause(error)}")
        code = ERROR
    sys.exit(code)


def _cause(error: Exception) -> str:
    if isinstance(error, Refusal):
        return error.worded_for("command")
    if usage := getattr(error, "format_message", None):
        return " ".join(usage().split())
    return " ".join(f"{type(error).__name__}: {error}".split())
