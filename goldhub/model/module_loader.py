"""Loading of the project's Python modules, which replace Data Hub's JavaScript and XQuery modules."""

import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from goldhub.common.errors import GoldhubError, ProjectError

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_lock = threading.RLock()
# package: the version of each of its files at load time
_file_versions_by_package: dict[str, dict[Path, tuple[int, int]]] = {}


def load_module(directory: Path, file: Path) -> ModuleType:
    """Import `file`. `directory` becomes a separate package, so that modules share code by relative import."""
    package = "goldhub_modules_" + sha256(bytes(directory)).hexdigest()[:12]
    name = ".".join([package, *file.relative_to(directory).with_suffix("").parts])
    with _lock:
        versions = _file_versions_by_package.get(package)
        if versions is None or any(
            _get_file_version(path) != loaded_version for path, loaded_version in versions.items()
        ):
            _reset_package(package, directory)
        if name not in sys.modules:
            _import_user_module(name, package, file)
        return sys.modules[name]


def find_function(module: ModuleType, name: str) -> Callable[..., Any] | None:
    """Return the function `name` of `module`, or None.

    `createContent` and `create-content` also match `create_content`.
    """
    candidates = [
        value
        for key, value in vars(module).items()
        if callable(value) and normalize_function_name(key) == normalize_function_name(name) and not key.startswith("_")
    ]
    exact_match = vars(module).get(name)  # so that a class `Main` does not hide `main`
    return min(candidates, key=lambda value: value is not exact_match, default=None)


def wrap_with_argument_binding(function: Callable[..., Any]) -> Callable[[Sequence[Any], Mapping[str, Any]], Any]:
    """Return a wrapper that passes `function` only the arguments that it declares: by normalized name, or else by
    position.
    """
    parameters = list(inspect.signature(function).parameters.values())
    fixed_parameters = [
        (parameter, normalize_function_name(parameter.name))
        for parameter in parameters
        if parameter.kind not in _VARIADIC
    ]
    parameter_kinds = {parameter.kind for parameter in parameters}

    def call_function(positional_values: Sequence[Any], keyword_values: Mapping[str, Any]) -> Any:
        unused_keywords = {normalize_function_name(name): name for name in keyword_values}
        positional_arguments: list[Any] = []
        keywords = {}
        for index, (parameter, key) in enumerate(fixed_parameters):
            if key in unused_keywords or (index < len(positional_values) and parameter.kind != parameter.KEYWORD_ONLY):
                value = keyword_values[unused_keywords.pop(key)] if key in unused_keywords else positional_values[index]
                if parameter.kind == parameter.KEYWORD_ONLY or len(positional_arguments) < index:
                    keywords[parameter.name] = value
                else:
                    positional_arguments.append(value)
        if inspect.Parameter.VAR_POSITIONAL in parameter_kinds:
            positional_arguments += positional_values[len(positional_arguments) :]
            # A decorator that forwards *args and **kwargs must not receive an argument twice.
            unused_keywords = {
                key: name
                for key, name in unused_keywords.items()
                if id(keyword_values[name]) not in map(id, positional_values)
            }
        if inspect.Parameter.VAR_KEYWORD in parameter_kinds:
            keywords |= {name: keyword_values[name] for name in unused_keywords.values()}
        return function(*positional_arguments, **keywords)

    return call_function


def normalize_function_name(name: str) -> str:
    return name.replace("-", "").replace("_", "").lower()


def describe_user_error(error: BaseException) -> str:
    """Format `error` from user code, with the location of the innermost user frame."""
    text = str(error) if isinstance(error, GoldhubError) else f"{type(error).__name__}: {error}"
    locations = [
        f" ({'/'.join(Path(frame.f_code.co_filename).parts[-2:])}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith("goldhub_modules_")
    ]
    return text + "".join(locations[-1:])


def _reset_package(package: str, directory: Path) -> None:
    for name in _list_package_modules(package):
        del sys.modules[name]
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(directory)]
    sys.modules[package] = module_from_spec(spec)
    _file_versions_by_package[package] = {}


def _import_user_module(name: str, package: str, file: Path) -> None:
    invalidate_caches()
    # Cached bytecode would add files to the project, and misses an edit made within the same second.
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with redirect_stdout(sys.stderr):
            import_module(name)
    except (Exception, SystemExit) as error:
        raise ProjectError(f"{file} cannot be loaded: {describe_user_error(error)}") from None
    finally:
        sys.dont_write_bytecode = previous
        for module_name in _list_package_modules(package):
            # Standard output is reserved for a command's results.
            vars(sys.modules[module_name]).setdefault("print", _print_to_stderr)
            if path := getattr(sys.modules[module_name], "__file__", None):
                _file_versions_by_package[package].setdefault(Path(path), _get_file_version(Path(path)))


def _print_to_stderr(*values: Any, **options: Any) -> None:
    options.setdefault("file", sys.stderr)
    print(*values, **options)


def _list_package_modules(package: str) -> list[str]:
    return [name for name in list(sys.modules) if name.partition(".")[0] == package]


def _get_file_version(file: Path) -> tuple[int, int]:
    if not file.exists():
        return 0, 0
    status = file.stat()
    return status.st_mtime_ns, status.st_size
