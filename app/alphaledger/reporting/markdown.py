"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

# Markup wherever it stands, or what would start a link. An underscore inside a word is neither.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@{]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.", re.IGNORECASE)
# Markup only at the start of a line.
_OPENING = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?: |$)|--))")


def text(words: str) -> str:
    """The words on one line, so that a renderer shows them as they are."""
    line = " ".join("".join(c if c.isprintable() else " " for c in words).split())
    return _OPENING.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", line))


def sentence(words: str) -> str:
    return text(words[:1].upper() + words[1:] + "." * (not words.rstrip().endswith((".", "!", "?"))))


def bullets(lines: Iterable[str]) -> str:
    """Of lines that are Markdown already."""
    return "\n".join(f"- {line}" for line in lines)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of plain text. Without rows it is empty."""
    lines = [f"| {' | '.join(map(text, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def section(title: str, *blocks: str | None) -> str:
    """It is left out if it has nothing to say."""
    return document(f"## {title}", *blocks).rstrip("\n") if any(blocks) else ""


def document(*blocks: str | None) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"
