"""Synchronizing a project's deployments with Prefect."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import httpx
from prefect import get_client, schedules
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import DeploymentSort
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.urls import url_for
from pydantic import ValidationError

from goldhub.common.errors import ProjectError, UsageError
from goldhub.flows import deployed
from goldhub.flows.deployment_specs import DeploymentSpec, get_project_name
from goldhub.flows.hub_binding import HUB_TAG_PREFIX, find_hub_id
from goldhub.flows.job import to_prefect_name
from goldhub.flows.session import build_unreachable_error
from goldhub.model.project import Project
from goldhub.model.schedule import Schedule

_SHUTDOWN_TAG = "goldhub:paused-on-shutdown"
_INTERVAL_ANCHOR = datetime(2000, 1, 1, tzinfo=UTC)  # fixed, so that redeploying does not shift interval schedules


def deploy_project(
    project: Project, deployment_specs: Sequence[DeploymentSpec], pool_name: str, hub_id: str | None
) -> list[dict[str, Any]]:
    """Create or update the project's deployments on `pool_name`. With `hub_id`, bind them to that hub."""
    if (
        not pool_name.strip("' \"")
        or to_prefect_name(pool_name) != pool_name
        or pool_name.lower().startswith("prefect")
    ):
        raise UsageError("A work pool's name has none of / % & > <, and does not begin with prefect.")
    try:
        _ensure_work_pool(pool_name)
        deployment_ids = sync_deployments(project, deployment_specs, hub_id, pool_name, RunnerDeployment.apply)
    except (httpx.HTTPError, DeploymentApplyError) as error:
        raise build_unreachable_error(error) from None
    return [
        {
            "name": _get_full_name(spec),
            "schedule": ", ".join(map(str, spec.schedules)),
            "url": url_for("deployment", obj_id=str(deployment_id)),
        }
        for spec, deployment_id in zip(deployment_specs, deployment_ids, strict=True)
    ]


def sync_deployments(
    project: Project,
    deployment_specs: Sequence[DeploymentSpec],
    hub_id: str | None,
    pool_name: str | None,
    apply_deployment: Callable[[RunnerDeployment], Any],
) -> list[UUID]:
    """Apply `deployment_specs`, keeping the settings made in Prefect, and delete the project's other deployments.

    Without `pool_name`, deployments on a work pool are left to their worker. Return the ids of those applied.
    """
    deployments = [_build_deployment(project, spec, pool_name) for spec in deployment_specs]
    with get_client(sync_client=True) as client:
        own_deployments = _list_deployments(client, _get_project_tag(project))
        moved_deployments = _list_moved_deployments(client, project, deployment_specs, hub_id) if hub_id else []
        existing_by_key = {_get_key(item.flow_name, item.response.name): item.response for item in moved_deployments}
        existing_by_key |= {_get_key(item.flow_name, item.response.name): item.response for item in own_deployments}
        deployment_ids = []
        for deployment in deployments:
            existing = existing_by_key.get(_get_key(deployment.flow_name or "", deployment.name))
            if existing and existing.work_pool_name and not pool_name:
                continue
            if existing:
                _copy_user_settings(existing, deployment)
            if bound_hub_id := hub_id or find_hub_id(existing.tags if existing else ()):
                deployment.tags = [*deployment.tags, HUB_TAG_PREFIX + bound_hub_id]
            deployment_ids.append(deployment_id := apply_deployment(deployment))
            if existing and existing.pull_steps:  # applying clears them
                client.update_deployment(deployment_id, DeploymentUpdate(pull_steps=existing.pull_steps))
            if existing and existing.id == deployment_id:
                _delete_removed_schedules(client, existing, len(deployment.schedules or ()))
        for _, response in (*own_deployments, *moved_deployments):
            if response.id not in deployment_ids and (pool_name or not response.work_pool_name):
                with suppress(ObjectNotFound):  # another server may have deleted it
                    client.delete_deployment(response.id)
    return deployment_ids


def pause_served_deployments(project: Project) -> None:
    """Pause the deployments that `goldhub serve` runs, and tag them so that its next start resumes only those."""
    with get_client(sync_client=True) as client:
        for _, deployment in _list_deployments(client, _get_project_tag(project)):
            if not (deployment.work_pool_name or deployment.paused):
                update = DeploymentUpdate(paused=True, tags=[*deployment.tags, _SHUTDOWN_TAG])
                client.update_deployment(deployment.id, update)


