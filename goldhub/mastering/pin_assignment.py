"""Decide which entity each pin applies to.

A pin follows the records that it was made on. When they split, it stays with the largest part and no longer follows
the others, so that it cannot return to them when that part is deleted or erased.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from goldhub.model.identifiers import Int64Array, find_key_indices
from goldhub.store import decisions, entities
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord

SerializedPin = tuple[int, str, str]  # entity, dotted path, JSON text


@dataclass(frozen=True)
class PinAssignment:
    pins: list[DecisionRecord]  # newest first, with `parts` updated
    entity_ids: dict[int, int]  # by decision id; a pin is absent if none of its records has an entity

    @cached_property
    def _winners(self) -> dict[tuple[int, str], DecisionRecord]:
        winners: dict[tuple[int, str], DecisionRecord] = {}
        for pin in self.list_active_pins():
            winners.setdefault((self.entity_ids[pin.id], pin.path or ""), pin)
        return winners

    def list_active_pins(self, entity_id: int | None = None) -> list[DecisionRecord]:
        """Return the pins of `entity_id`, or of any entity, that were neither lifted nor undone."""
        return [
            pin
            for pin in self.pins
            if pin.is_active and pin.id in self.entity_ids and entity_id in (None, self.entity_ids[pin.id])
        ]

    def find_overridden_pins(self) -> dict[int, DecisionRecord]:
        """Return, by decision id, the newer pin on the same entity and path that overrides each overridden pin."""
        winners = {pin.id: self._winners[self.entity_ids[pin.id], pin.path or ""] for pin in self.list_active_pins()}
        return {pin_id: winner for pin_id, winner in winners.items() if winner.id != pin_id}

    def serialize_pins(self) -> list[SerializedPin]:
        return [(entity_id, path, pin.value or "null") for (entity_id, path), pin in self._winners.items()]


def assign_pins(
    key_decisions: Sequence[DecisionRecord],
    keys: Int64Array,
    entity_ids: Int64Array,
    previous_entity_ids: Mapping[int, int] | None = None,
) -> PinAssignment:
    """Assign each pin to the entity that has most of the records it follows. Record `keys[i]` is in `entity_ids[i]`.

    A tie goes to the pin's entity in `previous_entity_ids`, which maps decision ids to entity ids.
    """
    pins = [decision for decision in key_decisions if decision.kind == "pin"]
    pinned_keys = np.unique([key for pin in pins for key in pin.keys]).astype(np.int64)
    indices = find_key_indices(pinned_keys, keys)
    entity_of = dict(zip(pinned_keys[indices >= 0].tolist(), entity_ids[indices[indices >= 0]].tolist(), strict=True))
    assignment = PinAssignment([], {})
    for pin in pins:
        if record_counts := Counter(entity_of[key] for key in pin.followed_keys if key in entity_of):
            previous_id = (previous_entity_ids or {}).get(pin.id)
            target_id = max(record_counts, key=lambda entity_id: (record_counts[entity_id], entity_id == previous_id))
            followed_keys = set(pin.followed_keys)
            has_left = [
                entity_of[key] != target_id if key in entity_of else key not in followed_keys for key in pin.keys
            ]
            pin = replace(pin, parts=list(map(int, has_left)) if any(has_left) else [])
            assignment.entity_ids[pin.id] = target_id
        assignment.pins.append(pin)
    return assignment


def assign_pins_to_members(key_decisions: Sequence[DecisionRecord], members: pa.Table) -> PinAssignment:
    return assign_pins(key_decisions, members["key"].to_numpy(), members["entity"].to_numpy())


def read_pin_assignment(
    tx: Transaction, entity_type: str, keys: Sequence[int] | Int64Array, *, include_undone: bool = False
) -> PinAssignment:
    """Return the current assignment of the pins that were made on the entities of the records `keys`."""
    members = entities.read_members(tx, entity_type, np.array(keys, np.int64))
    member_keys = np.union1d(np.array(keys, np.int64), members["key"].to_numpy())
    key_decisions = decisions.find_decisions(tx, entity_type, member_keys, include_undone=include_undone)
    pinned_keys = np.array([key for pin in key_decisions if pin.kind == "pin" for key in pin.keys], np.int64)
    if not np.isin(pinned_keys, member_keys).all():
        members = entities.read_members(tx, entity_type, pinned_keys)
    return assign_pins_to_members(key_decisions, members)


def find_overridden_pin_ids(tx: Transaction, candidates: Sequence[DecisionRecord]) -> set[int]:
    """Return decision ids of overridden pins, including every one among `candidates`."""
    keys_by_type: dict[str, list[int]] = {}
    for decision in candidates:
        if decision.kind == "pin" and decision.is_active:
            keys_by_type.setdefault(decision.type, []).extend(decision.keys)
    return {
        pin_id
        for entity_type, keys in keys_by_type.items()
        for pin_id in read_pin_assignment(tx, entity_type, keys).find_overridden_pins()
    }


def describe_newly_overridden_pins(previous: PinAssignment, current: PinAssignment) -> list[str]:
    """Return a message for each pin that a merge has overridden with another value. Messages hold no values."""
    previously_overridden, winners = previous.find_overridden_pins(), current.find_overridden_pins()
    return [
        f'The merged entities both had a pin on "{pin.path}". The newer one (decision {winners[pin.id].id}) '
        f"overrides decision {pin.id}."
        for pin in current.pins
        if pin.id in winners and pin.id not in previously_overridden and winners[pin.id].value != pin.value
    ]
