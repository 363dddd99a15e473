"""Plans with the timestamps of their successful writes, loaded for each dataset when a query reaches it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import orjson
from numpy.typing import NDArray

from goldhub.lineage.plan import INGEST_OPERATION, ColumnEdge
from goldhub.store import lineage as stored
from goldhub.store.database import Transaction

Timestamps = NDArray[np.int64]
MAX_TIMESTAMP = np.iinfo(np.int64).max
_NO_TIMESTAMPS: Timestamps = np.empty(0, np.int64)


@dataclass(eq=False)
class StoredPlan:
    """A plan with its writes. A read at time t sees write i if `write_times[i] < t <= valid_until[i]`."""

    number: int
    id: UUID
    name: str
    system: str
    operation: str
    target: str
    append: bool
    sources: list[str]
    outline_text: str
    write_times: Timestamps = field(default_factory=lambda: _NO_TIMESTAMPS)
    valid_until: Timestamps = field(default_factory=lambda: _NO_TIMESTAMPS)
    # when it replaced its step's earlier output
    replacement_times: Timestamps = field(default_factory=lambda: _NO_TIMESTAMPS)
    is_superseded: bool = False  # its step has since been changed, and run again

    @cached_property
    def outline(self) -> dict[str, Any]:
        return orjson.loads(self.outline_text)

    @property
    def edges(self) -> Iterator[ColumnEdge]:
        return map(ColumnEdge._make, self.outline["edges"])


class WriteHistory:
    def __init__(self, transaction: Transaction, load_outlines: bool) -> None:
        """Column data is loaded only if `load_outlines` is true."""
        self._transaction, self._load_outlines = transaction, load_outlines
        self.writers: dict[str, list[StoredPlan]] = {}
        self.readers: dict[str, list[StoredPlan]] = defaultdict(list)
        self.plans: dict[int, StoredPlan] = {}

    def load_writers(self, datasets: Iterable[str]) -> None:
        if not (missing_datasets := set(datasets) - self.writers.keys()):
            return
        plans = [
            StoredPlan(**row)
            for row in stored.find_writer_plans(self._transaction, missing_datasets, self._load_outlines)
        ]
        events = stored.read_successful_events(self._transaction, [plan.number for plan in plans])
        plan_numbers, times, replaces = (events[name].to_numpy() for name in ("plan", "timestamp", "replaces"))
        order = np.lexsort((times, plan_numbers))
        times, replaces = times[order], replaces[order]
        end_indices = np.searchsorted(plan_numbers[order], [plan.number for plan in plans], "right").tolist()
        self.writers |= {dataset: [] for dataset in missing_datasets}
        for plan, start, end in zip(plans, [0, *end_indices], end_indices, strict=False):
            plan.write_times = times[start:end]
            plan.replacement_times = plan.write_times[replaces[start:end]]
            self.plans[plan.number] = plan
            self.writers[plan.target].append(plan)
            for source in plan.sources:
                self.readers[source].append(plan)
        for dataset in missing_datasets:
            _set_lifetimes(self.writers[dataset])

    def load_readers(self, datasets: Iterable[str]) -> None:
        self.load_writers(stored.list_downstream_datasets(self._transaction, set(datasets)))

    def load_plans(self, plan_numbers: Iterable[int]) -> None:
        self.load_writers(stored.list_plan_targets(self._transaction, set(plan_numbers)))


def _set_lifetimes(writers: list[StoredPlan]) -> None:
    """Set `valid_until` of each write by Spline's rule: a write is visible until the dataset's next overwrite.

    The hub's steps share collections, so they append. A step that has brought all its output up to date overwrites only
    its own earlier writes from the same inputs, or from any input if it loaded a snapshot.
    """
    overwrites = _merge_timestamps(writer.write_times for writer in writers if not writer.append)
    plans_by_step = defaultdict(list)
    for writer in writers:
        plans_by_step[writer.name, () if writer.operation == INGEST_OPERATION else tuple(writer.sources)].append(writer)
    for plans in plans_by_step.values():
        replacements = _merge_timestamps(plan.replacement_times for plan in plans)
        for plan in plans:
            overwritten_at = overwrites[overwrites.searchsorted(plan.write_times, "left" if plan.append else "right")]
            replaced_at = replacements[replacements.searchsorted(plan.write_times, "right")]
            plan.valid_until = np.minimum(overwritten_at, replaced_at)
            plan.is_superseded = bool(len(replaced_at)) and replaced_at[-1] != MAX_TIMESTAMP


def _merge_timestamps(parts: Iterable[Timestamps]) -> Timestamps:
    return np.sort(np.concatenate([*parts, [MAX_TIMESTAMP]]))
