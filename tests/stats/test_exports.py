import doctest
from pathlib import Path

from alphaledger import stats

PAGE = Path(__file__).parents[2] / "docs/reference/statistics.md"


def test_the_examples_in_the_docs_print_what_they_show():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert attempted > 0
    assert failed == 0


def test_every_export_is_in_the_manual():
    page = PAGE.read_text(encoding="utf-8")
    assert [name for name in stats.__all__ if f"`{name}" not in page] == []
