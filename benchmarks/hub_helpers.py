"""Temporary hubs and servers for the benchmarks."""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import httpx
import psutil
from harness import CommandResult, build_goldhub_command, measure_seconds, prepare_peer_command, run_command
from psycopg.conninfo import conninfo_to_dict

from goldhub import Hub
from goldhub.api.users import UserService
from goldhub.store.local.binaries import get_bin_directory
from goldhub.store.local.home import get_home_directory
from goldhub.store.local.hubs import drop_hub, get_hub_url, list_hubs


@contextmanager
def create_temporary_project() -> Iterator[Path]:
    """Yield an empty project directory. Its hub, and that of any nested project, is dropped on exit."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory).resolve()
        run_command(build_goldhub_command("init"), root)
        try:
            yield root
        finally:
            for hub in list_hubs():
                if hub.project and hub.project.is_relative_to(root):
                    drop_hub(hub.name, force=True)


def get_step_seconds(hub: Hub, *, by_number: bool = False) -> dict[str, float]:
    """Return the duration in seconds of each step of the latest job."""
    seconds_by_step = {}
    for number, step in hub.jobs(limit=1)[0]["stepResponses"].items():
        start, end = (datetime.fromisoformat(step[key]) for key in ("stepStartTime", "stepEndTime"))
        seconds_by_step[number if by_number else step["stepName"]] = (end - start).total_seconds()
    return seconds_by_step


def run_psql(root: Path, command: str) -> CommandResult:
    program = get_bin_directory(get_home_directory()) / "psql"
    return run_command([program, get_hub_url(root), "-X", "-v", "ON_ERROR_STOP=1", "-c", command], root)


def get_peer_database_url(root: Path) -> str:
    """Return the project's database URL in the form that SQLAlchemy parses."""
    parts = conninfo_to_dict(get_hub_url(root))
    query_string = urlencode({"host": parts["host"], "port": parts.get("port", 5432)})
    return f"postgresql://{parts['user']}:{parts.get('password', 'unused')}@localhost/{parts['dbname']}?{query_string}"


def run_dlt_load(csv_path: Path, root: Path) -> CommandResult:
    """Upsert `csv_path` into the project's database with dlt."""
    return run_command(prepare_peer_command("dlt_peer.py", csv_path, get_peer_database_url(root)))


def sum_over_children(measure: Callable[[psutil.Process], float]) -> float:
    """Return the sum of `measure` over all descendant processes."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += measure(child)
    return total


def wait_until_idle() -> None:
    """Wait until child processes stop using CPU: a starting server imports modules, loads models and indexes words."""
    previous_cpu_seconds = -1.0
    while (
        abs((cpu_seconds := sum_over_children(lambda child: sum(child.cpu_times()[:2]))) - previous_cpu_seconds) > 0.05
    ):
        previous_cpu_seconds = cpu_seconds
        time.sleep(0.5)


@contextmanager
def start_server(hub: Hub, *options: str) -> Iterator[httpx.Client]:
    """Start `goldhub serve` on `hub`, wait until it is idle, and yield a client authenticated as an operator."""
    UserService(hub).add_user("benchmark", ["operator"])
    auth_headers = {"Authorization": f"Bearer {UserService(hub).issue_token('benchmark')}"}
    command = list(map(str, build_goldhub_command("serve", "--port", 0, *options)))
    with subprocess.Popen(command, cwd=hub.project.root, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(url_match[0] for line in server.stdout or () if (url_match := re.search(r"http://\S+", line)))
            wait_until_idle()
            with httpx.Client(base_url=url, headers=auth_headers, timeout=600) as client:
                yield client
        finally:
            server.terminate()


def measure_get_seconds(client: httpx.Client, url: str) -> float:
    return measure_seconds(lambda: client.get(url).raise_for_status())
