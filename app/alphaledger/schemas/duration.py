"""The one way to write a length of time: 30m, 1h30m, 14d, 2w."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

SECONDS = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
LONGEST = timedelta(days=3650)
PART = r"(\d{1,7}(?:\.\d{1,9})?) ?([wdhms])"
SYNTAX = rf"^(0|({PART} ?){{1,5}})$"


def midnight(time: datetime) -> datetime:
    """Return the start of this time's day, in its own zone."""
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def in_seconds(text: str) -> float:
    if not re.fullmatch(SYNTAX, text := text.strip()):
        raise ValueError("must be numbers with units, such as 30s, 30m, 1h30m, 14d or 2w")
    return sum(float(count) * SECONDS[unit] for count, unit in re.findall(PART, text))


def parse_duration(value: Any) -> timedelta:
    """Parse a duration, rounded to whole seconds as it is stored."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else in_seconds(str(value))
    if not 0 <= seconds <= LONGEST.total_seconds():
        raise ValueError(f"must be between 0 and {written(LONGEST)}")
    return timedelta(seconds=round(seconds))


def parse_offset(value: Any) -> timedelta:
    """Read a duration that may have a minus sign."""
    text = written(value) if isinstance(value, timedelta) else str(value).strip()
    return -parse_duration(text[1:]) if text.startswith(("-", "−")) else parse_duration(text)


def written(length: timedelta) -> str:
    """Format a duration so that `parse_offset` can read it. Weeks are written as days."""
    seconds, parts = round(length.total_seconds()), []
    if seconds < 0:
        return f"-{written(-length)}"
    for unit in "dhms":
        count, seconds = divmod(seconds, SECONDS[unit])
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0"


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(written, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": SYNTAX, "examples": ["14d"]}),
]
Offset = Annotated[
    timedelta,
    BeforeValidator(parse_offset),
    PlainSerializer(written, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": f"^-?{SYNTAX[1:]}", "examples": ["7d", "-5m"]}),
]
