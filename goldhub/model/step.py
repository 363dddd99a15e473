"""One step of a flow, with its options merged as Data Hub merges them."""

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from goldhub.common.errors import GoldhubError, ProjectError
from goldhub.model.database import Database
from goldhub.model.datahub.legacy_flows import LEGACY_DEFINITION_NAMES
from goldhub.model.entity import get_type_title
from goldhub.model.option_types import Options, parse_choice
from goldhub.model.options.steps import OPTIONS_BY_STEP_TYPE, StepOptions
from goldhub.model.query import MATCH_ALL, Query, parse_query

STEP_TYPES = tuple(OPTIONS_BY_STEP_TYPE)
CAPABILITIES = ("read", "update", "insert", "execute", "node-update")
DEFAULT_PERMISSIONS = "data-hub-common,read,data-hub-common,update"


@dataclass(frozen=True)
class Interceptor:
    path: str
    when: str
    """beforeMain or beforeContentPersisted."""
    vars: dict[str, Any]


@dataclass(frozen=True)
class Hook:
    module: str
    parameters: dict[str, Any]
    run_before: bool


@dataclass(frozen=True)
class Step:
    """A step of a flow. The typed properties raise ProjectError for an invalid value in `options`."""

    flow_name: str
    number: str
    name: str
    type: str
    definition_name: str
    options: dict[str, Any]
    """What user code sees. `targetFormat` is `outputFormat` here, and `sourceFormat` is `inputFileType`."""
    step_id: str = ""
    file: str = ""
    module_path: str | None = None
    """The user's module that does the work. None when the step is built in."""
    builtin: str | None = None
    """The built-in definition that does the work otherwise, such as `default-mapping`."""

    def format_location(self, key: str = "") -> str:
        """Return the prefix of an error message about this step, or about its option `key`."""
        return f'{self.file}: step "{self.name}"' + (f": {key}" if key else "")

    def parse_options[Model: Options](self, model: builtins.type[Model]) -> Model:
        return model.parse(self.options, self.format_location())

    @cached_property
    def settings(self) -> StepOptions:
        """The options that every step type has. `parse_options` returns those of one type."""
        return self.parse_options(StepOptions)

    @property
    def source_database(self) -> Database:
        reads_staging = self.type in ("ingestion", "mapping", "custom")
        return self._parse_database(
            "sourceDatabase", self.settings.source_database, Database.STAGING if reads_staging else Database.FINAL
        )

    @property
    def target_database(self) -> Database:
        is_ingestion = self.type == "ingestion"
        return self._parse_database(
            "targetDatabase", self.settings.target_database, Database.STAGING if is_ingestion else Database.FINAL
        )

    @property
    def source_query(self) -> Query:
        if self.source_module:
            return MATCH_ALL  # the module may select any document
        if not (text := self.settings.source_query):
            raise ProjectError(
                f"{self.format_location()} has no sourceQuery. Add one, such as cts.collectionQuery('a')."
            )
        try:
            return parse_query(text)
        except ProjectError as error:
            raise ProjectError(f"{self.format_location('sourceQuery')}: {error}") from None

    @property
    def source_module(self) -> tuple[str, str] | None:
        """The module path and name of the function that collects the step's items in place of `sourceQuery`."""
        if not self.settings.source_query_is_module or self.type == "ingestion":
            return None
        options = self.settings.source_module
        if not (options.module_path and options.function_name):
            raise ProjectError(f"{self.format_location('sourceModule')} needs modulePath and functionName.")
        if self.builtin and self.type != "mapping":
            raise ProjectError(
                f"{self.format_location('sourceQueryIsModule')} is for mapping and custom steps. Use a sourceQuery."
            )
        return options.module_path, options.function_name

    @property
    def source_query_limit(self) -> int | None:
        return self.settings.source_query_limit

    @property
    def source_query_is_script(self) -> bool:
        return self.settings.source_query_is_script

    @property
    def constrain_to_job(self) -> bool:
        return self.settings.constrain_source_query_to_job

    @property
    def exclude_already_processed(self) -> bool:
        return self.settings.exclude_already_processed

    @property
    def collections(self) -> tuple[str, ...]:
        return self.settings.collections

    @property
    def keeps_collections(self) -> bool:
        return self.settings.target_collections_additivity

    @property
    def permissions(self) -> tuple[tuple[str, str], ...]:
        """(role, capability) pairs, including `feature_permissions`."""
        pairs = parse_permissions(self.settings.permissions or DEFAULT_PERMISSIONS, self.format_location("permissions"))
        return tuple(dict.fromkeys((*pairs, *self.feature_permissions)))

    @property
    def feature_permissions(self) -> tuple[tuple[str, str], ...]:
        """The pairs that `features.docPermission` adds to every output."""
        feature = self.settings.features.doc_permission
        location = self.format_location("features: docPermission: permissions")
        return parse_permissions(feature.permissions, location) if feature.enabled else ()

    @property
    def headers(self) -> dict[str, Any]:
        """The headers with placeholders; `resolve_headers` substitutes the time and the user."""
        return self.settings.headers

    def resolve_headers(self, time: str, user: str) -> dict[str, Any]:
        headers = fill_header_placeholders(self.headers, time, user)
        source = {"datahubSourceName": self.settings.source_name, "datahubSourceType": self.settings.source_type}
        if source := {key: value for key, value in source.items() if value}:
            sources = headers.get("sources") or []
            headers["sources"] = [*(sources if isinstance(sources, list) else [sources]), source]
        return headers

    @property
    def entity_type(self) -> str | None:
        return get_type_title(self.settings.target_entity_type or self.settings.target_entity) or None

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or 100

    @property
    def thread_count(self) -> int:
        return self.settings.thread_count or 4

    @property
    def target_format(self) -> str:
        formats = ("json", "xml", "text", "binary") if self.type in ("ingestion", "custom") else ("json", "xml")
        return parse_choice(self.settings.output_format or "json", self.format_location("targetFormat"), formats)

    @property
    def provenance(self) -> str:
        default = "coarse" if self.type in ("ingestion", "merging", "mastering") else "off"
        return self.settings.provenance_granularity_level or default

    @property
    def stop_on_error(self) -> bool:
        return self.settings.stop_on_error

    @property
    def disable_job_output(self) -> bool:
        return self.settings.disable_job_output

    @property
    def batch_output(self) -> str:
        """Which batch documents to keep: always, never or onFailure."""
        mode = self.settings.enable_batch_output
        return mode if mode in ("never", "onFailure") else "always"

    @property
    def writes_output(self) -> bool:
        return self.settings.write_step_output

    @property
    def full_output(self) -> bool:
        return self.settings.full_output

    @property
    def accepts_batch(self) -> bool:
        return self.settings.accepts_batch

    @property
    def interceptors(self) -> tuple[Interceptor, ...]:
        location, phases = self.format_location("interceptors: when"), ("beforeMain", "beforeContentPersisted")
        return tuple(
            Interceptor(options.path, parse_choice(options.when, location, phases), options.vars)
            for options in self.settings.interceptors
            if options.path
        )

    @property
    def hook(self) -> Hook | None:
        options = self.settings.custom_hook
        return Hook(options.module, options.parameters, options.run_before) if options and options.module else None

    @property
    def runs_user_code(self) -> bool:
        """Whether a project module must process each batch, which disables the bulk paths."""
        return bool(self.module_path or self.interceptors or self.hook or self.source_module)

    @property
    def may_repeat_uris(self) -> bool:
        """Whether two source documents of a mapping step can produce the same record URI."""
        has_custom_uri = (self.options.get("uriExpression") or "$URI") != "$URI"
        return has_custom_uri or bool(self.options.get("relatedEntityMappings"))

    @property
    def plugins(self) -> dict[str, str | None]:
        """For a Data Hub 4 flow, the module path of each plugin function, or None if it has no module."""
        return self.settings.plugins if self.definition_name in LEGACY_DEFINITION_NAMES.values() else {}

    @property
    def collects_ids(self) -> bool:
        """Whether the step's items are ids returned by user code rather than documents."""
        return (
            bool(self.module_path)
            and self.type != "ingestion"
            and bool(self.source_query_is_script or self.plugins or self.source_module)
        )

    @property
    def needs_collector(self) -> bool:
        """Whether sourceQuery is a script, which the module's `collect` function replaces."""
        try:
            return not self.source_query
        except ProjectError:
            return self.collects_ids

    def _parse_database(self, key: str, name: str, default: Database) -> Database:
        try:
            return Database.from_name(name) if name else default
        except GoldhubError as error:
            raise ProjectError(f"{self.format_location(key)}: {error}") from None


def fill_header_placeholders(headers: dict[str, Any], time: str, user: str) -> dict[str, Any]:
    placeholders = dict.fromkeys(("currentDateTime", "createdOn", "datahubCreatedOn"), time)
    placeholders |= dict.fromkeys(("currentUser", "createdBy", "datahubCreatedBy"), user)
    return {key: placeholders.get(value, value) if isinstance(value, str) else value for key, value in headers.items()}


def parse_permissions(text: str, location: str) -> tuple[tuple[str, str], ...]:
    tokens = [token.strip() for token in text.split(",") if token.strip()]
    if len(tokens) % 2:
        raise ProjectError(f"{location} must be pairs of role and capability, such as {DEFAULT_PERMISSIONS}.")
    pairs = zip(tokens[::2], tokens[1::2], strict=True)
    return tuple(dict.fromkeys((role, parse_choice(capability, location, CAPABILITIES)) for role, capability in pairs))


def group_permissions_by_role(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the capabilities of each role in `pairs`, the format that documents store."""
    permissions: dict[str, list[str]] = {}
    for role, capability in dict.fromkeys(pairs):
        permissions.setdefault(role, []).append(capability)
    return permissions
