"""Entity models: the properties of an entity type and their paths in a mapped record."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from goldhub.common.errors import ProjectError, format_suggestion
from goldhub.model.options.artifacts import EntityDefinition, EntityFile, EntityProperty
from goldhub.model.validation import ValidationRule


@dataclass(frozen=True)
class Reference:
    """Declares that a property's values identify records of `target_type`."""

    target_type: str
    join_property: str
    """The property of the target that has these values. If empty, they are record ids."""
    sources: dict[str, str]
    """By the source of a record: the source whose record ids its values are."""


@dataclass(frozen=True)
class Property:
    name: str
    datatype: str
    """An XSD scalar type, of each item when `many`. A structured property has "object"."""
    many: bool
    structure: str | None
    """The name of its structured type."""
    reference: Reference | None = None
    validation: tuple[ValidationRule, ...] = ()


@dataclass(frozen=True)
class Definition:
    """The entity type itself, or one of its structured types."""

    name: str
    properties: dict[str, Property]
    primary_key: str | None
    required: tuple[str, ...]
    pii: tuple[str, ...]
    namespace: str | None
    namespace_prefix: str | None


@dataclass(frozen=True)
class LeafProperty:
    """A scalar property at any depth."""

    path: str
    steps: tuple[str, ...]
    """The JSON keys that lead to it, type wrappers included, with "*" for each array."""
    datatype: str
    many: bool
    """Whether a record may hold several values, because it or a property above it is an array."""

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(step for step in self.steps if step != "*")


@dataclass(frozen=True)
class Entity:
    title: str
    version: str
    base_uri: str
    definitions: dict[str, Definition]
    file: str = ""
    join_properties: tuple[str, ...] = ()
    """The properties that references to this type join on. Only a merge step's copy of the model has them."""

    @classmethod
    def parse(cls, model: dict[str, Any], file: str = "", external_definitions: Mapping[str, Any] = {}) -> Entity:
        """Parse an entity model.

        `external_definitions` holds those of the project's other models, which older models reference.
        """
        parsed = EntityFile.parse(model, file)
        title, local_definitions = parsed.info.title, parsed.definitions
        if title not in local_definitions:
            raise ProjectError(f'{file}: "definitions" must have one that is named like info.title.')
        raw_definitions = {**external_definitions, **local_definitions}
        definitions: dict[str, Definition] = {}
        pending = list(local_definitions)
        while pending:
            if (name := pending.pop()) not in definitions:
                definitions[name] = _parse_definition(name, raw_definitions, f"{file}: {name}")
                pending += [p.structure for p in definitions[name].properties.values() if p.structure]
        version, base_uri = parsed.info.version or "0.0.1", parsed.info.base_uri or "http://example.org/"
        entity = cls(title, version, base_uri, definitions, file)
        if any(prop.validation for definition in definitions.values() for prop in definition.properties.values()):
            entity._check_country_properties()
        return entity

    @property
    def iri(self) -> str:
        base = self.base_uri if self.base_uri.endswith(("/", "#")) else self.base_uri + "/"
        return f"{base}{self.title}-{self.version}/{self.title}"

    @property
    def info(self) -> dict[str, str]:
        """The value of `instance.info` in an envelope."""
        return {"title": self.title, "version": self.version, "baseUri": self.base_uri}

    @property
    def definition(self) -> Definition:
        return self.definitions[self.title]

    @property
    def properties(self) -> dict[str, Property]:
        return self.definition.properties

    @property
    def primary_key(self) -> str | None:
        return self.definition.primary_key

    @property
    def pii(self) -> tuple[str, ...]:
        """Dotted paths. A structured property's path covers everything below it."""
        return tuple(leaf.path for leaf in self.get_pii_leaves())

    def get_pii_leaves(self) -> list[LeafProperty]:
        """Return the PII properties.

        A recursive type has infinitely many PII paths, so the whole recursive property counts as PII.
        """
        return [
            leaf
            for leaf, enclosing_types, prop in self._walk_properties()
            if prop.name in self.definitions[enclosing_types[-1]].pii
            or (prop.structure in enclosing_types and self._contains_pii(prop.structure))
        ]

    def find_pii_errors(self) -> list[str]:
        return [
            f"{self.file}: {definition.name} has no pii property "
            f'"{name}".{format_suggestion(name, definition.properties)}'
            for definition in self.definitions.values()
            for name in definition.pii
            if name not in definition.properties
        ]

    def get_leaves(self) -> list[LeafProperty]:
        return [leaf for leaf, _ in self.get_leaf_properties()]

    def get_leaf_properties(self) -> list[tuple[LeafProperty, Property]]:
        return [(leaf, prop) for leaf, _, prop in self._walk_properties() if prop.structure is None]

    def _check_country_properties(self) -> None:
        leaf_properties = self.get_leaf_properties()
        paths = [leaf.path for leaf, _ in leaf_properties if not leaf.many]
        for leaf, prop in leaf_properties:
            for name in (rule.country_property for rule in prop.validation):
                if name and name not in paths:
                    raise ProjectError(
                        f"{self.file}: {leaf.path}: countryProperty {name!r} is not a single-valued property of "
                        f"{self.title}.{format_suggestion(name, paths)}"
                    )

    def _walk_properties(
        self, enclosing_types: tuple[str, ...] = (), prefix: str = "", parent_steps: tuple[str, ...] = ()
    ) -> Iterator[tuple[LeafProperty, tuple[str, ...], Property]]:
        """Yield (leaf, enclosing type names, property) for every property, including structured ones."""
        enclosing_types = enclosing_types or (self.title,)
        for prop in self.definitions[enclosing_types[-1]].properties.values():
            steps = (*parent_steps, prop.name, "*") if prop.many else (*parent_steps, prop.name)
            yield LeafProperty(prefix + prop.name, steps, prop.datatype, "*" in steps), enclosing_types, prop
            # Do not descend into an enclosing type, so that recursive models terminate.
            if prop.structure and prop.structure not in enclosing_types:
                nested_types = (*enclosing_types, prop.structure)
                yield from self._walk_properties(nested_types, f"{prefix}{prop.name}.", (*steps, prop.structure))

    def _contains_pii(self, structure: str) -> bool:
        reachable_types = [structure]
        for name in reachable_types:  # the list grows during iteration
            child_types = {prop.structure for prop in self.definitions[name].properties.values() if prop.structure}
            reachable_types += child_types.difference(reachable_types)
        return any(self.definitions[name].pii for name in reachable_types)


