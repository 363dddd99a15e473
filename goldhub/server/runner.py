"""Runs the application: listening sockets, worker processes and background tasks."""

import gc
import logging
import multiprocessing
import os
import select
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from goldhub.api.hub import Hub
from goldhub.api.logs import configure_logging
from goldhub.api.maintenance import MaintenanceService
from goldhub.api.monitoring import MonitoringService
from goldhub.common.errors import ServiceError, UsageError
from goldhub.server.errors import log_failure

DATA_HUB_PORTS = {8010: "staging", 8011: "final", 8013: "jobs"}
_BACKGROUND_INTERVAL_SECONDS = 2
_ACCEPT_DELAY_SECONDS = 0.002


def create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ServiceError(f"Cannot listen on {host}, port {port}: {cause}. See --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class RoundRobinListener(socket.socket):
    """A listening socket on which workers accept in turn.

    Otherwise the first worker to wake would accept a client's whole connection pool.
    """

    def __init__(self, listener: socket.socket, last_acceptor_pid: Any = None) -> None:
        super().__init__(fileno=socket.dup(listener.fileno()))
        self._listener, self._last_acceptor_pid = listener, last_acceptor_pid or multiprocessing.RawValue("q")

    def __reduce__(self) -> tuple[Any, ...]:
        return RoundRobinListener, (self._listener, self._last_acceptor_pid)

    def accept(self) -> tuple[socket.socket, Any]:
        if self._last_acceptor_pid.value == os.getpid() and select.select([self], [], [], 0)[0]:
            time.sleep(_ACCEPT_DELAY_SECONDS)  # if no other worker accepts in this time, all are busy
        connection = super().accept()
        self._last_acceptor_pid.value = os.getpid()
        return connection


def check_tls(certificate: Path, key: Path | None) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError:
        raise UsageError("--tls-cert and --tls-key must be a PEM certificate and its unencrypted key.") from None


@dataclass(frozen=True)
class _AppFactory:
    """Creates the application in each worker process."""

    project_directory: Path | None
    database_url: str
    databases: Mapping[int, str]
    log_format: str | None

    def __call__(self) -> FastAPI:
        from goldhub.server.app import create_app

        if parent := multiprocessing.parent_process():
            if self.log_format:
                configure_logging(self.log_format)
            else:
                logging.basicConfig()
            # If the parent process is killed, its workers must release the port.
            threading.Thread(target=lambda: (parent.join(), os._exit(1)), daemon=True).start()  # type: ignore[func-returns-value]
        hub = Hub(self.project_directory, url=self.database_url)
        app = create_app(hub, self.databases)  # first: a thread's imports can undo FastAPI's warning filters

        def warm_up() -> None:
            _try_task("Warming up", MaintenanceService(hub).warm_up_caches)
            gc.freeze()  # otherwise each full collection would stall a request while it scans all loaded objects

        threading.Thread(target=warm_up, daemon=True).start()
        return app


def run_server(
    hub: Hub,
    listeners: Sequence[socket.socket],
    databases: Mapping[int, str],
    worker_count: int,
    tls: tuple[Path | None, Path | None],
    log_format: str | None,
) -> None:
    """Serve on `listeners` until a signal stops the server."""
    project = hub.session.optional_project
    config = uvicorn.Config(
        _AppFactory(project.root if project else None, hub.store.url, databases, log_format),
        factory=True,
        workers=worker_count,
        ssl_certfile=tls[0],
        ssl_keyfile=tls[1],
        log_config=None,
        access_log=False,  # a URL can contain record values
        server_header=False,
        ws="none",
        loop="asyncio",  # uvloop would not call `RoundRobinListener.accept`
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
        timeout_worker_healthcheck=120,
    )
    # A single-process uvicorn re-raises its signal after it stops, and SIGTERM would skip all cleanup.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _run_background_tasks(hub), suppress(KeyboardInterrupt):
        if worker_count == 1:
            uvicorn.Server(config).run(list(listeners))
        else:
            Multiprocess(config, sockets=list(map(RoundRobinListener, listeners))).run()


@contextmanager
def _run_background_tasks(hub: Hub) -> Iterator[None]:
    stop_event = threading.Event()
    timestamps: list[datetime | None] = [None, None]  # the hub's time at the last poll, and at the last indexing

    def index_when_idle() -> None:
        now = MonitoringService(hub).get_latest_revision_time()
        if now != timestamps[1] and timestamps[0] in (None, now):  # indexing must not compete with a load for CPU
            MaintenanceService(hub).update_word_index()
            timestamps[1] = now
        timestamps[0] = now

    def run_periodically(description: str, task: Callable[[], None]) -> None:
        while not stop_event.wait(
            _BACKGROUND_INTERVAL_SECONDS if _try_task(description, task) else 30 * _BACKGROUND_INTERVAL_SECONDS
        ):
            pass

    background_tasks = {
        "Indexing words": index_when_idle,
        "Sending lineage": MaintenanceService(hub).deliver_lineage,
        "Sending webhooks": MaintenanceService(hub).deliver_webhooks,
    }
    for task_arguments in background_tasks.items():
        threading.Thread(target=run_periodically, args=task_arguments, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()


def _try_task(description: str, task: Callable[[], None]) -> bool:
    """Run `task` and return whether it succeeded. A failure is logged under `description`."""
    try:
        task()
    except Exception as error:
        log_failure(description, error)
        return False
    return True
