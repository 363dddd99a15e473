"""A step's result for a group of items, and the step's running totals."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from goldhub.model.document import Chunk, Failure
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.store.documents import WriteCounts

_ITEMS_PER_OUTCOME = 2000  # small enough for prompt progress and cancellation when Python processes each item


def iter_batch_aligned_indices(item_count: int, batch_size: int) -> Iterator[Int64Array]:
    """Yield the item indices of each outcome, in multiples of `batch_size`, for a step that processes items one by
    one.
    """
    outcome_size = max(_ITEMS_PER_OUTCOME // batch_size, 1) * batch_size
    return (np.arange(start, min(start + outcome_size, item_count)) for start in range(0, item_count, outcome_size))


@dataclass(frozen=True)
class StepOutcome:
    """The result of processing some items, committed atomically with its batch documents."""

    items: Int64Array  # the keys of the items tried, in order. An ingested item has its document's key
    documents: Chunk | None = None  # each has an item's key as its `parent_key` or its `key`
    failures: Sequence[Failure] = ()
    deletes: Int64Array = field(default_factory=lambda: EMPTY_KEYS)  # in the target database
    # Whether to retire the step's earlier outputs of these items that it has not produced again.
    replaces: bool = False
    verbatim: bool = False  # the documents get none of Data Hub's job metadata
    skipped_count: int = 0  # items that count as neither success nor failure
    reads: Collection[tuple[int, int | str]] = ()  # lookups made by a reader in another process

    @property
    def failed_indices(self) -> Int64Array:
        """The indices of the failed items in `items`."""
        return np.unique([failure.position for failure in self.failures]).astype(np.int64)

    def truncate_after_first_failed_batch(self, batch_size: int) -> StepOutcome:
        end = (int(self.failed_indices[0]) // batch_size + 1) * batch_size
        dropped_keys = np.setdiff1d(self.items[end:], self.items[:end])
        return replace(
            self,
            items=self.items[:end],
            documents=self.documents
            and self.documents.filter(~np.isin(self.documents.get_parent_keys(), dropped_keys)),
            failures=[failure for failure in self.failures if failure.position < end],
            deletes=np.setdiff1d(self.deletes, dropped_keys),
            skipped_count=min(self.skipped_count, end - int((self.failed_indices < end).sum())),
        )


@dataclass
class StepTotals:
    item_count: int = 0
    failed_count: int = 0
    skipped_count: int = 0
    batch_count: int = 0
    failed_batch_count: int = 0
    write_counts: WriteCounts = field(default_factory=WriteCounts)

    @property
    def succeeded_count(self) -> int:
        return self.item_count - self.failed_count - self.skipped_count

    def add_outcome(self, outcome: StepOutcome, batch_size: int, write_counts: WriteCounts) -> None:
        self.item_count += len(outcome.items)
        self.failed_count += len(outcome.failed_indices)
        self.skipped_count += outcome.skipped_count
        self.batch_count += -(-len(outcome.items) // batch_size)
        self.failed_batch_count += len(np.unique(outcome.failed_indices // batch_size))
        self.write_counts += write_counts