def parse_entity_models(artifacts: Sequence[dict[str, Any]]) -> list[Entity]:
    """Parse the entity models among `artifacts`, a project's JSON files."""
    models = [raw for raw in artifacts if isinstance(raw.get("definitions"), dict)]
    definitions = {name: raw for model in models for name, raw in model["definitions"].items()}
    return [Entity.parse(model, "An entity model", definitions) for model in models]


def get_type_title(name: str) -> str:
    """Return the unqualified type name of a type IRI, `#/definitions/Name` or a title."""
    return name.rpartition("/")[2]


def _parse_definition(name: str, raw_definitions: Mapping[str, Any], location: str) -> Definition:
    parsed = EntityDefinition.parse(raw_definitions[name], location)
    return Definition(
        name,
        {
            key: _parse_property(key, value, raw_definitions, f"{location}.{key}")
            for key, value in parsed.properties.items()
        },
        parsed.primary_key or None,
        parsed.required,
        parsed.pii,
        parsed.namespace or None,
        parsed.namespace_prefix or None,
    )


def _parse_property(name: str, value: Any, raw_definitions: Mapping[str, Any], location: str) -> Property:
    parsed = EntityProperty.parse(value, location)
    is_array = parsed.datatype == "array"
    item = EntityProperty.parse(parsed.items, f"{location}: items") if is_array else parsed
    reference = item.reference
    rule_options = (*parsed.validation, *(item.validation if is_array else ()))
    if get_type_title(reference) in raw_definitions:
        if rule_options:
            raise ProjectError(f"{location}: validation applies to scalar properties. Move it inside the structure.")
        return Property(name, "object", is_array, get_type_title(reference))
    if reference.startswith("#"):
        raise ProjectError(f'{location} refers to "{reference}", which no model defines.')
    rules = tuple(ValidationRule.from_options(options, f"{location}: validation") for options in rule_options)
    related = _parse_reference(item, location) or _parse_reference(parsed, location)
    return Property(name, item.datatype or "string", is_array, None, related, rules)


def _parse_reference(options: EntityProperty, location: str) -> Reference | None:
    if options.related_sources and (options.join_property_name or not options.related_entity_type):
        raise ProjectError(f"{location}: relatedSources needs relatedEntityType, and excludes joinPropertyName.")
    if not options.related_entity_type:
        return None
    return Reference(get_type_title(options.related_entity_type), options.join_property_name, options.related_sources)
