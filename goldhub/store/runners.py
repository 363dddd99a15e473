"""The processes that run jobs: heartbeats, the job queue, progress and cancellation requests.

A runner holds an advisory lock on a dedicated connection, which PostgreSQL releases if the process dies.
"""

import os
import socket
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.types.json import Json

from goldhub.store.database import Store, Transaction, translate_errors

_JOB_LOCK_KEY = "hashtextextended('job ' || {}, 0)"  # so no other lock's name may begin with "job "
# An unreachable host does not close its socket, so the server must send keepalive probes.
_KEEPALIVE_SETTINGS = "set tcp_keepalives_idle = 20; set tcp_keepalives_interval = 5; set tcp_keepalives_count = 3"
# heartbeat: a lost one does no harm, so its commit does not wait for the disk.
_HEARTBEAT = """update runner set seen = now(), progress = %s where job_id = %s
returning cancel, set_config('synchronous_commit', 'off', true)"""

_BLOCKING_JOB = """
select earlier.job_id from runner mine
join runner earlier on earlier.id < mine.id and earlier.claims && mine.claims
join job on job.id = earlier.job_id and job.ended is null
where mine.job_id = %(job)s order by earlier.id limit 1
"""

# unlocked_runners: the locks acquired here stop two commands from closing the same job.
_UNLOCKED_RUNNERS = f"""
select job_id, host, pid, seen < now() - interval '30 seconds' as silent
from runner where pg_try_advisory_xact_lock({_JOB_LOCK_KEY.format("job_id")})
"""


local_job_ids: set[str] = set()  # the jobs that this process runs


class HeartbeatConnection:
    """A runner's dedicated connection, which holds the job lock and sends heartbeats."""

    def __init__(self, store: Store, job_id: str) -> None:
        self.store, self.job_id = store, job_id
        self._connection: psycopg.Connection | None = None

    def acquire_job_lock(self) -> bool:
        """Acquire the job's advisory lock. Return False if another process holds it."""
        self.close()
        with translate_errors():
            self._connection = self.store.connect()
            self._connection.autocommit = True
            self._connection.execute(f"{_KEEPALIVE_SETTINGS}; set lock_timeout = '2s'")
            try:
                self._connection.execute(f"select pg_advisory_lock({_JOB_LOCK_KEY.format('%s')})", [self.job_id])
            except psycopg.errors.LockNotAvailable:
                self.close()
        return self._connection is not None

    def send_heartbeat(self, progress: dict[str, Any] | None) -> bool:
        """Record a heartbeat and `progress`, reconnecting if necessary. Return whether the job must stop."""
        if not self._connection or self._connection.closed:
            self.acquire_job_lock()
        if not self._connection:
            return False
        with translate_errors():
            row = self._connection.execute(_HEARTBEAT, [Json(progress), self.job_id]).fetchone()
        return row is None or row[0]

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def register_runner(tx: Transaction, job_id: str, claims: Sequence[str]) -> None:
    tx.acquire_lock("queue of jobs")  # so that ids are in commit order
    remove_runner(tx, job_id)
    tx.execute(
        """insert into runner (job_id, claims, host, pid, seen, cancel)
        values (%(job)s, %(claims)s, %(host)s, %(pid)s, now(), false)""",
        job=job_id,
        claims=list(claims),
        host=socket.gethostname(),
        pid=os.getpid(),
    )


def remove_runner(tx: Transaction, job_id: str) -> None:
    tx.execute("delete from runner where job_id = %(job)s", job=job_id)


def find_blocking_job(tx: Transaction, job_id: str) -> str | None:
    return tx.fetch_value(_BLOCKING_JOB, job=job_id)


def list_unlocked_runners(tx: Transaction) -> list[dict[str, Any]]:
    """Return the runners whose job lock is not held: dead or temporarily disconnected."""
    return tx.fetch_rows(_UNLOCKED_RUNNERS)


def request_cancellation(tx: Transaction, job_id: str) -> bool:
    """Set the job's cancel flag. Return whether the job has a runner."""
    return bool(tx.execute("update runner set cancel = true where job_id = %(job)s", job=job_id).rowcount)


def get_progress_by_job(tx: Transaction) -> dict[str, dict[str, Any] | None]:
    """Return the latest progress of each runner, by job id."""
    return dict(tx.execute("select job_id, progress from runner").fetchall())


def remove_runner_if_ended(tx: Transaction, job_id: str) -> None:
    """Delete the runner of an ended job, unless the job has since been resumed."""
    ended_job_query = "select id from job where id = %(job)s and ended is not null"
    tx.execute(f"delete from runner where job_id = ({ended_job_query})", job=job_id)
