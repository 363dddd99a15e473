import json

import pytest
from support.hub_fixtures import run_job

from goldhub.api.exports import build_export_request
from goldhub.tasks.export import step


@pytest.fixture
def export(hub, tmp_path):
    """Return a function that exports to a file without Prefect, and returns the path and the step summary."""

    def run_file_export(name="out.csv", kind="entity", raw=False, remember=None, **selection):
        request = build_export_request(kind, **selection)
        file_export = step.FileExport(request, tmp_path / name, raw, remember)
        job = run_job(
            hub.session.create_job_context(),
            step.EXPORT_FLOW_NAME,
            [step.build_export_step(request, remember)],
            file_export,
        )
        response = job["stepResponses"]["1"]
        errors = [json.loads(error)["message"] for error in response["stepOutput"] or ()]
        return tmp_path / response["summary"].get("file", name), response["summary"] | {"errors": errors}

    return run_file_export
