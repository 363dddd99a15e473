"""The options of each step type, after the definition, the flow, the step and the run are merged.

To add an option, declare a field. An HTTP request may set it only if the field has `RequestAccess` metadata.
"""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any

from pydantic import Field

from goldhub.model.auto_settings import AutoOptions
from goldhub.model.option_types import (
    ANY_USER,
    FULL_READ,
    FULL_READ_FOR_FILES,
    JSON_TEXT,
    MODULE,
    ONE_OR_MANY,
    Bool,
    Nested,
    Object,
    Options,
    PositiveInt,
    Strings,
    Text,
    expect,
    one_of,
)
from goldhub.model.options.features import Features
from goldhub.model.options.mapping import MappingReference, MappingTargetOptions, RelatedMapping
from goldhub.model.options.matching import MatchOptions, NestedMatchOptions
from goldhub.model.options.merging import MergeOptions, NestedMergeOptions

SOURCE_FORMATS = ("json", "xml", "csv", "text", "binary", "auto", "xlsx", "jsonl", "parquet", "arrow")


class InterceptorOptions(Options):
    path: Annotated[Text, MODULE] = ""
    when: Text = ""
    vars: Object = {}


class HookOptions(Options):
    ignored_keys = {"user"}

    module: Annotated[Text, MODULE] = ""
    parameters: Object = {}
    run_before: Bool = False


class LineageOptions(Options):
    default_request_access = ANY_USER
    key_label = "setting"

    columns: Annotated[dict[str, Strings], JSON_TEXT] = {}


class SourceModule(Options):
    module_path: Annotated[Text, MODULE] = ""
    function_name: Text = ""


class StepOptions(Options):
    """The options that every step type has."""

    ignored_keys = {
        *("selectedSource", "collection", "sourceCollection", "lastUpdated", "language", "version", "retryLimit"),
        *("enableExcludeAlreadyProcessed", "latestProvenance"),
        # Data Hub's editor writes these mapping options to steps of every type.
        *("validateEntity", "attachSourceDocument", "sourceRecordScope"),
    }

    source_query: Annotated[Text, FULL_READ] = ""
    source_query_limit: Annotated[PositiveInt, FULL_READ] = None
    source_query_is_script: Bool = False
    source_query_is_module: Bool = False
    source_module: SourceModule = SourceModule.model_construct()
    constrain_source_query_to_job: Annotated[Bool, ANY_USER] = False
    exclude_already_processed: Annotated[Bool, ANY_USER] = False
    incremental: Annotated[Bool | None, ANY_USER] = None
    source_database: Annotated[Text, FULL_READ] = ""
    target_database: Annotated[Text, FULL_READ] = ""
    target_entity_type: Annotated[Text, FULL_READ] = ""
    target_entity: Annotated[Text, FULL_READ] = ""
    output_format: Annotated[Text, ANY_USER] = ""
    collections: Annotated[Strings, ANY_USER] = ()
    additional_collections: Annotated[Strings, ANY_USER] = ()
    target_collections_additivity: Annotated[Bool, ANY_USER] = False
    permissions: Annotated[Text, FULL_READ] = ""
    features: Features = Features.model_construct()
    headers: Annotated[Object, ANY_USER] = {}
    source_name: Annotated[Text, ANY_USER] = ""
    source_type: Annotated[Text, ANY_USER] = ""
    batch_size: Annotated[PositiveInt, ANY_USER] = None
    thread_count: Annotated[PositiveInt, ANY_USER] = None
    stop_on_error: Annotated[Bool, ANY_USER] = False
    provenance_granularity_level: Annotated[str | None, one_of("off", "coarse", "fine"), ANY_USER] = None
    disable_job_output: Annotated[Bool, ANY_USER] = False
    enable_batch_output: Annotated[Text, ANY_USER] = ""
    write_step_output: Annotated[Bool, ANY_USER] = True
    full_output: Annotated[Bool, ANY_USER] = False
    lineage: Annotated[Object, Nested(lambda: LineageOptions), ANY_USER] = {}

    module_path: Text = ""
    plugins: Object = {}
    accepts_batch: Annotated[Bool, ANY_USER] = False
    accepts_frame: Annotated[Bool, ANY_USER] = False
    step_update: Annotated[Bool, ANY_USER] = False
    interceptors: Annotated[tuple[InterceptorOptions, ...], ONE_OR_MANY] = ()
    custom_hook: HookOptions | None = None


