"""Schedules and deployments, run by a real worker and by the runner behind `goldhub serve`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.hub_fixtures import write_files

from goldhub import Hub
from goldhub.api.maintenance import MaintenanceService
from goldhub.common.errors import ProjectError
from goldhub.flows.deployment_specs import get_project_name
from goldhub.flows.local_prefect import LocalPrefect
from goldhub.flows.session import open_prefect_session


def set_schedule(hub, value, flow="customers"):
    flow_path = f"flows/{flow}.flow.json"
    write_files(
        hub.project.root, {flow_path: json.loads((hub.project.root / flow_path).read_text()) | {"schedule": value}}
    )


def list_deployments(hub, prefect_api):
    tag_filter = {"tags": {"all_": [f"goldhub:{get_project_name(hub.project)}"]}}
    return prefect_api.post_json("deployments/filter", deployments=tag_filter, sort="NAME_ASC")


@pytest.mark.slow
def test_prefect_yaml_deploys_the_example_and_a_worker_runs_it(hub, repository_root, tmp_path, prefect_api):
    shutil.copytree(repository_root / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("exports"))
    shutil.copy(repository_root / "prefect.yaml", tmp_path)
    environment = os.environ | prefect_api.address.get_client_settings() | {"DO_NOT_TRACK": "1"}

    def run_prefect(*arguments):
        command = [sys.executable, "-m", "prefect", "--no-prompt", *arguments]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr

    run_prefect("work-pool", "create", "goldhub", "--type", "process", "--overwrite")
    run_prefect("deploy", "--all")
    deployments = [
        prefect_api.get_json(f"deployments/name/{name}")
        for name in ("goldhub-run/customers", "goldhub-export/customers-changes")
    ]
    try:
        assert [deployment["schedules"][0]["schedule"]["cron"] for deployment in deployments] == [
            "0 2 * * *",
            "0 * * * *",
        ]
        assert deployments[0]["parameter_openapi_schema"]["properties"]["steps"]["items"] == {"type": "integer"}
        for deployment in deployments:  # otherwise the worker would pick up scheduled runs on the hour
            prefect_api.client.delete(f"deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}")
        for deployment in deployments:
            run = prefect_api.post_json(f"deployments/{deployment['id']}/create_flow_run", state={"type": "SCHEDULED"})
            run_prefect("worker", "start", "--pool", "goldhub", "--run-once")
            run, [job] = prefect_api.get_json(f"flow_runs/{run['id']}"), hub.jobs(limit=1)
            assert (run["state_type"], run["name"], run["id"]) == (
                "COMPLETED",
                f"{job['flow']} {job['jobId']}",
                job["flowRunId"],
            )
    finally:
        for deployment in deployments:
            prefect_api.client.delete(f"deployments/{deployment['id']}")
    [export] = (tmp_path / "examples/customers/exports").iterdir()
    assert len(export.read_text().splitlines()) == 1 + len(hub.golden()) == 8


def test_deploy_syncs_with_the_project_files(example_hub, prefect_api):
    example_hub.deploy("tests")
    run, export = list_deployments(example_hub, prefect_api)
    assert (run["work_pool_name"], run["entrypoint"]) == ("tests", "goldhub.flows.deployed.run_flow")
    assert export["parameters"]["path"] == "exports/customers-{time}.csv"
    assert example_hub.store.url not in json.dumps([run, export])

    set_schedule(example_hub, {"interval": 600, "steps": [5, 6], "timezone": "Europe/London"})
    example_hub.deploy("tests")
    [[schedule_entry]] = [deployment["schedules"] for deployment in list_deployments(example_hub, prefect_api)]
    assert (schedule_entry["schedule"]["interval"], schedule_entry["parameters"]["steps"]) == (600, [5, 6])

    set_schedule(example_hub, None)
    example_hub.deploy("tests")
    assert [deployment["schedules"] for deployment in list_deployments(example_hub, prefect_api)] == [[]]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("every day", "every day"),
        ({"rrule": "often"}, "schedule"),
        ({"cron": "0 2 * * *", "interval": 5}, "needs one of"),
        ({"corn": "0 2 * * *"}, 'Did you mean "cron"'),
        ({"cron": "0 2 * * *", "timezone": "Mars"}, "no time zone"),
        ({"cron": "0 2 * * *", "timezone": "posixrules"}, "time ?zone"),
        ({"interval": 10**15}, "schedule"),
        ({"cron": "0 2 * * *", "steps": [9]}, "no step 9"),
        ({"cron": "0 2 * * *", "export": {"path": "out.csv"}}, "{time}"),
    ],
)
def test_an_invalid_schedule_error_names_its_file(example_hub, value, words):
    set_schedule(example_hub, value)
    with pytest.raises(ProjectError, match=words) as exc_info:
        example_hub.deploy("tests")
    assert "flows/customers.flow.json" in str(exc_info.value)


def test_served_schedules_run_and_a_run_can_be_canceled(hub, paused_flow, prefect_api, wait_until, monkeypatch):
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    set_schedule(hub, "0 2 * * *", "gated")
    with MaintenanceService(hub).serve_schedules() as status_message:
        assert prefect_api.address.ui_url in status_message
        [deployment] = wait_until(lambda: list_deployments(hub, prefect_api))
        assert [schedule_entry["active"] for schedule_entry in deployment["schedules"]] == [True]
        run = prefect_api.post_json(f"deployments/{deployment['id']}/create_flow_run", state={"type": "SCHEDULED"})
        paused_flow.wait_until_paused()
        prefect_api.post_json(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        [job] = wait_until(lambda: hub.jobs(status="canceled"))
        wait_until(lambda: prefect_api.get_flow_run_state(job) == "CANCELLED")
    assert list_deployments(hub, prefect_api)[0]["paused"]


def test_runner_shutdown_does_not_pause_work_pool_deployments(hub, paused_flow, prefect_api, wait_until):
    set_schedule(hub, "0 2 * * *", "gated")
    with MaintenanceService(hub).serve_schedules():
        [served_deployment] = wait_until(lambda: list_deployments(hub, prefect_api))
        wait_until(lambda: prefect_api.get_json(f"deployments/{served_deployment['id']}")["last_polled"])
        hub.deploy("tests")
    assert [
        (deployment["work_pool_name"], deployment["paused"]) for deployment in list_deployments(hub, prefect_api)
    ] == [("tests", False)]


@pytest.mark.slow
def test_the_runner_and_its_job_survive_a_prefect_outage(
    isolated_server, tmp_path, create_paused_flow, request, wait_until, capfd
):
    def create_flow_run():
        api.post_json(f"deployments/{deployment['id']}/create_flow_run", state={"type": "SCHEDULED"})

    write_files(tmp_path / "hub", {"entities/.keep": "", "flows/.keep": ""})
    with Hub(tmp_path / "hub") as hub:
        gate, api = create_paused_flow(hub), request.getfixturevalue("prefect_api")
        with MaintenanceService(hub).serve_schedules():
            [deployment] = wait_until(lambda: list_deployments(hub, api))
            create_flow_run()
            gate.wait_until_paused()
            LocalPrefect().daemon.find_process().kill()
            wait_until(lambda: "The schedules wait" in capfd.readouterr().err)
            gate.release_steps()
            wait_until(lambda: hub.jobs(status="finished"))
            wait_until(LocalPrefect().get_address)
            LocalPrefect().ensure_ready()
            create_flow_run()
            wait_until(lambda: len(hub.jobs(status="finished")) == 2)


def test_deploy_removes_more_deployments_than_a_page_holds(example_hub, prefect_api):
    flow, tag = prefect_api.post_json("flows/", name="gone")["id"], f"goldhub:{get_project_name(example_hub.project)}"
    for number in range(201):
        prefect_api.post_json("deployments/", name=f"{tag}-{number}", flow_id=flow, tags=[tag])
    assert len(example_hub.deploy("tests")) == len(list_deployments(example_hub, prefect_api)) == 2


def test_a_deployed_run_resumes_a_job_that_crashed(hub, paused_flow, cli, prefect_api, wait_until):
    with cli.start_process("run", "gated", "--job-id", "j") as process:
        paused_flow.wait_until_paused()
        crashed_job = hub.job("j")
        wait_until(lambda: prefect_api.get_task_states(crashed_job) == {"wait": "RUNNING"})
        process.kill()
    # Set the state that a worker sets when its child process dies.
    prefect_api.post_json(f"flow_runs/{crashed_job['flowRunId']}/set_state", state={"type": "CRASHED"})
    paused_flow.release_steps()
    with open_prefect_session():
        from goldhub.flows.deployed import run_flow

        state = run_flow(str(hub.project.root), "gated", job_id="j", resume=True, return_state=True)
    assert state.message == "Job j: finished"
    assert (prefect_api.get_flow_run_state(crashed_job), prefect_api.get_task_states(crashed_job)) == (
        "CRASHED",
        {"wait": "FAILED"},
    )
