"""What the dashboard formats itself reads as it does in the service's own sentences."""

import random

from alphaledger.schemas.formats import WORDS, chance, formatted, lift, span

FORMATS = [None, *WORDS, "USD", "EUR cents", "JPY", "CHF"]
# Ties, and the places at which the digits or the unit change.
EDGES = [0, 1, 0.125, 2.675, 1234.5, 999.5, 9.999, 60, 0.0995, 0.09996, 0.00125, 0.995, 1e-6, 1e15, 86400]
SCRIPT = """async ([values, formats]) => {
  const { chance, formatted, lift, span } = await import(new URL("format.js", MAIN));
  return values.map((value) => [
    lift(value),
    chance(Math.abs(value)),
    ...[[value, null], [null, value], [value, 2 * value]].map((ends) => span(ends)),
    ...formats.flatMap((format) => [{}, { difference: true }].map((how) => formatted(value, format, how))),
  ]);
}""".replace("MAIN", 'document.querySelector("script[type=module]").src')


def test_the_dashboard_and_the_service_format_every_number_alike(tab):
    draw = random.Random(0)
    sizes = EDGES + [10 ** draw.uniform(-9, 18) for _ in range(200)]
    sizes += [round(10 ** draw.uniform(-2, 3), draw.randrange(5)) for _ in range(200)]
    values = [sign * size for size in sizes for sign in (1, -1)]
    for value, shown in zip(values, tab.page.evaluate(SCRIPT, [values, FORMATS]), strict=True):
        assert [text.replace("−", "-") for text in shown] == [
            lift(value),
            chance(abs(value)),
            *map(span, [(value, None), (None, value), (value, 2 * value)]),
            *(formatted(value, format, difference=each) for format in FORMATS for each in (False, True)),
        ], value
