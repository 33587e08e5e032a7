"""Readouts, as a Markdown renderer shows them."""

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from alphaledger.reporting.markdown import bullets, table, text
from alphaledger.reporting.readout import readout
from alphaledger.schemas.experiment import Experiment
from testkit.api import GUARDRAIL, ok, rows, summaries

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = "<img src=x> **a** _b_ `c` [d](e) | ~~f~~ &amp; \\"
RATE = {"name": "value", "type": "proportion"}


def shown(markdown):
    """The text of each paragraph, heading and cell, and the kinds of markup inside them."""
    inlines = [token.children for token in RENDERER.parse(markdown) if token.type == "inline"]
    kinds = {child.type for children in inlines for child in children}
    return ["".join(child.content for child in children) for children in inlines], kinds


def read(api, path):
    response = api.http.get(f"{path}/readout")
    assert (response.status_code, response.headers["content-type"]) == (200, "text/markdown; charset=utf-8")
    return shown(response.text)[0]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("a1 \n\t.)-+=#>*_`~|\\[]()<>&;!:/", min_size=1, max_size=12).filter(str.strip))
@example("1. a")
@example("---")
@example("a\n===")
def test_any_text_is_shown_as_it_was_written(words):
    for markdown in text(words), bullets([text(words)]), f"# {text(words)}", table(["h"], [[words]]):
        blocks, kinds = shown(markdown)
        assert (blocks[-1], kinds) == (" ".join(words.split()), {"text"})


def test_addresses_and_mentions_are_broken_up_and_plain_names_left_alone():
    assert text("https://a.b www.a.b @all :tada: $x$") == r"https\://a.b www\.a.b \@all \:tada: \$x\$"
    assert text("one_page: -2.5% (p95)") == "one_page: -2.5% (p95)"


def test_users_text_stays_text_in_both_readouts(api):
    variants, name = ["control", f"v {MARKUP}"], f"m {MARKUP}"
    labels = dict.fromkeys(("description", "hypothesis", "owner", "team"), MARKUP)
    data = summaries((9000, 1000), (9000, 1500), metric=name, variants=variants)
    api.analyse(data, variants=variants, metrics=[RATE | {"name": name}], **labels)
    api.finalize(note=MARKUP)
    said = {f"Hypothesis: {MARKUP}", f"Note: {MARKUP}", f"Shipped: {variants[1]}"}
    assert said <= set(read(api, "/experiments/test"))
    for path in "/experiments/test", "/ledgers/default":
        blocks, kinds = shown(api.http.get(f"{path}/readout").text)
        assert kinds <= {"text", "strong_open", "strong_close"}
        assert {MARKUP, name, variants[1]} <= set(blocks)


def test_a_readout_has_the_gates_reasons_and_sizes_in_each_metrics_format(api):
    guardrail = GUARDRAIL | {"format": "milliseconds", "margin": {"absolute": 20}}
    data = summaries((9000, 900), (9000, 1170)) + summaries(
        (9000, 800, 900), (9000, 801, 900), metric="errors"
    )
    data += summaries((9000, 12, 100), (9000, 10, 100), metric="revenue")
    api.analyse(data, metrics=[RATE, guardrail, {"name": "revenue", "format": "EUR"}])
    view, blocks = api.finalize(), read(api, "/experiments/test")
    assert blocks[blocks.index("Decision") + 1].startswith("Finalized: win.")
    for reason in view["gates"]["treatment"]["reasons"]:
        assert f"{reason.lower()}." in map(str.lower, blocks)
    assert {"10.0%", "13.0%", "800 ms", "€12.00", "worse", view["alpha_reason"]} <= set(blocks)
    whole = "\n".join(blocks)
    assert "+3.00 pp (" in whole
    assert f"{view['results'][0]['expected']['relative']:+.1%}, or +" in whole
    assert f"confidence of {100 * (1 - 2 * view['alpha']):.4g}% for primaries, 95% for guardrails" in whole


def test_a_readout_says_where_the_effect_differs(api):
    rng, country = np.random.default_rng(0), np.tile(["DE", "FR"], 4000)
    frame = rows(value=[rng.normal(5, 1, 4000), rng.normal(5 + (country[:4000] == "DE"), 1)])
    api.analyse(frame.with_columns(country=pl.Series(country)), segments=["country"])
    blocks = read(api, "/experiments/test")
    assert {'The effect of treatment on "value" differs by country.', "country: DE", "country: FR"} <= set(
        blocks
    )


@pytest.mark.parametrize(
    ("data", "fields", "end", "words"),
    [
        (None, {"draft": True}, None, ["A draft"]),
        (None, {}, None, ["Still running", "no data yet"]),
        (summaries((10_000, 1, 1), (7000, 2, 1)), {}, None, ["Blocks a pass. Sample ratio mismatch"]),
        (summaries((900, 0, 1), (900, 1, 1)), {}, {}, ["unknown, as there is no lift in percent"]),
        (
            summaries((900, 5, 1), (900, 6, 1)),
            {},
            {"invalid": "A bug"},
            ["invalid: A bug", "unknown, as the"],
        ),
        (summaries((900, 5, 1), (900, 4, 1)), {"ledger": None}, {}, ["Finalized: loss", '"value" is worse']),
        (None, {"feed": "external", "variants": ..., "metrics": ...}, {"p_value": 0.5}, ["= 0.5 against"]),
    ],
)
def test_every_kind_of_experiment_has_a_readout(api, data, fields, end, words):
    api.register(**fields)
    if data:
        api.send(data)
    if end is not None:
        api.finalize(**end)
    whole = "\n".join(read(api, "/experiments/test") + read(api, "/ledgers/default"))
    assert all(each in whole for each in words), whole
    assert "None" not in whole


def test_a_files_readout_claims_no_dates_and_no_looks(api):
    api.analyse(summaries((900, 5, 1), (900, 6, 1)), ledger=None)
    markdown = readout(Experiment.model_validate(api.finalize()), of_a_file=True)
    assert "Result: win" in markdown
    assert not any(words in markdown for words in ("Dates", "however often", "rehearsal"))


def test_the_programmes_readout_shows_the_reports_figures(api):
    assert "No experiment was finalized in this period." in read(api, "/ledgers/default")
    for id, won in ("a", 1300), ("b", 1250), ("c", 1400), ("d", 600), ("e", 1000):
        api.analyse(summaries((9000, 1000), (9000, won)), id, metrics=[RATE], team="ads", max_units=36_000)
        api.finalize(id)
    (gain,), whole = (
        ok(api.http.get("/ledgers/default/report"))["gains"],
        "\n".join(read(api, "/ledgers/default")),
    )
    for words in (
        "5 tests ran, and 3 won. 1 lost, 1 ended inconclusive",
        "at most 2 of the 3 wins are false",
        "90,000 units, 50% of what was planned",
        f"{gain['observed']['relative']:+.0%}\n{gain['expected']['relative']:+.0%} (",
        "1 experiment proved a treatment worse",
    ):
        assert words in whole


def test_the_stated_confidence_holds_for_a_guardrail_that_was_there_before_a_late_one(api):
    data = summaries((9000, 0, 1), (9000, 0, 1)) + summaries((9000, 0, 1), (9000, 0, 1), metric="errors")
    api.analyse(data, metrics=[{"name": "value"}, GUARDRAIL])
    view = Experiment.model_validate(api.get())
    first = view.results[-1]
    view.results.append(first.model_copy(update={"alpha": first.alpha / 2}))
    assert ", 95% for guardrails" in readout(view)
