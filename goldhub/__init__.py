"""Goldhub: a master-data hub that matches source records and merges them into golden records."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING, Any

# In a checkout this directory can shadow the installed package, whose other subpackages are its siblings.
__path__ = extend_path(__path__, __name__)

if TYPE_CHECKING:
    from goldhub.api.hub import Hub
    from goldhub.api.resolve import resolve
    from goldhub.common.errors import Conflict, GoldhubError

__all__ = ["Conflict", "GoldhubError", "Hub", "resolve"]

# Imported on first use, so that `goldhub --help` loads no heavy library.
_LAZY_EXPORT_MODULES = {
    "Conflict": "goldhub.common.errors",
    "GoldhubError": "goldhub.common.errors",
    "Hub": "goldhub.api.hub",
    "resolve": "goldhub.api.resolve",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module 'goldhub' has no attribute {name!r}")
    return getattr(import_module(_LAZY_EXPORT_MODULES[name]), name)
