"""Field types and base models that the whole contract uses."""

from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from alphaledger.errors import Code, ErrorDetail


class Request(BaseModel):
    """What a caller sends: a misspelt field must not silently become a default."""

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


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass as `cursor` for the next page; null on the last")


class Paging(Request):
    limit: int = Field(100, ge=1, le=1000)
    cursor: Serial | None = Field(None, description="`next` of the page before")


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
