"""Parse numbers and times as people write them, and refuse what could be read in two ways."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

import polars as pl
import pyarrow as pa

from alphaledger.tables.columns import quoted

TIME = pl.Datetime("us", "UTC")
_ARROW_TIME = pa.timestamp("us", "UTC")
END_OF_DAY = timedelta(seconds=86399)
NOT_AVAILABLE = "NA"
"""R writes this for an empty cell. Among numbers and times it is empty; as text it may mean Namibia."""


class BadCell(Exception):
    """A cell that can't be read, at `index` in its block. The caller turns that into a row number."""

    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = index, problem


def refuse(cells: pl.Series, wrong: pl.Series, problem: str) -> None:
    """Raise `BadCell` for the first cell at which `wrong` is true, if there is one."""
    if wrong.any():
        index = wrong.arg_true()[0]
        raise BadCell(index, f"{quoted(cells[index])} {problem}")


def without_na(cells: pl.Series) -> pl.Series:
    """Return the text cells with null in place of `NOT_AVAILABLE`."""
    absent = cells == NOT_AVAILABLE
    return cells.set(absent.fill_null(False), None) if absent.any() else cells


def _readings(cells: pl.Series) -> dict[str, pl.Series]:
    """Parse the cells once with each decimal mark. A cell that is no number with that mark is null."""
    cells = cells.str.replace("−", "-", literal=True)
    readings = {}
    for mark, other in (".,", ",."):
        group = f"[{other} '’\xa0\u202f]"
        grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
        decimals = rf"([{mark}]\d*)?"
        fits = cells.str.contains(rf"^[+-]?(({grouped}){decimals}|\d*{decimals}([eE][+-]?\d+)?)$")
        plain = cells.str.replace_all(group, "").str.replace(",", ".", literal=True)
        readings[mark] = plain.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)
    return readings


def numbers(cells: pl.Series, marks: set[str], *, point: bool) -> pl.Series:
    """Parse text as numbers, with either decimal mark and any grouping of thousands.

    `marks` holds the decimal marks that the column has shown so far, and is updated from `cells`.
    With `point`, the file's format implies that a column without commas has decimal points.
    """
    cells = without_na(cells)
    if point and "," not in marks:
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() == cells.null_count():
            return values
    readings = _readings(cells)
    dot, comma = readings["."], readings[","]
    refuse(cells, cells.is_not_null() & dot.is_null() & comma.is_null(), "is not a number")
    proofs = {".": dot.is_not_null() & comma.is_null(), ",": comma.is_not_null() & dot.is_null()}
    for mark in sorted((m for m in proofs if proofs[m].any()), key=lambda m: proofs[m].arg_true()[0]):
        if marks - {mark}:
            refuse(cells, proofs[mark], "has another decimal mark than the cells above it; use one mark")
        marks.add(mark)
    if marks:
        return readings[min(marks)]
    refuse(
        cells,
        dot != comma,
        "is ambiguous: its mark could separate decimals or thousands; save the file comma-separated, "
        "with decimal points and no thousands separator",
    )
    return dot


_CLOCK = re.compile(
    r"(?:T|,? +(?:at )?)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([AP]M)?\s*(?:UTC|GMT)?\s*(Z|[+-][\d:]+)?$",
    re.IGNORECASE,
)
_ZONE_NAME = re.compile(r"(?<=[\dMm]) *[(\[]?(?![AP]M)[A-Z][A-Za-z_/]+[)\]]?$")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%a %d %b %Y")


def _days(text: str) -> dict[str, date]:
    """Return the dates that `text` can mean, keyed by whether "day" or "month" comes first."""
    words = " ".join(re.split(r"[\s,./-]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
    if match := _DAY_AND_MONTH.fullmatch(text):
        year = "%Y" if len(match[4]) == 4 else "%y"
        forms = [("day", f"%d %m {year}")] + ([] if match[2] == "." else [("month", f"%m %d {year}")])
    else:
        forms = [(order, form) for form in _DATES for order in ("day", "month")]
    days = {}
    for order, form in forms:
        with suppress(ValueError):
            days[order] = datetime.strptime(words, form).replace(tzinfo=UTC).date()
    return days


def _moments(text: str) -> dict[str, datetime]:
    """Return the times that `text` can mean, keyed as in `_days`. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text) if re.match(r"\d{4}-|\d{8}(T|$)", text) else None
    except ValueError:
        moment = None
    try:
        if moment:
            moments = {"day": moment, "month": moment}
        else:
            clock, shift = time(), timedelta()
            if match := _CLOCK.search(text):
                hour, rest, half, zone = match.groups("")
                clock = time.fromisoformat(f"{int(hour):02}{rest}{zone.upper()}")
                if half:
                    shift = timedelta(hours=clock.hour % 12 + 12 * (half.upper() == "PM") - clock.hour)
                text = text[: match.start()]
            moments = {order: datetime.combine(day, clock) + shift for order, day in _days(text).items()}
        return {order: m.replace(tzinfo=m.tzinfo or UTC).astimezone(UTC) for order, m in moments.items()}
    except (ValueError, OverflowError):
        return {}


def _in_form(cells: pl.Series, form: str) -> pl.Series | None:
    values = cells.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False)
    return values if values.null_count() == cells.null_count() else None


def times(cells: pl.Series, orders: set[str]) -> pl.Series:
    """Parse text as UTC times. `orders` records whether the column has put "day" or "month" first."""
    # Arrow reads ISO 8601 with an offset several times faster than Polars.
    with suppress(pa.ArrowInvalid):
        cells.head(10).to_arrow().cast(_ARROW_TIME)
        return pl.Series(cells.name, cells.to_arrow().cast(_ARROW_TIME))
    if cells.str.contains(r"^\d{4}-").all():
        for form in ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d"):
            # A few cells rule most forms out, at a fraction of the cost.
            if _in_form(cells.head(10), form) is not None and (values := _in_form(cells, form)) is not None:
                return values
    readings = {}
    for text in cells.drop_nulls().unique(maintain_order=True):
        readings[text] = moments = _moments(text)
        if not moments and (zone := _ZONE_NAME.search(text)) and _moments(text[: zone.start()]):
            problem = (
                "has a zone's name, which can mean several offsets; write the offset, like 09:30:00+01:00"
            )
            refuse(cells, cells == text, problem)
        if not moments:
            refuse(cells, cells == text, "is not a time; write it like 2024-01-31 or 2024-01-31T09:30:00Z")
        if len(moments) == 1:
            orders.update(moments)
            if len(orders) > 1:
                refuse(cells, cells == text, "has its day and month in another order than the cells above it")
    if not orders:
        unclear = [text for text, moments in readings.items() if moments["day"] != moments["month"]]
        problem = "is ambiguous: the day or the month could come first; write dates like 2024-01-31"
        refuse(cells, cells.is_in(pl.Series(unclear, dtype=pl.String).implode()), problem)
    order = min(orders, default="day")
    return pl.Series(cells.name, [None if text is None else readings[text][order] for text in cells], TIME)
