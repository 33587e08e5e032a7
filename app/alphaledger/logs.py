"""Logs as JSON lines on standard error. No line holds a token, a unit id or a webhook's URL."""

import json
import logging
import traceback
from typing import Any

import psycopg

# These loggers' messages are safe to log whole. Another library's may quote a URL or a value.
TRUSTED = ("alphaledger", "uvicorn")


def _chain(error: BaseException | None) -> list[dict[str, Any]]:
    """List each exception's type and frames, outermost first. Messages are left out: they may quote data."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return [
        {
            "type": f"{type(each).__module__}.{type(each).__qualname__}",
            "frames": [
                f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
                for frame, line in traceback.walk_tb(each.__traceback__)
            ],
        }
        | ({"sqlstate": each.sqlstate} if isinstance(each, psycopg.Error) else {})
        for each in seen
    ]


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        trusted = record.name.startswith(TRUSTED)
        line: dict[str, Any] = {
            "time": round(record.created, 3),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip() if trusted else str(record.msg).partition("\n")[0],
        }
        if request_id := getattr(record, "request_id", None):
            line["request_id"] = request_id
        if record.exc_info:
            line["exceptions"] = _chain(record.exc_info[1])
        return json.dumps(line, separators=(",", ":"))


def configuration(level: str) -> dict[str, Any]:
    """Return a `dictConfig`. Other libraries stay at warning, since httpx logs each URL at info."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in TRUSTED},
    }
