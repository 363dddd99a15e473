"""The state shared by the steps of one job."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from goldhub.common.errors import GoldhubError
from goldhub.common.map_function import MapFunction
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.io.parsed_input_cache import ParsedInputCache
from goldhub.model.project import Project
from goldhub.store.database import Store
from goldhub.store.row_cache import RowCache

if TYPE_CHECKING:
    from goldhub.mastering.pending_clusters import PendingClusters


class StepStopped(GoldhubError):
    """The job was canceled, or an item failed under stopOnError."""


@dataclass
class JobContext:
    store: Store
    project: Project | None
    id: str
    user: str
    full: bool = False
    confirmed: bool = False  # --yes
    progress: ProgressCallback = discard_progress
    canceled: threading.Event = field(default_factory=threading.Event)
    map: MapFunction = map  # results in order; on a cluster, the function and its arguments are pickled
    pending_clusters: dict[str, PendingClusters] = field(default_factory=dict)  # match results, by entity type
    row_cache: RowCache = field(default_factory=RowCache)
    input_cache: ParsedInputCache = field(default_factory=ParsedInputCache)  # filled by `master`
    request: dict[str, Any] | None = None  # the requested steps and options, if the job can be resumed
    only_uris: list[str] | None = None  # URIs to process instead of the source query
    resume: bool = False  # continue an existing job

    def report_progress(self, label: str, done_count: int, total_count: int | None) -> None:
        """Report progress, or raise StepStopped if the job was canceled."""
        if self.canceled.is_set():
            raise StepStopped("The job was canceled.")
        self.progress(label, done_count, total_count)
