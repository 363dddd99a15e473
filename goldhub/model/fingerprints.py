"""Digests of step options and project code, which show whether stored results are still valid."""

from hashlib import sha256
from typing import Any

import orjson

from goldhub.model.project import MODULES_DIRECTORY, Project
from goldhub.model.step import Step

# Options that affect how a step runs, but not its output.
_RUNTIME_ONLY_OPTIONS = (
    "batchSize",
    "threadCount",
    "stopOnError",
    "disableJobOutput",
    "enableBatchOutput",
    "description",
    "lastUpdated",
    "retrain",
    "labelledPairs",
)
_MODULE_GLOBS = (f"{MODULES_DIRECTORY}/**/*", "plugins/**/*.py", "exclusionLists/*.json")


def compute_digest(*parts: Any) -> str:
    return sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS, default=repr)).hexdigest()[:32]


def get_effective_options(step: Step) -> dict[str, Any]:
    return {key: value for key, value in step.options.items() if key not in _RUNTIME_ONLY_OPTIONS}


def hash_modules(project: Project) -> str:
    """Return a hash of all the project's code, since a module can import any other."""
    files = sorted(file for pattern in _MODULE_GLOBS for file in project.root.glob(pattern) if file.is_file())
    source_files = [file for file in files if "__pycache__" not in file.parts]
    return compute_digest(
        {project.get_relative_path(file): sha256(file.read_bytes()).hexdigest() for file in source_files}
    )
