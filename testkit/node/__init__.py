"""A pytest plugin that installs the outside JavaScript libraries listed in this folder."""

import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

FOLDER = Path(__file__).parent


@pytest.fixture(scope="session")
def node_modules(tmp_path_factory):
    """The folder of the installed packages. A script finds them with NODE_PATH set to it."""
    if not shutil.which("npm"):
        pytest.skip("Node.js is not installed, so the tests of JavaScript libraries are left out")
    modules = FOLDER / "node_modules"
    installed, wanted = modules / ".package-lock.json", FOLDER / "package-lock.json"
    with FileLock(tmp_path_factory.getbasetemp().parent / "npm.lock"):
        if not installed.exists() or installed.stat().st_mtime < wanted.stat().st_mtime:
            subprocess.run(
                ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=FOLDER, check=True
            )
    return modules
