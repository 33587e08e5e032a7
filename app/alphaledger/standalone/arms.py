"""Which column holds the variants, which of them is the control, and how traffic was split."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.standalone import vocabulary
from alphaledger.standalone.choices import Ask, Choices, Question
from alphaledger.standalone.survey import MAX_CATEGORIES, ColumnProfile, Survey
from alphaledger.standalone.vocabulary import words
from alphaledger.tables.cells import TRUTHS
from alphaledger.tables.columns import listed, loose, nearest, quoted
from alphaledger.tables.files.gathering import distinct_parts

# A column's name or its values may each make it likely; both make it sure.
PERHAPS, LIKELY, SURE = 1, 2, 4


def variant_column(survey: Survey, choices: Choices, ask: Ask) -> str | None:
    """Return the column that holds the variants, or None if each table is one variant."""
    if choices.variant:
        return survey.column(choices.variant, "--variant")
    named = [*choices.metrics, *choices.secondaries, *choices.segments, *choices.covariates, *choices.where]
    taken = {loose(name) for name in [*named, choices.unit or "", choices.cluster or "", choices.users or ""]}
    few = [
        column
        for column in survey.columns.values()
        if column.values and column.kind != "time" and loose(column.name) not in taken
        # An export of one arm must be refused as that, not compared by some other column.
        if column.varies or _variant_score(column) > LIKELY
    ]
    tables = distinct_parts([table.name for table in survey.tables]) if len(survey.tables) > 1 else []
    if choices.control:
        few = [column for column in few if nearest(choices.control, sorted(column.values or ()))] or few
    scores = {column.name: _variant_score(column) for column in few}
    best = max(scores.values(), default=0)
    told = _looks_like_arms(tables) or nearest(choices.control or "", tables)
    if tables and best < (LIKELY if told else PERHAPS):
        return None
    if best:
        least = best if best == SURE else min(best, LIKELY)
        candidates = [name for name, score in scores.items() if score >= least]
    else:
        candidates = [column.name for column in few if not _is_measurement(column)]
    texts = [name for name in candidates if survey.columns[name].kind == "text"]
    has_label = any(not vocabulary.DESCRIPTIVE.any_of(name) for name in texts)
    if len(candidates) == 1 and (best or choices.control or has_label):
        return candidates[0]
    if not few:
        raise Invalid(
            f"no column has between 2 and {MAX_CATEGORIES} values, as the variants would; the table has"
            f" {listed(list(survey.columns))}. Give a column of variants, or a sheet or a file for each"
        )
    return ask(Question("Which column holds the variants?", candidates or list(scores), "--variant COLUMN"))


def _is_measurement(column: ColumnProfile) -> bool:
    other = vocabulary.EARLIER.any_of(column.name) or vocabulary.MOMENT.any_of(column.name)
    return column.kind == "number" and (other or vocabulary.is_outcome(column.name))


def _variant_score(column: ColumnProfile) -> int:
    """Score how likely the column is to hold the variants."""
    name = " ".join(word for word in words(column.name) if word not in vocabulary.LABEL)
    of_a_test = vocabulary.GROUP.all_of(name) or (
        vocabulary.GROUP.any_of(name) and vocabulary.EXPERIMENT.any_of(name)
    )
    by_name = PERHAPS if vocabulary.PERHAPS_VARIANT.all_of(name) else 0
    if vocabulary.VARIANT.any_of(name) or of_a_test:
        by_name = LIKELY
    return by_name + _looks_like_arms(column.values or ())


def _looks_like_arms(values: Collection[str]) -> int:
    if any(vocabulary.CONTROL.any_of(value) or "treatment" in words(value) for value in values):
        return LIKELY
    return PERHAPS if {"a", "b"} <= {value.casefold() for value in values} else 0


def refuse_several_experiments(survey: Survey, passed: Collection[str | None]) -> None:
    for name, column in survey.columns.items():
        bare = " ".join(word for word in words(name) if word not in vocabulary.LABEL)
        if vocabulary.EXPERIMENT.all_of(bare) and column.values and column.varies and name not in passed:
            raise Invalid(
                f"column {quoted(name)} has {listed(sorted(column.values))}, so the file seems to hold"
                " several experiments; pick one with --where COLUMN=VALUE, or pool them with --segment COLUMN"
            )


def usual_spellings(labels: pl.Series) -> list[str]:
    """Return each variant's most frequent spelling."""
    if (count := labels.n_unique()) > MAX_CATEGORIES:
        raise Invalid(
            f"column {quoted(labels.name)} has {count:,} values, too many for variants; see --variant"
        )
    counts = Counter(dict(labels.alias("label").value_counts().sort("label").rows()))
    if len(counts) < 2:
        raise Invalid(f"every row is in {quoted(labels[0])}, so there is nothing to compare it with")
    usual_by_key = {loose(label): label for label, _ in reversed(counts.most_common())}
    return sorted(usual_by_key.values() if len(usual_by_key) > 1 else counts)


