"""The private PostgreSQL starts automatically in any home directory, and each project finds its hub."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import psycopg
import pytest
from click.testing import CliRunner

from goldhub.cli import main
from goldhub.common.errors import NotFound, ServiceError, UsageError
from goldhub.store.local import get_hub_url
from goldhub.store.local.hubs import drop_hub, list_hubs
from goldhub.store.local.server import LocalServer

PRINT_URL_PROGRAM = "import pathlib, goldhub.store.local as local; print(local.get_hub_url(pathlib.Path.cwd()))"


def execute_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_a_moved_project_keeps_its_hub_and_a_copy_gets_its_own(project, tmp_path, drop_hubs):
    url = get_hub_url(project)
    moved_project = project.rename(tmp_path / "it's moved")
    assert get_hub_url(moved_project) == url
    copied_project = shutil.copytree(moved_project, tmp_path / "copy", copy_function=os.link)
    assert get_hub_url(copied_project) != url
    assert get_hub_url(moved_project) == url


def test_a_deleted_project_leaves_an_orphan_that_can_be_dropped(project):
    url = get_hub_url(project)
    shutil.rmtree(project)
    [hub] = [hub for hub in list_hubs() if hub.project == project]
    assert hub.orphaned
    drop_hub(hub.name)
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        execute_sql(url, "SELECT 1")
    with pytest.raises(NotFound):
        drop_hub("postgres")


def test_a_named_database_needs_no_project(monkeypatch):
    with pytest.raises(UsageError, match="no project here"):
        get_hub_url(None)
    monkeypatch.setenv("GOLDHUB_DATABASE_URL", "postgresql:///mine")
    assert get_hub_url(None) == "postgresql:///mine"


def test_errors_leave_no_value_in_the_log(database_url):
    execute_sql(database_url, "CREATE TABLE once (name text PRIMARY KEY)")
    for statement in ("SELECT 'Zebulon'::int", "INSERT INTO once VALUES ('Zebulon'), ('Zebulon')", "Zebulon"):
        with pytest.raises(psycopg.Error, match="Zebulon"):
            execute_sql(database_url, statement)
    assert "Zebulon" not in LocalServer().log_path.read_text()


def test_concurrent_commands_share_a_server_that_recovers_from_a_crash(isolated_server, project):
    command = [sys.executable, "-c", PRINT_URL_PROGRAM]
    clients = [subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    [url] = {client.communicate()[0].strip() for client in clients}
    execute_sql(url, "CREATE TABLE kept AS SELECT 7 AS n")

    server = isolated_server.daemon.find_process()
    for process in (server, *server.children()):
        with suppress(psutil.NoSuchProcess):  # a backend may exit first
            process.kill()
    # After a reboot, the recorded process id may belong to another program.
    _, _, remaining_lines = isolated_server.daemon.pid_file.read_text().partition("\n")
    isolated_server.daemon.pid_file.write_text(f"{os.getpid()}\n{remaining_lines}")

    assert execute_sql(get_hub_url(project), "SELECT n FROM kept") == 7
    assert isolated_server.stop() == ["PostgreSQL"]
    assert isolated_server.connect() is None


def test_a_home_with_a_long_private_path_works_and_stops_when_idle(isolated_server, project, monkeypatch):
    private_directory = isolated_server.home.with_name("private")
    private_directory.mkdir(mode=0o700)
    server = LocalServer(private_directory / ("a long, 'odd' näme " * 6))
    monkeypatch.setenv("GOLDHUB_HOME", str(server.home))
    monkeypatch.setenv("GOLDHUB_IDLE_MINUTES", "0.02")
    try:
        with psycopg.connect(get_hub_url(project)) as connection:
            time.sleep(2.5)
            assert connection.execute("SELECT upper('é')").fetchone() == ("É",)
        server.daemon.find_process().wait(timeout=60)
    finally:
        server.stop()
    assert private_directory.stat().st_mode & 0o777 == 0o700


def test_an_invalid_binary_directory_is_reported(isolated_server, project, monkeypatch):
    monkeypatch.setenv("GOLDHUB_POSTGRES_BIN", str(project))
    with pytest.raises(ServiceError, match="GOLDHUB_POSTGRES_BIN"):
        get_hub_url(project)


def test_dropping_a_hub_needs_confirmation(project, drop_hubs):
    get_hub_url(project)
    [name] = [hub.name for hub in list_hubs() if hub.project == project]
    assert CliRunner().invoke(main, ["hubs", "drop", name]).exit_code == 2
    assert name in CliRunner().invoke(main, ["hubs", "list"]).stdout
    assert CliRunner().invoke(main, ["hubs", "drop", name, "--yes"]).exit_code == 0
    assert name not in CliRunner().invoke(main, ["hubs"]).stdout


def test_a_running_server_that_rejects_the_connection_fails_fast(project, monkeypatch):
    with LocalServer().open_admin_connection():
        pass
    with monkeypatch.context() as patch, pytest.raises(ServiceError, match="channel binding"):
        patch.setenv("PGCHANNELBINDING", "require")
        get_hub_url(project)
