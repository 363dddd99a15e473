"""Numba's integer arithmetic for kernels that run as Python under NUMBA_DISABLE_JIT=1."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np


class _WideningArray(np.ndarray[Any, Any]):
    """An integer array whose elements are read as int64, since Numba widens narrow operands and NumPy does not."""

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        return np.int64(value) if isinstance(value, np.integer) else value


def interpret_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that integers widen and overflow silently, as in compiled code."""

    @wraps(function)
    def run_kernel(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(_widen, arguments))

    return run_kernel


def _widen(argument: Any) -> Any:
    if isinstance(argument, np.ndarray) and argument.dtype.kind in "iu" and argument.itemsize < 8:
        return argument.view(_WideningArray)
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(map(_widen, argument))
    return argument
