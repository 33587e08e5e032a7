"""Values and tables as text for a terminal. Control characters in users' text are escaped."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.cells import cell_len


def printable(text: str) -> str:
    """Return `text` on one line, with escape sequences and other invisible controls spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def for_a_spreadsheet(value: object) -> object:
    """Put an apostrophe before what a spreadsheet would run as a formula, even after a semicolon."""
    return (
        re.sub(r'(^|;)(?=[ "]*[-=+@＝＋－＠])', r"\1'", printable(value)) if isinstance(value, str) else value
    )


def shown(value: object) -> str:
    """Format a value for people to read. None is a dash."""
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
    return printable(str(value))


def written(value: Any) -> str:
    """Format a field's value on one line, much as it would be written in YAML."""
    match value:
        case dict():
            parts = (f"{key}: {written(part)}" for key, part in value.items() if part not in (None, {}))
            return f"{{{', '.join(parts)}}}"
        case list():
            return f"[{', '.join(map(written, value))}]"
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.15g}"
    return "(none)" if value is None else str(value) or '""'


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """Align rows in columns. No cell is cut or wrapped, so every row is one line for `grep`."""
    lines = [[shown(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )
