"""Mastering an uploaded file: a preview by dry run, then a load in the background. Both call `Hub.master`."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from io import BytesIO
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import orjson

from goldhub.api.mastering import MasterResult
from goldhub.api.service import HubService
from goldhub.common.errors import Forbidden, InputError, ProjectError, UsageError
from goldhub.model.access import Role
from goldhub.store import jobs, visibility

if TYPE_CHECKING:
    from goldhub.scaffold.planning import ScaffoldPlan

_POLL_INTERVAL_SECONDS = 0.1
_MAX_SAMPLE_VALUES = 3


@dataclass(frozen=True)
class UploadedColumn:
    name: str
    samples: list[str]
    properties: list[str]  # empty for a surrogate id, and for a column that its source already maps
    is_new: bool  # whether its source has no mapping for it yet


@dataclass(frozen=True)
class UploadPreview:
    """What `master` inferred, if it got that far, and the dry run's `result` or `errors`."""

    source: str = ""
    id_column: str = ""
    entity: str = ""
    columns: tuple[UploadedColumn, ...] = ()
    result: MasterResult | None = None
    errors: tuple[str, ...] = ()


class UploadService(HubService):
    def list_properties_by_type(self) -> dict[str, list[str]]:
        """Return the property paths of each entity type in the project."""
        project = self.session.optional_project
        return (
            {model.title: [leaf.path for leaf in model.get_leaves()] for model in project.entities} if project else {}
        )

    def preview_file(self, file_name: str, data: bytes, **options: Any) -> UploadPreview:
        """Run `master` on the file as a dry run. `options` are its keywords. Invalid input is reported, not raised."""
        self._check_access()
        plans: list[ScaffoldPlan] = []
        try:
            result = self.hub.master(
                _open_file(file_name, data),
                dry_run=True,
                on_project_written=lambda update: plans.append(update.plan),
                **options,
            )
            errors = _list_step_errors(result)
        except (UsageError, InputError, ProjectError) as error:
            result, errors = None, [str(error)]
        if not plans:
            return UploadPreview(errors=tuple(errors))
        id_scheme = plans[0].loads[0].profile.id_scheme
        columns = _describe_columns(plans[0])
        return UploadPreview(
            id_scheme.source, id_scheme.id_column or "", plans[0].entity, columns, result, tuple(errors)
        )

    def start_load(self, file_name: str, data: bytes, **options: Any) -> str:
        """Run `master` on the file in a thread, and return the job id once the job exists."""
        self._check_access()
        job_id, executor = str(uuid4()), ThreadPoolExecutor(1)
        future = executor.submit(self.hub.master, _open_file(file_name, data), job_id=job_id, **options)
        executor.shutdown(wait=False)
        while True:
            is_done = bool(wait([future], _POLL_INTERVAL_SECONDS).done)
            with self.session.store.open_snapshot() as tx:
                if jobs.find_job(tx, job_id):
                    return job_id
            if is_done:
                future.result()  # raises the error that prevented the job
                return job_id

    def _check_access(self) -> None:
        """A file can replace records of any source, and flows ignore permissions, so none may be hidden."""
        self.session.require_role(Role.OPERATOR)
        with self.session.snapshot() as tx:
            if not visibility.can_read_all_entities(tx):
                raise Forbidden("Uploading needs roles that may read every record, since a file can replace any.")


def _open_file(file_name: str, data: bytes) -> BytesIO:
    file = BytesIO(data)
    file.name = file_name
    return file


def _list_step_errors(result: MasterResult) -> list[str]:
    responses = result.job["stepResponses"].values()
    errors = [orjson.loads(error) for response in responses for error in response.get("stepOutput") or ()]
    return [": ".join(filter(None, (error.get("uri"), error.get("message")))) for error in errors]


def _describe_columns(plan: ScaffoldPlan) -> tuple[UploadedColumn, ...]:
    load = plan.loads[0]
    return tuple(
        UploadedColumn(
            name,
            [str(value) for value in load.profile.sample[name][:100].to_pylist() if value][:_MAX_SAMPLE_VALUES],
            [path for path, mapping in load.mappings.items() if name in mapping.columns],
            name in load.profile.columns and not (load.source and name in load.source.columns),
        )
        for name in load.profile.sample.column_names
    )
