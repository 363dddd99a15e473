"""A process's lease on its job: it sends heartbeats, publishes progress and receives cancellation requests."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from goldhub.common.errors import Conflict, ServiceError
from goldhub.jobs.context import JobContext
from goldhub.store import runners
from goldhub.store.database import Transaction

_HEARTBEAT_INTERVAL_SECONDS = 0.5


class JobLease:
    def __init__(self, context: JobContext, claims: Sequence[str]) -> None:
        self.context, self.claims = context, claims
        self.progress: dict[str, Any] | None = None
        self.flow_run_open = False  # if still true at release, a later command closes the run
        self._connection = runners.HeartbeatConnection(context.store, context.id)
        self._acquired = False
        self._released = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._run_heartbeat_loop, name="lease", daemon=True)
        self._forward_progress, context.progress = context.progress, self._record_progress

    def acquire(self) -> None:
        if not self._connection.acquire_job_lock():
            raise Conflict(f'There is already a job "{self.context.id}", and it is running.')
        runners.local_job_ids.add(self.context.id)
        self._acquired = True

    def register_runner(self, tx: Transaction) -> None:
        runners.register_runner(tx, self.context.id, self.claims)

    def start_heartbeat(self) -> None:
        if not self.context.store.is_dry_run:  # the heartbeat's connection would not see the runner row
            self._heartbeat_thread.start()

    def find_blocking_job(self) -> str | None:
        if not self.claims:
            return None
        return self.context.store.run_transaction(None, lambda tx: runners.find_blocking_job(tx, self.context.id))

    def release(self, *, ended: bool) -> None:
        """Stop the heartbeat and release the lock.

        The runner row remains if a later command must close the job or its flow run.
        """
        self._released.set()
        if self._heartbeat_thread.is_alive():
            self._heartbeat_thread.join()
        if ended and not self.flow_run_open:
            with suppress(ServiceError), self.context.store.begin_transaction() as tx:
                runners.remove_runner(tx, self.context.id)
        self._connection.close()
        if self._acquired:
            runners.local_job_ids.discard(self.context.id)

    def _record_progress(self, label: str, done_count: int, total_count: int | None) -> None:
        self.progress = {"label": label, "done": int(done_count), "total": total_count and int(total_count)}
        self._forward_progress(label, done_count, total_count)

    def _run_heartbeat_loop(self) -> None:
        while not self._released.wait(_HEARTBEAT_INTERVAL_SECONDS):
            with suppress(ServiceError):  # the step gets the same error and handles it
                if self._connection.send_heartbeat(self.progress):
                    self.context.canceled.set()


@contextmanager
def set_event_on_signal(canceled: threading.Event) -> Iterator[None]:
    """Set `canceled` on SIGINT or SIGTERM before calling the existing handler, since DuckDB and Numba wrap a handler's
    exception in their own.
    """
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        int(signal_number): current_handler
        for signal_number in signal_numbers
        if callable(current_handler := signal.getsignal(signal_number))
    }

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        canceled.set()
        handlers[signal_number](signal_number, frame)

    for signal_number in handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
