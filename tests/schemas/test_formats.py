import pytest

from alphaledger.schemas.formats import formatted


@pytest.mark.parametrize(
    ("value", "format", "text"),
    [
        (1234567.8, None, "1,234,568"),
        (9.999, "number", "10.0"),
        (0.000123456, None, "0.000123"),
        (-1e-9, None, "-1.00e-09"),
        (0, None, "0"),
        (-0.0, "USD", "$0.00"),
        (0.04251, "percent", "4.25%"),
        (1, "percent", "100%"),
        (-1234.5, "USD", "-$1,234.50"),
        (0.03124, "EUR", "€0.0312"),
        (1999, "GBP cents", "£19.99"),
        (1234.4, "JPY", "¥1,234"),
        (12.3, "CHF", "12.30 CHF"),
        (12.3, "currency", "12.30"),
        (250, "milliseconds", "250 ms"),
        (0.25, "milliseconds", "0.250 ms"),
        (1500, "milliseconds", "1.50 s"),
        (90, "duration", "1.50 min"),
        (36, "hours", "1.50 d"),
        (0, "days", "0 ms"),
        (2_500_000, "bytes", "2.50 MB"),
        (None, "USD", "n/a"),
        (float("nan"), "percent", "n/a"),
        (float("-inf"), "seconds", "-∞"),
    ],
)
def test_a_value_keeps_three_digits_in_its_format(value, format, text):
    assert formatted(value, format) == text


@pytest.mark.parametrize(
    ("value", "format", "text"),
    [
        (0.004, "percent", "+0.400 pp"),
        (-2, "EUR", "-€2.00"),
        (20, "milliseconds", "+20.0 ms"),
        (0, None, "0"),
    ],
)
def test_a_difference_has_a_sign(value, format, text):
    assert formatted(value, format, difference=True) == text