class FileLocations(Options):
    """The ingestion options that an inline step may group under `fileLocations`."""

    input_file_path: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    input_file_type: Annotated[Text, FULL_READ_FOR_FILES] = ""
    output_uri_prefix: Annotated[Text, ANY_USER] = Field("", alias="outputURIPrefix")
    output_uri_replacement: Annotated[Text, ANY_USER] = Field("", alias="outputURIReplacement")
    separator: Annotated[Text, FULL_READ_FOR_FILES] = ""


class IngestionOptions(StepOptions, FileLocations):
    file_locations: Annotated[Object, Nested(lambda: FileLocations)] = {}
    input_labels: Object = {}
    encoding: Annotated[Text, FULL_READ_FOR_FILES] = ""
    sheet: Annotated[Text, FULL_READ] = ""
    header_row: Annotated[Annotated[int, Field(ge=0)] | None, expect("a line number, or 0"), FULL_READ] = None
    totals_row: Annotated[Bool | None, ANY_USER] = None
    record_path: Annotated[Text, FULL_READ] = ""
    raw_numbers: Annotated[Bool | None, ANY_USER] = None
    table: Text = ""
    query: Text = ""
    cursor_column: Text = ""
    source: Annotated[Text, FULL_READ_FOR_FILES] = ""
    source_column: Annotated[Text, FULL_READ] = ""
    id_column: Annotated[Text, FULL_READ] = ""
    mode: Annotated[str, one_of("snapshot", "append"), ANY_USER] = ""
    skip_loaded_files: Annotated[Bool, ANY_USER] = False
    reload: Annotated[Bool, ANY_USER] = False
    file: Annotated[Text, ANY_USER] = ""
    """The value of the header `createdUsingFile` for posted documents."""
    known_columns: Annotated[Any, ANY_USER] = None
    known_dates: Annotated[Any, ANY_USER] = None


class MappingOptions(StepOptions, MappingTargetOptions):
    mapping: Annotated[MappingReference | None, FULL_READ] = None
    namespaces: Annotated[Object, ANY_USER] = {}
    related_entity_mappings: Annotated[tuple[RelatedMapping, ...], ONE_OR_MANY, FULL_READ] = ()
    source_record_scope: Annotated[Text, FULL_READ] = ""
    attach_source_document: Annotated[Bool, FULL_READ] = True
    validate_entity: Annotated[Text, ANY_USER] = ""
    mapping_parameters_module_path: Annotated[Text, MODULE] = ""


class MatchingStepOptions(StepOptions, MatchOptions):
    match_options: Annotated[Object, Nested(lambda: NestedMatchOptions), FULL_READ] = {}
    auto: Annotated[Object, Nested(lambda: AutoOptions), FULL_READ] = {}
    retrain: Annotated[Bool | None, ANY_USER] = None
    labelled_pairs: Object = {}  # set by `master` for one run, from its labels


class MergingStepOptions(StepOptions, MergeOptions):
    merge_options: Annotated[Object, Nested(lambda: NestedMergeOptions), FULL_READ] = {}


class MasteringStepOptions(MatchingStepOptions, MergingStepOptions):
    pass


class AnyStepOptions(IngestionOptions, MappingOptions, MasteringStepOptions):
    """The keys that a flow or a run may set, since its options reach steps of every type."""


OPTIONS_BY_STEP_TYPE: dict[str, type[StepOptions]] = {
    "ingestion": IngestionOptions,
    "mapping": MappingOptions,
    "matching": MatchingStepOptions,
    "merging": MergingStepOptions,
    "mastering": MasteringStepOptions,
    "custom": StepOptions,
}
