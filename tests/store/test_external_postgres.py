"""A hub on a PostgreSQL that others run: behind PgBouncer, with a wrong password or without a privilege."""

import os
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from support.hub_fixtures import run_flow
from support.lineage_fixtures import write_flow

from goldhub import Hub
from goldhub.common.errors import ServiceError, TransientError
from goldhub.store.database import Store

PGBOUNCER_PATH = shutil.which("pgbouncer", path=f"{os.defpath}:/usr/sbin:{os.environ['PATH']}")
PGBOUNCER_CONFIG = """
[databases]
hub = {server}
[pgbouncer]
unix_socket_dir = {directory}
auth_type = any
pool_mode = {pool_mode}
server_round_robin = {round_robin}
"""
LEAKED_STATE_QUERY = """select (select count(*) from pg_settings where source = 'session' and name in
    ('synchronous_commit', 'work_mem', 'lock_timeout')), (select count(*) from pg_locks where locktype = 'advisory'
    and database = (select oid from pg_database where datname = current_database()))"""


@pytest.fixture
def start_pgbouncer(database_url):
    """Return a function that starts PgBouncer in front of the test's database, and returns its URL."""
    if not PGBOUNCER_PATH:
        pytest.skip("needs pgbouncer")
    server_parameters, processes = conninfo_to_dict(database_url), []
    socket_directory = Path(server_parameters["host"])
    # PgBouncer refuses to run as root, and the private server's socket is open only to its owner.
    uid = os.geteuid() or (socket_directory.stat().st_uid if socket_directory.is_absolute() else 65534)
    working_directory = None
    if socket_directory.is_absolute():  # that uid may be unable to traverse the parent directories
        working_directory, server_parameters["host"] = socket_directory, "/proc/self/cwd"
    with TemporaryDirectory() as directory:
        os.chown(directory, uid, -1)

        def start_pgbouncer(pool_mode, round_robin=0):
            server = " ".join(f"{key}={value}" for key, value in server_parameters.items())
            config_file = Path(directory, "pgbouncer.ini")
            config_file.write_text(
                PGBOUNCER_CONFIG.format(
                    server=server, directory=directory, pool_mode=pool_mode, round_robin=round_robin
                )
            )
            processes.append(subprocess.Popen([PGBOUNCER_PATH, "-q", config_file], user=uid, cwd=working_directory))
            while not Path(directory, ".s.PGSQL.6432").exists():
                assert processes[-1].poll() is None
                time.sleep(0.02)
            return f"postgresql://client@/hub?host={directory}&port=6432"

        yield start_pgbouncer
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(("pool_mode", "round_robin"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
def test_a_pooler_that_shares_connections_is_refused_before_any_state_leaks(start_pgbouncer, pool_mode, round_robin):
    url = start_pgbouncer(pool_mode, round_robin)
    if round_robin:  # with two server connections, which two clients could use alternately
        with psycopg.connect(url) as first_connection, psycopg.connect(url) as second_connection:
            first_connection.execute("select")
            second_connection.execute("select")
    with pytest.raises(ServiceError, match="pool_mode = session"):
        Store(url)
    with psycopg.connect(url, autocommit=True) as connection:
        assert {connection.execute(LEAKED_STATE_QUERY).fetchone() for _ in range(2)} == {(0, 0)}


def test_a_job_runs_through_a_pooler_in_session_mode(start_pgbouncer, tmp_path):
    write_flow(tmp_path / "hub")
    with Hub(tmp_path / "hub", url=start_pgbouncer("session")) as hub:
        assert run_flow(hub, "people", ["1", "2"])["stepResponses"]["2"]["successfulEvents"] == 2


def test_a_rejected_login_is_not_a_transient_error(isolated_server):
    with isolated_server.open_admin_connection() as admin:
        admin.execute("create role ann login password 'correct-secret'")
        hba_file = isolated_server.data_directory / "pg_hba.conf"
        hba_file.write_text("local all ann scram-sha-256\n" + hba_file.read_text())
        admin.execute("select pg_reload_conf()")
    for database, user, expected_text in [
        ("postgres", "ann", "password authentication failed"),
        ("absent", "goldhub", 'database "absent" does not exist'),
    ]:
        with pytest.raises(ServiceError, match=expected_text) as error_info:
            Store(make_conninfo(isolated_server.get_url(database), user=user, password="wrong-secret"))
        assert not isinstance(error_info.value, TransientError)
        assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("revoked_privilege", ["create", "all"])
def test_a_schema_of_another_owner_is_reported_with_the_grant_that_fixes_it(empty_database_url, revoked_privilege):
    url = make_conninfo(empty_database_url, options="-c role=pg_monitor")  # any role that does not own the schema
    with psycopg.connect(empty_database_url, autocommit=True) as owner_connection:
        owner_connection.execute(f"revoke {revoked_privilege} on schema public from public")
        with pytest.raises(ServiceError, match="may not create tables") as error_info:
            Store(url)
        owner_connection.execute(str(error_info.value).rpartition(": ")[2])
    with closing(Store(url)) as store, store.open_snapshot() as tx:
        assert tx.fetch_value("select count(*) from document") == 0
