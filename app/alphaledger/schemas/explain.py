"""Pydantic's validation errors as refusals that name each field at fault."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from alphaledger.errors import ErrorDetail, Invalid
from alphaledger.schemas.base import IDENTIFIER_PATTERN

SHOWN = 5
Model = TypeVar("Model", bound=BaseModel)


class FieldError(ValueError):
    """Raised by a model's validator to say which of the model's fields is at fault."""

    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(field, message)
        self.field, self.message = field, message

    def __str__(self) -> str:
        return str(ErrorDetail(self.message, self.field))


def checked(model: type[Model], fields: Mapping[str, Any]) -> Model:
    """Return the model of these fields, or raise a refusal that explains them."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise explain(error.errors()) from None


def explain(errors: Sequence[Mapping[str, Any]]) -> Invalid:
    """Return a refusal that names each field at fault, such as `metrics[1].margin`, and what is wrong."""
    errors = [error for error in errors if not _is_other_branch(error)] or errors
    details = [_detail(error) for error in errors[:SHOWN]]
    if len(errors) > SHOWN:
        details.append(ErrorDetail(f"and {len(errors) - SHOWN} more"))
    return Invalid.of(details)


def _is_branch(part: str | int) -> bool:
    """Pydantic names each branch of a union in a location, as in `weights.list[float].0`."""
    return isinstance(part, str) and part.startswith(("list[", "dict[", "function-", "constrained-"))


def _is_other_branch(error: Mapping[str, Any]) -> bool:
    """Tell whether it only says that a list is no mapping, or the reverse, where either is allowed."""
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
