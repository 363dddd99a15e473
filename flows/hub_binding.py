"""The tag that binds a Prefect deployment to one hub, so that a worker with other settings cannot run it."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from prefect.client.schemas.actions import DeploymentUpdate
from prefect.context import FlowRunContext

from goldhub.common.errors import Conflict
from goldhub.model.project import Project
from goldhub.store.database import Store
from goldhub.store.hub_identity import ensure_hub_id, has_hub
from goldhub.store.local import get_hub_url

HUB_TAG_PREFIX = "goldhub-hub:"


def find_hub_id(tags: Iterable[str]) -> str | None:
    return next((tag.removeprefix(HUB_TAG_PREFIX) for tag in tags if tag.startswith(HUB_TAG_PREFIX)), None)


@contextmanager
def open_deployed_store(project: Project) -> Iterator[Store]:
    """Yield the hub of the current flow run. Raise Conflict if its deployment is bound to another hub.

    An unbound deployment is bound to the hub of its first run.
    """
    context = FlowRunContext.get()
    assert context and context.flow_run
    client: Any = context.client  # synchronous, like the deployed flows
    deployment_id = context.flow_run.deployment_id
    tags = client.read_deployment(deployment_id).tags if deployment_id else []
    expected_id = find_hub_id(tags)
    mismatch_error = Conflict(
        f"This deployment belongs to hub {expected_id}, which is not the hub that this worker reaches. Set the "
        "worker's GOLDHUB_DATABASE_URL to that hub, or run `goldhub deploy` with the GOLDHUB_DATABASE_URL of the "
        f"new one. For a deployment of your own, remove its {HUB_TAG_PREFIX} tag."
    )
    if expected_id and not has_hub(project.root):  # before a new local hub is created
        raise mismatch_error
    with closing(Store(get_hub_url(project.root), project)) as store:
        hub_id = store.run_transaction(None, ensure_hub_id)
        if expected_id and expected_id != hub_id:
            raise mismatch_error
        if deployment_id and not expected_id:
            client.update_deployment(deployment_id, DeploymentUpdate(tags=[*tags, HUB_TAG_PREFIX + hub_id]))
        yield store
