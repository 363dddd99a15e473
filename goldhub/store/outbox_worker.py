"""Background delivery to one endpoint, so that no job waits for an endpoint that is failing."""

import atexit
import threading
import time
from collections.abc import Callable, Hashable
from enum import Enum, auto
from weakref import WeakKeyDictionary

from goldhub.common.errors import GoldhubError
from goldhub.store.database import Store

MESSAGE_TIMEOUT_SECONDS = 1.2  # including the client's import, an unresponsive endpoint costs under 2 s
DRAIN_TIMEOUT_SECONDS = 30.0  # for a long backlog that is making progress
_RETRY_DELAY_SECONDS = 2.0  # between attempts on an endpoint that is down


class SendResult(Enum):
    SENT = auto()
    NOTHING_PENDING = auto()
    FAILED = auto()


type SendFunction = Callable[[Store], SendResult]  # sends the next pending message


class OutboxWorker:
    """Sends one hub's outbox to one endpoint. Its thread runs only while there are messages to send."""

    def __init__(self, send_next_message: SendFunction) -> None:
        self._send_next_message = send_next_message
        self.timed_out = False  # since the last message that the endpoint accepted
        self._state_changed = threading.Condition()
        self._send_requested = False
        self._busy_since: float | None = None  # when sending of the current message began
        self._retry_after = 0.0
        self._wait_deadline: float | None = None

    def start_sending(self, store: Store, ignore_retry_delay: bool = False) -> None:
        with self._state_changed:
            self._send_requested = True
            if self._busy_since is None and (ignore_retry_delay or time.monotonic() > self._retry_after):
                self._busy_since, self._wait_deadline = time.monotonic(), None
                threading.Thread(target=self._send_pending, args=[store], name="outbox", daemon=True).start()

    def wait_until_idle(self) -> None:
        with self._state_changed:
            self._wait_deadline = self._wait_deadline or time.monotonic() + DRAIN_TIMEOUT_SECONDS
            while self._busy_since is not None:
                remaining_seconds = (
                    min(self._busy_since + MESSAGE_TIMEOUT_SECONDS, self._wait_deadline) - time.monotonic()
                )
                if remaining_seconds <= 0:
                    self.timed_out = True
                    return
                self._state_changed.wait(remaining_seconds)

    def _send_pending(self, store: Store) -> None:
        should_continue = True
        while should_continue:
            self._send_requested = False
            try:
                result = self._send_next_message(store)
            except GoldhubError:  # the hub's database is unavailable; messages stay in the outbox
                result = SendResult.FAILED
            advanced, is_down = result is SendResult.SENT, result is SendResult.FAILED
            with self._state_changed:
                self.timed_out &= not advanced
                should_continue = advanced or (self._send_requested and not is_down)
                self._busy_since = time.monotonic() if should_continue else None
                self._retry_after = time.monotonic() + _RETRY_DELAY_SECONDS if is_down else 0.0
                self._state_changed.notify_all()


_WORKERS: WeakKeyDictionary[Store, dict[Hashable, OutboxWorker]] = WeakKeyDictionary()


def get_worker(store: Store, endpoint_key: Hashable, send_next_message: SendFunction) -> OutboxWorker:
    """Return this process's worker for `endpoint_key`. `send_next_message` must hold no reference to `store`."""
    return _WORKERS.setdefault(store, {}).setdefault(endpoint_key, OutboxWorker(send_next_message))


@atexit.register
def _finish_sending() -> None:
    for workers in list(_WORKERS.values()):
        for worker in list(workers.values()):
            if not worker.timed_out:  # a command waits for an unresponsive endpoint only once
                worker.wait_until_idle()
