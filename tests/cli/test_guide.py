"""The guide's first experiment works as it is written."""

import re
from pathlib import Path

import pytest

from testkit.server import Server
from tests.cli.test_commands import DOCS, run  # noqa: F401

PAGE = (DOCS / "guide/first-experiment.md").read_text()


@pytest.fixture
def server(tmp_path):
    """This test has a server of its own, since it fills the library."""
    with Server(f"sqlite:///{tmp_path}/alphaledger.db") as running:
        yield running


def test_every_command_of_the_first_experiment_succeeds(run):  # noqa: F811
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(text)
    printed = ""
    for line in re.findall(r"^alphaledger (.*)", PAGE, re.MULTILINE):
        code, output, errors = run(line)
        assert code == 0, errors
        printed += output
    assert "getFeatureValue" in printed
    assert "finalized as inconclusive" in printed
