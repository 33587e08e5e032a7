import compileall
import gc
import os
import shutil
import sys
from contextlib import closing

# As the command does, before NumPy loads: its spinning threads make small products slow on a busy machine.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from fastapi.testclient import TestClient

import alphaledger
from alphaledger.db.database import Database
from alphaledger.db.migrate import migrate
from alphaledger.jobs import processes
from alphaledger.server.app import create_app
from alphaledger.server.startup import start
from alphaledger.server.verification import verify
from alphaledger.settings import Settings
from testkit.api import Api
from testkit.postgres import Postgres, binaries
from testkit.server import TOKEN, Server

# Where storage is the subject, the default run uses both databases. Elsewhere Postgres counts as slow.
STORAGE_FOLDERS = {"db", "server"}
# A test is slow if it has one of these as a parameter or a fixture.
LARGE_ENGINES = {"spark", "spark_url", "clickhouse"}

Server.forks = True
# Pytest's workers can then share the test modules that it has rewritten, which is half of their start.
sys.dont_write_bytecode = False
# Starting a worker process takes a second, so the tests in this process go on using the same ones.
processes.IDLE_SECONDS = 600


def pytest_collection_finish():
    # Tests start many processes, and in an editable install each of them might compile the package anew.
    compileall.compile_dir(alphaledger.__path__[0], quiet=2)
    # As in the server, the garbage collector need not scan the imported modules again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _needs_a_large_engine(item) or _only_repeats_on_postgres(item):
            item.add_marker("slow")


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _needs_a_large_engine(item):
    texts = [value for value in _parameters(item).values() if isinstance(value, str)]
    return not LARGE_ENGINES.isdisjoint([*texts, *item.fixturenames])


def _only_repeats_on_postgres(item):
    storage_matters = item.path.parent.name in STORAGE_FOLDERS or item.get_closest_marker("storage")
    return _parameters(item).get("database_url") == "postgres" and not storage_matters


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == "not slow":
        terminalreporter.write_line(
            "Tests marked slow were left out: Spark, ClickHouse, Firefox, installs, long simulations and"
            " faults, and the repeat on Postgres where storage is not the subject. Add -m '' to run them."
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _unskipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unskipped((yield))


def _unskipped(report):
    if report.skipped and os.environ.get("ALPHALEDGER_TEST_EVERYTHING"):
        report.outcome, report.longrepr = "failed", f"nothing may be left out here: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    if not binaries():
        pytest.skip("Postgres is not installed, so its tests are left out")
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgres"])
def empty_database_url(request, tmp_path):
    """A database of each kind, without tables."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/alphaledger.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """A database of each kind, with empty tables. The migrations run once, and each test gets a copy."""
    if request.param == "sqlite":
        file = shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path)
        return f"sqlite:///{file}"
    return request.getfixturevalue("postgres").new_database(request.getfixturevalue("postgres_template"))


def _migrated(url):
    with closing(Database(url)) as database, database.write() as connection:
        migrate(connection)
    return url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    file = tmp_path_factory.mktemp("template") / "alphaledger.db"
    _migrated(f"sqlite:///{file}")
    return file


@pytest.fixture(scope="session")
def postgres_template(postgres):
    return _migrated(postgres.new_database()).rpartition("/")[2]


@pytest.fixture
def settings():
    """Override or parametrize it to change the settings of `api`."""
    return {}


@pytest.fixture(scope="session")
def shared_routes():
    """Routes hold no state, and FastAPI takes longer to prepare them than most tests take to run."""
    return create_app().router.routes


class CompiledStatements(dict):
    """A cache that engines can share. SQLAlchemy's keys begin with a dialect object, which each has anew."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


@pytest.fixture(scope="session")
def shared_statements():
    """Compiling its SQL again would take a tenth of each test's time."""
    return CompiledStatements()


@pytest.fixture
def unverified_api(database_url, settings, shared_routes, shared_statements):
    """The application in this process, on each database, with the admin's token."""
    app = create_app(Settings(database_url=database_url, admin_token=TOKEN, **settings))
    app.router.routes = shared_routes
    app.state.service.database.engine.update_execution_options(compiled_cache=shared_statements)
    start(app.state.service)
    with TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        api = Api(http)
        api.service = app.state.service
        yield api


@pytest.fixture
def api(unverified_api):
    """Whatever a test does, what it leaves in the database has to replay."""
    yield unverified_api
    assert verify(unverified_api.service).differences == []


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One real server on SQLite, shared by all tests: use ids of your own."""
    with Server(f"sqlite:///{tmp_path_factory.mktemp('server')}/alphaledger.db") as running:
        yield running
