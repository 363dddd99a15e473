"""The keys of a mapping."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any

from goldhub.model.option_types import FULL_READ, Nested, Object, Options, Strings, Text


class PropertyMapping(Options):
    ignored_keys = {"targetEntityType"}
    default_request_access = FULL_READ

    sourced_from: Any = None
    properties: Annotated[Object, Nested(lambda: PropertyMapping, is_keyed_by_name=True)] = {}


class MappingTargetOptions(Options):
    """The keys that map one entity type."""

    target_entity_type: Annotated[Text, FULL_READ] = ""
    properties: Annotated[Object, Nested(lambda: PropertyMapping, is_keyed_by_name=True), FULL_READ] = {}
    expression_context: Annotated[Text, FULL_READ] = ""
    uri_expression: Annotated[Text, FULL_READ] = ""
    source_context: Annotated[Text, FULL_READ] = ""


class RelatedMapping(MappingTargetOptions):
    ignored_keys = {"relatedEntityMappingId"}
    default_request_access = FULL_READ

    collections: Strings = ()
    additional_collections: Strings = ()
    permissions: Text = ""


class MappingReference(Options):
    """An inline step's reference to a file under mappings/."""

    default_request_access = FULL_READ

    name: Any = None
    version: Any = None
