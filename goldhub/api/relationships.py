"""References between entities, hierarchies and households."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from goldhub.api.base import HubBase
from goldhub.api.entity_access import PointInTime
from goldhub.common.errors import UsageError
from goldhub.common.timestamps import parse_timestamp
from goldhub.mastering import name_resolution
from goldhub.mastering.entity_type_session import resolve_entity_type
from goldhub.model.identifiers import format_entity_ids
from goldhub.model.references import ReferenceProperty
from goldhub.store import references
from goldhub.store.database import Transaction

if TYPE_CHECKING:
    import pandas as pd

    from goldhub.mastering.stewardship import ActionResult


class Relationships(HubBase):
    def relationships(self, entity: str | None = None, as_of: PointInTime = None) -> pd.DataFrame:
        """Return `from_entity_id`, `name` and `to_entity_id` for each link from the type `entity`, or from any type."""
        with self.session.snapshot() as tx:
            time = parse_timestamp(as_of) if as_of else None
            links = references.read_relationships(tx, _list_visible_references(tx, entity), time)
        from_ids, to_ids = (format_entity_ids(links[name].to_numpy()) for name in ("entity", "target_entity"))
        return pa.table({"from_entity_id": from_ids, "name": links["name"], "to_entity_id": to_ids}).to_pandas()

    def related(self, name: str, as_of: PointInTime = None, *, offset: int = 0, limit: int = 20) -> dict[str, Any]:
        """Return an entity's `outgoing` and `incoming` links, its `hierarchies` and its `household`.

        Each list of entities has its `total`, and the `limit` entities from `offset`.
        """
        from goldhub.mastering.relationships import describe_relationships

        if min(offset, limit) < 0:
            raise UsageError(f"offset and limit must not be negative, got {offset} and {limit}.")
        with self.session.snapshot() as tx:
            time = parse_timestamp(as_of) if as_of else None
            version = name_resolution.resolve_entity(tx, name, time)
            return describe_relationships(tx, version, time, slice(offset, offset + limit))

    def references(self, entity: str | None = None, limit: int | None = 20) -> list[dict[str, Any]]:
        """Return, for each reference, the numbers of linked entities and of dangling values, conflicts and cycles.

        `problems` lists up to `limit` entities for each of the three, or all if `limit` is None.
        """
        from goldhub.mastering.relationships import check_reference

        with self.session.snapshot() as tx:
            return [check_reference(tx, prop, limit) for prop in _list_visible_references(tx, entity)]

    def move_to_household(self, name: str, other: str | None = None) -> ActionResult:
        """Move a person to the household of the person `other`, or to a household of its own."""
        from goldhub.mastering.household_moves import move_person

        self.session.check_visible([name, *filter(None, [other])])
        return self.session.run_action("household", lambda tx: move_person(tx, name, other))

    def reset_household(self, name: str) -> ActionResult:
        """Remove a person's move, so that the address decides its household again."""
        from goldhub.mastering.household_moves import reset_person

        self.session.check_visible([name])
        return self.session.run_action("reset-household", lambda tx: reset_person(tx, name))


def _list_visible_references(tx: Transaction, entity: str | None) -> list[ReferenceProperty]:
    from goldhub.mastering.relationships import list_visible_references

    entity_type = entity and resolve_entity_type(tx, entity)
    return [prop for prop in list_visible_references(tx) if entity_type in (None, prop.entity_type)]
