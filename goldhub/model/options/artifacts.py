"""The keys of the project files other than step files."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, FiniteFloat

from goldhub.model.option_types import (
    JSON_TEXT,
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
from goldhub.model.options.mapping import PropertyMapping

VALUE_FORMATS = ("email", "phone", "country", "state", "postcode", "domain", "vat", "id", "date")

_Bound = Annotated[FiniteFloat | str | None, Field(union_mode="left_to_right"), expect("a number or an ISO 8601 date")]


def _format_scalars(values: Any) -> list[str]:
    """Return a JSON list of scalars as the text that they have in a record."""
    if not isinstance(values, list) or any(isinstance(value, list | dict) for value in values):
        raise ValueError("must be a list of texts, numbers or booleans.")
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in values]


class _Artifact(Options):
    ignored_keys = {"lastUpdated", "language"}
    key_label = "key"


class OptionContainer(_Artifact):
    """The options of a flow, an inline step or a definition. They are validated as part of each step's options."""

    ignored_keys = {"version", "retryLimit"}

    name: Text = ""
    options: Object = {}
    batch_size: Any = None
    thread_count: Any = None
    custom_hook: Any = None
    interceptors: Any = None
    processors: Any = None
    file_locations: Any = None
    features: Any = None


class FlowFile(OptionContainer):
    steps: Object = {}
    stop_on_error: Bool = False
    schedule: Any = None


class StepReference(_Artifact):
    ignored_keys = {"name"}

    step_id: Text = ""


class StepHeader(OptionContainer):
    """The keys that identify a step, in a step file or inline in a flow."""

    step_id: Text = ""
    step_definition_name: Text = ""
    step_definition_type: Text = ""
    module_path: Text = ""


class StepDefinitionFile(OptionContainer):
    ignored_keys = {"type"}

    module_path: Text = ""


class MappingFile(_Artifact):
    ignored_keys = {"sourceURI"}

    name: Any = None
    version: PositiveInt = None
    target_entity_type: Any = None
    namespaces: Any = None
    properties: Annotated[Any, Nested(lambda: PropertyMapping, is_keyed_by_name=True)] = None
    source_context: Any = None
    related_entity_mappings: Any = None


class ExclusionListFile(_Artifact):
    name: Any = None
    values: Any = None


class EntityInfo(_Artifact):
    ignored_keys = {"draft", "draftDeleted"}

    title: Text = ""
    version: Text = ""
    base_uri: Text = ""


class ValidationOptions(Options):
    required: Bool = False
    pattern: Text = ""
    minimum: _Bound = None
    maximum: _Bound = None
    allowed_values: Annotated[tuple[str, ...], BeforeValidator(_format_scalars)] = ()
    format: Annotated[str | None, one_of(*VALUE_FORMATS)] = None
    scheme: Text = ""
    country: Text = ""
    country_property: Text = ""
    on_failure: Annotated[str, one_of("flag", "fail")] = "flag"


class EntityProperty(_Artifact):
    ignored_keys = {"collation", "facetable", "sortable", "subProperties"}

    datatype: Text = ""
    reference: Text = Field("", alias="$ref")
    items: Annotated[Object, Nested(lambda: EntityProperty)] = {}
    related_entity_type: Text = ""
    join_property_name: Text = ""
    related_sources: Annotated[dict[str, Text], JSON_TEXT] = {}
    validation: Annotated[tuple[ValidationOptions, ...], ONE_OR_MANY] = ()


class EntityDefinition(_Artifact):
    ignored_keys = {
        *("rangeIndex", "elementRangeIndex", "pathRangeIndex", "wordLexicon"),
        *("relatedConcepts", "hubCentral", "tdeGenerationDisabled"),
    }

    properties: Annotated[Object, Nested(lambda: EntityProperty, is_keyed_by_name=True)] = {}
    primary_key: Text = ""
    required: Strings = ()
    pii: Strings = ()
    namespace: Text = ""
    namespace_prefix: Text = ""
    features: Annotated[Object, Nested(lambda: Features)] = {}
    """They apply to the steps that target this entity type."""


class EntityFile(_Artifact):
    ignored_keys = {"hubCentral", "$schema"}

    info: EntityInfo = EntityInfo.model_construct()
    definitions: Annotated[Object, Nested(lambda: EntityDefinition, is_keyed_by_name=True)] = {}
