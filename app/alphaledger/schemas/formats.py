"""How values, changes and lifts are shown to people. A format never changes a number in the API.

The dashboard's `format.js` has the same rules for its charts, and a test holds the two equal.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Field

SECONDS = {"milliseconds": 0.001, "seconds": 1, "duration": 1, "minutes": 60, "hours": 3600, "days": 86400}
WORDS = ("number", "percent", "currency", *SECONDS, "bytes")
SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
UNKNOWN = "n/a"
Ends = tuple[float | None, float | None]
_CURRENCY = re.compile(r"(?P<code>[A-Z]{3})(?P<cents> cents)?")
_TIME_UNITS = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "d": 86400}
_SIZE_UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_CHOICES = f'{", ".join(WORDS)}, or a currency\'s code such as "EUR" or "EUR cents"'


def _known(format: str) -> str:
    if format not in WORDS and not _CURRENCY.fullmatch(format):
        raise ValueError(f"must be {_CHOICES}")
    return format


Format = Annotated[str, AfterValidator(_known), Field(description=f"How values are shown: {_CHOICES}")]


def currency_code(format: str | None) -> str | None:
    """Return the currency that a format names, such as EUR for "EUR cents"."""
    currency = _CURRENCY.fullmatch(format or "")
    return currency["code"] if currency else None


def formatted(value: float | None, format: str | None, *, difference: bool = False) -> str:
    """Format a value with at least three significant digits, such as $12.30, 4.25% or 1.50 min.

    A `difference` between two values has a sign, and one between percentages is in points.
    """
    if value is None or math.isnan(value):
        return UNKNOWN
    sign = "-" if value < 0 else "+" if difference and value else ""
    size = abs(value)
    if math.isinf(size):
        return f"{sign}∞"
    if format == "percent":
        return f"{sign}{_digits(100 * size)}{' pp' if difference else '%'}"
    if format in SECONDS:
        return sign + _in_unit(size * SECONDS[format], _TIME_UNITS)
    if format == "bytes":
        return sign + _in_unit(size, _SIZE_UNITS)
    if currency := _CURRENCY.fullmatch(format or ""):
        code = currency["code"]
        amount = _digits(size / 100 if currency["cents"] else size, 0 if code == "JPY" else 2)
        return f"{sign}{SYMBOLS[code]}{amount}" if code in SYMBOLS else f"{sign}{amount} {code}"
    return sign + _digits(size, 2 if format == "currency" else 0)


def lift(share: float) -> str:
    """Show a change relative to the control, such as +0.50%, -2.0% or +16.2%."""
    size = abs(100 * share)
    digits = _digits(size, significant=2) if size < 9.95 else _digits(max(size, 10))
    return f"{'-' if share < 0 else '+' if share else ''}{digits}%"


def chance(share: float) -> str:
    """Format a probability, which is never shown as 0% or 100%."""
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{100 * share:.0f}%"


def span(interval: Ends | None, shown: Callable[[float], str] = lift, both: str = "{} to {}") -> str:
    """Show an interval, such as "+0.50% to +3.5%" or "at least +0.50%". Without any end it is empty."""
    low, high = (None if end is None else shown(end) for end in interval or (None, None))
    if low and high:
        return both.format(low, high)
    return f"at least {low}" if low else f"at most {high}" if high else ""


def ranged(value: float, interval: Ends | None, shown: Callable[[float], str] = lift) -> str:
    """Show an estimate with its interval, such as "+2.0% (+0.50% to +3.5%)"."""
    ends = span(interval, shown)
    return f"{shown(value)} ({ends})" if ends else shown(value)


def _digits(size: float, least_decimals: int = 0, significant: int = 3) -> str:
    if size and not 1e-6 <= size < 1e15:
        return f"{size:.{significant - 1}e}"
    # Round first, so that 9.999 gets as many decimals as 10.
    decimals = significant - 1 - Decimal(f"{size:.{significant - 1}e}").adjusted() if size else 0
    return f"{size:,.{max(decimals, least_decimals)}f}"


def _in_unit(size: float, units: dict[str, float]) -> str:
    """Format a size in the largest unit that it reaches."""
    unit = max(
        (name for name in units if units[name] <= size), key=units.__getitem__, default=next(iter(units))
    )
    return f"{_digits(size / units[unit])} {unit}"


def traffic_saving(share: float | None, days: float | None) -> str | None:
    """Say what covariates save, or None if it is 1% of the traffic or less."""
    if share is None or share <= 0.01:
        return None
    whole = round(days or 0)
    in_days = f", or about {whole:,} day{'s' * (whole > 1)}" if whole else ""
    return f"earlier data saves {share:.0%} of the traffic{in_days}"
