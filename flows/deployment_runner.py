"""Running a project's deployments on this machine, and updating them when its files change."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

from prefect.runner import Runner

from goldhub.flows import deployment_sync
from goldhub.flows.deployment_specs import DeploymentSpec, build_deployment_specs, get_project_name
from goldhub.model.project import Project
from goldhub.store.database import Store
from goldhub.store.hub_identity import ensure_hub_id
from goldhub.store.local import get_hub_url
from goldhub.store.schedule_lock import ScheduleLock

_FILE_POLL_SECONDS = 10
_RUN_POLL_SECONDS = 1  # a run started in Prefect's UI waits for the runner's next poll

logger = logging.getLogger("goldhub.schedules")


class _DrainingRunner(Runner):
    """A runner that lets active runs finish. Prefect's runner kills them after three failed polls."""

    def __init__(self, on_error: Callable[[], None]) -> None:
        # Prefect's pause on shutdown would also affect deployments since deleted or moved to a work pool.
        super().__init__(name="goldhub-serve", query_seconds=_RUN_POLL_SECONDS, pause_on_shutdown=False)
        self._on_error = on_error

    async def __aexit__(self, *exc_info: Any) -> None:
        if isinstance(exc_info[1], Exception):
            self._on_error()
            exc_info = (None, None, None)
        await super().__aexit__(*exc_info)


async def serve_deployments(project: Project, on_error: Callable[[], None]) -> None:
    """Run deployments until SIGTERM. If Prefect becomes unreachable, call `on_error` and raise once active runs end."""
    runner = _DrainingRunner(on_error)
    with (
        closing(Store(get_hub_url(project.root))) as store,
        closing(ScheduleLock(store, get_project_name(project))) as lock,
    ):
        hub_id = store.run_transaction(None, ensure_hub_id)
        watch_task = asyncio.create_task(_watch_project_files(project, hub_id, lock, runner))
        await runner.start()
        watch_task.cancel()
        if lock.try_acquire_exclusive():  # otherwise another server still runs these schedules
            deployment_sync.pause_served_deployments(project)


async def _watch_project_files(project: Project, hub_id: str, lock: ScheduleLock, runner: Runner) -> None:
    """Apply schedule edits without a restart. An invalid schedule is logged once and changes nothing."""
    applied_specs: list[DeploymentSpec] | None = None
    last_error_message = ""
    while True:
        try:
            if await asyncio.to_thread(lock.acquire_shared):
                applied_specs = None  # another server may have paused them while the lock was not held
            if (specs := build_deployment_specs(project)) != applied_specs:
                await asyncio.to_thread(
                    deployment_sync.sync_deployments, project, specs, hub_id, None, runner.add_deployment
                )
                applied_specs, last_error_message = specs, ""
        except Exception as error:  # this task is never awaited, so an exception would end it silently
            if last_error_message != (last_error_message := str(error)):
                logger.error("The schedules were not updated. %s", last_error_message)
        await asyncio.sleep(_FILE_POLL_SECONDS)
