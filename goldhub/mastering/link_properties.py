"""The properties that golden records gain when they are read: `<property>_entity_id` and `household_id`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.mastering.entity_type_session import get_merge_config
from goldhub.model.entity import LeafProperty
from goldhub.model.identifiers import Int64Array, format_public_ids
from goldhub.model.references import ReferenceProperty, build_household_leaf, list_reference_properties
from goldhub.store import households, mastering, references
from goldhub.store.database import Transaction
from goldhub.store.entity_versions import EntityVersion
from goldhub.store.references import TimedIds


@dataclass(frozen=True)
class LinkProperties:
    """The link properties of one entity type that the transaction's user may see."""

    tx: Transaction
    entity_type: str
    references: list[ReferenceProperty]
    household_leaf: LeafProperty | None

    @classmethod
    def for_type(cls, tx: Transaction, entity_type: str) -> LinkProperties:
        state, pii = mastering.get_state(tx, entity_type), tx.access.pii
        if not state or not state.merge_rules:
            return cls(tx, entity_type, [], None)
        config = get_merge_config(tx, state.merge_rules)
        visible_references = [prop for prop in list_reference_properties(config.entity) if not prop.is_hidden(pii)]
        options = config.settings.households
        if options and any(pii.is_property_hidden(entity_type, path) for path in options.paths):
            options = None  # a shared household would reveal that hidden values are equal
        return cls(tx, entity_type, visible_references, build_household_leaf(config.entity, options))

    @property
    def leaves(self) -> list[LeafProperty]:
        return [*(prop.link_leaf for prop in self.references), *filter(None, [self.household_leaf])]

    def read_values(self, time: datetime | None = None, entity_ids: Int64Array | None = None) -> LinkValues:
        """Return the links at `time` of `entity_ids`, or of all entities of the type."""
        relationships = references.read_relationships(self.tx, self.references, time, entity_ids)
        columns = []
        for prop in self.references:
            rows = relationships.filter(pc.field("name") == prop.name)
            rows = rows.sort_by([("entity", "ascending"), ("ordinal", "ascending"), ("target_entity", "ascending")])
            columns.append(
                _LinkColumn(prop.link_leaf, "e", rows["entity"].to_numpy(), rows["target_entity"].to_numpy())
            )
        if self.household_leaf:
            rows = households.read_household_ids(self.tx, self.entity_type, time, entity_ids).sort_by("entity")
            columns.append(
                _LinkColumn(self.household_leaf, "h", rows["entity"].to_numpy(), rows["household"].to_numpy())
            )
        return LinkValues(columns)

    def find_changes(self, since: datetime) -> TimedIds:
        """Return the entities whose links may have changed after `since` without a new version of their own."""
        changes = [references.find_relinked_entities(self.tx, self.references, since)] if self.references else []
        changes += [households.find_moved_entities(self.tx, self.entity_type, since)] if self.household_leaf else []
        return TimedIds.from_latest(changes)


@dataclass(frozen=True)
class _LinkColumn:
    leaf: LeafProperty
    id_prefix: str
    entity_ids: Int64Array  # sorted, with an entry per link
    linked_ids: Int64Array

    def format_members(self, entity_ids: Int64Array) -> pa.Array:
        """Return the JSON object member `,"name":value` for each of `entity_ids`, or null if it has no link."""
        starts = np.searchsorted(self.entity_ids, entity_ids)
        counts = np.searchsorted(self.entity_ids, entity_ids, side="right") - starts
        offsets = np.append(0, np.cumsum(counts))
        linked_ids = self.linked_ids[np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])]
        lists = pa.ListArray.from_arrays(
            offsets.astype(np.int32), format_public_ids(self.id_prefix, linked_ids), mask=pa.array(counts == 0)
        )
        opening, closing = ('["', '"]') if self.leaf.many else ('"', '"')
        name = orjson.dumps(self.leaf.path).decode()
        return pc.binary_join_element_wise(f",{name}:{opening}", pc.binary_join(lists, '","'), closing, "")


@dataclass(frozen=True)
class LinkValues:
    columns: list[_LinkColumn]

    def add_to_golden(self, entity_ids: Int64Array, golden: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Return the JSON objects `golden` of `entity_ids` with their link properties at the end."""
        if not self.columns or not len(entity_ids):
            return golden
        members = [column.format_members(entity_ids).fill_null("") for column in self.columns]
        unclosed = pc.ascii_trim_whitespace(pc.binary_replace_slice(pc.ascii_rtrim_whitespace(golden), -1, 2**31, ""))
        added = pc.binary_join_element_wise(*members, "}", "")
        added = pc.if_else(pc.equal(unclosed, "{"), pc.ascii_ltrim(added, ","), added)
        return pc.binary_join_element_wise(unclosed, added, "")


def read_link_values(tx: Transaction, version: EntityVersion, time: datetime | None) -> dict[str, Any]:
    """Return the link properties that `version` has at `time`, by name."""
    entity_ids = np.array([version.id])
    link_values = LinkProperties.for_type(tx, version.type).read_values(time, entity_ids)
    return orjson.loads(link_values.add_to_golden(entity_ids, pa.array(["{}"]))[0].as_py())
