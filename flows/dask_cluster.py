"""Distributing the steps' chunks to the Dask cluster at GOLDHUB_DASK_ADDRESS."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle

from goldhub.common.errors import ServiceError
from goldhub.jobs.context import JobContext, StepStopped

_CHUNKS_IN_FLIGHT_PER_THREAD = 2  # enough to hide transfer latency while memory stays bounded


@contextmanager
def connect_dask_cluster(context: JobContext) -> Iterator[None]:
    address = os.environ.get("GOLDHUB_DASK_ADDRESS")
    if not address:
        yield
        return
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise ServiceError("GOLDHUB_DASK_ADDRESS is set, so install the extra: goldhub[dask].") from None
    with DaskTaskRunner(address=address, client_kwargs={"timeout": 10}) as runner:
        try:
            context.map = partial(_map_on_cluster, runner.client, context.canceled)
        except (OSError, ValueError) as error:
            raise ServiceError(f"GOLDHUB_DASK_ADDRESS names no Dask scheduler that answers: {error}") from None
        yield


def _map_on_cluster(
    client: Any, canceled: threading.Event, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Like `map`. Chunks are plain Dask tasks, so workers need no access to Prefect and Prefect sees no records."""
    # Unlike scattered data, a task can be recomputed if the worker that holds it dies.
    function_future = client.submit(_OpaquePickle.get_self, _OpaquePickle(function), pure=False)
    max_pending = _CHUNKS_IN_FLIGHT_PER_THREAD * max(1, sum(client.nthreads().values()))
    pending_futures: deque[Any] = deque()
    for item in items:
        pending_futures.append(client.submit(_call_on_worker, function_future, _OpaquePickle(item), pure=False))
        if len(pending_futures) >= max_pending:
            yield _wait_for_result(pending_futures.popleft(), canceled)
    while pending_futures:
        yield _wait_for_result(pending_futures.popleft(), canceled)


class _OpaquePickle:
    """A pickled value, which Dask neither traverses for tasks nor prints in its logs."""

    def __init__(self, value: Any) -> None:
        self._payload = cloudpickle.dumps(value)

    def get_self(self) -> _OpaquePickle:
        return self

    def load_value(self) -> Any:
        return cloudpickle.loads(self._payload)


def _call_on_worker(function: _OpaquePickle, item: _OpaquePickle) -> _OpaquePickle:
    try:
        return _OpaquePickle((function.load_value()(item.load_value()), None))
    except Exception as error:  # returned, since the worker would log the message of a raised error
        return _OpaquePickle((None, error))


def _wait_for_result(future: Any, canceled: threading.Event) -> Any:
    while not canceled.is_set():
        try:
            value, error = future.result(timeout=1).load_value()
        except TimeoutError:
            continue
        if error:
            raise error
        return value
    raise StepStopped("The job was canceled.")
