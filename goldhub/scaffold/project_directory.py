"""Creation, locking and editing of a project directory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from goldhub.io.table_writer import open_atomic
from goldhub.model.project import Project


def create_project(root: Path) -> Project:
    """Create the project directories under `root`, preserving existing files."""
    for name in ("entities", "flows", "steps"):
        (root / name).mkdir(parents=True, exist_ok=True)
    return Project(root.resolve())


def lock_project(root: Path) -> FileLock:
    """Return an exclusive lock on `root`, so that concurrent commands do not overwrite each other's edits."""
    state_directory = root / ".goldhub"
    state_directory.mkdir(exist_ok=True)
    (state_directory / ".gitignore").write_text("*\n")
    return FileLock(state_directory / "project.lock")


@contextmanager
def edit_json_file(
    project: Project, file: Path, default: dict[str, Any], changed_files: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield the JSON object in `file`, or `default`.

    If the content changes, save it and add its path to `changed_files`.
    """
    original = project.read_json(file, keep_tokens=True) if file.exists() else None
    content = default if original is None else project.read_json(file, keep_tokens=True)
    yield content
    if content != original:
        file.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(file) as stream:
            stream.write(json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")
        changed_files += {project.get_relative_path(file)} - set(changed_files)
