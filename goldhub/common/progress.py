"""The progress callback of long-running operations."""

from collections.abc import Callable

# (label, completed units, total units if known). Never pass record values, because they would reach Prefect.
ProgressCallback = Callable[[str, int, int | None], None]


# Kernels are compiled deep inside any call, on any thread. A display adds its callback here to show that.
compilation_listeners: list[ProgressCallback] = []


def discard_progress(label: str, done: int, total: int | None) -> None:
    """Discard a progress report."""
