"""The properties that entity models mark as `pii`, and their redaction."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from goldhub.common import exact_json
from goldhub.common.errors import ProjectError
from goldhub.model.document import Document
from goldhub.model.entity import Entity, get_type_title, parse_entity_models
from goldhub.model.xml import Element, get_local_name, parse_xml, serialize_xml, to_element_name
from goldhub.model.xsd import to_json

# In a mapping expression: a string literal, or a name that is neither a function nor an intermediate path step.
_SOURCE_FIELD_PATTERN = re.compile(r"""'([^']*)'|"([^"]*)"|([^\W\d][\w.-]*+)(?!\s*[(/:])""")
# These envelope sections can repeat source values under any name.
_SOURCE_COPY_SECTIONS = ("attachments", "triples")


@dataclass(frozen=True)
class PiiFilter:
    """Identifies PII by path in a record or golden record, and by name anywhere else."""

    paths: Mapping[str, frozenset[str]] = field(default_factory=dict)  # dotted, by entity type
    keys: Mapping[str, frozenset[tuple[str, ...]]] = field(default_factory=dict)  # with type wrappers
    names: frozenset[str] = frozenset()  # the PII property names, and those of the source fields mapped to them

    @classmethod
    def from_artifacts(cls, artifacts: Sequence[dict[str, Any]]) -> PiiFilter:
        """Build the filter from the entity models and mappings in `artifacts`, a project's JSON files."""
        entities = parse_entity_models(artifacts)
        if errors := [error for entity in entities for error in entity.find_pii_errors()]:
            # otherwise the property with the misspelled name would be visible to everyone
            raise ProjectError("\n".join(errors))
        paths = {entity.title: frozenset(entity.pii) for entity in entities if entity.pii}
        keys = {entity.title: frozenset(_iter_pii_key_paths(entity)) for entity in entities if entity.pii}
        names = {path.rpartition(".")[2] for entity_paths in paths.values() for path in entity_paths}
        for mapping in _iter_objects(artifacts):
            hidden_paths = paths.get(
                get_type_title(str(mapping.get("targetEntityType") or mapping.get("targetEntity")))
            )
            if hidden_paths:
                names.update(_iter_source_fields(mapping.get("properties"), hidden_paths))
        return cls(paths, keys, frozenset(variant for name in names for variant in _get_name_variants(name)))

    def __bool__(self) -> bool:
        return bool(self.paths)

    def is_property_hidden(self, entity_type: str, path: str) -> bool:
        """Return whether the dotted `path` is PII, is inside a PII property, or contains one."""
        if not entity_type:
            return self.is_key_path_hidden(None, path.split("."))
        return any(
            f"{path}.".startswith(f"{hidden_path}.") or hidden_path.startswith(f"{path}.")
            for hidden_path in self.paths.get(entity_type, ())
        )

    def is_key_path_hidden(self, entity_type: str | None, keys: Sequence[str]) -> bool:
        """Return whether the value at the JSON `keys` is hidden in an instance of `entity_type`, or outside instances
        if that is None.
        """
        if not entity_type:
            return any(key.lstrip("@").casefold() in self.names for key in keys)
        # An instance that a client wrote may lack the type wrappers.
        paths, wrapped_key_paths = self.paths.get(entity_type, ()), self.keys.get(entity_type, ())
        prefixes = (tuple(keys[: end + 1]) for end in range(len(keys)))
        return any(prefix in wrapped_key_paths or ".".join(prefix) in paths for prefix in prefixes)

    def redact(self, entity_type: str | None, value: Any, parent_keys: tuple[str, ...] = ()) -> Any:
        """Return `value` without hidden properties. It is an instance of `entity_type`, or any JSON if that is None."""
        if not self or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [self.redact(entity_type, item, parent_keys) for item in value]
        return {
            key: self.redact(entity_type, item, (*parent_keys, key))
            for key, item in value.items()
            if not self.is_key_path_hidden(entity_type, (*parent_keys, key))
        }

    def redact_document(self, document: Document) -> Document:
        """Return `document` without hidden values; the same object if it has none."""
        if self and document.format == "json":
            value = exact_json.loads(document.value)
            redacted = self._redact_json(value)
            return document if redacted == value else replace(document, value=to_json(redacted))
        if self and document.format == "xml":
            root = parse_xml(document.value)
            return replace(document, value=serialize_xml(root).encode()) if self._redact_xml(root) else document
        return document

    def _redact_json(self, value: Any) -> Any:
        redacted = self.redact(None, value)
        match value:
            case {"envelope": {"instance": {"info": {"title": str(title)} as info} as instance}} if title in instance:
                parts = redacted.setdefault("envelope", {})
                redacted_instance = {"info": info, title: self.redact(title, instance[title])}
                parts["instance"] = parts.get("instance", {}) | redacted_instance
                if title in self.paths:
                    parts.pop("attachments", None)
                    parts["triples"] = []
        return redacted

    def _redact_xml(self, root: Element) -> bool:
        """Remove hidden values from `root` in place, and return whether it changed."""
        title = root.findtext("{*}instance/{*}info/{*}title") if get_local_name(root.tag) == "envelope" else None
        instance_elements = [part for part in root.iterfind("{*}instance/*") if get_local_name(part.tag) == title]
        info = root.find("{*}instance/{*}info") if instance_elements else None
        removed_elements = [
            part for name in _SOURCE_COPY_SECTIONS for part in root.findall(f"{{*}}{name}") if title in self.paths
        ]
        changed = False

        def visit_element(element: Element, entity_type: str | None, parent_keys: tuple[str, ...]) -> None:
            nonlocal changed
            for name in [
                key
                for key in element.attrib
                if self.is_key_path_hidden(entity_type, (*parent_keys, get_local_name(key)))
            ]:
                del element.attrib[name]
                changed = True
            for child in element.iterfind("*"):
                keys = (*parent_keys, get_local_name(child.tag))
                if child in instance_elements:
                    visit_element(child, title, ())
                elif child is info or child in removed_elements:
                    continue
                elif self.is_key_path_hidden(entity_type, keys):
                    removed_elements.append(child)
                else:
                    visit_element(child, entity_type, keys)

        visit_element(root, None, ())
        for element in removed_elements:
            element.getparent().remove(element)
        return changed or bool(removed_elements)


def _get_name_variants(name: str) -> set[str]:
    return {name.casefold(), to_element_name(name).casefold()}


def _iter_pii_key_paths(entity: Entity) -> Iterator[tuple[str, ...]]:
    for leaf in entity.get_pii_leaves():
        yield leaf.keys
        yield tuple(map(to_element_name, leaf.keys))


def _iter_objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_objects(item)


def _iter_source_fields(properties: Any, hidden_paths: frozenset[str], prefix: str = "") -> Iterator[str]:
    """Yield the source fields referenced by the mapping expressions of `hidden_paths`."""
    for name, mapping in properties.items() if isinstance(properties, dict) else ():
        if prefix + name in hidden_paths:
            for part in _iter_objects(mapping):
                matches = _SOURCE_FIELD_PATTERN.findall(str(part.get("sourcedFrom") or ""))
                yield from filter(str.strip, map("".join, matches))
        elif isinstance(mapping, dict):
            yield from _iter_source_fields(mapping.get("properties"), hidden_paths, f"{prefix}{name}.")
