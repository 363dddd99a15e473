"""The background process that stops the services of a GOLDHUB_HOME after an idle timeout."""

import os
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg

from goldhub.store.local.home import get_python_daemon
from goldhub.store.local.server import LocalServer

# hub_activity: open connections, and the cumulative session count, which also detects short-lived connections.
_HUB_ACTIVITY = """
SELECT coalesce(sum(numbackends), 0), sum(sessions) FROM pg_stat_database
WHERE datname NOT IN ('postgres', 'prefect')
"""
# active_pollers: Prefect workers, and the schedule runners of `goldhub serve`. Valid in PostgreSQL and SQLite.
_ACTIVE_POLLERS = """
SELECT 1 FROM worker WHERE last_heartbeat_time > {since} UNION ALL SELECT 1 FROM deployment WHERE last_polled > {since}
"""


def _has_active_poller(server: LocalServer) -> bool:
    """Return whether a process polls Prefect for runs. It needs the services for its next run, however distant."""
    with suppress(psycopg.Error, sqlite3.Error):
        if server.prefect_sqlite_file.exists():
            with closing(sqlite3.connect(server.prefect_sqlite_file)) as database:
                return bool(database.execute(_ACTIVE_POLLERS.format(since="datetime('now', '-5 minutes')")).fetchone())
        with psycopg.connect(server.get_url("prefect")) as connection:
            return bool(connection.execute(_ACTIVE_POLLERS.format(since="now() - interval '5 minutes'")).rowcount)
    return False


def stop_when_idle(server: LocalServer, idle_seconds: float) -> None:
    previous_session_count = None
    while server.last_used_file.exists():
        time.sleep(min(60, idle_seconds / 4))
        is_active = _has_active_poller(server)
        if admin_connection := server.connect():
            with admin_connection:
                [(connection_count, session_count)] = admin_connection.execute(_HUB_ACTIVITY)
            is_active |= bool(connection_count) or session_count != previous_session_count
            previous_session_count = session_count
        if is_active:
            server.last_used_file.touch()
        if server.stop(unless_used_since=time.time() - idle_seconds):
            return
        if not (server.daemon.find_process() or get_python_daemon(server.home, "prefect").find_process()):
            return


if __name__ == "__main__":
    if minutes := float(os.environ.get("GOLDHUB_IDLE_MINUTES") or 240):
        stop_when_idle(LocalServer(Path(sys.argv[1])), minutes * 60)
