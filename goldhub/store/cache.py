"""Values derived from a hub's database that outlive a transaction. A `Store` owns one cache and clears it on close."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache

_MAX_ENTRY_COUNT = 128


class VersionedCache:
    """A thread-safe cache that holds one version of each key, so that an outdated model is not kept in memory."""

    def __init__(self) -> None:
        self._entries: LRUCache[Hashable, tuple[Hashable, Any]] = LRUCache(_MAX_ENTRY_COUNT)
        self._lock = threading.RLock()

    def get_or_load[Value](self, key: Hashable, version: Hashable, load: Callable[[], Value]) -> Value:
        """Return the value of `key`, calling `load` unless it is cached at `version`.

        A `key` and `version` must always identify the same value.
        """
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or entry[0] != version:
                entry = self._entries[key] = version, load()
            return entry[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def __len__(self) -> int:
        return len(self._entries)
