"""Runtime settings for Goldhub's own processes, applied before heavy imports.

Never applied to a process that imports Goldhub as a library.
"""

import atexit
import ctypes
import gc
import logging
import os
import platform
import sys
from typing import Any, cast

# Net object allocations before the first collection, and between later ones.
_STARTUP_GC_THRESHOLD, _GC_THRESHOLD = 1_000_000, 100_000
# Environment variable for child processes: (parameter number in glibc's malloc.h, value).
_MALLOC_SETTINGS = {
    "MALLOC_ARENA_MAX": (-8, 1),
    "MALLOC_MMAP_THRESHOLD_": (-3, 32 << 20),
    "MALLOC_TRIM_THRESHOLD_": (-1, 512 << 20),
}


def configure_process() -> None:
    # Imports allocate a million objects and almost no garbage. Scanning them, during import and again at exit, would
    # take a fifth of a short command's time.
    gc.set_threshold(_STARTUP_GC_THRESHOLD, 20, 20)
    gc.callbacks.append(_end_startup_gc_threshold)
    atexit.register(gc.freeze)
    # A thread returning from Arrow or a kernel would wait 5 ms for the GIL and leave a core idle.
    sys.setswitchinterval(0.0002)
    # OpenBLAS's idle threads would spin for most of a second and occupy cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Where Jupyter has installed it, Prefect's import would spend a second on a grammar that it never uses.
    sys.modules.setdefault("rfc3987_syntax", cast(Any, None))
    # Prefect would print each log line and event that it could not send to a stopped server.
    logging.raiseExceptions = False
    os.environ.setdefault("PREFECT_INTERNAL_LOGGING_LEVEL", "CRITICAL")
    if platform.libc_ver()[0] == "glibc":
        _configure_malloc()


def _end_startup_gc_threshold(phase: str, _: object) -> None:
    if phase == "stop":
        gc.set_threshold(_GC_THRESHOLD, 20, 20)
        gc.callbacks.remove(_end_startup_gc_threshold)


def _configure_malloc() -> None:
    """Use one malloc arena.

    Otherwise each thread and library releases freed memory, and a tenth of a load's time is spent on new pages.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for name, (setting, value) in _MALLOC_SETTINGS.items():
        if name not in os.environ:
            os.environ[name] = str(value)
            ctypes.CDLL(None).mallopt(setting, value)
