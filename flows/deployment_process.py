"""The process in which `goldhub serve` runs a project's deployments. Its argument is the project directory."""

import asyncio
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from goldhub.flows.logs import configure_logging
from goldhub.flows.session import open_prefect_session
from goldhub.model.project import Project

_RETRY_SECONDS = 10

_shutdown_event = threading.Event()


def _serve_with_retries(project: Project) -> None:
    while not _shutdown_event.is_set():
        try:
            with open_prefect_session():
                from goldhub.flows.deployment_runner import serve_deployments

                asyncio.run(serve_deployments(project, lambda: _log_outage("The runs in hand go on.")))
            return
        except Exception as error:
            _log_outage(f"Trying again in {_RETRY_SECONDS} s ({type(error).__name__}).")
            _shutdown_event.wait(_RETRY_SECONDS)


def _log_outage(detail: str) -> None:
    logging.getLogger("goldhub.schedules").error("The schedules wait: Prefect or PostgreSQL cannot be used. %s", detail)


def _terminate_on_stdin_close() -> None:
    while os.read(0, 1):
        pass
    _shutdown_event.set()
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_terminate_on_stdin_close, daemon=True).start()
    if log_format := os.environ.get("GOLDHUB_LOGS"):
        configure_logging(log_format)
    else:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"  # the runs' processes inherit it
        logging.getLogger("goldhub").addHandler(logging.StreamHandler())
    _serve_with_retries(Project(Path(sys.argv[1])))
