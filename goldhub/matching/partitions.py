"""A full match in partitions, for a compute cluster.

Like incremental matching, it relies on the `Matcher` contract: blocking keys find every link of a record, and whole
components can be resolved independently. Each link is scored at least twice, so on one machine an unpartitioned match
is faster.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.progress import ProgressCallback
from goldhub.matching import clustering
from goldhub.matching.interface import BlockingKeys, Constraints, Matcher, Records, Resolution, StoreKeysCallback

PARTITION_ROW_COUNT = 250_000  # rows per partition

MatcherLoader = Callable[[], Matcher]  # sent to the workers instead of the matcher, which cannot be sent


@dataclass(frozen=True)
class PartitionedMatch:
    load_matcher: MatcherLoader
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
    records: Records
    progress: ProgressCallback

    def resolve(self, constraints: Constraints, store_keys: StoreKeysCallback) -> Resolution:
        """Return the same result as `Matcher.resolve`."""
        row_count = len(self.records.ids)
        partitions = np.array_split(np.arange(row_count), -(-row_count // PARTITION_ROW_COUNT))
        partition_keys = list(
            self._map_partitions("Making keys", _compute_keys, partitions, map(self._take_records, partitions))
        )
        stored_keys = BlockingKeys(
            np.concatenate([rows[keys.rows] for rows, (keys, _) in zip(partitions, partition_keys, strict=True)]),
            np.concatenate([keys.hashes for keys, _ in partition_keys]),
        )
        store_keys(lambda: stored_keys)
        component = self._find_components(
            partitions, stored_keys, [probes for _, probes in partition_keys], constraints
        )
        return self._resolve_components(component, constraints)

    def _find_components(
        self,
        partitions: list[IntArray],
        stored_keys: BlockingKeys,
        probes: list[BlockingKeys],
        constraints: Constraints,
    ) -> IntArray:
        def take_with_candidates(rows: IntArray, keys: BlockingKeys) -> Records:
            selected_rows = np.union1d(rows, stored_keys.rows[np.isin(stored_keys.hashes, keys.hashes)])
            return self._take_records(selected_rows, np.isin(selected_rows, rows))

        ids = self.records.ids
        edges = self._map_partitions(
            "Finding links",
            _find_component_edges,
            partitions,
            map(take_with_candidates, partitions, probes, strict=False),
        )
        id_order = np.argsort(ids)
        left, right = id_order[np.searchsorted(ids, np.concatenate(list(edges), axis=1), sorter=id_order)]
        return clustering.find_connected_components(ids, left, right, constraints)

    def _resolve_components(self, component: IntArray, constraints: Constraints) -> Resolution:
        order = np.argsort(component, kind="stable")
        starts = np.unique(np.searchsorted(component[order], component[order[::PARTITION_ROW_COUNT]]))
        partitions = [np.sort(rows) for rows in np.split(order, starts[1:])]

        def build_task(rows: IntArray) -> tuple[Records, Constraints]:
            partition_pairs = [
                pairs[np.isin(pairs[:, 0], rows)] for pairs in (constraints.must_link, constraints.cannot_link)
            ]
            return self._take_records(rows), Constraints(*(np.searchsorted(rows, pairs) for pairs in partition_pairs))

        cluster, pairs, notes = np.empty_like(component), [], []
        for rows, resolution in zip(
            partitions,
            self._map_partitions("Clustering", _resolve_partition, partitions, map(build_task, partitions)),
            strict=True,
        ):
            cluster[rows] = rows[resolution.cluster]
            table = resolution.pairs
            for side in ("left", "right"):
                table = table.set_column(table.column_names.index(side), side, [rows[table[side].to_numpy()]])
            pairs.append(table)
            notes += resolution.notes
        return Resolution(cluster, component, pa.concat_tables(pairs), tuple(dict.fromkeys(notes)))

    def _take_records(self, rows: IntArray, focus: BoolArray | None = None) -> Records:
        all_records = self.records
        if all_records.focus is not None:
            focus = all_records.focus[rows] if focus is None else all_records.focus[rows] & focus
        return Records(all_records.table.take(rows), all_records.ids[rows], focus)

    def _map_partitions(
        self, label: str, function: Callable[..., Any], partitions: list[IntArray], items: Iterable[Any]
    ) -> Iterator[Any]:
        for completed_count, result in enumerate(self.map(partial(function, self.load_matcher), items), 1):
            self.progress(label, completed_count, len(partitions))
            yield result


def _compute_keys(load_matcher: MatcherLoader, records: Records) -> tuple[BlockingKeys, BlockingKeys]:
    matcher = load_matcher()
    return matcher.compute_stored_keys(records), matcher.compute_probe_keys(records)


def _find_component_edges(load_matcher: MatcherLoader, records: Records) -> IntArray:
    """Return edges that connect each component, as record ids with shape [2, edge]."""
    edges = np.stack([records.ids, records.ids[load_matcher().resolve(records).component]])
    return edges[:, edges[0] != edges[1]]


def _resolve_partition(load_matcher: MatcherLoader, task: tuple[Records, Constraints]) -> Resolution:
    return load_matcher().resolve(*task)
