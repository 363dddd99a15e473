"""Explain each value of a golden record: its source records, the deciding rule and the rejected values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from goldhub.common import exact_json
from goldhub.model.entity import Entity
from goldhub.model.rule_target import KeyPath, to_dotted_path, to_key_path
from goldhub.survivorship.object_merger import ObjectMerger, SelectionTrace, SlotKeysGetter
from goldhub.survivorship.ranking import Cells

PINNED, VALID = "pinned", "valid value"


@dataclass(frozen=True)
class CandidateValue:
    value: Any
    uris: list[str]


@dataclass(frozen=True)
class ValueOrigin:
    """The origin of one value of a golden record. A path with several values has one ValueOrigin per value."""

    path: str
    value: Any
    uris: list[str]
    rule: str
    lost: list[CandidateValue]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"lost": [vars(candidate) for candidate in self.lost]}


def explain_merge(merger: ObjectMerger, pins: Sequence[tuple[str, Any]]) -> list[ValueOrigin]:
    """Return the value origins from a `merger` that has merged one entity. `pins` are (path, value) pairs."""
    uris, plan = merger.members.uri.to_pylist(), merger.plan
    origins = [entry for trace in merger.traces for entry in _iter_origins(trace, uris, plan.entity)]
    for group_selection, cells, get_slot_keys in merger.group_exclusions:
        get_reason = partial(group_selection.get_reason, 0)
        origins = _apply_exclusions(origins, get_reason, _group_uris_by_value(cells, uris), get_slot_keys)
    for cells, get_slot_keys in merger.invalid_exclusions:
        origins = _apply_exclusions(origins, lambda: VALID, _group_uris_by_value(cells, uris), get_slot_keys)
    for path, value in pins:
        origins = _apply_pin_origin(origins, to_key_path(plan.entity, path), value, plan.entity)
    origins.sort(key=lambda entry: (plan.get_layout_entry(entry[0]), entry[0]))
    return [origin for _, origin in origins]


def _group_uris_by_value(cells: Cells, uris: list[str]) -> dict[int, dict[str, list[str]]]:
    """Return the member URIs of `cells`, by slot and JSON text."""
    uris_by_slot: dict[int, dict[str, list[str]]] = {}
    columns = cells.slot.tolist(), cells.member.tolist(), cells.text.to_pylist()
    for slot, member, text in zip(*columns, strict=True):
        uris_by_slot.setdefault(slot, {}).setdefault(text, []).append(uris[member])
    return uris_by_slot


def _iter_origins(
    trace: SelectionTrace, uris: list[str], entity: Entity | None
) -> Iterator[tuple[KeyPath, ValueOrigin]]:
    uris_by_slot, selection = _group_uris_by_value(trace.input_cells, uris), trace.selection
    survivors_by_slot: dict[int, list[tuple[int, str]]] = {}
    for survivor, (slot, text) in enumerate(zip(selection.slot.tolist(), selection.text.to_pylist(), strict=True)):
        survivors_by_slot.setdefault(slot, []).append((survivor, text))

    for slot, survivors in survivors_by_slot.items():
        uris_by_text, slot_keys = uris_by_slot[slot], trace.get_slot_keys(slot)
        selected_leaves = [
            (survivor_index, text, keys, value)
            for survivor_index, text in survivors
            for keys, value in _iter_leaves(slot_keys, exact_json.decode(text))
        ]
        selected_values = {(keys, repr(value)) for _, _, keys, value in selected_leaves}
        rejected: dict[KeyPath, list[CandidateValue]] = {}
        for text, member_uris in uris_by_text.items():
            for keys, value in _iter_leaves(slot_keys, exact_json.decode(text)):
                if (keys, repr(value)) not in selected_values:
                    rejected.setdefault(keys, []).append(CandidateValue(value, sorted(set(member_uris))))
        for survivor, text, keys, value in selected_leaves:
            # A value created by a merge function is attributed to all its inputs.
            member_uris = uris_by_text.get(text) or [uri for text_uris in uris_by_text.values() for uri in text_uris]
            path, rule = to_dotted_path(entity, keys), trace.get_reason(survivor)
            yield keys, ValueOrigin(path, value, sorted(set(member_uris)), rule, rejected.get(keys, []))


def _apply_exclusions(
    origins: list[tuple[KeyPath, ValueOrigin]],
    get_reason: Callable[[], str],
    excluded_values: dict[int, dict[str, list[str]]],
    get_slot_keys: SlotKeysGetter,
) -> list[tuple[KeyPath, ValueOrigin]]:
    """Where another value of a property was excluded before ranking, report `get_reason()` as the deciding rule."""
    candidates: dict[KeyPath, list[CandidateValue]] = {}
    for slot, uris_by_text in excluded_values.items():
        for text, member_uris in uris_by_text.items():
            for keys, value in _iter_leaves(get_slot_keys(slot), exact_json.decode(text)):
                candidates.setdefault(keys, []).append(CandidateValue(value, member_uris))

    def update_origin(keys: KeyPath, origin: ValueOrigin) -> ValueOrigin:
        alternatives = [candidate for candidate in candidates.get(keys, ()) if candidate.value != origin.value]
        return replace(origin, rule=get_reason(), lost=origin.lost + alternatives) if alternatives else origin

    return [(keys, update_origin(keys, origin)) for keys, origin in origins]


def _apply_pin_origin(
    origins: list[tuple[KeyPath, ValueOrigin]], pinned_keys: KeyPath, value: Any, entity: Entity | None
) -> list[tuple[KeyPath, ValueOrigin]]:
    updated_origins = [(keys, origin) for keys, origin in origins if keys[: len(pinned_keys)] != pinned_keys]
    for keys, leaf in list(_iter_leaves(pinned_keys, value)) or [(pinned_keys, value)]:
        overridden = [origin for origin_keys, origin in origins if origin_keys == keys]
        candidates = [CandidateValue(origin.value, origin.uris) for origin in overridden] + (
            overridden[0].lost if overridden else []
        )
        uris = sorted({uri for candidate in candidates if candidate.value == leaf for uri in candidate.uris})
        rejected = [candidate for candidate in candidates if candidate.value != leaf]
        updated_origins.append((keys, ValueOrigin(to_dotted_path(entity, keys), leaf, uris, PINNED, rejected)))
    return updated_origins


def _iter_leaves(keys: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the keys and value of each non-blank scalar in `value`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves((*keys, key), item)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_leaves(keys, item)
    elif value is not None and str(value).strip():
        yield keys, value
