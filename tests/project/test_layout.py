"""The tests and the benchmarks share code through `testkit` alone."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("tests", {"benchmarks"}), ("benchmarks", {"tests"}), ("testkit", {"tests", "benchmarks"})],
)
def test_tests_and_benchmarks_do_not_import_each_other(folder, forbidden):
    imports = {file: set(imported_packages(file)) for file in (ROOT / folder).rglob("*.py")}
    assert any("testkit" in packages for packages in imports.values())
    assert [file for file, packages in imports.items() if packages & forbidden] == []
