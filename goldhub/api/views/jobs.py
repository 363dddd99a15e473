"""View models of the job screens."""

from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

import orjson
import pyarrow as pa

from goldhub.api.service import HubService
from goldhub.common.errors import ProjectError
from goldhub.common.job_status import JobStatus
from goldhub.flows import background
from goldhub.flows.recovery import recover_dead_jobs
from goldhub.io.table_writer import write_stream
from goldhub.store import jobs
from goldhub.store.failure_causes import FailureQuery

if TYPE_CHECKING:
    pass

_EXPORT_BATCH_SIZE = 10_000
_FAILURE_SCHEMA = pa.schema(dict.fromkeys(("step", "item", "kind", "message", "content"), pa.string()))


class JobViews(HubService):
    def list_flows(self) -> list[dict[str, Any]]:
        """Return each flow's `name` and `steps`, or the error in its files under `fault`."""

        def describe_flow(name: str) -> dict[str, Any]:
            try:
                return {"name": name, "steps": self.session.project.load_steps(name), "fault": None}
            except ProjectError as error:
                return {"name": name, "steps": [], "fault": str(error)}

        project = self.session.optional_project
        return self.session.get_cached("flows", lambda: list(map(describe_flow, project.flow_names if project else ())))

    def get_job_details(self, job_id: str) -> dict[str, Any]:
        """Return the job document with `plannedSteps` by number, the failures by `causes`, and `canResume`."""
        document = self.hub.job(job_id)
        with self.session.snapshot() as tx:
            job, failures = jobs.get_job(tx, job_id), FailureQuery(tx, job_id)
            step_fields = ("name", "stepDefinitionType")
            return document | {
                "plannedSteps": {
                    number: {name: step.get(name, "") for name in step_fields} for number, step in job.steps.items()
                },
                "canResume": bool(job.ended) and job.status != JobStatus.FINISHED and _has_stored_inputs(job.request),
                "causes": failures.count_by_cause(),
                "failureCount": failures.count_items(),
            }

    def list_failures(self, job_id: str, cause_id: int | None, offset: int, limit: int) -> list[dict[str, Any]]:
        with self.session.snapshot() as tx:
            return FailureQuery(tx, job_id).list_items(limit, offset, cause_id=cause_id)

    def export_failures(self, job_id: str, cause_id: int | None, stream: IO[bytes]) -> None:
        """Write the failed items of a job, or only those of one cause, to `stream` as CSV."""

        def iter_tables(failures: FailureQuery) -> Iterator[pa.Table]:
            yield _FAILURE_SCHEMA.empty_table()
            last_id = 0
            while rows := failures.list_items(_EXPORT_BATCH_SIZE, cause_id=cause_id, after_id=last_id):
                yield pa.Table.from_pylist(rows, _FAILURE_SCHEMA)
                last_id = rows[-1]["id"]

        with self.session.snapshot() as tx:
            write_stream(stream, "csv", iter_tables(FailureQuery(tx, job_id)))

    def start_resume(self, job_id: str, *, confirmed: bool) -> None:
        """Resume a job in a separate process, and return once it is running again."""
        recover_dead_jobs(self.session.store)
        background.start_background_job(self.session.create_job_context(job_id, confirmed=confirmed, resume=True))


def _has_stored_inputs(request: dict[str, Any] | None) -> bool:
    """Return whether a job's `request` can run again. An upload or a frame existed only in memory."""
    return request is not None and b'"memory://' not in orjson.dumps(request)
