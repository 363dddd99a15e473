"""Backups, SQL, metrics, and a hub on an external PostgreSQL server without superuser rights."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from prometheus_client import generate_latest
from support.hub_fixtures import run_flow
from support.people import get_entity_groups, load_and_master, write_project

from goldhub import Hub
from goldhub.api.monitoring import MonitoringService
from goldhub.cli import main
from goldhub.common.errors import InputError, NeedsConfirmation, UsageError

POSTGRES_15_BIN_DIRECTORY = Path("/usr/lib/postgresql/15/bin")


@pytest.fixture
def mastered_hub(example_hub):
    run_flow(example_hub, "customers")
    return example_hub


@pytest.fixture(scope="module")
def postgresql_15_url():
    """The URL of a PostgreSQL 15 role whose only privilege is to create databases."""
    if not (POSTGRES_15_BIN_DIRECTORY / "initdb").exists():
        pytest.skip(f"PostgreSQL 15 is not installed in {POSTGRES_15_BIN_DIRECTORY}")
    user_id = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
    with tempfile.TemporaryDirectory() as server_directory:
        os.chown(server_directory, user_id, -1)

        def run_program(program, *arguments):
            command = [POSTGRES_15_BIN_DIRECTORY / program, "-D", f"{server_directory}/data", *arguments]
            subprocess.run(command, user=user_id, cwd="/", check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "-U", "admin", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
        run_program(
            "pg_ctl",
            "start",
            "-l",
            f"{server_directory}/log",
            "-o",
            f"-k {server_directory} -c listen_addresses= -c fsync=off",
        )
        try:
            with psycopg.connect(host=server_directory, user="admin", dbname="postgres", autocommit=True) as admin:
                admin.execute("create role plain login createdb")
                admin.execute("create database plain owner plain")
            yield f"postgresql://plain@/plain?host={server_directory}"
        finally:
            run_program("pg_ctl", "stop", "-m", "immediate")


def test_a_backup_restores_to_a_working_hub_on_an_older_server(mastered_hub, postgresql_15_url, tmp_path):
    mastered_hub.backup(backup_path := tmp_path / "hub.zip")
    assert backup_path.stat().st_mode & 0o777 == 0o600
    with Hub(mastered_hub.project.root, url=postgresql_15_url) as restored_hub:
        restored_hub.restore(backup_path)
        for query in ("select * from golden_customer order by 1", "select * from crosswalk order by 1, 2"):
            assert restored_hub.sql(query).equals(mastered_hub.sql(query))
        assert restored_hub.jobs() == mastered_hub.jobs()
        with (mastered_hub.project.root / "data/crm.csv").open("a") as crm_file:
            crm_file.write("c7,Idris,Khan,,,,idris.khan@example.org,,\n")
        for hub in (restored_hub, mastered_hub):
            assert run_flow(hub, "customers")["stepResponses"]["3"]["totalEvents"] == 1
        assert restored_hub.crosswalk().equals(mastered_hub.crosswalk())


def test_the_store_and_mastering_work_on_postgresql_15_without_a_superuser(postgresql_15_url, repository_root):
    test_paths = [
        "tests/store",
        "tests/jobs",
        "tests/flows/test_resuming.py",
        "--ignore=tests/store/test_private_postgres.py",
        "--ignore=tests/store/test_external_postgres.py",  # needs a superuser
    ]
    command = ["pytest", "-q", "-x", "-n0", "-p", "no:cacheprovider", *test_paths]
    environment = os.environ | {"GOLDHUB_TEST_DATABASE_URL": postgresql_15_url}
    process = subprocess.run(
        [sys.executable, "-m", *command], cwd=repository_root, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


def test_restore_needs_confirmation_and_a_damaged_backup_changes_nothing(mastered_hub, tmp_path):
    mastered_hub.backup(backup_path := tmp_path / "hub.zip")
    run_flow(mastered_hub, "customers")
    with pytest.raises(NeedsConfirmation, match="replace=True"):
        mastered_hub.restore(backup_path)
    backup_bytes = backup_path.read_bytes()
    corruption_offset = backup_bytes.index(b"document.copy") + 100
    for damaged_bytes in (
        backup_bytes[: len(backup_bytes) // 2],
        backup_bytes[:corruption_offset] + bytes(20) + backup_bytes[corruption_offset + 20 :],
        b"",
    ):
        (tmp_path / "damaged.zip").write_bytes(damaged_bytes)
        with pytest.raises(InputError, match="damaged"):
            mastered_hub.restore(tmp_path / "damaged.zip", replace=True)
    assert len(mastered_hub.jobs()) == 2
    mastered_hub.restore(backup_path, replace=True)
    assert len(mastered_hub.jobs()) == 1


def test_restore_keeps_later_erasures(hub, tmp_path):
    write_project(hub.project.root)
    load_and_master(hub, a={"email": "x", "city": "Xanadu"}, b={"email": "x"}, c={"email": "y"})
    hub.backup(backup_path := tmp_path / "hub.zip")
    load_and_master(hub, d={"email": "z"}, e={"email": "y"})
    hub.erase("crm:a", "crm:d")
    hub.restore(backup_path, replace=True)
    assert get_entity_groups(hub) == ["b", "c"]
    assert not any("Xanadu" in hub.sql(f"table {name}").to_csv() for name in ("document", "entity"))
    load_and_master(hub, a={"email": "x"}, d={"email": "z"}, e={"email": "y"})
    assert get_entity_groups(hub) == ["b", "c e"]


def test_sql_reads_the_views_and_writes_only_with_the_write_flag(mastered_hub):
    assert {"golden_customer", "crosswalk"} <= set(mastered_hub.sql()["view"])
    assert list(mastered_hub.sql("select id from crosswalk where false").columns) == ["id"]
    for statement in ("delete from member", "commit; delete from member", "select nothing"):
        with pytest.raises(UsageError):
            mastered_hub.sql(statement)
    mastered_hub.sql("create view mine as select '=1+1' as cell, id from crosswalk where id = 'c1'", write=True)
    stdout = CliRunner().invoke(main, ["sql", "--format", "csv", "table mine"]).stdout
    assert stdout == "cell,id\n'=1+1,c1\n"


def test_status_and_metrics_report_hub_counts(mastered_hub):
    assert "10 Customer" in CliRunner().invoke(main, ["status"]).stdout
    assert CliRunner().invoke(main, ["status", "--url"]).stdout == f"{mastered_hub.store.url}\n"
    text = generate_latest(type("Collector", (), {"collect": MonitoringService(mastered_hub).collect_metrics})).decode()
    assert 'goldhub_entities{entity_type="Customer"} 7.0' in text
    assert 'goldhub_jobs{flow="customers",status="finished"} 1.0' in text
