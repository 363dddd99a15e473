"""Options of archive imports and exports. The field names are those of Flux's flags."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from goldhub.common.errors import GoldhubError, InputError, UsageError
from goldhub.common.urls import get_scheme
from goldhub.io.limits import MAX_EXPANSION_RATIO
from goldhub.io.object_storage import FilePath, parse_path
from goldhub.model.document import DocumentFormat
from goldhub.model.metadata_xml import METADATA_CATEGORIES, build_properties_xml, parse_permission_pairs
from goldhub.model.query import And, Collections, Query, Uris, build_directory_query, parse_query
from goldhub.model.search_parser import parse_search_text
from goldhub.model.step import Step


def split_list(text: str | None, separator: str = ",") -> tuple[str, ...]:
    return tuple(item.strip() for item in (text or "").split(separator) if item.strip())


def group_into_pairs(items: Sequence[str], flag: str, expected_format: str) -> list[tuple[str, str]]:
    if len(items) % 2:
        raise UsageError(f"{flag} needs an even number of values: {expected_format}, and so on.")
    return list(zip(items[::2], items[1::2], strict=True))


@dataclass(frozen=True, kw_only=True)
class ArchiveOptions:
    database: str = "final"
    categories: str | None = None
    encoding: str | None = None
    collections: str | None = None
    transform: str | None = None
    transform_params: str | None = None
    transform_params_delimiter: str = ","
    batch_size: int = 200
    limit: int | None = None
    streaming: bool = False
    s3_access_key_id: str | None = None
    s3_secret_access_key: str | None = field(default=None, repr=False)
    s3_session_token: str | None = field(default=None, repr=False)
    s3_endpoint: str | None = None
    s3_region: str | None = None
    s3_use_profile: bool = False
    s3_add_credentials: bool = False  # the AWS credential chain is used in any case

    def __post_init__(self) -> None:
        try:
            b"a".decode(codecs.lookup(self.encoding or "utf-8").name, "ignore")
        except LookupError, ValueError:
            raise UsageError(f"Unsupported encoding value: {self.encoding}") from None

    def parse_path(self, path: str | Path) -> FilePath:
        """Return the local or remote path, with the `s3_` options if it is in S3."""
        if get_scheme(path) not in ("s3", "s3a"):
            return parse_path(path)
        endpoint = self.s3_endpoint  # Flux takes a host name too
        storage_options = {
            "key": self.s3_access_key_id,
            "secret": self.s3_secret_access_key,
            "token": self.s3_session_token,
            "endpoint_url": endpoint and (endpoint if get_scheme(endpoint) else f"https://{endpoint}"),
            "client_kwargs": self.s3_region and {"region_name": self.s3_region},
            "profile": self.s3_use_profile and os.environ.get("AWS_PROFILE", "default"),
        }
        return parse_path(path, storage_options={name: value for name, value in storage_options.items() if value})

    @property
    def selected_categories(self) -> frozenset[str]:
        category_names = frozenset(split_list((self.categories or "metadata").lower()))
        return frozenset(METADATA_CATEGORIES) if "metadata" in category_names else category_names

    @property
    def warnings(self) -> list[str]:
        unknown = sorted(self.selected_categories - {"content", *METADATA_CATEGORIES})
        return [f'`categories=`: "{name}" is none of {", ".join(METADATA_CATEGORIES)}.' for name in unknown]

    @property
    def params(self) -> dict[str, str]:
        if not self.transform_params_delimiter:
            raise UsageError("`transform_params_delimiter=` cannot be empty.")
        items = self.transform_params.split(self.transform_params_delimiter) if self.transform_params else []
        return dict(group_into_pairs(items, "`transform_params=`", "a name, a value"))

    def _build_step(self, name: str, step_type: str, **options: Any) -> Step:
        options |= {"sourceDatabase": self.database, "targetDatabase": self.database}
        return Step(name, "1", name, step_type, name, options | {"batchSize": self.batch_size}, name)


@dataclass(frozen=True, kw_only=True)
class ImportOptions(ArchiveOptions):
    paths: Sequence[str | Path]
    mlcp: bool = False
    filter: str | None = None
    recursive_file_lookup: bool = True
    permissions: str | None = None
    doc_metadata: Mapping[str, str] = field(default_factory=dict)
    doc_prop: Mapping[str, str] = field(default_factory=dict)
    uri_replace: str | None = None
    uri_prefix: str = ""
    uri_suffix: str = ""
    uri_template: str | None = None
    uri_template_warn_on_missing_field: bool = False
    document_type: DocumentFormat | None = None
    streaming_transform_binary_with_extension: str | None = None
    abort_on_read_failure: bool = False
    abort_on_write_failure: bool = False
    failed_documents_path: str | Path | None = None
    max_expansion: int = MAX_EXPANSION_RATIO
    zip_max_entry_count: int = 0  # below 1: no limit
    zip_max_uncompressed_entry_bytes: int = 0

    @property
    def step(self) -> Step:
        name = "import-mlcp-archive-files" if self.mlcp else "import-archive-files"
        return self._build_step(name, "import", stopOnError=self.abort_on_write_failure)

    @property
    def warnings(self) -> list[str]:
        messages = super().warnings
        if self.uri_template and self.streaming:
            messages.append("`uri_template=` has no effect with `streaming=True`.")
        elif self.uri_template and (self.uri_replace or self.uri_prefix or self.uri_suffix):
            messages.append("`uri_template=` overrides `uri_replace=`, `uri_prefix=` and `uri_suffix=`.")
        if self.streaming_transform_binary_with_extension and not (self.streaming and self.transform):
            messages.append("`streaming_transform_binary_with_extension=` needs `streaming=True` and `transform=`.")
        return messages

    @property
    def metadata_overrides(self) -> dict[str, Any]:
        """The Metadata fields that override the archive's values."""
        grants = group_into_pairs(split_list(self.permissions), "`permissions=`", "a role, a capability")
        try:
            fields = {
                "collections": list(split_list(self.collections)),
                "permissions": parse_permission_pairs(grants),
                "metadata": dict(self.doc_metadata),
                "properties": build_properties_xml(self.doc_prop),
            }
        except InputError as error:
            raise UsageError(str(error)) from None
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ArchiveOptions):
    path: str | Path
    directory: str | None = None
    string_query: str | None = None
    uris: str | None = None
    query: str | None = None
    file_count: int | None = None
    batch_size: int = 500

    @property
    def step(self) -> Step:
        return self._build_step("export-archive-files", "export")

    @property
    def warnings(self) -> list[str]:
        is_query_ignored = self.uris is not None and self.query
        return super().warnings + (["`query=` has no effect beside `uris=`."] if is_query_ignored else [])

    @property
    def selection(self) -> Query:
        parts: list[Query] = []
        if self.collections is not None:
            parts.append(Collections(split_list(self.collections)))
        if self.directory:
            parts.append(build_directory_query([self.directory]))
        if self.string_query:
            parts.append(_parse_string_query(self.string_query))
        if self.uris is not None:
            parts.append(Uris(split_list(self.uris, "\n")))
        elif self.query:
            try:
                parts.append(parse_query(self.query))
            except GoldhubError as error:
                raise UsageError(f"`query=`: {error}") from None
        return And(tuple(parts))


def _parse_string_query(text: str) -> Query:
    """Parse --string-query.

    Unsupported parts of MarkLogic's search grammar raise UsageError instead of being misread.
    """
    unquoted_text = re.sub(r'"[^"]*"', " ", text)
    if ":" in unquoted_text or re.search(r"\b(NEAR|BOOST|NOT_IN|NOT)\b", unquoted_text):
        raise UsageError('`string_query=` takes words, "a phrase", OR, -word and parentheses. For more, use `query=`.')
    return parse_search_text(text)
