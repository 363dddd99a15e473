"""A cache of values derived from a project's files, invalidated when the files change."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache

from goldhub.model.project import Project


class ProjectCache:
    def __init__(self) -> None:
        self._project: Project | None = None
        self._entries: LRUCache[Hashable, tuple[Hashable, Any]] = LRUCache(256)
        self._lock = threading.Lock()

    def get_or_compute[Result](
        self, find_project: Callable[[], Project | None], key: Hashable, compute: Callable[[], Result]
    ) -> Result:
        self._project = self._project or find_project()
        # Without project files to watch, an entry expires after at most one second.
        version = self._project.compute_version() if self._project else int(time.monotonic())
        with self._lock:
            entry = self._entries.get(key)
        if entry is None or entry[0] != version:
            entry = version, compute()
            with self._lock:
                self._entries[key] = entry
        return entry[1]