def control(variants: Sequence[str], column: str | None, given: str | None, ask: Ask) -> tuple[str, str]:
    """Return the control, and the reason if it is a guess. `column` is None if each table is a variant."""
    if given:
        if name := nearest(given.strip(), variants):
            return name, ""
        raise Invalid(f"--control: {quoted(given)} is not a variant; the file has {listed(variants)}")
    parts = dict(zip(variants, (part.casefold() for part in distinct_parts(variants)), strict=True))
    truths = {name: TRUTHS.get(part, part) for name, part in parts.items()}
    clues = [[name for name in variants if vocabulary.CONTROL.any_of(parts[name])]]
    if set(truths.values()) == {"0", "1"}:
        # In a column such as is_control, it is the other way round.
        mark = "1" if vocabulary.CONTROL.any_of(column or "") else "0"
        clues.append([name for name in variants if truths[name] == mark])
    clues.append([name for name in variants if vocabulary.PERHAPS_CONTROL.any_of(parts[name])])
    clues.append(
        [name for name in variants if any(word in vocabulary.ABSENCE for word in words(parts[name])[:1])]
    )
    clues.append([name for name in variants if not vocabulary.TREATMENT.any_of(parts[name])])
    if set(parts.values()) >= {"a", "b"} or set(parts.values()) == {"c", "t"}:
        clues.append([min(variants, key=lambda name: parts[name])])
    likely = clues[0] if clues[0] else next((clue for clue in clues if len(clue) == 1), [])
    if len(likely) == 1:
        return likely[0], "from its name"
    numbered = all(re.fullmatch(r"\D*\d+", part) for part in parts.values())
    prefixes = {re.sub(r"\d", "", part) for part in parts.values()}
    # Numbered files are more often parts of one export than variants.
    if column and not likely and numbered and len(prefixes) == 1:
        return min(variants, key=lambda name: int(re.sub(r"\D", "", parts[name]))), "as the lowest number"
    which = "Which variant" if column else "There is no column of variants. If each table is one, which"
    return ask(Question(f"{which} is the control?", variants, "--control NAME")), ""


def number_per_variant(text: str, variants: Sequence[str], option: str) -> list[float]:
    """Parse "90,10", which has the control first, or "old=90,new=10"."""
    pairs = [part.rpartition("=") for part in re.split("," if "=" in text else "[,/:]", text)]
    names = [nearest(name.strip(), variants) for name, _, _ in pairs] if "=" in text else list(variants)
    try:
        shares = dict(zip(names, (float(share.strip(" %")) for _, _, share in pairs), strict=True))
        if len(pairs) == len(variants):
            return [shares[name] for name in variants]
    except (ValueError, KeyError):
        pass
    raise Invalid(
        f"{option} takes a number for each of {listed(variants)}: in this order, or like NAME=90,NAME=10"
    )
