"""The server's background work: cache warm-up, indexing, lineage and webhook delivery, and schedules."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from goldhub.api.service import HubService
from goldhub.flows import background, schedules
from goldhub.jobs import webhooks
from goldhub.lineage import delivery
from goldhub.model.query import IndexPartition

if TYPE_CHECKING:
    pass


class MaintenanceService(HubService):
    def warm_up_caches(self) -> None:
        """Load the matchers and the search kernels, so that no request waits for them.

        From its first background job on, this process also keeps a standby process for the next.
        """
        from goldhub.documents.search.tokenizer import hash_words
        from goldhub.mastering import step_operations

        background.job_processes.keeps_standby = True
        hash_words("a")
        with self.session.store.open_snapshot() as tx:
            step_operations.warm_up_matchers(tx)

    def update_word_index(self) -> None:
        """Update the word index now, so that no search has to."""
        from goldhub.documents.search import entity_index, word_index

        entity_index.update_index(self.session.store, compact=True)
        for partition in (IndexPartition.ENTITIES, IndexPartition.FINAL, IndexPartition.STAGING):
            word_index.update_index(self.session.store, partition, compact=True)

    def deliver_lineage(self) -> None:
        """Start sending the pending lineage events in the background."""
        delivery.start_delivery(self.session.store)

    def deliver_webhooks(self) -> None:
        """Start sending the pending entity events in the background."""
        webhooks.start_delivery(self.session.store)

    def serve_schedules(self) -> AbstractContextManager[str]:
        """Return a context in which this machine runs the schedules and runs started in Prefect's UI.

        The context yields a status message.
        """
        return schedules.start_schedule_runner(self.session.project, self.session.store.url)
