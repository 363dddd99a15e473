"""The allowlist of runtime options in an HTTP request. The command line may set any option.

Each field of the option models declares its `RequestAccess`, which is NEVER by default. Goldhub reads no undeclared
key: one is passed to the project's code, or rejected when the steps are loaded.
"""

from collections.abc import Callable
from typing import Any

from goldhub.common.errors import Forbidden, UsageError
from goldhub.model.flow_definition import OPTION_ALIASES, split_runtime_options
from goldhub.model.option_keys import iter_option_keys
from goldhub.model.option_types import FULL_READ, FULL_READ_FOR_FILES, MODULE, NEVER
from goldhub.model.options.steps import AnyStepOptions


def check_request_options(
    options: dict[str, Any], has_full_read_access: Callable[[], bool], *, reads_files: bool = False
) -> None:
    shared_options, options_by_step = split_runtime_options(options)
    keys = [
        (name if key.model is AnyStepOptions else key.name, key.request_access)
        for layer in (shared_options, *options_by_step.values())
        for name, value in layer.items()
        for key in iter_option_keys(AnyStepOptions, {OPTION_ALIASES.get(name, name): value}, "")
    ]
    for name, access in keys:
        if access in (NEVER, MODULE):
            raise UsageError(f'A request cannot set "{name}": only the project\'s files may name code or inputs.')
    for name, access in keys:
        if (access is FULL_READ or (reads_files and access is FULL_READ_FOR_FILES)) and not has_full_read_access():
            raise Forbidden(f'Only a user who may read every document and all pii can set "{name}".')
