"""Refusals: requests that are not carried out.

A refusal's message is for people, and says what is wrong, where, and what to do. Programs read its `code`,
`field` and `row`, and never its words.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

Code = Literal[
    # Each class of refusal has one of these as its default.
    "bad_request",
    "unauthenticated",
    "forbidden",
    "not_found",
    "conflict",
    "changed_since_read",
    "too_large",
    "unsupported_format",
    "invalid",
    "rate_limited",
    "unavailable",
    "internal_error",
    # These name a cause that a program can act on.
    "missing_columns",
    "no_rows",
    "cannot_plan",
    "id_taken",
    "finalized",
    "needs_approval",
    "key_reused",
    "duplicate_batch",
    "unit_in_two_variants",
    "unit_values_differ",
    "unit_repeated",
    "phase_unknown",
]
Interface = Literal["http", "python", "command"]


class Option(NamedTuple):
    """One option's spelling in each interface. `http` is None if only the client has the option."""

    http: str | None
    python: str
    command: str


OPTIONS = (
    Option("?left_out=", "leave_out_mixed=True", "--leave-out-mixed"),
    Option("?on_repeat=skip", 'on_repeat="skip"', "--skip-repeats"),
    Option("as_of", "as_of", "--as-of"),
    Option("?variant=", "variant=", "--variant"),
    Option("?phase=", "phase=", "--phase"),
    Option("Idempotency-Key", "key=", "--key"),
    Option(None, "combine=True", "--combine"),
    Option(None, "keep_repeats=True", "--keep-repeats"),
    Option(None, "aggregate=", "--aggregate"),
    Option(None, "sheets=", "--sheet"),
    Option("?time=", "time=", "--time"),
)
"""A message marks one of these with backticks, so that each interface can show its own spelling."""
_BY_SPELLING = {spelling: option for option in OPTIONS for spelling in option if spelling}
_MARKED_OPTION = re.compile(f"`({'|'.join(map(re.escape, _BY_SPELLING))})`")


def quoted(value: object) -> str:
    """Return a user's value as it appears in a message: short, on one line and in quotes."""
    text = str(value)
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)


@dataclass(frozen=True)
class ErrorDetail:
    """One thing that is wrong. The message does not repeat the place."""

    message: str
    field: str | None = None
    """A path in the request, such as `metrics[1].margin`, or a column's name if there is a `row`."""
    row: int | None = None
    """Counted from 1, without the header."""

    def __str__(self) -> str:
        if self.row is None:
            return f"{self.field}: {self.message}" if self.field else self.message
        column = f", column {quoted(self.field)}" if self.field else ""
        return f"row {self.row}{column}: {self.message}"


class Refusal(Exception):
    """The base of every refusal. `status` is its HTTP status, and `errors` lists what is wrong."""

    status = 400
    code: Code = "bad_request"
    source = ""
    interface: Interface | None = None
    """The interface whose spelling of options `str` shows. None leaves each as it was written."""

    def __init__(
        self, message: str = "", *, code: Code | None = None, field: str | None = None, row: int | None = None
    ) -> None:
        super().__init__(message)
        self.errors = [ErrorDetail(message, field, row)]
        self.code = code or self.code

    @classmethod
    def of(cls, errors: Sequence[ErrorDetail]) -> Self:
        """Return one refusal for several errors."""
        refusal = cls(errors[0].message)
        refusal.errors = list(errors)
        return refusal

    @property
    def field(self) -> str | None:
        return self.errors[0].field

    @property
    def row(self) -> int | None:
        return self.errors[0].row

    def add(self, remark: str) -> None:
        """End the message with a remark that only the caller can make."""
        self.errors.append(ErrorDetail(remark))

    def renumber(self, row_in_input: Callable[[int], int]) -> None:
        """Count rows in the user's whole input, rather than in the part of it that was refused."""
        self.errors = [replace(each, row=each.row and row_in_input(each.row)) for each in self.errors]

    def within(self, source: str) -> Self:
        """Name the file or sheet that the errors are in, and return this refusal."""
        self.source = source
        return self

    def worded_for(self, interface: Interface | None) -> str:
        """Return the whole message, with options spelled as a user of `interface` would type them."""

        def spelling(marked: re.Match[str]) -> str:
            return (interface and getattr(_BY_SPELLING[marked[1]], interface)) or marked[1]

        # A field that is itself an option is named like one.
        errors = [
            replace(each, field=f"`{each.field}`") if each.field in _BY_SPELLING and not each.row else each
            for each in self.errors
        ]
        text = _MARKED_OPTION.sub(spelling, "; ".join(map(str, errors)))
        return f"{self.source}: {text}" if self.source else text

    def __str__(self) -> str:
        return self.worded_for(self.interface)


class Unauthenticated(Refusal):
    status = 401
    code: Code = "unauthenticated"


class Forbidden(Refusal):
    status = 403
    code: Code = "forbidden"


class NotFound(Refusal):
    status = 404
    code: Code = "not_found"


class Conflict(Refusal):
    """The request is well formed but contradicts what is stored."""

    status = 409
    code: Code = "conflict"


class Moved(Refusal):
    """The experiment or definition has changed since the caller read it."""

    status = 412
    code: Code = "changed_since_read"


class TooLarge(Refusal):
    status = 413
    code: Code = "too_large"


class Unsupported(Refusal):
    """The body's format or encoding is not one that is read."""

    status = 415
    code: Code = "unsupported_format"


class Invalid(Refusal):
    """The input itself is wrong."""

    status = 422
    code: Code = "invalid"


class TooFrequent(Refusal):
    """The same request will succeed after a wait of `seconds`."""

    status = 429
    code: Code = "rate_limited"

    def __init__(self, message: str, seconds: int = 1) -> None:
        super().__init__(message)
        self.seconds = seconds


class Unavailable(Refusal):
    """The same request may succeed shortly."""

    status = 503
    code: Code = "unavailable"


def refusal_for(status: int, message: str) -> Refusal:
    """Return a refusal of the class that an HTTP status stands for."""
    kinds = {kind.status: kind for kind in Refusal.__subclasses__()}
    refusal = kinds.get(status, Unavailable if status >= 500 else Refusal)(message)
    refusal.status = status
    if status == 500:
        refusal.code = "internal_error"
    return refusal
