"""What a refusal calls an option, in each interface."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from alphaledger.errors import Refusal


class Option(NamedTuple):
    http: str | None  # None where only the client has it.
    python: str
    command: str


LEAVE_OUT = Option("?left_out=", "leave_out_mixed=True", "--leave-out-mixed")
OPTIONS = (
    LEAVE_OUT,
    Option("?on_repeat=skip", 'on_repeat="skip"', "--skip-repeats"),
    Option("as_of", "as_of", "--as-of"),
    Option("?variant=", "variant=", "--variant"),
    Option("?phase=", "phase=", "--phase"),
    Option("Idempotency-Key", "`key`", "--key"),
    Option(None, "combine=True", "--combine"),
    Option(None, "keep_repeats=True", "--keep-repeats"),
    Option(None, "aggregate=", "--aggregate"),
    Option(None, "sheets=", "--sheet"),
    Option(None, "time=", "--time"),
)


def for_python(detail: str) -> str:
    """The service's words, as a caller of the client would write them."""
    for option in OPTIONS:
        detail = detail.replace(option.http, option.python) if option.http else detail
    return detail


@contextmanager
def in_a_command() -> Iterator[None]:
    """Changes the client's words in a refusal to a command's options."""
    try:
        yield
    except Refusal as refusal:
        refusal.args = (_for_command(str(refusal)),)
        raise


def _for_command(detail: str) -> str:
    for option in OPTIONS:
        # Not within quotes, where it is one of the user's own names.
        detail = re.sub(rf'(?<![\w"]){re.escape(option.python)}', option.command, detail)
    # A value that the client refuses before it sends anything is named by its field.
    return re.sub(r"^phase:", "--phase:", detail)
