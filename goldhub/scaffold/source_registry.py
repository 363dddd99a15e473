"""The sources registered in a project, and whether an input belongs to one of them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from goldhub.common.errors import InputError
from goldhub.common.urls import SECRET_REFERENCE, get_scheme, redact_url
from goldhub.io.data_sources import DatabaseSource, DataSource, FileSource
from goldhub.io.file_discovery import contains_path, find_input_files
from goldhub.io.object_storage import RemotePath
from goldhub.io.row_batches import ReadOptions
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.tasks.ingest.settings import IngestSettings

_KNOWN_COLUMNS_OPTION = "knownColumns"


@dataclass(frozen=True)
class KnownSource:
    """The current state of an ingestion step that `master` generated."""

    project: Project
    step: Step
    settings: IngestSettings

    @property
    def entity(self) -> str:
        return self.step.entity_type or ""

    @property
    def columns(self) -> list[str]:
        """The columns that are already mapped. They are never matched again, so edits of the mapping are preserved."""
        return list(self.step.options[_KNOWN_COLUMNS_OPTION])

    @property
    def date_columns(self) -> list[str]:
        """The columns for which an `isoDate` conversion was generated."""
        return list(self.step.options.get("knownDates") or ())

    def contains_input(self, data_source: DataSource) -> bool:
        """Return whether the step's path or glob includes `data_source`."""
        step_options, input_options = self.settings.read_options, data_source.options
        if any(
            new and new != old
            for new, old in zip(_get_table_selector(input_options), _get_table_selector(step_options), strict=True)
        ):
            return False
        if not isinstance(data_source, FileSource):
            databases = self.settings.resolve_databases(self.project)
            return _remove_credentials(data_source.label) in (_remove_credentials(item.label) for item in databases)
        return any(contains_path(location, data_source.path) for location in self.settings.resolve_paths(self.project))

    def apply_read_options(self, data_source: DataSource) -> DataSource:
        """Return `data_source` with the step's read options as defaults."""
        options = replace(self.settings.read_options, **data_source.options.get_specified())
        return (
            replace(data_source, options=options)
            if isinstance(data_source, FileSource) and self.contains_input(data_source)
            else data_source
        )

    @property
    def is_input_missing(self) -> bool:
        """Whether the step has only local input paths, and no file exists at them."""
        if any(map(get_scheme, self.settings.paths)) or self.settings.resolve_databases(self.project):
            return False
        try:
            return not any(find_input_files(path) for path in self.settings.resolve_paths(self.project))
        except InputError:
            return True


def _remove_credentials(label: str) -> str:
    """Return `label` in a form that is the same whether its password is omitted or is a secret reference."""
    return redact_url(SECRET_REFERENCE.sub(lambda match: match["name"], label))


def _get_table_selector(options: ReadOptions) -> tuple[str | None, ...]:
    return options.sheet, options.table, options.query


def list_known_sources(project: Project) -> list[KnownSource]:
    # Generated flows are named after their entity type. Other flows are not parsed, so their errors do not raise.
    generated_flows = {get_flow_name(entity.title) for entity in project.entities} & set(project.flow_names)
    steps = (step for flow in sorted(generated_flows) for step in project.load_steps(flow))
    return [
        KnownSource(project, step, IngestSettings.from_step(step))
        for step in steps
        if _KNOWN_COLUMNS_OPTION in step.options
    ]


def get_flow_name(entity: str) -> str:
    return entity.lower()


def get_persisted_path(root: Path, data_source: DataSource) -> str | None:
    """Return the `inputFilePath` to store: relative for data in or next to the project, a URL without its password, or
    None for a frame.
    """
    if not isinstance(data_source, FileSource):
        return data_source.label if isinstance(data_source, DatabaseSource) else None
    if isinstance(data_source.path, RemotePath):
        return data_source.label
    path = data_source.path.absolute().parent.resolve() / data_source.path.name
    is_near_project = path.is_relative_to(root.parent if root.name == "hub" else root)
    return os.path.relpath(path, root) if is_near_project else str(path)
