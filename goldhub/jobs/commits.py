"""A step's commits, executed in order on background threads.

One connection uses only one server core. So two large writes of disjoint documents run concurrently, and the second
waits for the first before it commits.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from goldhub.common.errors import ServiceError, TransientError
from goldhub.model.identifiers import Int64Array

MIN_CONCURRENT_DOCUMENTS = 10_000  # smaller writes run serially
BARRIER_TIMEOUT_SECONDS = 5.0  # applies only while holding locks


@dataclass(frozen=True)
class CommitBarrier:
    previous_commit: Future[None] | None = None

    def wait_for_previous(self, holding_locks: bool = False) -> None:
        """Block until the previous commit is done. With `holding_locks`, time out after BARRIER_TIMEOUT_SECONDS."""
        if not self.previous_commit:
            return
        # The previous commit may be waiting for our locks through a third writer: a deadlock that the server cannot
        # detect.
        if wait([self.previous_commit], BARRIER_TIMEOUT_SECONDS if holding_locks else None).not_done:
            raise TransientError("An earlier write of this step is still waiting.")
        if self.previous_commit.exception():
            raise ServiceError("An earlier write of this step failed.")


NO_BARRIER = CommitBarrier()


def _has_no_duplicates(*key_arrays: Int64Array) -> bool:
    return bool(np.diff(np.sort(np.concatenate(key_arrays))).all())


class CommitQueue:
    """An ordered queue of commits.

    `keys` are the document keys that a commit writes, or None if it may modify others.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(2, "commit")
        self._pending: deque[tuple[Future[None], Int64Array | None]] = deque()

    def wait_for_capacity(self, keys: Int64Array | None) -> None:
        previous_keys = self._pending[-1][1] if self._pending else None
        can_overlap = (
            keys is not None
            and previous_keys is not None
            and len(keys) >= MIN_CONCURRENT_DOCUMENTS
            and _has_no_duplicates(keys, previous_keys)
        )
        self.flush(max_pending=int(can_overlap))

    def submit(self, commit: Callable[[CommitBarrier], None], keys: Int64Array | None) -> None:
        barrier = CommitBarrier(self._pending[-1][0]) if self._pending else NO_BARRIER
        self._pending.append((self._executor.submit(commit, barrier), keys))

    def flush(self, max_pending: int = 0) -> None:
        while len(self._pending) > max_pending:
            try:
                self._pending.popleft()[0].result()
            except Exception:
                wait([future for future, _ in self._pending])  # it fails too, with a redundant error
                self._pending.clear()
                raise

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._executor.shutdown()
