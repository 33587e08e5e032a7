"""Installed away from the checkout, it serves and migrates."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from testkit.api import ok
from testkit.server import Server

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed, so installing from a git URL is left out")
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for step in ["init", "-q"], ["add", "."], ["commit", "-m", "Source"]:
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [wheel, git_url])
def test_a_first_start_needs_no_set_up(package, tmp_path):
    source, environment, home = (tmp_path / name for name in ("source", "environment", "home"))
    for folder in "app", "migrations":
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    # It borrows this environment's libraries, but not the hook that maps alphaledger to the checkout.
    venv.create(environment)
    (next(environment.glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    pip = environment / "bin/python", "-m", "pip", "install"
    run(
        *pip,
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        package(source),
        cwd=tmp_path,
    )
    shutil.rmtree(source)
    installed = next(environment.glob("lib/*/site-packages/alphaledger"))
    for file in (ROOT / "app/alphaledger").rglob("*.*"):
        assert file.suffix == ".pyc" or (installed / file.relative_to(ROOT / "app/alphaledger")).exists()

    home.mkdir()
    with Server("", command=[environment / "bin/alphaledger"], cwd=home, admin_token="") as server:
        (token,) = re.findall(r"Admin token.*: (\S+)", server.log)
        server.stop()
        server.launch().wait()
        assert (
            ok(server.http.get("/ledgers/default", headers={"Authorization": f"Bearer {token}"}))["wealth"]
            == 0.05
        )
        assert server.log.count("Admin token") == 1
        assert "<html" in server.http.get("/").text
    assert (home / "alphaledger.db").exists()
