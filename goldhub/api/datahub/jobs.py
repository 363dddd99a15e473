"""Data Hub's job queries."""

from typing import Any

from goldhub.api.job_control import build_job_documents
from goldhub.api.service import HubService
from goldhub.flows.recovery import recover_dead_jobs
from goldhub.store import jobs
from goldhub.store.job_search import JobFilter as JobFilter


class JobQueryService(HubService):
    def find_jobs(self, job_filter: JobFilter, offset: int = 0, limit: int = 100) -> tuple[int, list[dict[str, Any]]]:
        """Return the number of jobs that match `job_filter` and a page of their documents, newest first."""
        recover_dead_jobs(self.session.store)
        with self.session.snapshot() as tx:
            return job_filter.count_jobs(tx), build_job_documents(
                tx, jobs.get_jobs(tx, job_filter.find_job_ids(tx, offset, limit))
            )

    def get_flow_jobs(self, flow: str) -> tuple[list[str], dict[str, Any] | None]:
        """Return the job ids of `flow`, newest first, and the newest job's document."""
        with self.session.snapshot() as tx:
            job_ids = JobFilter(flows=[flow]).find_job_ids(tx)
        return job_ids, self.hub.job(job_ids[0]) if job_ids else None
