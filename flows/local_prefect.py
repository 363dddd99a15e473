"""The private Prefect server: bound to loopback, with a generated password.

This module does not import Prefect, so `status` and `stop` stay fast.
"""

import json
import os
import secrets
import socket
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from goldhub.common.errors import ServiceError
from goldhub.store.local.home import (
    Daemon,
    acquire_file_lock,
    get_python_daemon,
    open_private_file,
    read_log_tail,
    spawn_daemon,
)
from goldhub.store.local.hubs import ensure_database, get_external_url
from goldhub.store.local.server import LocalServer

NO_TELEMETRY_SETTINGS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
# Longer intervals for service loops that an idle server need not run every few seconds.
_SLOW_POLLING_SETTINGS = {
    "PREFECT_SERVER_SERVICES_LATE_RUNS_LOOP_SECONDS": "60",
    "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_LOOP_SECONDS": "60",
    "PREFECT_SERVER_SERVICES_CLEANUP_RECONCILER_LOOP_SECONDS": "60",
    "PREFECT_SERVER_SERVICES_FOREMAN_LOOP_SECONDS": "60",
    "PREFECT_SERVER_SERVICES_REPOSSESSOR_LOOP_SECONDS": "60",
    "PREFECT_SERVER_EVENTS_PROACTIVE_GRANULARITY": "PT60S",
}


@dataclass(frozen=True)
class PrefectAddress:
    port: int
    login: str
    """user:password, which the UI asks for as one string."""

    @property
    def ui_url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def sign_in_hint(self) -> str:
        return f"{self.ui_url} (`goldhub status --prefect` shows the password)"

    def get_client_settings(self) -> dict[str, str]:
        return {"PREFECT_API_URL": f"{self.ui_url}/api", "PREFECT_API_AUTH_STRING": self.login}


def get_external_api_url() -> str | None:
    return os.environ.get("PREFECT_API_URL") or None


class LocalPrefect:
    def __init__(self, home: Path | None = None) -> None:
        self.postgres = LocalServer(home)
        self.home = self.postgres.home
        self.prefect_directory = self.home / "prefect"
        self.log_path = self.home / "prefect.log"
        self.daemon: Daemon = get_python_daemon(self.home, "prefect")
        self._address_file = self.home / "prefect.json"

    def get_address(self) -> PrefectAddress | None:
        """Return the server's address, or None if it is not running."""
        return self._read_saved_address() if self.daemon.find_process() else None

    def launch_server(self) -> PrefectAddress:
        """Start the server unless it is running, and return its address without waiting for it."""
        with acquire_file_lock(self.home, "prefect"):
            if self.uses_sqlite:
                self.prefect_directory.mkdir(mode=0o700, exist_ok=True)
                self.postgres.prefect_sqlite_file.touch(mode=0o600)
                self.postgres.last_used_file.touch()
                self.postgres.start_idle_watcher()
            else:
                with self.postgres.open_admin_connection() as admin:
                    ensure_database(admin, "prefect")
            return self.get_address() or self._spawn_server()

    @property
    def uses_sqlite(self) -> bool:
        """Whether the server's state is in SQLite, so that an external hub needs no private PostgreSQL.

        The first start decides, since a later change of database would lose the deployments.
        """
        postgres = self.postgres
        is_postgres_unused = bool(get_external_url()) and not postgres.data_directory.exists()
        return is_postgres_unused or postgres.prefect_sqlite_file.exists()

    def ensure_ready(self) -> PrefectAddress:
        """Start the server unless it is running, wait until it is healthy, and return its address."""
        address, deadline = self.launch_server(), time.monotonic() + 300
        while not _is_healthy(address):
            if not self.daemon.find_process() or time.monotonic() > deadline:
                raise ServiceError(f"Prefect did not start. {self.log_path} ends:\n{read_log_tail(self.log_path)}")
            time.sleep(0.1)
        return address

    def _read_saved_address(self) -> PrefectAddress | None:
        with suppress(OSError, ValueError):
            return PrefectAddress(**json.loads(self._address_file.read_text()))
        return None

    def _spawn_server(self) -> PrefectAddress:
        previous_address = self._read_saved_address() or PrefectAddress(0, f"goldhub:{secrets.token_urlsafe(24)}")
        self.prefect_directory.mkdir(mode=0o700, exist_ok=True)
        # The child inherits the open socket, so no other process can bind its port in between.
        with _open_listener(previous_address.port) as listener:
            address = PrefectAddress(listener.getsockname()[1], previous_address.login)
            with os.fdopen(open_private_file(self._address_file), "w") as file:
                json.dump(asdict(address), file)
            process = spawn_daemon(
                [sys.executable, "-m", "goldhub.flows.server", self.daemon.marker_argument, str(listener.fileno())],
                self.log_path,
                cwd=self.prefect_directory,
                env=self._build_environment(address),
                pass_fds=[listener.fileno()],
            )
        self.daemon.pid_file.write_text(str(process.pid))
        return address

    def _build_environment(self, address: PrefectAddress) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "PG"))},
            **NO_TELEMETRY_SETTINGS,
            **_SLOW_POLLING_SETTINGS,
            **address.get_client_settings(),
            "DO_NOT_TRACK": "1",
            "PREFECT_HOME": str(self.prefect_directory),
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": (
                f"sqlite+aiosqlite:///{self.postgres.prefect_sqlite_file}"
                if self.uses_sqlite
                else self.postgres.get_url("prefect").replace("postgresql:", "postgresql+asyncpg:", 1)
            ),
            "PREFECT_SERVER_API_AUTH_STRING": address.login,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address.ui_url,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.prefect_directory / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        }


def _open_listener(port: int) -> socket.socket:
    """Listen on `port`, the previous one, so that bookmarks and workers stay valid. Fall back to a free port."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _is_healthy(address: PrefectAddress) -> bool:
    connection = HTTPConnection("127.0.0.1", address.port, timeout=5)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
    finally:
        connection.close()
