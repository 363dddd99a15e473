"""The documents that a deployment writes to both databases: the project's artifacts and src/main/ml-data."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from goldhub.model.datahub.gradle_properties import read_gradle_properties, read_properties, substitute_tokens
from goldhub.model.document import Document
from goldhub.model.envelope import infer_document_format
from goldhub.model.project import DATA_DIRECTORY, Project
from goldhub.model.step import group_permissions_by_role, parse_permissions

_METADATA_FILE_NAMES = ("collections.properties", "permissions.properties")


def list_deployed_files(project: Project) -> list[Path]:
    data_directory = project.root / DATA_DIRECTORY
    return project.artifact_files + [
        file
        for file in sorted(data_directory.glob("**/*"))
        if file.is_file()
        and file.name not in _METADATA_FILE_NAMES
        and not any(part.startswith(".") for part in file.relative_to(data_directory).parts)
    ]


def read_deployed_document(project: Project, file: Path) -> Document:
    """Return the document for `file`, one of `list_deployed_files`.

    Tokens are substituted only in ml-data, so that a password that a step file refers to is not published.
    """
    # An editor's byte order mark would make a JSON dictionary unreadable.
    value = file.read_bytes().removeprefix(BOM_UTF8 if file.suffix == ".json" else b"")
    location, data_directory = project.get_relative_path(file), project.root / DATA_DIRECTORY
    if not file.is_relative_to(data_directory):
        return Document(f"/{location}", value)
    uri = "/" + file.relative_to(data_directory).as_posix()
    document_format, properties = infer_document_format(uri), read_gradle_properties(project.root)
    if document_format != "binary" and b"%%" in value:
        text = value.decode(errors="surrogateescape")
        text = substitute_tokens(text, properties, location, is_json=document_format == "json")
        value = text.encode(errors="surrogateescape")
    collections = _read_metadata(project, file, "Collections", properties)
    permission_text = ",".join(_read_metadata(project, file, "Permissions", properties))
    permissions = group_permissions_by_role(parse_permissions(permission_text, f"{location}: permissions.properties"))
    return Document(uri, value, document_format, list(dict.fromkeys(collections)), permissions)


def _read_metadata(project: Project, file: Path, category: str, properties: Mapping[str, str]) -> list[str]:
    """Return the comma-separated items that the project assigns to `file` for "Collections" or "Permissions".

    As in ml-gradle, they come from the property `mlData<category>`, and from each matching glob in the directory's
    `<category>.properties`. With `mlCascade<category>`, a directory without that file uses its nearest ancestor's.
    """
    data_directory = project.root / DATA_DIRECTORY
    directories = [directory for directory in file.parents if directory.is_relative_to(data_directory)]
    is_cascading = properties.get(f"mlCascade{category}", "").lower() == "true"
    candidates = [
        directory / f"{category.lower()}.properties" for directory in directories[: None if is_cascading else 1]
    ]
    texts = [properties.get(f"mlData{category}", "")]
    if metadata_file := next(filter(Path.is_file, candidates), None):
        texts += [
            substitute_tokens(text, properties, project.get_relative_path(metadata_file))
            for pattern, text in read_properties(metadata_file, project.root).items()
            if any(fnmatchcase(file.name, alternative) for alternative in _expand_braces(pattern))
        ]
    return [item.strip() for text in texts for item in text.split(",") if item.strip()]


def _expand_braces(pattern: str) -> list[str]:
    """Return the alternatives of a Java glob such as `*.{json,xml}`, which fnmatch lacks."""
    prefix, _, remainder = pattern.partition("{")
    choices, closing_brace, suffix = remainder.partition("}")
    if not closing_brace:
        return [pattern]
    return [prefix + choice + ending for choice in choices.split(",") for ending in _expand_braces(suffix)]
