"""What a refusal calls an option, in each interface."""

import re
from typing import NamedTuple

from alphaledger.errors import Refusal


class Option(NamedTuple):
    http: str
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
)


def for_python(detail: str) -> str:
    """The service's words, as a caller of the client would write them."""
    for option in OPTIONS:
        detail = detail.replace(option.http, option.python)
    return detail


def reword_for_command(refusal: Refusal) -> None:
    """Changes the client's words to the options of `alphaledger ingest`."""
    detail = str(refusal)
    for option in OPTIONS:
        # Not within quotes, where it is one of the user's own names.
        detail = re.sub(rf'(?<![\w"]){re.escape(option.python)}', option.command, detail)
    # A value that the client refuses before it sends anything is named by its field.
    detail = re.sub(r"^phase:", "--phase:", detail)
    refusal.args = (detail,)
