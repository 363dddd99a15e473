"""Preparation of the project files and the run options for a `master` request."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from goldhub.common.progress import ProgressCallback
from goldhub.io.data_sources import DatabaseSource, DataSource, FileSource, MemoryFileSource
from goldhub.io.object_storage import RemotePath
from goldhub.io.parsed_input_cache import ParsedInputCache
from goldhub.io.table_writer import write_file
from goldhub.model.project import Project
from goldhub.scaffold import project_directory
from goldhub.scaffold.planned_load import PlannedLoad
from goldhub.scaffold.planning import MasterRequest, ScaffoldPlanner
from goldhub.scaffold.project_writer import ProjectUpdate, write_project
from goldhub.store.database import Store


def prepare_project(
    project: Project, store: Callable[[], Store], request: MasterRequest, progress: ProgressCallback
) -> ProjectUpdate:
    """Plan, then write the project files. A rejected input creates no project."""
    plan = None
    if not project.entity_files:
        plan = ScaffoldPlanner(project, store, request, progress).build_plan()
        project_directory.create_project(project.root)
    with project_directory.lock_project(project.root):
        if plan is None or project.entity_files:  # another command may have created the project meanwhile
            plan = ScaffoldPlanner(project, store, request, progress).build_plan()
        return write_project(project, plan)


@contextmanager
def open_run_options(project_update: ProjectUpdate) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the numbers of the steps to run, and the runtime options."""
    all_steps = project_update.project.load_steps(project_update.flow)
    steps = [step for step in all_steps if step.type != "ingestion" or step.name in project_update.loads]
    mode = {"mode": project_update.plan.request.mode}
    input_cache = project_update.plan.request.input_cache
    with ExitStack() as stack:
        options = {
            step.number: _build_ingestion_options(project_update.loads[step.name], input_cache, stack) | mode
            for step in steps
            if step.type == "ingestion"
        }
        yield [step.number for step in steps], {"stepOptions": options}


@contextmanager
def _open_memory_file(data_source: DataSource) -> Iterator[str]:
    """Yield the URL of a file in memory that holds the rows of `data_source`. On disk, erasure could not reach it."""
    import fsspec

    directory = RemotePath(f"memory://goldhub-{uuid4().hex}")
    if isinstance(data_source, MemoryFileSource):
        with (path := directory / data_source.file_name).open_atomic() as stream:
            stream.write(data_source.data)
    else:
        write_file(path := directory / "frame.parquet", (rows.table for rows in data_source.read_batches()))
    try:
        yield path.url
    finally:
        fsspec.filesystem("memory").rm_file(path.url)


def _build_ingestion_options(
    loads: Sequence[PlannedLoad], input_cache: ParsedInputCache, stack: ExitStack
) -> dict[str, Any]:
    """Return a step's runtime options. They are stored with the job, so they contain no frame or password."""
    paths, labels = [], {}
    for data_source in (load.profile.data_source for load in loads):
        match data_source:
            case FileSource(path=Path() as path):
                paths.append(str(path.absolute().parent.resolve() / path.name))
            case FileSource(path=RemotePath(url=url)) | DatabaseSource(url=url):
                paths.append(input_cache.add_url(url))
            case _:
                paths.append(stack.enter_context(_open_memory_file(data_source)))
                labels[paths[-1]] = data_source.label
    first_profile = loads[0].profile
    return {
        "inputFilePath": paths,
        "inputLabels": labels,
        "idColumn": first_profile.id_scheme.id_column or "",
        "reload": True,
        **first_profile.data_source.options.to_step_options(),
    }
