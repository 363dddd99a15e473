"""Validating a project's schedules, and starting the process that runs them on this machine."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from goldhub.flows.deployment_specs import build_deployment_specs
from goldhub.flows.local_prefect import LocalPrefect, get_external_api_url
from goldhub.flows.session import import_prefect
from goldhub.model.project import Project
from goldhub.model.schedule import Schedule


def validate_schedule(schedule: Schedule) -> None:
    """Raise if Prefect would reject `schedule`. Prefect is imported here, so only projects with schedules load it."""
    import_prefect()
    from goldhub.flows.deployment_sync import to_prefect_schedule

    to_prefect_schedule(schedule, 1)


@contextmanager
def start_schedule_runner(project: Project, database_url: str) -> Iterator[str]:
    """Start the runner process and yield a status message.

    The runner exits when its standard input closes, and so also when this process is killed.
    """
    schedule_count = sum(len(deployment.schedules) for deployment in build_deployment_specs(project))
    api_url = get_external_api_url()
    ui_location = (
        api_url.removesuffix("/").removesuffix("/api") if api_url else LocalPrefect().launch_server().sign_in_hint
    )
    command = [sys.executable, "-P", "-m", "goldhub.flows.deployment_process", str(project.root)]
    # Prefect's runner uses TMPDIR/runner_storage. In a shared TMPDIR, the first user's directory denies access to
    # others.
    with TemporaryDirectory(prefix="goldhub-") as temporary_directory:
        environment = os.environ | {"GOLDHUB_DATABASE_URL": database_url, "TMPDIR": temporary_directory}
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True):
            yield f"Running {schedule_count} schedule{'' if schedule_count == 1 else 's'}. Prefect's UI: {ui_location}"
