"""Request batching: requests that arrive during a call wait for it, then run as one batch."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

_MAX_WAIT_SECONDS = 0.1  # so that a slow batch delays other requests only briefly


class RequestBatcher:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._pending_requests: dict[Hashable, dict[Future[Any], Any]] = {}
        self._active_batch_count = 0

    def submit_and_wait[T, R](self, key: Hashable, item: T, process_batch: Callable[[list[T]], list[R]]) -> R:
        """Return `process_batch([item])[0]`.

        Calls with the same `key` must pass interchangeable `process_batch` functions.
        """
        result_future: Future[R] = Future()

        def is_claimed() -> bool:
            return result_future not in self._pending_requests.get(key, ())

        with self._condition:
            self._pending_requests.setdefault(key, {})[result_future] = item
            self._condition.wait_for(lambda: is_claimed() or not self._active_batch_count, _MAX_WAIT_SECONDS)
            requests = {} if is_claimed() else self._pending_requests.pop(key)
            self._active_batch_count += bool(requests)
        if requests:
            try:
                _run_batch(requests, process_batch)
            finally:
                for future in requests:
                    future.cancel()  # affects only futures that an interrupt left unresolved
                with self._condition:
                    self._active_batch_count -= 1
                    self._condition.notify_all()
        return result_future.result()


def _run_batch[R, T](requests: dict[Future[R], T], process_batch: Callable[[list[T]], list[R]]) -> None:
    try:
        results = process_batch(list(requests.values()))
    except Exception as error:
        for future, item in requests.items():  # retry singly, so that an error reaches only the request that caused it
            if len(requests) == 1:
                future.set_exception(error)
            else:
                _run_batch({future: item}, process_batch)
    else:
        for future, result in zip(requests, results, strict=True):
            future.set_result(result)
