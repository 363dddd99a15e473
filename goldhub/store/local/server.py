"""The private PostgreSQL server of one GOLDHUB_HOME: initialization, startup, connection and shutdown."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import psycopg
from psycopg import pq

from goldhub.common.errors import ServiceError
from goldhub.common.host import get_memory_limit_bytes
from goldhub.store.local.binaries import get_bin_directory, is_world_traversable
from goldhub.store.local.home import (
    Daemon,
    acquire_file_lock,
    get_home_directory,
    get_python_daemon,
    is_root,
    read_log_tail,
    spawn_daemon,
)

_SERVICE_ACCOUNTS = ("goldhub", "postgres", "nobody")
# A socket path is limited to about 100 bytes, and must be valid in a URL and in a host list.
_SOCKET_PATH_PATTERN = re.compile(r"[A-Za-z0-9_./-]{1,85}")


class LocalServer:
    def __init__(self, home: Path | None = None) -> None:
        self.home = home or get_home_directory()
        self.directory = self.home / "postgres"
        self.data_directory = self.directory / "data"
        self.log_path = self.home / "postgres.log"
        self.prefect_sqlite_file = self.home / "prefect" / "server.sqlite"  # instead of the database "prefect"
        self.last_used_file = self.home / "last-used"
        self.socket_directory = self.directory
        if not _SOCKET_PATH_PATTERN.fullmatch(str(self.directory)):
            self.socket_directory = Path("/tmp") / f"goldhub-{hashlib.sha256(bytes(self.home)).hexdigest()[:16]}"

    def get_url(self, database: str) -> str:
        return f"postgresql://goldhub@/{database}?host={self.socket_directory}&port=5432"

    @property
    def daemon(self) -> Daemon:
        inode = self.data_directory.stat().st_ino if self.data_directory.exists() else 0
        return Daemon(self.data_directory / "postmaster.pid", f"--cluster_name=goldhub-{inode}")

    def connect(self) -> psycopg.Connection[Any] | None:
        """Return an administrative connection, or None if the server is not running."""
        if self.socket_directory.exists() and self.socket_directory.lstat().st_uid not in (
            self._get_owner_uid(),
            os.geteuid(),
        ):
            raise ServiceError(f"{self.socket_directory} belongs to another user. Remove it, or set GOLDHUB_HOME.")
        url = self.get_url("postgres")
        with suppress(psycopg.OperationalError):
            return psycopg.connect(url, autocommit=True)
        if pq.PGconn.ping(url.encode()) != pq.Ping.OK:
            return None
        try:  # either the server has just started, or the error is permanent
            return psycopg.connect(url, autocommit=True)
        except psycopg.OperationalError as error:
            raise ServiceError(f"The local PostgreSQL in {self.home}: {error}") from error

    @contextmanager
    def open_admin_connection(self) -> Iterator[psycopg.Connection[Any]]:
        """Start the server if necessary and yield an administrative connection, holding the lock on starting, stopping
        and managing it.
        """
        if sys.platform == "win32":
            raise ServiceError("The local PostgreSQL needs Linux or macOS. Set GOLDHUB_DATABASE_URL.")
        with acquire_file_lock(self.home, "postgres"):
            self.last_used_file.touch()
            with self.connect() or self._start_server() as admin_connection:
                try:
                    yield admin_connection
                except psycopg.OperationalError as error:
                    raise ServiceError(f"The local PostgreSQL in {self.home}: {error}") from error

    def stop(self, unless_used_since: float | None = None) -> list[str]:
        """Stop the home's services, and return the names of those that were running."""
        if not self.home.exists():
            return []
        with acquire_file_lock(self.home, "prefect"), acquire_file_lock(self.home, "postgres"):
            if unless_used_since is not None and self.last_used_file.stat().st_mtime > unless_used_since:
                return []
            was_running = {
                "Prefect": get_python_daemon(self.home, "prefect").stop(signal.SIGTERM, timeout_seconds=10),
                "PostgreSQL": self.daemon.stop(signal.SIGINT),
            }
            if unless_used_since is None:  # otherwise the caller is the idle watcher
                get_python_daemon(self.home, "idle").stop(signal.SIGTERM)
            if self.socket_directory != self.directory:
                with suppress(OSError):
                    self.socket_directory.rmdir()
        return [name for name, stopped in was_running.items() if stopped]

    def _get_owner_uid(self) -> int:
        """Return the uid that runs the server.

        PostgreSQL refuses to run as root, so root uses an unprivileged account.
        """
        if not is_root():
            return os.geteuid()
        if self.directory.exists() and (owner_uid := self.directory.stat().st_uid):
            return owner_uid
        import pwd

        for name in _SERVICE_ACCOUNTS:
            with suppress(KeyError):
                return pwd.getpwnam(name).pw_uid
        raise ServiceError("PostgreSQL will not run as root. Add an account: `useradd --system goldhub`")

    @contextmanager
    def _prepare_owner_process(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield a path to the server directory that its owner can access, and the subprocess options to run as that
        owner.
        """
        process_options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        for directory in (self.directory, self.socket_directory):
            directory.mkdir(mode=0o700, exist_ok=True)
        if not is_root():
            yield self.directory, process_options
            return
        import pwd

        account = pwd.getpwuid(self._get_owner_uid())
        for directory in (self.directory, self.socket_directory):
            os.chown(directory, account.pw_uid, account.pw_gid, follow_symlinks=False)
        process_options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        if is_world_traversable(self.home):
            yield self.directory, process_options
            return
        # Under a private directory such as /root, pass an open descriptor instead of loosening permissions.
        directory_fd = os.open(self.directory, os.O_RDONLY)
        try:
            yield Path(f"/proc/self/fd/{directory_fd}"), process_options | {"pass_fds": [directory_fd]}
        finally:
            os.close(directory_fd)

    def _start_server(self) -> psycopg.Connection[Any]:
        bin_directory = get_bin_directory(self.home)
        with self._prepare_owner_process() as (directory, process_options):
            if not self.data_directory.exists():
                self._initialize_cluster(bin_directory, directory, process_options)
            (self.data_directory / "postgresql.conf").write_text(_render_config())
            socket_directory = directory if self.socket_directory == self.directory else self.socket_directory
            command = [
                f"{bin_directory}/postgres",
                "-D",
                f"{directory}/data",
                "-k",
                str(socket_directory),
                self.daemon.marker_argument,
            ]
            start_time = time.monotonic()
            process = None
            while (admin_connection := self.connect()) is None:
                if not (process and process.poll() is None) and not self.daemon.find_process():
                    # The child processes of a killed server take a moment to release its shared memory.
                    if process and time.monotonic() - start_time > 5:
                        raise ServiceError(
                            f"PostgreSQL did not start. {self.log_path} ends:\n{read_log_tail(self.log_path)}"
                        )
                    self.daemon.pid_file.unlink(missing_ok=True)
                    (self.socket_directory / ".s.PGSQL.5432.lock").unlink(missing_ok=True)
                    process = spawn_daemon(command, self.log_path, **process_options)
                if time.monotonic() - start_time > 600:
                    raise ServiceError(
                        f"PostgreSQL does not answer. {self.log_path} ends:\n{read_log_tail(self.log_path)}"
                    )
                time.sleep(0.05)
        self.start_idle_watcher()
        return admin_connection

    def _initialize_cluster(self, bin_directory: Path, directory: Path, process_options: dict[str, Any]) -> None:
        # Initialize in a temporary directory and rename it, so that an interrupted start leaves no partial cluster.
        shutil.rmtree(self.directory / "new", ignore_errors=True)
        initdb = f"{bin_directory}/initdb"
        command = [initdb, "-D", f"{directory}/new", "-U", "goldhub", "-A", "trust", "-E", "UTF8", "--locale=C"]
        try:
            if b"--builtin-locale" in subprocess.run([initdb, "--help"], capture_output=True).stdout:
                command += ["--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
            subprocess.run(command, capture_output=True, text=True, check=True, **process_options)
        except subprocess.CalledProcessError as error:
            raise ServiceError(
                f"PostgreSQL could not be set up in {self.directory}:\n{error.stderr}"
                "To use a database of your own instead, set GOLDHUB_DATABASE_URL."
            ) from error
        (self.directory / "new").rename(self.data_directory)

    def start_idle_watcher(self) -> None:
        watcher = get_python_daemon(self.home, "idle")
        if not watcher.find_process():
            command = [sys.executable, "-m", "goldhub.store.local.idle", watcher.marker_argument]
            watcher.pid_file.write_text(str(spawn_daemon(command, self.log_path, cwd="/").pid))


def _render_config() -> str:
    megabytes = get_memory_limit_bytes() >> 20
    return (
        (files(__package__) / "postgresql.conf.txt")
        .read_text()
        .format(
            buffers=min(megabytes // 16, 2048),
            cache=megabytes // 2,
            shared_memory="sysv" if sys.platform == "linux" else "posix",
        )
    )