def _build_deployment(project: Project, spec: DeploymentSpec, pool_name: str | None) -> RunnerDeployment:
    deployment = RunnerDeployment.from_flow(
        deployed.export_changes if spec.is_export else deployed.run_flow,
        spec.name,
        schedules=[to_prefect_schedule(schedule, number) for number, schedule in enumerate(spec.schedules, 1)],
        parameters=spec.parameters,
        paused=False,
        tags=[_get_project_tag(project)],
        work_pool_name=pool_name,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment.flow_name = to_prefect_name(spec.flow)  # groups its runs with those started from the command line
    return deployment


def _copy_user_settings(existing: DeploymentResponse, deployment: RunnerDeployment) -> None:
    """Copy to `deployment` what the project's files do not define, since applying it would reset that."""
    # Release 0.1.0 set neither tag when it paused a served deployment.
    is_paused_by_shutdown = _SHUTDOWN_TAG in existing.tags or not (
        existing.work_pool_name or find_hub_id(existing.tags)
    )
    deployment.paused = existing.paused and not is_paused_by_shutdown
    user_tags = [tag for tag in existing.tags if not tag.startswith(("goldhub:", HUB_TAG_PREFIX))]
    deployment.tags = [*deployment.tags, *user_tags]
    deployment.parameters = existing.parameters | deployment.parameters
    deployment.description = existing.description or deployment.description
    if deployment.work_pool_name or existing.name == deployment.name:  # a new served deployment cannot have any
        deployment.job_variables = existing.job_variables
    if existing.work_pool_name and existing.work_pool_name == deployment.work_pool_name:
        deployment.work_queue_name = existing.work_queue_name
    if existing.global_concurrency_limit:
        deployment.concurrency_limit = existing.global_concurrency_limit.limit
        deployment.concurrency_options = existing.concurrency_options
    inactive_slugs = {schedule.slug for schedule in existing.schedules if not schedule.active}
    for schedule in deployment.schedules or ():
        schedule.active = schedule.slug not in inactive_slugs


def _delete_removed_schedules(client: SyncPrefectClient, existing: DeploymentResponse, schedule_count: int) -> None:
    """Delete the schedules numbered above `schedule_count`. Prefect's update only adds and changes schedules."""
    for schedule in existing.schedules:
        if (slug_match := re.fullmatch(r"schedule-(\d+)", schedule.slug or "")) and int(slug_match[1]) > schedule_count:
            with suppress(ObjectNotFound):
                client.delete_deployment_schedule(existing.id, schedule.id)


class _ExistingDeployment(NamedTuple):
    flow_name: str
    response: DeploymentResponse


def _list_deployments(client: SyncPrefectClient, tag: str) -> list[_ExistingDeployment]:
    tag_filter = DeploymentFilter(tags=DeploymentFilterTags(all_=[tag]))
    responses: list[DeploymentResponse] = []
    # A project's deployments share a name, so the default sort by name is not stable across pages.
    sort_order = DeploymentSort.CREATED_DESC
    while page := client.read_deployments(deployment_filter=tag_filter, sort=sort_order, offset=len(responses)):
        responses += page
    flow_names = {flow_id: client.read_flow(flow_id).name for flow_id in {item.flow_id for item in responses}}
    return [_ExistingDeployment(flow_names[response.flow_id], response) for response in responses]


def _list_moved_deployments(
    client: SyncPrefectClient, project: Project, deployment_specs: Sequence[DeploymentSpec], hub_id: str
) -> list[_ExistingDeployment]:
    """Return the deployments made from an earlier directory of `project`: one with its hub and one of its flows."""
    flow_names = {to_prefect_name(spec.flow) for spec in deployment_specs}
    deployments_by_directory: dict[str, list[_ExistingDeployment]] = {}
    for item in _list_deployments(client, HUB_TAG_PREFIX + hub_id):
        directory, is_served = item.response.parameters.get("project", ""), not item.response.work_pool_name
        is_generated = any(tag.startswith("goldhub:") for tag in item.response.tags)  # not from a prefect.yaml
        is_in_use = is_served and not item.response.paused and Path(directory).is_dir()  # in a rolling restart
        if is_generated and directory != str(project.root) and not is_in_use:
            deployments_by_directory.setdefault(directory, []).append(item)
    return [
        item
        for items in deployments_by_directory.values()
        if any(item.flow_name in flow_names for item in items)
        for item in items
    ]


def _get_key(flow_name: str, deployment_name: str) -> tuple[str, str | None]:
    """Return what identifies a deployment whatever the project's directory: its flow, and its export's path hash."""
    export_match = re.search(r"-[0-9a-f]{6}-export-([0-9a-f]{6})$", deployment_name)
    return flow_name, export_match and export_match[1]


def _get_full_name(spec: DeploymentSpec) -> str:
    return f"{to_prefect_name(spec.flow)}/{spec.name}"


def _get_project_tag(project: Project) -> str:
    return f"goldhub:{get_project_name(project)}"


def _ensure_work_pool(name: str) -> None:
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))


def to_prefect_schedule(schedule: Schedule, number: int) -> schedules.Schedule:
    timing: dict[str, Any] = {schedule.trigger_type: schedule.trigger}
    try:
        if isinstance(schedule.trigger, int):
            timing = {"interval": timedelta(seconds=schedule.trigger), "anchor_date": _INTERVAL_ANCHOR}
        prefect_schedule = schedules.Schedule(
            **timing, timezone=schedule.timezone, parameters=schedule.parameters, slug=f"schedule-{number}"
        )
        DeploymentScheduleCreate.from_schedule(prefect_schedule)  # only this call validates the time zone
    except (ValueError, OverflowError) as error:
        detail = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise ProjectError(f"{schedule.location}: {detail}") from None
    return prefect_schedule
