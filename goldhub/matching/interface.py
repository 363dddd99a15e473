"""The `Matcher` interface, implemented by `auto` and `rules`.

Records are an Arrow table with one column for each dotted property path, of type string or list<string>; null is a
missing value. Every result identifies a record by its row index.

Whether two records are linked depends only on those two and the matcher. A *component* is a set of records connected by
links or constraints. Matching any set of whole components on its own therefore gives the same result as within the full
table, which makes an incremental run equal a full run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.progress import ProgressCallback, discard_progress

# Optional column: the name of the record's source.
SOURCE_COLUMN = "$source"
# Optional column, for a step with a filterQuery: not null where the record passes the filter.
FILTER_COLUMN = "$filter"

PAIRS_SCHEMA = pa.schema(
    {
        "left": pa.int64(),
        "right": pa.int64(),
        "score": pa.float64(),
        "label": pa.string(),  # the threshold's name
        "action": pa.string(),  # merge, notify or custom
    }
)


def create_empty_pairs() -> IntArray:
    return np.empty((0, 2), np.int64)


@dataclass(frozen=True)
class Constraints:
    """Steward decisions, as pairs of row indexes. The two arrays never contradict each other."""

    must_link: IntArray = field(default_factory=create_empty_pairs)
    cannot_link: IntArray = field(default_factory=create_empty_pairs)  # not even transitively, through a third record


@dataclass(frozen=True)
class Records:
    table: pa.Table
    ids: IntArray  # unique and stable; they break all ties, so the result is independent of row order
    focus: BoolArray | None = None  # if set, every link must include one of these rows


@dataclass(frozen=True)
class BlockingKeys:
    """Blocking keys. Two records can link only if a probe key of one is a stored key of the other."""

    rows: IntArray
    hashes: NDArray[np.uint64]  # uniformly distributed, and the same in every process


StoreKeysCallback = Callable[[Callable[[], BlockingKeys]], object]  # called as soon as the stored keys can be computed


@dataclass(frozen=True)
class Resolution:
    cluster: IntArray  # for each row, the row with the smallest id in its cluster
    component: IntArray  # the same for components, which also include review links
    pairs: pa.Table  # PAIRS_SCHEMA, for review or a custom action; never within a cluster or cannot-link
    notes: tuple[str, ...] = ()  # for the job summary
    links: tuple[IntArray, NDArray[np.float64]] | None = None  # from `auto`: each link's rows and natural log odds


@dataclass(frozen=True)
class Evidence:
    name: str  # a column or ruleset name
    left: str | None
    right: str | None
    finding: str  # the comparison level as text: "same", "one typo", "missing"
    weight: float


@dataclass(frozen=True)
class Explanation:
    evidence: list[Evidence]
    score: float  # as in PAIRS_SCHEMA: a probability for `auto`, the sum of weights for rules
    label: str | None
    action: str | None  # None: no match


class Matcher(ABC):
    """Scores and clusters records. Thread-safe."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names of the columns that the matcher reads."""

    @property
    @abstractmethod
    def thresholds(self) -> dict[str, float]:
        """The minimum score for each label."""

    @property
    def supports_incremental(self) -> bool:
        """False if there are no blocking keys to index records by, so that every run must match all records."""
        return True

    def run_custom_actions(self, pairs: pa.Table, uris: pa.Array | pa.ChunkedArray) -> None:  # noqa: B027
        """Run the custom actions of `pairs`. Only the rule matcher has any."""

    @abstractmethod
    def compute_stored_keys(self, records: Records) -> BlockingKeys:
        """Return the blocking keys under which the hub indexes `records`."""

    def compute_probe_keys(self, records: Records) -> BlockingKeys:
        """Return the keys that find every indexed record linked to `records`, whichever side a rule expands."""
        return self.compute_stored_keys(records)

    @abstractmethod
    def find_links(self, records: Records, probe: BoolArray) -> pa.Table:
        """Return every link of a `probe` row that reaches the lowest threshold, with that row as `left`
        (PAIRS_SCHEMA).
        """

    @abstractmethod
    def resolve(
        self,
        records: Records,
        constraints: Constraints | None = None,
        *,
        store_keys: StoreKeysCallback | None = None,
        progress: ProgressCallback = discard_progress,
    ) -> Resolution: ...

    @abstractmethod
    def explain(self, records: Records, left: int, right: int) -> Explanation: ...
