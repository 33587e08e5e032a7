"""Field types and base models that the whole API uses, and validation errors in plain words."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from alphaledger.errors import Code, ErrorDetail, Invalid


class Request(BaseModel):
    """The base of what callers send. Unknown fields are refused, so a typo never becomes a default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def _printable(text: str) -> str:
    if any(ord(character) < 32 and character not in "\t\r\n" for character in text):
        raise ValueError("must not hold control characters")
    return text


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year <= 9000:
        raise ValueError("must be between the years 1970 and 9000")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


IDENTIFIER_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9._:-]*$"
Identifier = Annotated[
    str, Field(pattern=IDENTIFIER_PATTERN, max_length=128, description="Letters, digits and . _ : -")
]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(_printable)
]
Prose = Annotated[str, StringConstraints(max_length=10_000), AfterValidator(_printable)]
# Beyond these sizes squares and sums of squares are no longer finite or exact.
LARGEST_VALUE = 1e100
LARGEST_COUNT = 10**15
Number = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE), BeforeValidator(_not_boolean)]
Extent = Annotated[float, Field(ge=0, le=LARGEST_VALUE), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=0, le=LARGEST_COUNT), BeforeValidator(_not_boolean)]
Size = Annotated[int, Field(ge=1, le=LARGEST_COUNT), BeforeValidator(_not_boolean)]
Serial = Annotated[int, Field(ge=1, lt=2**31)]
Time = Annotated[datetime, AfterValidator(_in_utc), Field(description="UTC unless it has an offset")]

Item = TypeVar("Item")
Model = TypeVar("Model", bound=BaseModel)
ERRORS_SHOWN = 5


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass as `cursor` for the next page; null on the last")


class Paging(Request):
    limit: int = Field(100, ge=1, le=1000)
    cursor: Serial | None = Field(None, description="The `next` value of the previous page")


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The whole message, for people. Its wording may change")
    code: Code = Field(description="The cause, for programs. Later releases may add codes")
    field: str | None = Field(None, description="The first error's field, or its column if there is a `row`")
    row: int | None = Field(None, description="The first error's row, counted from 1 without the header")
    errors: list[ErrorDetail] = Field(description="Each thing that is wrong, with its own field and row")


class FieldError(ValueError):
    """A validator raises this to say which of the model's fields is wrong."""

    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(field, message)
        self.field, self.message = field, message

    def __str__(self) -> str:
        return str(ErrorDetail(self.message, self.field))


def checked(model: type[Model], fields: Mapping[str, Any]) -> Model:
    """Validate the fields as `model`, or raise a refusal that explains what is wrong."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise explain(error.errors()) from None


def explain(errors: Sequence[Mapping[str, Any]]) -> Invalid:
    """Return a refusal that names each invalid field, such as `metrics[1].margin`, and what is wrong."""
    errors = [error for error in errors if not _is_other_branch(error)] or errors
    details = [_detail(error) for error in errors[:ERRORS_SHOWN]]
    if len(errors) > ERRORS_SHOWN:
        details.append(ErrorDetail(f"and {len(errors) - ERRORS_SHOWN} more"))
    return Invalid.of(details)


def _is_branch(part: str | int) -> bool:
    """Pydantic names each branch of a union in a location, as in `weights.list[float].0`."""
    return isinstance(part, str) and part.startswith(("list[", "dict[", "function-", "constrained-"))


def _is_other_branch(error: Mapping[str, Any]) -> bool:
    """Tell whether an error is only about the branch of a list-or-mapping union that was not meant."""
    return error["type"] in ("list_type", "dict_type") and any(map(_is_branch, error["loc"][-1:]))


def _detail(error: Mapping[str, Any]) -> ErrorDetail:
    kind, context = error["type"], error.get("ctx", {})
    location = [part for part in error["loc"] if not _is_branch(part)]
    if kind == "json_invalid":
        return ErrorDetail(f"the body is not valid JSON: {context['error']}")
    if isinstance(cause := context.get("error"), FieldError):
        message = cause.message
        location += [cause.field] if cause.field else []
    elif kind == "value_error":
        message = str(cause)
    elif kind == "extra_forbidden":
        message = "unknown field"
    elif kind == "string_too_short" or (kind == "string_pattern_mismatch" and error.get("input") == ""):
        message = "it must not be empty"
    elif context.get("pattern") == IDENTIFIER_PATTERN:
        message = "use letters, digits and . _ : - without spaces, and start with a letter or a digit"
    else:
        message = error["msg"]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return ErrorDetail(message, path.removeprefix(".") or None)
