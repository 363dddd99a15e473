"""Fixtures: the example project, a flow whose steps pause until released, and a Prefect API client."""

import shutil
import time
from pathlib import Path

import httpx
import pytest
from support.hub_fixtures import write_files

from goldhub.flows.local_prefect import LocalPrefect
from goldhub.model.document import Document

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
PAUSING_STEP_SOURCE = """
import pathlib, time

def main(content, options):
    root = pathlib.Path(options["root"])
    (root / "reached").touch()
    while not (root / "open").exists():
        time.sleep(0.02)
    if "bad" in content["uri"]:
        raise ValueError(f"no good: {content['value']}")
    return content
"""


def wait_for_condition(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@pytest.fixture
def wait_until():
    return wait_for_condition


@pytest.fixture
def repository_root():
    return REPOSITORY_ROOT


@pytest.fixture
def example_hub(hub):
    ignore_generated = shutil.ignore_patterns(".goldhub", "exports")
    shutil.copytree(
        REPOSITORY_ROOT / "examples/customers", hub.project.root, dirs_exist_ok=True, ignore=ignore_generated
    )
    return hub


class PausedFlow:
    """The flow `gated`. Its steps block until `release_steps` is called, and fail any URI that contains "bad"."""

    def __init__(self, hub):
        self.root = hub.project.root
        options = {"sourceQuery": "cts.collectionQuery('in')", "root": str(self.root), "collections": ["out"]}
        step = {"stepDefinitionType": "custom", "stepDefinitionName": "gate", "modulePath": "/gate.py"}
        steps = {
            str(number): step | {"name": name, "options": options} for number, name in enumerate(["wait", "then"], 1)
        }
        flow = {"name": "gated", "steps": steps}
        write_files(self.root, {"flows/gated.flow.json": flow, "src/main/ml-modules/root/gate.py": PAUSING_STEP_SOURCE})
        hub.put([Document(f"/{name}.json", b'{"name": "Zebulon"}', collections=["in"]) for name in "ab"])

    def wait_until_paused(self):
        wait_for_condition((self.root / "reached").exists)
        (self.root / "reached").unlink()

    def release_steps(self):
        (self.root / "open").touch()


@pytest.fixture
def create_paused_flow():
    flows = []
    yield lambda hub: flows.append(PausedFlow(hub)) or flows[-1]
    for flow in flows:
        flow.release_steps()


@pytest.fixture
def paused_flow(hub, create_paused_flow):
    return create_paused_flow(hub)


class PrefectApi:
    def __init__(self):
        self.address = LocalPrefect().ensure_ready()
        self.client = httpx.Client(
            base_url=f"{self.address.ui_url}/api", auth=tuple(self.address.login.split(":")), timeout=60
        )

    def get_json(self, path):
        return self.client.get(path).raise_for_status().json()

    def post_json(self, path, **body):
        return self.client.post(path, json=body).raise_for_status().json()

    def get_flow_run_state(self, job):
        return self.get_json(f"flow_runs/{job['flowRunId']}")["state_type"]

    def list_run_resources(self, resource_type, job):
        """Return the `task_runs`, `artifacts` or `logs` of the job's flow run."""
        id_filter = {"any_": [job["flowRunId"]]}
        filters = {"logs": {"flow_run_id": id_filter}} if resource_type == "logs" else {"flow_runs": {"id": id_filter}}
        return self.post_json(f"{resource_type}/filter", **filters)

    def get_task_states(self, job):
        return {task["name"]: task["state_type"] for task in self.list_run_resources("task_runs", job)}


@pytest.fixture
def prefect_api():
    api = PrefectApi()
    with api.client:
        yield api
