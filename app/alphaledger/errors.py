"""Refusals: requests that are not carried out. The message names the cause and what to do."""


class Refusal(Exception):
    """Base of every refusal; `status` is its HTTP status."""

    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    """The request is well formed but contradicts what is stored."""

    status = 409


class Moved(Refusal):
    """The experiment has changed since the caller read it."""

    status = 412


class TooLarge(Refusal):
    status = 413


class Unsupported(Refusal):
    """The body's format or encoding is not one that is read."""

    status = 415


class Invalid(Refusal):
    """The input itself is wrong."""

    status = 422


class TooFrequent(Refusal):
    """The same request will succeed after so many `seconds`."""

    status = 429

    def __init__(self, message: str, seconds: int = 1) -> None:
        super().__init__(message)
        self.seconds = seconds


class Unavailable(Refusal):
    """The same request may succeed shortly."""

    status = 503
