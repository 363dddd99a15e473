"""Keep households current: regroup the addresses of changed people, under stewards' moves, with stable ids."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.id_assignment import assign_entity_ids
from goldhub.mastering.stored_rules import MergeConfig
from goldhub.matching.households import FEATURES_SCHEMA, extract_features, group_households
from goldhub.model import instance_columns
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array, find_key_indices
from goldhub.store import decisions, entities, entity_versions, households
from goldhub.store.decisions import DecisionRecord

MOVE_DECISION = "household"  # `parts` is 0 for the records of the person moved, and 1 for those of the person joined

_MAX_INDEXED_FRACTION = 0.3  # above this fraction of changed people, regrouping everyone is faster


def compute_features(config: MergeConfig, entity_ids: Int64Array, golden: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return FEATURES_SCHEMA for the `golden` records of `entity_ids`; no rows if `config` has no households."""
    if not (config.entity and (options := config.settings.households)):
        return FEATURES_SCHEMA.empty_table()
    contact_paths = (*options.phones, *options.emails)
    leaves = [
        replace(leaf, many=leaf.path in contact_paths)
        for leaf in config.entity.get_leaves()
        if leaf.path in options.paths
    ]
    return extract_features(entity_ids, instance_columns.extract_columns(golden, leaves), options)


def update_households(
    session: EntityTypeSession, changed_ids: Int64Array, known_features: Sequence[pa.Table] = ()
) -> None:
    """Regroup the households that the entities `changed_ids`, live or ended, can affect.

    `known_features` spare reading the golden records of their entities.
    """
    tx, entity_type = session.tx, session.type
    if not session.merge_config.settings.households or not len(changed_ids):
        return
    features = pa.concat_tables([FEATURES_SCHEMA.empty_table(), *known_features])
    moves = _resolve_moves(session)
    if len(changed_ids) > max(_MAX_INDEXED_FRACTION * session.state.entities, 1000):
        previous = households.read_memberships(tx, entity_type, None)
        features = _add_features(session, features, np.union1d(changed_ids, previous["entity"].to_numpy()))
    else:
        features, previous = _load_affected_people(session, features, changed_ids, moves)
    _regroup_people(session, features.sort_by("entity"), _summarize_memberships(previous), moves)


def _regroup_people(session: EntityTypeSession, features: pa.Table, previous: pa.Table, moves: Int64Array) -> None:
    """Write the memberships of `features` that differ from `previous`, and retire those of people who have ended."""
    entity_ids, addresses = features["entity"].to_numpy(), features["addresses"].combine_chunks()
    move_rows = find_key_indices(moves.ravel(), entity_ids).reshape(-1, 2)
    move_rows = move_rows[move_rows[:, 0] >= 0]
    is_moved = np.isin(np.arange(len(features)), move_rows[:, 0])
    root_rows = group_households(features, is_moved, move_rows)
    checksums = _sum_hashes(addresses.value_parent_indices().to_numpy(), addresses.flatten().to_numpy(), len(features))
    household_ids = _assign_household_ids(session, entity_ids, checksums + is_moved, root_rows, previous)
    previous_indices = find_key_indices(entity_ids, previous["entity"].to_numpy())
    is_unchanged = previous_indices >= 0
    for name, values in (("household", household_ids), ("checksum", checksums)):
        is_unchanged &= np.append(previous[name].to_numpy(), 0)[previous_indices] == values
    households.replace_memberships(
        session.tx,
        session.type,
        np.delete(previous["entity"].to_numpy(), previous_indices[is_unchanged]),
        pa.table({"entity": entity_ids, "household": household_ids, "addresses": addresses}).filter(~is_unchanged),
    )


def remove_households(session: EntityTypeSession) -> None:
    """Retire every household of the entity type, after its merge step has dropped the option."""
    entity_ids = households.read_household_ids(session.tx, session.type)["entity"].to_numpy()
    households.replace_memberships(session.tx, session.type, entity_ids, pa.table({}))


def list_side_keys(move: DecisionRecord, side: int) -> list[int]:
    return [key for key, part in zip(move.keys, move.parts, strict=True) if part == side]


