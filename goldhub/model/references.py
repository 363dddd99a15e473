"""Properties that reference another entity, and the link properties that golden records gain from them."""

from collections.abc import Sequence
from dataclasses import dataclass

from goldhub.common.errors import format_suggestion
from goldhub.model.entity import Entity, LeafProperty, Reference
from goldhub.model.identifiers import hash_uri
from goldhub.model.options.merging import HouseholdOptions
from goldhub.model.pii import PiiFilter

ANY_SOURCE = "*"  # a key of `relatedSources`


@dataclass(frozen=True)
class ReferenceProperty:
    entity_type: str
    leaf: LeafProperty
    reference: Reference
    link_leaf: LeafProperty  # `<property>_entity_id`

    @property
    def name(self) -> str:
        return self.leaf.path

    @property
    def id(self) -> int:
        """The key of its row in `reference_property`."""
        is_by_alias = bool(self.reference.join_property)
        return hash_uri(f"{self.entity_type}/{self.name}/{self.reference.target_type}/{self.leaf.many}/{is_by_alias}")

    @property
    def is_hierarchy(self) -> bool:
        """Whether it names one parent of the same entity type."""
        return self.reference.target_type == self.entity_type and not self.leaf.many

    def get_target_source(self, source: str) -> str:
        """Return the source whose record ids this property holds in the records of `source`."""
        sources = self.reference.sources
        return sources.get(source) or sources.get(ANY_SOURCE) or source

    def is_hidden(self, pii: PiiFilter) -> bool:
        """Return whether the link would reveal a hidden value: its own, or that of the target's join property."""
        join_property = self.reference.join_property
        return pii.is_property_hidden(self.entity_type, self.name) or bool(
            join_property and pii.is_property_hidden(self.reference.target_type, join_property)
        )


def list_reference_properties(entity: Entity | None) -> list[ReferenceProperty]:
    if not entity:
        return []
    return [
        ReferenceProperty(
            entity.title, leaf, prop.reference, build_link_leaf(entity, f"{leaf.path}_entity_id", leaf.many)
        )
        for leaf, prop in entity.get_leaf_properties()
        if prop.reference
    ]


def build_link_leaf(entity: Entity, name: str, is_array: bool = False) -> LeafProperty:
    """Return the derived top-level property `name`, prefixed with "golden_" if the model has that name."""
    paths = {leaf.path for leaf in entity.get_leaves()}
    while name in paths:
        name = f"golden_{name}"
    return LeafProperty(name, (name, "*") if is_array else (name,), "string", is_array)


def build_household_leaf(entity: Entity | None, options: HouseholdOptions | None) -> LeafProperty | None:
    return build_link_leaf(entity, "household_id") if entity and options else None


def list_join_properties(entity_type: str, entities: Sequence[Entity]) -> tuple[str, ...]:
    """Return the properties of `entity_type` that the references in `entities` join on."""
    references = (prop.reference for entity in entities for prop in list_reference_properties(entity))
    return tuple(
        sorted({item.join_property for item in references if item.target_type == entity_type and item.join_property})
    )


def find_reference_errors(entity: Entity, entities: Sequence[Entity]) -> list[str]:
    """Return an error for each reference of `entity` whose join property its target among `entities` lacks."""
    paths_by_type = {model.title: [leaf.path for leaf in model.get_leaves()] for model in entities}
    return [
        f"{entity.file}: {prop.name}: joinPropertyName {join_property!r} is not a property of "
        f"{prop.reference.target_type}.{format_suggestion(join_property, paths)}"
        for prop in list_reference_properties(entity)
        if (join_property := prop.reference.join_property)
        and (paths := paths_by_type.get(prop.reference.target_type)) is not None
        and join_property not in paths
    ]
