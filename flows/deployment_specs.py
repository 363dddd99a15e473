"""The deployments that a project's files define. This module does not import Prefect."""

import os
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from goldhub.model.project import Project
from goldhub.model.schedule import Schedule, parse_schedules


@dataclass(frozen=True)
class DeploymentSpec:
    flow: str
    name: str
    is_export: bool
    parameters: dict[str, Any]
    schedules: list[Schedule]


def get_project_name(project: Project) -> str:
    """Return the directory name plus a hash of its path, since projects on one Prefect server can share a name."""
    root = project.root
    return f"{_to_slug(root.parent.name if root.name == 'hub' else root.name)}-{_compute_short_hash(str(root))}"


def build_deployment_specs(project: Project) -> list[DeploymentSpec]:
    """Return one deployment per flow, scheduled or not, and one per scheduled export."""
    deployment_name, project_parameters = get_project_name(project), {"project": str(project.root)}
    specs = []
    for flow in project.flow_names:
        schedules = parse_schedules(project.load_flow(flow))
        run_schedules = [schedule for schedule in schedules if not schedule.is_export]
        specs.append(DeploymentSpec(flow, deployment_name, False, project_parameters | {"flow": flow}, run_schedules))
        export_schedules = [schedule for schedule in schedules if schedule.is_export]
        for path, parameters in {
            _get_export_destination(schedule): schedule.parameters for schedule in export_schedules
        }.items():
            path_schedules = [schedule for schedule in export_schedules if _get_export_destination(schedule) == path]
            specs.append(
                DeploymentSpec(
                    flow,
                    f"{deployment_name}-export-{_compute_short_hash(path)}",
                    True,
                    project_parameters | parameters,
                    path_schedules,
                )
            )
    return specs


def _get_export_destination(schedule: Schedule) -> str:
    return "#".join(filter(None, (schedule.parameters["path"], schedule.parameters.get("table"))))


def _to_slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text.lower()).strip("-") or "project"


def _compute_short_hash(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:6]
