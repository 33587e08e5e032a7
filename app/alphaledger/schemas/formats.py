"""How a metric's values are shown to people. A format never changes a number in the API."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator, Field

SECONDS = {"milliseconds": 0.001, "seconds": 1, "duration": 1, "minutes": 60, "hours": 3600, "days": 86400}
WORDS = ("number", "percent", "currency", *SECONDS, "bytes")
SYMBOLS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
UNKNOWN = "n/a"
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
    """A value with at least three significant digits, such as $12.30, 4.25% or 1.50 min.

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


def _digits(size: float, least_decimals: int = 0) -> str:
    if size and not 1e-6 <= size < 1e15:
        return f"{size:.2e}"
    # Rounded first, so that 9.999 gets the decimals of 10.
    decimals = 2 - math.floor(math.log10(float(f"{size:.2e}"))) if size else 0
    return f"{size:,.{max(decimals, least_decimals)}f}"


def _in_unit(size: float, units: dict[str, float]) -> str:
    """In the largest unit of which there is at least one."""
    unit = max(
        (name for name in units if units[name] <= size), key=units.__getitem__, default=next(iter(units))
    )
    return f"{_digits(size / units[unit])} {unit}"
