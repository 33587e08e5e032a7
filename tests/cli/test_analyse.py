"""`alphaledger analyse`, which needs no service."""

import json
import os
import pty
import shlex
import subprocess
import sys
import uuid
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
import yaml
from scipy import stats

from alphaledger import Client
from alphaledger.cli import main
from alphaledger.schemas.experiment import Experiment
from alphaledger.standalone import choices
from alphaledger.tables.formats import text

N = 4000
RANDOM = np.random.default_rng(5)
TREATED = np.arange(N) % 2
USERS = pl.DataFrame(
    {
        "user_id": np.arange(N) + 1000,
        "country": RANDOM.choice(["DE", "FR", "US"], N),
        "group": np.where(TREATED, "treatment", "control"),
        "converted": (RANDOM.random(N) < 0.2 + 0.08 * TREATED).astype(int),
        "revenue": RANDOM.gamma(2, 10, N).round(2) * (np.arange(N) % 7 > 0),
    }
)
ARMS = {name: USERS.filter(group=name).drop("group") for name in ("control", "treatment")}


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Analyses a frame, text, or the files that the options name. Returns the code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(rows, options=""):
        if rows is not None:
            Path("rows.csv").write_text(rows if isinstance(rows, str) else rows.write_csv(), "utf-8")
        with pytest.raises(SystemExit) as stop:
            main(["analyse", *["rows.csv"] * (rows is not None), *shlex.split(options)])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def view(run):
    def view(rows, options=""):
        code, out, err = run(rows, f"{options} --json")
        assert code == 0, err
        return Experiment.model_validate_json(out)

    return view


@pytest.fixture
def refusal(run):
    def refusal(rows, options=""):
        code, out, err = run(rows, options)
        assert (code, out, err.count("\n")) == (2, "", 1)
        return err

    return refusal


def figures(view):
    return [(r.metric, r.variant, r.units, r.verdict, f"{r.mean:.7g} {r.p_value:.5g}") for r in view.results]


def labelled(column, *names):
    return USERS.drop("group").insert_column(1, pl.Series(column, np.array(names)[np.arange(N) % len(names)]))


def test_a_bare_file_gets_a_readout_that_says_what_was_chosen(run):
    code, out, err = run(USERS)
    assert (code, err) == (0, "")
    for said in (
        "**Result: win.**",
        "No ledger stands behind it",
        'Variant: "group"',
        'Control: "control", assumed from its name',
        'Unit: "user_id"',
        'Higher is assumed to be better for "converted", "revenue"',
    ):
        assert said in out


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("z", "found"), [(1.9, False), (2.0, True)])
def test_one_metric_is_judged_as_a_t_test_judges_it(view, sign, z, found):
    noise = stats.zscore(np.random.default_rng(1).normal(size=(2, 2000)), axis=1, ddof=1)
    control, treatment = 10 + noise[0], 10 + noise[1] + sign * z * np.sqrt(2 / 2000)
    rows = pl.DataFrame({"arm": ["a"] * 2000 + ["b"] * 2000, "score": np.r_[control, treatment]})
    (result,) = view(rows).results
    test = stats.ttest_ind(treatment, control, equal_var=False)
    assert (test.pvalue < 0.05) == found
    assert result.verdict == ("undecided" if not found else "better" if sign > 0 else "worse")
    assert result.interval == pytest.approx(tuple(test.confidence_interval()), abs=2e-4)


@pytest.mark.slow
def test_with_no_effect_several_metrics_together_keep_the_level(view):
    random, wins = np.random.default_rng(2), 0
    for _ in range(80):
        values = {name: random.normal(size=600) for name in ("revenue", "clicks", "visits", "orders")}
        wins += view(pl.DataFrame({"arm": ["a", "b"] * 300, **values})).significant
    assert wins <= stats.binom.ppf(0.99, 80, 0.025)


def test_the_design_can_be_registered_and_gives_the_same_results(view, server):
    own = view(USERS, "--design design.yml --segment country --metric converted --secondary revenue")
    design = Path("design.yml")
    design.write_text(design.read_text().replace("id: rows", f"id: {uuid.uuid4().hex}\nledger: null"))
    with Client(server.url, server.token) as client:
        id = client.register(design).id
        client.ingest(id, "rows.csv")
        served = client.finalize(id)
    assert (served.decision, served.segments, figures(served)) == ("win", ["country"], figures(own))


