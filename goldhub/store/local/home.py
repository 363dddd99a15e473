"""GOLDHUB_HOME, and the background processes that are recorded in it."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

if TYPE_CHECKING:
    import psutil


def is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def get_home_directory() -> Path:
    if configured_home := os.environ.get("GOLDHUB_HOME"):
        return Path(configured_home).expanduser().resolve()
    if is_root():
        return Path("/var/lib/goldhub")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share").resolve() / "goldhub"


def create_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents.

    As root, they are traversable but not listable by PostgreSQL's account.
    """
    for missing_directory in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
        missing_directory.mkdir(mode=0o700, exist_ok=True)
        if is_root():
            missing_directory.chmod(0o711)


@contextmanager
def acquire_file_lock(home: Path, name: str) -> Iterator[None]:
    """Hold the inter-process lock `name` in `home`. The operating system releases it if the process dies."""
    create_private_directory(home)
    with FileLock(home / f"{name}.lock", mode=0o600, poll_interval=0.01):
        yield


def open_private_file(path: Path, flags: int = os.O_TRUNC) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)


def spawn_daemon(command: Sequence[str | Path], log_path: Path, **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that outlives this one and its terminal."""
    with os.fdopen(open_private_file(log_path, os.O_APPEND)) as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    threading.Thread(target=process.wait, daemon=True).start()  # reap it, or it remains a zombie when stopped
    return process


def read_log_tail(log_path: Path) -> str:
    return "\n".join(log_path.read_text(errors="replace").splitlines()[-5:])


@dataclass(frozen=True)
class Daemon:
    """A background process, identified by a PID file.

    `marker_argument` is one of its command-line arguments, checked because a PID can be reused after a reboot.
    """

    pid_file: Path
    marker_argument: str
    """One of its arguments: after a reboot, the id alone may belong to anything."""

    def find_process(self) -> psutil.Process | None:
        import psutil

        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int(self.pid_file.read_text().partition("\n")[0]))
            if self.marker_argument in process.cmdline():
                return process
        return None

    def stop(self, signal: int, timeout_seconds: float | None = None) -> bool:
        """Send `signal` and wait for the process to exit, killing it after `timeout_seconds`.

        Return whether it was running.
        """
        import psutil

        process, signal_time = self.find_process(), time.monotonic()
        if process is None:
            return False
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                if timeout_seconds is not None and time.monotonic() - signal_time > timeout_seconds:
                    process.kill()
                time.sleep(0.02)
        return True


def get_python_daemon(home: Path, name: str) -> Daemon:
    """Return the Goldhub daemon `name`, which has `home` as a command-line argument."""
    return Daemon(home / f"{name}.pid", str(home))
