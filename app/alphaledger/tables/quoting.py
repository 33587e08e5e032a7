"""The rules for quotes in CSV, which PyArrow doesn't enforce.

It reads `"23"4` as 234, and lets a quote that is never closed swallow every row below it.
"""

import polars as pl

_OPEN = '"(?:[^"]|"")*'


def whole_rows(block: bytes, separator: str) -> tuple[bytes, bytes]:
    """The rows up to the first whose quotes are wrong or still open, and the rest."""
    if b'"' not in block:
        return block, b""
    end = _text(block).str.extract_all(rf"\A(?:{_row(separator)})*").explode().str.len_bytes()[0]
    return block[:end], block[end:]


def ends_inside_quotes(row: bytes, separator: str) -> bool:
    return bool(_text(row).str.contains(rf"\A(?:{_cell(separator)}[{separator}])* *{_OPEN}\z")[0])


def has_padded_quote(block: bytes) -> bool:
    # A search for one byte is many times quicker than a search for two.
    return b'"' in block and b" " in block and b' "' in block


def unpadded(block: bytes, separator: str, line_feeds: bool) -> bytes:
    """Without the spaces before an opening quote, which would make the quote part of the cell.

    Where lines end with `line_feeds`, a carriage return before a separator is padding too: `paste` leaves it.
    """
    stray = line_feeds and b"\r" in block and f"\r{separator}".encode() in block
    if not stray and not has_padded_quote(block):
        return block
    cells = rf' *({_OPEN}")|([^{separator}\r\n]+)' + (rf"|\r([{separator}])" if stray else "")
    return bytes(_text(block).str.replace_all(cells, "${1}${2}${3}").cast(pl.Binary)[0])


def filled_rows(block: bytes, separator: str, lines: int) -> int:
    """How many rows are not blank, among the block's first `lines` that are not empty lines."""
    rows = _text(block).str.extract_all(_row(separator)).explode()
    rows = rows.filter(~rows.is_in(["\r", "\n"])).head(lines)
    return int(rows.str.contains(rf'[^\s"{separator}]').sum())


def _cell(separator: str) -> str:
    return rf' *(?:{_OPEN}"|[^ "{separator}\r\n][^{separator}\r\n]*)?'


def _row(separator: str) -> str:
    return rf"(?:{_cell(separator)}[{separator}])*{_cell(separator)}(?:[\r\n]|\z)"


def _text(block: bytes) -> pl.Series:
    """Polars' regular expressions take linear time, and let other threads run meanwhile."""
    return pl.Series([block.decode()])
