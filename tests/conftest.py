"""Fixtures over real services: one home directory per session and one database per test."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.database_factory import DatabaseFactory

from goldhub.store.local.binaries import get_bin_directory
from goldhub.store.local.hubs import drop_hub, list_hubs
from goldhub.store.local.server import LocalServer

pytest_plugins = ["support.hub_fixtures", "support.http_server"]

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
CLEARED_VARIABLE_PREFIXES = ("GOLDHUB_", "PREFECT_", "OPENLINEAGE_", "DASK_", "PG")


def pytest_configure(config):
    gc.set_threshold(100_000, 20, 20)  # otherwise a worker spends much of its time collecting imported objects
    # A shell's background job ignores SIGINT, and the commands that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in list(os.environ):
        if name.startswith(CLEARED_VARIABLE_PREFIXES) and not name.startswith("GOLDHUB_TEST_"):
            del os.environ[name]
    if not os.environ.get("GOLDHUB_TEST_HOME"):  # xdist workers inherit the one made here
        home = Path(tempfile.mkdtemp(prefix="goldhub-tests-")).resolve()
        os.environ["GOLDHUB_TEST_HOME"] = str(home)
        config.add_cleanup(lambda: shutil.rmtree(home))
        config.add_cleanup(LocalServer(home).stop)
    os.environ["GOLDHUB_HOME"] = os.environ["GOLDHUB_TEST_HOME"]
    os.environ["PREFECT_HOME"] = str(LocalServer().home / "prefect")


def pytest_xdist_auto_num_workers():
    return (os.cpu_count() or 1) + 1  # many tests mostly wait for a server


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name not in ("flows", "manual"))  # slow tests first


@pytest.fixture(scope="session")
def databases():
    """A factory of databases on the session's server, or on the server at GOLDHUB_TEST_DATABASE_URL."""
    if not (url := os.environ.get("GOLDHUB_TEST_DATABASE_URL")):
        with LocalServer().open_admin_connection() as admin:  # durability tests use a separate server
            admin.execute("alter system set fsync = off")
            admin.execute("select pg_reload_conf()")
    factory = DatabaseFactory(url)
    yield factory
    factory.drop_template()


@pytest.fixture
def database_url(databases):
    """The URL of a new, migrated database."""
    with databases.create_temporary_database() as url:
        yield url


@pytest.fixture
def empty_database_url(databases):
    """The URL of a new database with no tables."""
    with databases.create_temporary_database(migrated=False) as url:
        yield url


@pytest.fixture(scope="session")
def shared_data_directory():
    directory = Path(os.environ.get("GOLDHUB_TEST_SHARED") or REPOSITORY_ROOT.parent / "shared")
    if not directory.is_dir():
        pytest.skip(f"the public data is not at {directory}; set GOLDHUB_TEST_SHARED")
    return directory


@pytest.fixture(scope="session")
def postgres_bin_directory():
    return get_bin_directory(LocalServer().home)


@pytest.fixture
def isolated_server(tmp_path, monkeypatch, postgres_bin_directory):
    """A separate server, not yet started, for a test that stops or damages services."""
    server = LocalServer(tmp_path / "home")
    monkeypatch.setenv("GOLDHUB_HOME", str(server.home))
    monkeypatch.setenv("GOLDHUB_POSTGRES_BIN", str(postgres_bin_directory))
    yield server
    server.stop()


class CommandRunner:
    """`cli("run", "people")` runs the real command. It fails the test unless the exit code is `code`."""

    def __init__(self, working_directory):
        self.working_directory = working_directory

    def __call__(self, *args, code=0, input=None, cwd=None, env=None):
        with self.start_process(*args, cwd=cwd, env=env) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=600)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback (most recent call last)" not in stderr or code is None, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def start_process(self, *args, cwd=None, env=None):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "goldhub", *map(str, args)],
            cwd=cwd or self.working_directory,
            env={**os.environ, **(env or {})},
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )


@pytest.fixture
def cli(tmp_path, drop_hubs):
    return CommandRunner(tmp_path)


@pytest.fixture
def drop_hubs(tmp_path):
    """After the test, drop the local hubs of projects under `tmp_path`."""
    yield
    if any(tmp_path.rglob(".goldhub")):
        for hub in list_hubs():
            if hub.project and hub.project.is_relative_to(tmp_path):
                drop_hub(hub.name, force=True)