@pytest.mark.parametrize(
    ("column", "names", "control"),
    [
        ("version", ("gate_100", "gate_30"), "gate_30"),
        ("segment", ("Mens E-Mail", "No E-Mail", "Womens E-Mail"), "No E-Mail"),
        ("Test Group", ("B", "A"), "A"),
        ("treated", ("TRUE", "FALSE"), "FALSE"),
        ("is_control", ("0", "1"), "1"),
        ("page", ("blue", "ctrl"), "ctrl"),
        ("variant_id", ("new_page", "old_page"), "old_page"),
        ("arm", ("blue", "test"), "blue"),
    ],
)
def test_the_variant_and_the_control_follow_from_usual_names(view, column, names, control):
    found = view(labelled(column, *names))
    assert (found.columns.variant, found.variants[0]) == (column, control)
    assert [metric.name for metric in found.metrics] == ["converted", "revenue"]


@pytest.mark.parametrize(
    ("rows", "named", "answer"),
    [
        (labelled("arm", "red", "blue"), '"blue", "red"; say with --control', "--control Red"),
        (labelled("arm", "control_1", "control_2", "new"), "--control", "--control control_2"),
        (
            labelled("colour", "red", "blue"),
            '"colour", "country"; say with --variant',
            "--variant colour --control red",
        ),
        (USERS.with_columns(variant="group"), '"group", "variant"; say with --variant', "--variant group"),
        (USERS.with_columns(account_id=pl.col("user_id") // 4), "--unit", "--unit user_id"),
        (USERS.rename({"revenue": "time_on_page"}), "--higher COLUMN or --lower", "--lower time_on_page"),
        (USERS.rename({"converted": "crash_free"}), "--higher COLUMN or --lower", "--higher crash_free"),
        (USERS.rename({"revenue": "Ladezeit"}), "--higher COLUMN or --lower", "--lower Ladezeit"),
        (USERS.with_columns(**{f"m{n}": "revenue" for n in range(9)}), "--metric", "--metric m3 --higher m3"),
        (
            USERS.with_columns(revenue=pl.when(converted=1).then("revenue")),
            "--missing zero or",
            "--missing zero",
        ),
        (USERS.with_columns(experiment_id=pl.col("user_id") // 3000), "--where", "--where experiment_id=1"),
        (
            pl.concat([USERS, USERS[:9]]),
            "add --skip-repeats; if each is an event of its own, add --keep-repeats",
            "--skip-repeats",
        ),
        (
            pl.concat([USERS, USERS.with_columns(revenue=1.0)]).rename({"revenue": "renewals"}),
            "--aggregate",
            "--aggregate renewals=max",
        ),
        (
            pl.concat([USERS, USERS]).with_row_index("order_id"),
            "has the same value",
            "--aggregate revenue=first",
        ),
    ],
)
def test_what_is_ambiguous_names_its_candidates_and_the_option_that_settles_it(
    refusal, view, rows, named, answer
):
    assert named in refusal(rows)
    assert view(rows, answer).results


def test_a_terminal_is_asked(tmp_path):
    labelled("arm", "red", "blue").write_csv(path := tmp_path / "rows.csv")
    ours, theirs = pty.openpty()
    os.write(ours, b"green\n2\n")
    command = [sys.executable, "-m", "alphaledger", "analyse", path, "--json"]
    out = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=120).stdout
    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert json.loads(out)["variants"] == ["red", "blue"]
    assert "Which variant is the control?" in shown
    assert "Type a number from 1 to 2" in shown


def test_facts_from_before_the_test_are_no_metrics(run, view):
    rows = USERS.select(mens=pl.col("user_id") // 2 % 2, age="revenue").hstack(USERS)
    rows = rows.with_columns(pre_revenue="revenue", created_at="user_id", site=1, session_id="user_id")
    assert [metric.name for metric in view(rows).metrics] == ["converted", "revenue"]
    assert all(f'"{name}"' in run(rows)[1] for name in ("mens", "age", "pre_revenue", "created_at", "site"))


def test_more_crashes_are_a_loss(view):
    rows = USERS.rename({"converted": "crashed"})
    assert (view(rows).decision, view(rows, "--higher crashed").decision) == ("loss", "win")


def test_ratios_and_covariates(view):
    rows = USERS.with_columns(
        orders=pl.col("converted") + 1, before=pl.col("revenue") + RANDOM.normal(0, 5, N)
    )
    treated = rows.filter(group="treatment")
    (ratio,) = view(rows, "--metric revenue/orders").results
    assert ratio.mean == pytest.approx(treated["revenue"].sum() / treated["orders"].sum())
    plain, adjusted = (
        view(rows, f"--metric revenue {more}").results[0] for more in ("", "--covariate before")
    )
    assert adjusted.standard_error < 0.5 * plain.standard_error


def test_an_unequal_split_is_invalid_until_it_is_stated(run, view):
    rows = USERS.filter((pl.col("group") == "control") | (pl.col("user_id") % 8 == 1))
    assert view(rows).decision == "invalid"
    assert "like --weights" in run(rows)[1]
    for weights in "80,20", "4:1", "treatment=20%,control=80%":
        assert view(rows, f"--weights {weights}").decision == "win"


def test_files_as_people_have_them_give_the_clean_result(view, monkeypatch):
    clean = figures(view(USERS))
    german = "Export, June\n\n" + USERS.write_csv(separator=";", decimal_comma=True)
    cases = USERS.with_columns(
        group=pl.when(pl.col("user_id") % 5 == 0).then(pl.col("group").str.to_uppercase()).otherwise("group")
    )
    halves = pl.concat([USERS.with_columns(revenue=pl.col("revenue") * share) for share in (0.25, 0.75)])
    for rows in german, cases, halves, USERS.to_pandas().to_csv():
        assert figures(view(rows)) == clean

    with xlsxwriter.Workbook("rows.xlsx") as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Ran in June"])
        book.add_worksheet("Blank")
        for name, rows in ARMS.items():
            rows.write_excel(book, name, position="B3")
    with zipfile.ZipFile("rows.zip", "w") as archive:
        for name, rows in ARMS.items():
            rows.write_csv(f"june_{name}.csv")
            archive.write(f"june_{name}.csv")
        archive.writestr("README.txt", "Ran in June.\nAsk Ana, or Bo.\n")
    nested = USERS.with_columns(tags=["a"], converted=pl.col("converted") == 1)
    nested.write_parquet("rows.parquet")
    nested.write_ndjson("rows.ndjson")
    for files in (
        "rows.xlsx",
        "rows.zip",
        "june_treatment.csv june_control.csv",
        "rows.parquet",
        "rows.ndjson",
    ):
        assert figures(view(None, files)) == clean, files

    monkeypatch.setattr(text, "BLOCK", 8_000)
    assert figures(view(USERS.sort("group", "converted"))) == clean


def test_an_empty_cell_among_a_units_rows_is_mentioned(run):
    rows = pl.concat([USERS, USERS[:3].with_columns(revenue=None)], how="vertical_relaxed")
    assert "Passed over 3 empty cells" in run(rows)[1]


def test_an_arms_sheet_that_lacks_a_column_is_not_dropped(refusal):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        for name, rows in {**ARMS, "other": ARMS["control"][:1900].drop("revenue")}.items():
            rows.write_excel(book, name)
    assert 'sheet "other" of "rows.xlsx" lacks a column' in refusal(None, "rows.xlsx")


def test_units_in_both_arms_count_in_their_first_or_are_left_out(view):
    first = USERS.with_columns(seen=pl.lit("2026-03-01 10:00"))
    moved = first[:60].with_columns(group=pl.lit("treatment"), seen=pl.lit("2026-03-02 10:00"), revenue=0.0)
    moved = pl.concat(
        [moved, first[60:120].with_columns(group=pl.lit("control"), seen=moved["seen"], revenue=0.0)]
    )
    timed = view(pl.concat([moved, first]))
    assert figures(timed) == figures(view(USERS))
    assert [(f.check, f.blocks, f.detail[:8]) for f in timed.health] == [
        ("multiple_exposure", False, "60 units")
    ]
    untimed = view(pl.concat([moved, first]).drop("seen"))
    assert (untimed.units, untimed.decision) == (N - 60, "invalid")


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (USERS.write_csv() + "9,DE,control,1,n/a\n", "", 'row 4001, column "revenue": "n/a" is not a number'),
        (USERS.write_csv() + "9,DE,,1,2\n", "", 'row 4001, column "group": the cell is empty'),
        (USERS, "--metric profit", '--metric: there is no column "profit"'),
        (USERS, "--control old", '"old" is not a variant'),
        (USERS, "--variant user_id", "too many for variants"),
        (USERS, "--variant group --metric group=treatment", "only one of"),
        (USERS, "--metric country", 'holds text. Name the value that counts, like --metric "COLUMN=VALUE"'),
        (USERS, "--metric country=UK", '"country" is never "UK"'),
        (USERS, "--visitors 1000,5000", '"control" has 2,000 buyers in the file'),
        (USERS, "--visitors 5,000,5,000", "--visitors takes a number for each"),
        (USERS, "--visitors 5000,5000 --segment country", "--segment can't go with --visitors"),
        (USERS, "--users revenue", "does not hold counts"),
        (USERS, "--cluster country --no-cluster", "not both"),
        (USERS, "--exclude converted=0", "is the variant or an outcome"),
        (USERS, "--exclude group=control", "is the variant or an outcome"),
        (USERS, "--exclude country=UK", '--exclude: "country" is never "UK"'),
        (USERS, "--exclude country", "--exclude takes COLUMN=VALUE"),
        ("arm,users,paid\ncontrol,900,50\n\x1b[32mnew,900,70\n", "--users users", "variant: must not hold"),
        (USERS, "--weights 1,2,3", "--weights takes a number for each"),
        (USERS, "--lower country", "is not among the metrics"),
        (USERS, "--aggregate revenue=median", "--aggregate takes one of"),
        (USERS, "--where country=UK", 'is never "UK"'),
        (USERS, "--html rows.csv", "not one that is read"),
        (USERS, "--html absent/page.html", "No such file"),
        (USERS.drop("group"), "", "Which column holds the variants?"),
        (USERS, "rows.csv", "hold the same rows"),
        (USERS.filter(group="control"), "", 'every row is in "control"'),
        ("variant,users,conversions\na,1000,50\nb,1100,70\n", "", "table of totals"),
        ("variant,views,clicks\na,1000,50\nb,1100,70\n", "", "table of totals"),
        ("arm,Unique Visitors,orders\n" + "a,1000,50\nb,1100,70\n" * 20, "", "counts units"),
        ("user,variant,paid\n", "", "no rows"),
        ("\n\n", "", "no header"),
    ],
)
def test_bad_input_names_its_cause(refusal, rows, options, cause):
    assert cause in refusal(rows, options)


def pupils(seed, schools=30, size=40):
    """Return an A/A test in which whole schools were randomized, and schools differ."""
    random = np.random.default_rng(seed)
    school = np.repeat(np.arange(schools), size)
    score = 60 + random.normal(0, 5, schools)[school] + random.normal(0, 10, len(school))
    arm = np.where(school % 2, "treatment", "control")
    return pl.DataFrame({"pupil_id": np.arange(len(school)), "school": school, "arm": arm, "score": score})


PUPILS = pupils(0)


@pytest.mark.parametrize(
    ("rows", "options", "column"),
    [
        (PUPILS, "", "school"),
        (PUPILS, "--metric score --unit pupil_id", "school"),
        (PUPILS.drop("pupil_id").rename({"school": "school_id"}), "", "school_id"),
        (PUPILS.select("pupil_id", "arm", "score", Schule=pl.col("school") * 3), "", "Schule"),
        (PUPILS.with_columns(school=pl.format("St {}", "school")), "", "school"),
        (PUPILS.with_columns(school=pl.col("school").shift(1, fill_value=0)), "", "school"),
        (PUPILS.with_columns(day=pl.date(2026, 3, pl.col("school") + 1)).drop("school"), "", "day"),
    ],
    ids=["numbers", "named metric", "no pupil ids", "unknown name", "text", "some moved", "switchback"],
)
def test_a_column_that_nests_in_the_arms_is_asked_about(refusal, view, rows, options, column):
    question = refusal(rows, options)
    assert f'share a value of "{column}" are in the same arm' in question
    assert "--cluster COLUMN, or --no-cluster" in question
    clustered = view(rows, f"{options} --cluster {column}")
    assert (clustered.columns.cluster, [metric.name for metric in clustered.metrics]) == (column, ["score"])


def test_columns_that_cross_the_arms_or_repeat_the_variant_are_no_clusters(view):
    rows = USERS.with_columns(store_id=pl.col("user_id") // 50, page=pl.format("{}.html", "group"))
    assert figures(view(rows, "--variant group")) == figures(view(USERS))


@pytest.mark.parametrize("metric", ["score", "passed"])
def test_equal_clusters_have_the_error_of_a_t_test_on_their_means(view, metric):
    rows = PUPILS.with_columns(passed=(pl.col("score") > 60).cast(int))
    means = rows.group_by("arm", "school").mean()
    test = stats.ttest_ind(*(means.filter(arm=arm)[metric] for arm in ("treatment", "control")))
    clustered, single = (
        view(rows, f"--metric {metric} {option}").results[0]
        for option in ("--cluster school", "--no-cluster")
    )
    assert clustered.estimate / clustered.standard_error == pytest.approx(test.statistic, rel=0.05)
    assert single.standard_error < 0.5 * clustered.standard_error


def test_a_a_tests_of_schools_keep_the_level(view):
    decided = sum(view(pupils(seed), "--cluster school").decision != "inconclusive" for seed in range(20))
    assert decided <= stats.binom.ppf(0.99, 20, 0.05)


def test_a_terminal_s_answers_give_the_result_of_the_options(view, monkeypatch):
    for rows, answer, options in (
        (PUPILS, "school", "--cluster school"),
        (ORDERS, "2000,2000", "--visitors 2000,2000"),
        (DAYS, "clicks", "--users clicks"),
    ):
        monkeypatch.setattr(choices, "refuse_to_guess", lambda question, answer=answer: answer)
        assert figures(view(rows)) == figures(view(rows, options))


def test_a_numeric_variant_is_not_passed_over_for_a_column_of_text(refusal):
    rows = USERS.select("user_id", "converted", size="country", promotion=pl.col("user_id") % 3 + 1)
    assert '"size", "promotion"; say with --variant' in refusal(rows)


@pytest.mark.parametrize("in_control", [0, None])
def test_a_column_that_only_one_arm_can_have_is_no_metric(refusal, view, in_control):
    opened = pl.when(group="treatment").then("converted").otherwise(in_control)
    rows = USERS.select(
        "user_id", renewed=pl.col("user_id") // 2 % 2, group="group", opened=opened, clicks=opened
    )
    question = refusal(rows)
    assert f'"opened" is always {"0" if in_control == 0 else "empty"} in "control"' in question
    assert 'It could be "renewed"; say with --metric' in question
    assert view(rows, "--metric renewed").decision == "inconclusive"
    assert "No other column looks like an outcome" in refusal(rows.drop("renewed"))


def test_an_outcome_that_a_treatment_wipes_out_is_asked_about_and_can_be_named(refusal, view):
    rows = USERS.with_columns(converted=pl.col("converted") * (1 - TREATED))
    assert '"converted" is always 0 in "treatment"' in refusal(rows)
    assert view(rows, "--metric converted").decision == "loss"


def test_a_rare_event_may_miss_an_arm_by_chance(view):
    rows = USERS.with_columns(crashed=pl.col("user_id").is_in([1001, 1003]))
    assert view(rows).decision == "win"


@pytest.mark.parametrize("earlier", [{}, {"age": "revenue"}])
def test_an_outcome_before_the_variant_is_not_dropped(refusal, earlier):
    rows = USERS.select(
        "user_id", **earlier, renewed=1 - pl.col("converted"), group="group", clicks="converted"
    )
    assert 'It could be "renewed", "clicks"; say with --metric' in refusal(rows)


def daily_totals(seed=3, rates=(0.2, 0.18), noise=0.0):
    random, days = np.random.default_rng(seed), 28
    clicks = random.poisson(800, 2 * days)
    return pl.DataFrame(
        {
            "date": [f"Oct {day + 1}" for day in range(days)] * 2,
            "arm": np.repeat(["control", "experiment"], days),
            "views": clicks * 12,
            "clicks": clicks,
            "enrolments": random.binomial(clicks, np.repeat(rates, days) + random.normal(0, noise, 2 * days)),
        }
    )


DAYS = daily_totals()


def test_daily_totals_are_analysed_as_their_users_rows_would_be(refusal, view):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        for (name,), rows in DAYS.partition_by("arm", as_dict=True, include_key=False).items():
            total = rows.sum().with_columns(date=pl.lit("Total"))
            pl.concat([rows, total]).write_excel(book, name)
    for options in "rows.xlsx", "rows.xlsx --metric enrolments":
        assert 'It could be "views", "clicks"' in refusal(None, options)
    assert "table of totals. Which column counts the users" in refusal(DAYS)

    sums = DAYS.group_by("arm").agg(pl.col("clicks", "enrolments").sum()).rows()
    users = pl.concat(pl.DataFrame({"arm": arm, "enrolments": np.arange(n) < k}) for arm, n, k in sums)
    expected = figures(view(users))
    assert expected[0][3] == "worse"
    assert (
        figures(view(None, "rows.xlsx --users clicks")) == figures(view(DAYS, "--users clicks")) == expected
    )

    running = DAYS.with_columns(pl.col("views", "clicks", "enrolments").cum_sum().over("arm"))
    assert "as running totals do" in refusal(running, "--users clicks")
    assert figures(view(running, "--users clicks --aggregate clicks=max")) == expected


def test_one_row_of_totals_for_each_arm_is_judged_as_a_test_of_two_proportions(view):
    rows = "variant,visitors,orders,rate,revenue\na,10000,500,5.0%,900\nb,10100,600,5.9%,950\n"
    (result,) = view(rows, "--users visitors").results
    test = stats.chi2_contingency([[500, 9500], [600, 9500]], correction=False)
    assert (result.metric, result.verdict) == ("orders", "better")
    assert (result.estimate / result.standard_error) ** 2 == pytest.approx(test.statistic, rel=0.01)


def test_days_without_a_count_are_skipped_with_their_users(refusal, view):
    early = pl.col("date").str.len_chars() == 5
    rows = DAYS.with_columns(enrolments=pl.when(early).then("enrolments"))
    assert "--missing zero or --missing skip" in refusal(rows, "--users clicks")
    skipped, left_out = (
        view(rows, "--users clicks --missing skip"),
        view(DAYS.filter(early), "--users clicks"),
    )
    assert skipped.results[0].estimate == pytest.approx(left_out.results[0].estimate)


def test_totals_of_an_amount_are_compared_only_as_rows(refusal, view):
    rows = DAYS.rename({"enrolments": "revenue"})
    assert "--no-unit compares the rows themselves" in refusal(rows, "--users clicks --metric revenue")
    assert view(rows, "--no-unit --metric revenue/clicks").units == DAYS.height


def test_totals_that_vary_more_than_their_users_would_keep_the_level(view):
    tests = (daily_totals(seed, (0.2, 0.2), noise=0.04) for seed in range(20))
    decided = sum(view(rows, "--users clicks").decision in ("win", "loss") for rows in tests)
    assert decided <= stats.binom.ppf(0.99, 20, 0.05)


EVERYONE = USERS.select(
    "user_id", "group", bought="converted", revenue=(pl.col("revenue") + 5) * pl.col("converted")
)
ORDERS = EVERYONE.filter(bought=1).drop("bought")


@pytest.mark.parametrize(
    "rows",
    [
        ORDERS,
        ORDERS.drop("user_id"),
        pl.concat([ORDERS.with_columns(pl.col("revenue") * share) for share in (0.25, 0.75)]).with_row_index(
            "order_id"
        ),
    ],
    ids=["buyers", "no ids", "orders"],
)
def test_buyers_with_each_arms_visitors_give_the_result_of_all_rows(refusal, view, rows):
    question = refusal(rows)
    assert "only buyers" in question
    assert "--visitors NAME=10000,NAME=10100, or --visitors all" in question
    assert figures(view(rows, "--visitors treatment=2000,control=2000")) == figures(view(EVERYONE))


@pytest.mark.parametrize(
    "rows",
    [
        ORDERS.rename({"revenue": "basket_value"}),
        ORDERS.select("user_id", "group", converted=1, items=pl.col("user_id") % 5 + 1),
        ORDERS.with_columns(first_purchase=pl.col("revenue") > 20).with_row_index("order_id"),
        ORDERS.drop("revenue").with_row_index("order_id"),
    ],
    ids=["basket", "all converted", "a flag of orders", "only ids"],
)
def test_other_lists_of_orders_are_recognized(refusal, view, rows):
    assert "only buyers" in refusal(rows)
    assert figures(view(rows, "--visitors 2000,2000"))[0][:3] == figures(view(EVERYONE))[0][:3]


def test_visitors_are_checked_against_the_split_and_can_be_declined(view):
    assert view(ORDERS, "--visitors 2000,2600").decision == "invalid"
    assert view(ORDERS, "--visitors all").units == ORDERS.height


def test_na_is_an_empty_number_but_a_segment_of_its_own(view):
    rows = USERS.with_columns(
        pl.when(pl.col("user_id") % 5 > 0).then(pl.col("converted", "revenue")),
        country=pl.col("country").replace("US", "NA"),
    )
    options = "--missing skip --where country=NA"
    assert figures(view(rows.write_csv(null_value="NA"), options)) == figures(view(rows, options))


def test_an_events_name_or_a_filled_cell_is_a_conversion(refusal, view):
    def numbers(rows, options=""):
        return [row[1:] for row in figures(view(rows, options))]

    expected, users = numbers(USERS, "--metric converted"), USERS.select("user_id", "group")
    clicks = users.filter(USERS["converted"] == 1).with_columns(event=pl.lit("click"))
    events = pl.concat([users.with_columns(event=pl.lit("view")), clicks, clicks[:50]])
    assert 'It could be "event=click", "event=view"; say with --metric' in refusal(events)
    assert numbers(events, "--metric event=Click") == expected
    assert "no column seems to say whose" in refusal(events.drop("user_id"), "--metric event=click")

    filled = pl.when(USERS["converted"] == 1)
    timed = users.with_columns(click_time=filled.then(pl.lit("2026-03-01 10:00")))
    assert numbers(timed) == numbers(timed.write_csv(null_value="NA")) == expected
    assert numbers(users.with_columns(order_id=filled.then("user_id")), "--metric order_id=*") == expected


def test_every_form_of_the_answer_counts_the_way_from_rows_to_units(run, view):
    people = USERS.with_columns(is_bot=0, revenue=pl.when(pl.col("user_id") >= 1040).then("revenue"))
    bots = people.filter(group="control")[:700].with_columns(pl.col("user_id") + N, is_bot=1)
    marked_later = people[100:130].with_columns(is_bot=1, revenue=0.0)
    in_both = people[200:210].with_columns(group=pl.col("group").reverse())
    rows = pl.concat([people, bots, bots[:5], marked_later, in_both])
    assert view(rows, "--metric converted").decision == "invalid"

    options = "--metric revenue --missing skip --exclude is_bot=true"
    steps = [(step.count, step.subtracted) for step in view(rows, options).population.steps]
    assert steps == [
        (4745, False),
        (45, True),
        (700, True),
        (10, True),
        (3990, False),
        (40, True),
        (3950, False),
    ]
    printed = run(rows, options)[1]
    run(rows, f"{options} --html page.html")
    for shown in printed, Page(Path("page.html").read_text("utf-8")).text:
        assert all(line in shown for line in ("received: 4,745", "Excluded: −700", "Units analysed: 3,950"))


def test_exclusions_add_up_and_go_into_the_design(view):
    rows = USERS.with_columns(staff=pl.col("user_id") < 1100)
    found = view(rows, "--exclude country=DE --exclude country=FR --exclude staff=true --design design.yml")
    kept = USERS.filter(pl.col("user_id") >= 1100, country="US")
    assert (figures(found), found.population.excluded) == (figures(view(kept)), N - kept.height)
    design = yaml.safe_load(Path("design.yml").read_text())
    assert design["exclude"] == {"any_of": [{"country": ["DE", "FR"]}, {"staff": ["true"]}]}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_draws_each_result_and_keeps_names_as_text(run):
    name, metric = "<img src=x><h2>[a](http://b.example)", "<script>clicks</script>"
    rows = labelled("arm", "control", name).rename({"converted": metric, "country": "</style><i>"})
    assert run(rows, "--html page.html --segment '</style><i>'")[0] == 0
    page = Page(Path("page.html").read_text("utf-8"))
    assert not {"img", "script", "a", "link", "i"} & {tag for tag, _ in page.tags}
    assert all(said in page.text for said in (name, metric, "No ledger stands behind it", "Result: win"))
    lines = [attributes for tag, attributes in page.tags if tag == "line"]
    assert len(lines) == 2 * (2 + 2 * 3)
    zero, better, _, undecided = ([float(line[end][:-1]) for end in ("x1", "x2")] for line in lines[:4])
    assert undecided[0] < zero[0] < min(better[0], undecided[1])
