"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

# Markup wherever it stands, or what would start a link. An underscore inside a word is neither.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@{]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)
# Markup only at the start of a line.
_OPENING = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?: |$)|--))")


def text(words: str) -> str:
    """Escape the words and put them on one line, so that a renderer shows them as they are."""
    line = " ".join("".join(c if c.isprintable() else " " for c in words).split())
    return _OPENING.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", line))


def sentence(words: str) -> str:
    stop = "" if words.rstrip().endswith((".", "!", "?")) else "."
    return text(words[:1].upper() + words[1:] + stop)


def bullets(lines: Iterable[str]) -> str:
    """Make a list of lines that are Markdown already."""
    return "\n".join(f"- {line}" for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Make a table of plain text, or an empty string if there are no rows."""
    lines = [f"| {' | '.join(map(text, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def section(title: str, *blocks: str | None) -> str:
    """Put blocks under a heading, or return an empty string if they are all empty."""
    return document(f"## {title}", *blocks).rstrip("\n") if any(blocks) else ""


def document(*blocks: str | None) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
