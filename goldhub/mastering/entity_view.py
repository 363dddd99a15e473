"""A read view of one entity: its golden record, members, value origins and match evidence."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from goldhub.common import exact_json
from goldhub.mastering import record_inputs
from goldhub.mastering.entity_type_session import EntityTypeSession, get_merge_config, get_module_project
from goldhub.mastering.evidence import explain_with_redaction
from goldhub.mastering.pin_assignment import read_pin_assignment
from goldhub.mastering.stored_rules import MergeConfig
from goldhub.matching.interface import Explanation
from goldhub.model.document import Chunk
from goldhub.model.entity import Entity
from goldhub.model.identifiers import format_public_id
from goldhub.model.rule_target import KeyPath, to_dotted_path
from goldhub.store import decisions, document_reads
from goldhub.store.database import Transaction
from goldhub.store.decisions import DecisionRecord
from goldhub.store.entity_versions import EntityVersion
from goldhub.survivorship.golden_records import compute_value_origins
from goldhub.survivorship.value_origins import ValueOrigin

MAX_EXPLAINED_MEMBERS = 25  # evidence for all members would be quadratic in cost and too long to read
_MAX_LINK_CANDIDATES = 400  # members searched for the links of the explained members


@dataclass(frozen=True)
class Member:
    source: str | None
    id: str
    uri: str
    file: str | None
    line: int | None
    loaded: datetime
    values: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.source}/{self.id}" if self.source and self.id != self.uri else self.uri

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"name": self.name}


@dataclass(frozen=True)
class MemberLink:
    """A member's strongest link to another, by URI."""

    left: str
    right: str
    explanation: Explanation


class InstanceFlattener:
    """Flattens an instance to values by dotted path, without type wrappers or properties hidden from the user."""

    def __init__(self, tx: Transaction, entity: Entity | None) -> None:
        order = {leaf.path: sort_key for sort_key, leaf in enumerate(entity.get_leaves())} if entity else {}

        @cache
        def sort_key(keys: KeyPath) -> tuple[int, str] | None:
            path = to_dotted_path(entity, keys or ("value",))
            is_hidden = tx.access.pii.is_property_hidden(entity.title if entity else "", path)
            return None if is_hidden else (order.get(path, len(order)), path)

        self._get_sort_key = sort_key

    def __call__(self, content: str | None) -> dict[str, Any]:
        """Return the values of `content` by path, in model order. Multiple values are returned as a list."""
        values: dict[tuple[int, str], Any] = {}

        def collect_values(keys: KeyPath, value: Any, is_in_list: bool) -> None:
            if type(value) is dict:
                for key, item in value.items():
                    if item is not None:
                        collect_values((*keys, key), item, is_in_list)
            elif type(value) is list:
                for item in value:
                    collect_values(keys, item, True)
            elif value is not None and (sort_key := self._get_sort_key(keys)):
                if not is_in_list:
                    values.setdefault(sort_key, value)
                elif type(values.setdefault(sort_key, [])) is list:
                    values[sort_key].append(value)

        collect_values((), exact_json.decode(content or "{}"), False)
        return {sort_key[1]: values[sort_key] for sort_key in sorted(values, key=itemgetter(0))}


def build_members(tx: Transaction, rows: Chunk, entity: Entity | None) -> list[Member]:
    load_times, flatten, members = record_inputs.get_load_times(tx, rows), InstanceFlattener(tx, entity), []
    columns = rows.rows.select(["stamp", "record_id", "uri", "file", "line", "content"]).to_pydict()
    for stamp_name, record_id, uri, file, line, content in zip(*columns.values(), strict=True):
        stamp = rows.stamps[stamp_name]
        provenance = (file or stamp.file, line, load_times[stamp_name])
        members.append(Member(stamp.source, record_id or uri, uri, *provenance, flatten(content)))
    return members


