"""Mapping of one document. This is the reference implementation against which the columnar path is tested."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from goldhub.common.errors import InputError
from goldhub.model.entity import Definition, Entity
from goldhub.model.envelope import check_uri
from goldhub.model.mapping_compiler import CompiledMapping, MappingRule, MappingTarget
from goldhub.model.posted_values import PostedValues, override_properties
from goldhub.model.xml import format_xml_text, to_element_name
from goldhub.model.xpath.functions import EvaluationContext
from goldhub.model.xpath.nodes import RootNode, get_string_value
from goldhub.model.xsd import CastError, cast_text, to_json

Properties = dict[str, Any]


class ValidationError(InputError):
    """An instance lacks a property that its model requires."""


@dataclass(frozen=True)
class MappedInstance:
    target: MappingTarget
    uri: str
    content: str
    body: bytes | None
    """Its XML, when that is the format."""
    missing_properties: tuple[str, ...]
    """Required properties, under `validateEntity: accept`."""


def map_document(mapping: CompiledMapping, scope: EvaluationContext) -> list[MappedInstance]:
    """Return the instances mapped from the document in `scope`. An InputError fails the whole source document."""
    source_columns, posted = PostedValues.split_instance(_get_instance(mapping, scope))
    if posted:
        scope = _replace_instance(mapping, scope, source_columns)
    instances = []
    for target in mapping.targets:
        is_posted_target = target is mapping.primary_target and posted and posted.entity_type == target.entity.title
        if posted and not source_columns:
            if is_posted_target:
                properties = override_properties(target.entity, {}, posted.values)
                instances.append(_build_instance(mapping, target, scope.uri, properties))
            continue
        for node in target.context.select(scope):
            properties = _map_properties(mapping, target.rules, scope, node, is_top_level=True)
            if posted and is_posted_target:
                properties = _apply_posted_values(mapping, scope, properties, posted)
            instances.append(_build_instance(mapping, target, _build_uri(mapping, target, scope, node), properties))
    return instances


def _build_instance(
    mapping: CompiledMapping, target: MappingTarget, uri: str, properties: Properties
) -> MappedInstance:
    entity = target.entity
    missing_properties = _validate_required(mapping, entity, properties)
    is_xml = mapping.format == "xml"
    body = _serialize_instance_xml(entity, entity.definition, properties, None).encode() if is_xml else None
    return MappedInstance(target, uri, to_json(properties).decode(), body, missing_properties)


def _get_instance(mapping: CompiledMapping, scope: EvaluationContext) -> Any:
    match scope.root_node.data:
        case {"envelope": {"instance": instance}} if mapping.entire_record:
            return instance
    return scope.root_node.data


def _replace_instance(mapping: CompiledMapping, scope: EvaluationContext, instance: Any) -> EvaluationContext:
    root = scope.root_node.data
    is_envelope = _get_instance(mapping, scope) is not root
    new_root = {"envelope": root["envelope"] | {"instance": instance}} if is_envelope else instance
    return EvaluationContext(RootNode(new_root), scope.uri, scope.variables, scope.dictionaries)


def _apply_posted_values(
    mapping: CompiledMapping, scope: EvaluationContext, properties: Properties, posted: PostedValues
) -> Properties:
    """Return `properties` with the posted values, except where a later load has changed the property's columns."""
    target, base_scope = mapping.primary_target, _replace_instance(mapping, scope, posted.base_columns)
    base_nodes = target.context.select(base_scope)[:1] if posted.base_columns else []
    base = next((_map_properties(mapping, target.rules, base_scope, node, True) for node in base_nodes), {})
    values = {name: value for name, value in posted.values.items() if properties.get(name) == base.get(name)}
    return override_properties(target.entity, properties, values)


def build_validation_header(missing_properties: Sequence[str]) -> dict[str, Any]:
    """Return `headers.datahub` for an instance that was accepted with `missing_properties`."""
    messages = {name: f"Required {name} property not found" for name in missing_properties}
    errors = {
        "name": "XDMP-JSVALIDATEERRORS",
        "message": "JSON Schema validation error",
        "data": list(messages.values()),
        "formattedMessages": [{"propertyName": name, "message": text} for name, text in messages.items()],
    }
    return {"validationErrors": errors}


