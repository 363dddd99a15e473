"""A temporary copy of a project, whose files can be edited without changing the original."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from goldhub.model.project import Project
from goldhub.scaffold.project_directory import create_project


@contextmanager
def open_project_overlay(project: Project) -> Iterator[Project]:
    """Yield a project with copies of the artifact directories of `project`, and links to its other files.

    The directory of `project` need not exist.
    """
    with TemporaryDirectory(prefix="goldhub-") as directory:
        overlay = create_project(Path(directory))
        copied_names = {entry.name for entry in overlay.root.iterdir()} | {
            file.relative_to(project.root).parts[0] for file in (*project.artifact_files, *project.entity_files)
        }
        for entry in project.root.glob("*"):
            if entry.name in copied_names:
                shutil.copytree(entry, overlay.root / entry.name, dirs_exist_ok=True)
            else:
                (overlay.root / entry.name).symlink_to(entry)
        yield overlay