@dataclass
class EntityView:
    """Lazily loaded view of an entity version. Use it only while `tx` is open."""

    tx: Transaction
    version: EntityVersion

    @property
    def id(self) -> str:
        return format_public_id("e", self.version.id)

    @cached_property
    def merge_config(self) -> MergeConfig:
        """The version's merge rules.

        The current version uses the current rules, because a rule change that alters no value writes no version.
        """
        if self.version.retired_in is None or not self.version.rules:
            return self.session.merge_config
        return get_merge_config(self.tx, self.version.rules)

    @cached_property
    def session(self) -> EntityTypeSession:
        return EntityTypeSession.open_for_read(self.tx, self.version.type)

    @cached_property
    def rows(self) -> Chunk:
        rows = document_reads.read_versions(self.tx, *np.array([self.version.keys, self.version.stamps], np.int64))
        return rows.take(rows.rows["uri"].to_numpy().argsort())

    def read_member(self, key: int) -> Chunk:
        """Read the member `key` without reading the other members."""
        stamp = self.version.stamps[self.version.keys.index(key)]
        return document_reads.read_versions(self.tx, np.array([key]), np.array([stamp]))

    @cached_property
    def member_table(self) -> pa.Table:
        """The members in the input format of survivorship."""
        entity_ids = np.full(len(self.rows), self.version.id)
        return record_inputs.to_member_table(self.tx, self.rows, entity_ids, self.merge_config.settings.xpaths)

    @cached_property
    def golden(self) -> dict[str, Any]:
        return InstanceFlattener(self.tx, self.merge_config.entity)(self.version.golden)

    @cached_property
    def members(self) -> list[Member]:
        return build_members(self.tx, self.rows, self.merge_config.entity)

    @cached_property
    def origins(self) -> list[ValueOrigin]:
        if not self.version.golden:
            return []
        merge_config, applied_pins = self.merge_config, record_inputs.get_applied_pins(self.tx, self.version)
        pins = [(entity_id, path, orjson.loads(text)) for entity_id, path, text in applied_pins]
        all_origins = compute_value_origins(
            self.member_table, merge_config.entity, merge_config.settings, pins, get_module_project(self.tx)
        )
        return [
            origin
            for origin in all_origins
            if not self.tx.access.pii.is_property_hidden(self.version.type, origin.path)
        ]

    @cached_property
    def decisions(self) -> list[DecisionRecord]:
        """The decisions in force, newest first."""
        tx, version = self.tx, self.version
        key_decisions = decisions.find_decisions(tx, version.type, np.array(version.keys, np.int64))
        pin_ids: set[int] = set()
        if any(decision.kind == "pin" for decision in key_decisions):
            pins = read_pin_assignment(tx, version.type, version.keys)
            pin_ids = {pin.id for pin in pins.list_active_pins(version.id)} - pins.find_overridden_pins().keys()
        return [
            decision
            for decision in key_decisions
            if decision.id in pin_ids or (decision.is_active and decision.kind in ("together", "apart"))
        ]

    @cached_property
    def links(self) -> list[MemberLink]:
        """The strongest links that connect the members, scored by the current matcher."""
        if len(self.rows) < 2 or self.session.has_outdated_model or not (matcher := self.session.matcher):
            return []
        rows = self.rows.take(np.arange(min(len(self.rows), _MAX_LINK_CANDIDATES)))
        table = record_inputs.to_match_records(self.session, rows, matcher.columns)
        pairs = matcher.find_links(table, np.arange(len(rows)) < MAX_EXPLAINED_MEMBERS)
        pairs = pairs.sort_by([("score", "descending"), ("left", "ascending"), ("right", "ascending")])
        uris, group = rows.rows["uri"].to_pylist(), np.arange(len(rows))
        links: list[MemberLink] = []
        for left, right in zip(pairs["left"].to_numpy(), pairs["right"].to_numpy(), strict=True):
            if len(links) == MAX_EXPLAINED_MEMBERS:
                break
            if group[left] != group[right]:  # Kruskal's algorithm: keep a link only if it connects two groups
                group[group == group[right]] = group[left]
                links.append(
                    MemberLink(
                        uris[left], uris[right], explain_with_redaction(self.session, table, int(left), int(right))
                    )
                )
        return links
