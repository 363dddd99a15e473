"""Hubs and projects for tests that call the product's functions in this process."""

import json

import pytest

from goldhub import Hub
from goldhub.jobs.job import JobRun
from goldhub.jobs.run_request import RunRequest
from goldhub.store.database import Store
from goldhub.tasks.registry import create_job_run


def write_files(root, files):
    """Write `files` under `root`. It maps paths to text, bytes or JSON-serializable values."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)


def run_job(context, flow, steps, step_function=None):
    """Run the step loop without Prefect, and return the job document."""
    with create_job_run(context, flow, steps, step_function) as run:
        return run.run_steps()


def run_flow(hub, flow, steps=None, options=None, *, status="finished", step_function=None, **settings):
    """Run a job without Prefect, and assert that it ends with `status` (None accepts any)."""
    job = run_job(
        hub.session.create_job_context(**settings), flow, hub.project.load_steps(flow, steps, options), step_function
    )
    errors = [response.get("stepOutput") for response in job["stepResponses"].values()]
    assert status in (None, job["jobStatus"]), (job["jobStatus"], errors)
    return job


@pytest.fixture
def no_prefect(monkeypatch):
    """Run every job in this process, without Prefect."""

    def start_in_process(context):
        run_job(*RunRequest(**context.request).build_plan(context))

    monkeypatch.setattr("goldhub.flows.run._run_steps_with_prefect", JobRun.run_steps)
    monkeypatch.setattr("goldhub.flows.background.start_background_job", start_in_process)


@pytest.fixture
def store(database_url):
    open_store = Store(database_url)
    yield open_store
    open_store.close()


@pytest.fixture
def hub(tmp_path, database_url, monkeypatch):
    """An empty project at `hub.project.root`, on a new database that CLI commands also use."""
    for directory_name in ("flows", "entities"):
        (tmp_path / "hub" / directory_name).mkdir(parents=True)
    monkeypatch.setenv("GOLDHUB_DATABASE_URL", database_url)
    with Hub(tmp_path / "hub", user="ann") as open_hub:
        yield open_hub