def _resolve_moves(session: EntityTypeSession) -> Int64Array:
    """Return a row (person, person joined) for each move in force. A person who was moved out alone joins itself."""
    moves = decisions.list_active_decisions(session.tx, session.type, MOVE_DECISION)
    keys = np.array([key for move in moves for key in move.keys], np.int64)
    entity_of_key = entity_versions.get_entity_ids_by_key(session.tx, session.type, keys) if moves else {}

    def find_majority_entity(record_keys: list[int]) -> int | None:
        counts = Counter(entity_of_key[key] for key in record_keys if key in entity_of_key)
        return counts.most_common(1)[0][0] if counts else None

    joined: dict[int, int] = {}
    for move in moves:  # newest first
        person, other = (find_majority_entity(list_side_keys(move, side)) for side in (0, 1))
        if person is not None and person not in joined:
            # A later move of the other person does not take this one along.
            joined[person] = person if other is None or other in joined else other
    return np.array(list(joined.items()), np.int64).reshape(-1, 2)


def _load_affected_people(
    session: EntityTypeSession, features: pa.Table, changed_ids: Int64Array, moves: Int64Array
) -> tuple[pa.Table, pa.Table]:
    """Return the features and the memberships of everyone connected to `changed_ids` by address, household or move."""
    scope_ids, new_ids, memberships = EMPTY_KEYS, np.unique(changed_ids), []
    while len(new_ids):
        scope_ids, features = np.union1d(scope_ids, new_ids), _add_features(session, features, new_ids)
        memberships.append(stored := households.read_memberships(session.tx, session.type, new_ids))
        new_addresses = features["addresses"].filter(np.isin(features["entity"].to_numpy(), new_ids)).combine_chunks()
        addresses = np.union1d(new_addresses.flatten().to_numpy(), stored["address"].drop_null().to_numpy())
        neighbors = households.find_neighbors(
            session.tx, session.type, addresses, np.unique(stored["household"].to_numpy())
        )
        new_ids = np.setdiff1d(np.append(neighbors, moves[np.isin(moves, new_ids).any(axis=1)]), scope_ids)
    return features, pa.concat_tables(memberships)


def _add_features(session: EntityTypeSession, features: pa.Table, entity_ids: Int64Array) -> pa.Table:
    """Return `features` with rows for those of `entity_ids` that it lacks and that have not ended."""
    missing_ids = entity_ids[find_key_indices(entity_ids, features["entity"].to_numpy()) < 0]
    if not len(missing_ids):
        return features
    stored = entities.read_golden_records(session.tx, missing_ids).drop_null()
    return pa.concat_tables(
        [features, compute_features(session.merge_config, stored["id"].to_numpy(), stored["golden"])]
    )


def _summarize_memberships(rows: pa.Table) -> pa.Table:
    """Return a row per `entity` of the stored `rows`, with its `household` and the `checksum` of its addresses."""
    entity_ids, first_rows, indices = np.unique(rows["entity"].to_numpy(), return_index=True, return_inverse=True)
    checksums = _sum_hashes(indices, rows["address"].fill_null(0).to_numpy(), len(entity_ids))
    return pa.table({"entity": entity_ids, "household": rows["household"].take(first_rows), "checksum": checksums})


def _sum_hashes(rows: Int64Array, hashes: Int64Array, row_count: int) -> Int64Array:
    sums = np.zeros(row_count, np.int64)
    np.add.at(sums, rows, hashes)
    return sums


def _assign_household_ids(
    session: EntityTypeSession, entity_ids: Int64Array, checksums: Int64Array, root_rows: Int64Array, previous: pa.Table
) -> Int64Array:
    """Return each person's household id.

    The largest part of a former household keeps its id; on a tie, a part whose `checksums` are unchanged.
    """
    distinct_roots, cluster = np.unique(root_rows, return_inverse=True)
    previous_members = previous.rename_columns(["key", "entity", "stamp"])
    previous_members = previous_members.append_column("born", [np.ones(len(previous), np.int64)])
    has_households = households.has_households(session.tx, session.type)

    def load_used_ids(candidate_ids: Int64Array) -> pa.Table:
        ids = households.find_used_ids(session.tx, session.type, candidate_ids) if has_households else EMPTY_KEYS
        return pa.table({"id": ids, "born": np.ones(len(ids), np.int64), "alive": np.ones(len(ids), bool)})

    return assign_entity_ids(
        entity_ids, checksums, cluster, entity_ids[distinct_roots], previous_members, None, load_used_ids
    ).ids[cluster]
