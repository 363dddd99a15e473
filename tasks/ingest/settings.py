"""The settings of an ingestion step: Data Hub's options and Goldhub's extensions."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from goldhub.common.errors import ProjectError
from goldhub.io.data_sources import DatabaseSource, parse_database_input
from goldhub.io.file_discovery import FORMATS_BY_SUFFIX, InputFile
from goldhub.io.object_storage import FilePath, parse_path
from goldhub.io.row_batches import ReadOptions
from goldhub.model.envelope import get_source_name
from goldhub.model.option_types import parse_choice
from goldhub.model.options.steps import SOURCE_FORMATS, IngestionOptions
from goldhub.model.project import Project
from goldhub.model.step import Step
from goldhub.profiling.record_ids import IdScheme

_DATA_HUB_SUFFIXES = {
    "json": (".json", ""),
    "xml": (".xml", ".xhtml", ".html", ""),
    "csv": (".csv", ".tsv", ".psv", ".txt"),
    "text": (".txt",),
}
_REPLACEMENT = re.compile(r"\s*(.+?)\s*,\s*'([^']*)'\s*(?:,|$)")


@dataclass(frozen=True)
class IngestSettings:
    paths: tuple[str, ...]
    format: str
    read_options: ReadOptions
    id_scheme: IdScheme
    has_source: bool  # the step sets source or sourceColumn, so a record is identified by (source, id)
    uri_prefix: str
    uri_replacements: tuple[tuple[re.Pattern[str], str], ...]
    mode: str  # "snapshot", "append" or ""
    skip_loaded: bool
    reload: bool  # the user named these files explicitly, so they count as the newest data
    labels: dict[str, Any]  # display names of temporary files that hold a frame or a table

    @classmethod
    def from_step(cls, step: Step) -> IngestSettings:
        options = step.parse_options(IngestionOptions)
        if not options.input_file_path and step.options.get("inputFilePath") != []:  # a source of frames has no path
            raise ProjectError(f"{step.format_location()} has no inputFilePath. Name a file, a folder or a glob.")
        prefix, replacement = options.output_uri_prefix, options.output_uri_replacement
        if prefix and replacement:
            raise ProjectError(f"{step.format_location()}: set outputURIPrefix or outputURIReplacement, not both.")
        name = options.source or get_source_name(step.headers) or options.source_name or step.name
        read_options = {field.name: getattr(options, field.name) for field in fields(ReadOptions)}
        return cls(
            options.input_file_path,
            parse_choice(options.input_file_type or "json", step.format_location("sourceFormat"), SOURCE_FORMATS),
            ReadOptions(**{name: value for name, value in read_options.items() if value != ""}),
            IdScheme(name, options.source_column or None, options.id_column or None),
            bool(options.source or options.source_column),
            prefix,
            _parse_replacements(replacement, step.format_location("outputURIReplacement")),
            options.mode,
            options.skip_loaded_files,
            options.reload,
            options.input_labels,
        )

    @property
    def is_document_per_file(self) -> bool:
        """Whether each file is one document, as in Data Hub, and not a list of records."""
        has_record_ids = self.has_source or self.id_scheme.id_column
        return self.format in ("text", "binary") or (self.format in ("json", "xml") and not has_record_ids)

    def resolve_paths(self, project: Project, restore_url: Callable[[str], str] = str) -> list[FilePath]:
        """Return the absolute files, directories, globs and storage URLs in `paths`."""
        return [parse_path(restore_url(path), project.root) for path in self.paths if not parse_database_input(path)]

    def resolve_databases(
        self, project: Project | None, restore_url: Callable[[str], str] = str
    ) -> list[DatabaseSource]:
        urls = (parse_database_input(restore_url(path), project.root if project else None) for path in self.paths)
        return [DatabaseSource(url, self.read_options) for url in urls if url]

    def accepts_file(self, input_file: InputFile) -> bool:
        """Return whether the suffix of `input_file` matches the step's format."""
        if self.format == "binary":
            return not input_file.suffix or all(
                input_file.suffix not in suffixes for suffixes in _DATA_HUB_SUFFIXES.values()
            )
        if self.format in _DATA_HUB_SUFFIXES:
            return input_file.suffix in _DATA_HUB_SUFFIXES[self.format]
        return input_file.suffix in FORMATS_BY_SUFFIX and self.format in ("auto", FORMATS_BY_SUFFIX[input_file.suffix])


def _parse_replacements(text: str, location: str) -> tuple[tuple[re.Pattern[str], str], ...]:
    if _REPLACEMENT.sub("", text).strip():
        raise ProjectError(f"{location} must be pairs of a pattern and a quoted text, such as .*input,'/people'.")
    try:
        pairs = tuple(
            (re.compile(pattern), re.sub(r"\$(\d)", r"\\g<\1>", replacement))
            for pattern, replacement in _REPLACEMENT.findall(text)
        )
        for pattern, replacement in pairs:
            pattern.sub(replacement, "")  # raises if the replacement refers to an undefined group
    except re.error as error:
        raise ProjectError(f"{location} is not a valid pattern: {error}.") from None
    return pairs
