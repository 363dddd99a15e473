"""Numba compilation decorators with an on-disk cache, and thread-parallel helpers."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import EnumType
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, cast
from zlib import crc32

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.runtime.nrt import rtsys
from numpy.typing import NDArray

from goldhub.common.interpreted_kernels import interpret_kernel
from goldhub.common.progress import compilation_listeners


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use and cache it beside the source, or else in the user's cache directory."""
    return _enable_cache(_compile_function(function), allocates_arrays=True)


def njit_no_alloc[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a function that allocates no arrays and so needs no reference counting."""
    return _enable_cache(_compile_function(function, _nrt=False), allocates_arrays=False)


def njit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only `njit_no_alloc` kernels call. It cannot be called from Python."""
    return cast(F, _compile_function(function, _nrt=False, no_cpython_wrapper=True))


def njit_inline[F: Callable[..., Any]](function: F) -> F:
    """Like `njit_internal`, but always inlined: for hot loops where passing the arguments costs more than the body."""
    return cast(F, _compile_function(function, _nrt=False, no_cpython_wrapper=True, forceinline=True))


def _compile_function(function: Callable[..., Any], **options: Any) -> Any:
    options["no_cfunc_wrapper"] = True
    return numba.njit(nogil=True, error_model="numpy", **options)(function)


def _enable_cache(dispatcher: Any, allocates_arrays: bool) -> Any:
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return interpret_kernel(dispatcher)
    with suppress(RuntimeError):  # neither cache directory is writable, so each process compiles
        dispatcher._cache = _KernelCache(dispatcher.py_func, allocates_arrays)
    return dispatcher


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], allocates_arrays: bool) -> None:
        super().__init__(function)
        self._allocates_arrays = allocates_arrays
        # Numba checks only the kernel's own source file, and would keep stale code for callees in other files.
        self._cache_file._source_stamp = _compute_source_checksum(function.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (overload := self._load_cached_overload(sig, target_context)) is None:
            _compilation_progress.add_kernel()
        return overload

    def save_overload(self, sig: Any, data: Any) -> None:
        super().save_overload(sig, data)
        _compilation_progress.complete_kernel()

    def _load_cached_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class would first import all of Numba's implementations, including SciPy. A cached kernel needs only
        # the runtime.
        if self._allocates_arrays:
            rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _CompilationProgress:
    """Counts this process's compilations. Numba runs them one at a time, and a kernel's callees within its own."""

    def __init__(self) -> None:
        self._started_count = self._completed_count = 0

    def add_kernel(self) -> None:
        self._started_count += 1
        self._report_progress()

    def complete_kernel(self) -> None:
        self._completed_count += 1
        self._report_progress()

    def _report_progress(self) -> None:
        if not compilation_listeners:
            _print_compilation_notice()
        is_idle = self._completed_count == self._started_count  # the number of kernels still to come is unknown
        for listener in compilation_listeners:
            listener(
                "Compiling for this machine (once)", self._completed_count, self._started_count if is_idle else None
            )


_compilation_progress = _CompilationProgress()


@cache
def _print_compilation_notice() -> None:
    if os.isatty(2):
        print("Compiling for this machine, which can take half a minute (once)...", file=sys.stderr)


@cache
def _compute_source_checksum(module_name: str) -> int:
    """Return a checksum of a module's source and of the imported definitions that Numba compiles into its kernels.

    It is first called at the module's first kernel, when all imports are bound.
    """
    module = sys.modules[module_name]
    checksum = crc32(Path(str(module.__file__)).read_bytes())
    for name, value in vars(module).items():
        if not name.startswith("__"):
            checksum = crc32(_serialize_global(value, module_name), checksum)
    return checksum


def _serialize_global(value: object, module_name: str) -> bytes:
    """Return bytes that change when machine code compiled with the global `value` becomes stale."""
    match value:
        case int() | float() | str() | bytes() | np.generic():
            return repr(value).encode()
        case np.ndarray():
            return value.tobytes()
        case tuple():
            return b",".join(_serialize_global(item, module_name) for item in value)
        case EnumType():
            return repr(dict(value.__members__)).encode()
        case type():
            return repr(getattr(value, "_fields", None)).encode()  # a named tuple is compiled by position
        case Dispatcher() if value.__module__ != module_name:
            return b"%d" % _compute_source_checksum(value.__module__)
        case ModuleType() if value.__name__.partition(".")[0] == module_name.partition(".")[0]:
            return b"%d" % _compute_source_checksum(value.__name__) if "." in value.__name__ else b""
    return b""


def get_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def sort_in_place(numbers: NDArray[np.int64]) -> None:
    """Sort `numbers` in place, using two threads for a large array."""
    if midpoint := len(numbers) // 2:
        numbers.partition(midpoint)
        list(parallel_map(np.ndarray.sort, (numbers[:midpoint], numbers[midpoint:]), midpoint > 100_000))


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T], parallel: bool = True) -> Iterator[R]:
    """Like `map`, with one thread per core if `parallel`. Results keep the input order, whatever the core count."""
    if not parallel:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(get_core_count())
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