def _map_properties(
    mapping: CompiledMapping, rules: Sequence[MappingRule], scope: EvaluationContext, node: Any, is_top_level: bool
) -> Properties:
    properties: Properties = {}
    for rule in rules:
        prop, items = rule.property, rule.expression.select(scope, node)
        if mapping.lenient and not prop.many:
            items = items[:1]
        values: list[Any]
        if rule.structure:
            nested = (_map_properties(mapping, rule.rules, scope, item, is_top_level=False) for item in items)
            values = [{rule.structure.name: inner} for inner in nested if inner or not is_top_level]
        else:
            texts = [text for item in items if (text := get_string_value(item))]
            values = _cast_texts(texts if prop.many else [" ".join(texts)], prop.datatype, mapping.lenient)
        if values:
            properties[prop.name] = values if prop.many or len(values) > 1 else values[0]
    return properties


def _cast_texts(texts: list[str], datatype: str, lenient: bool) -> list[Any]:
    values: list[Any] = []
    for text in texts:
        try:
            if (value := cast_text(text, datatype)) is not None:
                values.append(value)
        except CastError:
            if not lenient:
                raise
            values.append(None)
    return values


def _build_uri(mapping: CompiledMapping, target: MappingTarget, scope: EvaluationContext, node: Any) -> str:
    uris = [get_string_value(item) for item in target.uri.select(scope, node)]
    if len(uris) != 1 or not uris[0]:
        raise InputError(
            f"Unable to write mapped instance for entity model '{target.entity.title}'; "
            f"the URI expression '{target.uri.text}' must give one value that is not empty."
        )
    uri = uris[0]
    if not uri.endswith(mapping.format):
        uri = re.sub(r"\.(json|xml)\Z", "", uri) + "." + mapping.format
    check_uri(uri)
    return uri


def _validate_required(mapping: CompiledMapping, entity: Entity, properties: Properties) -> tuple[str, ...]:
    if not (mapping.validation or mapping.lenient):
        return ()
    missing_properties = list(_iter_missing_properties(entity, entity.definition, properties))
    if mapping.lenient and entity.primary_key and properties.get(entity.primary_key) is None:
        missing_properties.append(entity.primary_key)
    names = tuple(dict.fromkeys(missing_properties))
    if names and (mapping.lenient or mapping.validation == "reject"):
        raise ValidationError("; ".join(f"Required {name} property not found" for name in names))
    return names


def _iter_missing_properties(entity: Entity, definition: Definition, properties: Properties) -> Iterator[str]:
    yield from (name for name in definition.required if properties.get(name) is None)
    for name, value in properties.items():
        if structure := definition.properties[name].structure:
            for wrapped in _as_list(value):
                yield from _iter_missing_properties(entity, entity.definitions[structure], wrapped[structure])


def _serialize_instance_xml(
    entity: Entity, definition: Definition, properties: Properties, parent_definition: Definition | None
) -> str:
    """Return the instance as XML text. Building and serializing elements would take several times as long."""
    prefix = (
        f"{to_element_name(definition.namespace_prefix)}:"
        if definition.namespace and definition.namespace_prefix
        else ""
    )
    parts = []
    for name, value in properties.items():
        prop, tag = definition.properties[name], prefix + to_element_name(name)
        opening_tag = f'<{tag} datatype="array">' if prop.many else f"<{tag}>"
        for item in _as_list(value):
            if prop.structure:
                inner = _serialize_instance_xml(
                    entity, entity.definitions[prop.structure], item[prop.structure], definition
                )
            else:
                inner = escape(format_xml_text(item), {"\r": "&#13;"})
            parts.append(f"{opening_tag}{inner}</{tag}>")
    namespace_declaration = ""
    if definition.namespace or (parent_definition and parent_definition.namespace):
        namespace_declaration = f" xmlns{':' if prefix else ''}{prefix[:-1]}={quoteattr(definition.namespace or '')}"
    tag = prefix + to_element_name(definition.name)
    return f"<{tag}{namespace_declaration}>{''.join(parts)}</{tag}>"


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
