"""How a job appears in Prefect, and how cancellation propagates back to it."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from goldhub.cli import main
from goldhub.common.errors import Conflict
from goldhub.flows.run import run_as_flow
from goldhub.model.document import Document


def test_a_run_has_a_task_for_each_step_and_no_record_value(hub, paused_flow, prefect_api, wait_until):
    hub.put([Document("/bad-Zebulon.json", b'{"name": "Zebulon"}', collections=["in"])])
    paused_flow.release_steps()
    job = hub.run("gated", options={"note": "Zebulon"})
    assert job["jobStatus"] == "finished_with_errors"
    assert "Zebulon" in hub.failed_items(job["jobId"])[0]["message"]

    run = prefect_api.get_json(f"flow_runs/{job['flowRunId']}")
    assert (run["name"], run["state_type"]) == (f"gated {job['jobId']}", "FAILED")
    assert job["flowRunUrl"].endswith(run["id"])
    wait_until(lambda: prefect_api.get_task_states(job) == {"wait": "FAILED", "then": "FAILED"})
    wait_until(lambda: "1 failed; 1 x ValueError" in json.dumps(prefect_api.list_run_resources("logs", job)))
    artifacts = {artifact["type"]: artifact["data"] for artifact in prefect_api.list_run_resources("artifacts", job)}
    assert artifacts["progress"] == 100
    assert "| wait | completed with errors step 1 | 2 | 1 |" in artifacts["markdown"]
    prefect_data = json.dumps(
        [
            run,
            *(
                prefect_api.list_run_resources(resource_type, job)
                for resource_type in ("task_runs", "logs", "artifacts")
            ),
        ]
    )
    assert "Zebulon" not in prefect_data
    assert hub.store.url not in prefect_data


def test_a_cancel_in_prefect_ends_the_job(hub, paused_flow, prefect_api, wait_until):
    with ThreadPoolExecutor(1) as executor:
        context = hub.session.create_job_context("j")
        job_future = executor.submit(run_as_flow, context, "gated", hub.project.load_steps("gated"))
        paused_flow.wait_until_paused()
        prefect_api.post_json(
            f"flow_runs/{hub.job('j')['flowRunId']}/set_state", state={"type": "CANCELLING"}, force=True
        )
        wait_until(context.canceled.is_set)
        paused_flow.release_steps()
        job = job_future.result()
    assert (job["jobStatus"], prefect_api.get_flow_run_state(job)) == ("canceled", "CANCELLED")
    assert list(job["stepResponses"]) == ["1"]


def test_ctrl_c_cancels_and_a_kill_fails_the_job_and_its_run(hub, paused_flow, cli, prefect_api, wait_until):
    with cli.start_process("run", "gated", "--job-id", "j") as process:
        paused_flow.wait_until_paused()
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert (process.returncode, "--resume j" in stderr, "Traceback" in stderr) == (1, True, False), stderr
    job = hub.job("j")
    assert (job["jobStatus"], prefect_api.get_flow_run_state(job)) == ("canceled", "CANCELLED")

    with cli.start_process("run", "--resume", "j") as process:
        paused_flow.wait_until_paused()
        wait_until(lambda: prefect_api.get_task_states(hub.job("j")) == {"wait": "RUNNING"})
        process.kill()
    assert "process died" in cli("jobs", "failed", "j").stdout
    job = hub.job("j")
    assert (job["jobStatus"], job["stepResponses"]["1"]["status"]) == ("failed", "failed step 1")
    assert (prefect_api.get_flow_run_state(job), prefect_api.get_task_states(job)) == ("FAILED", {"wait": "FAILED"})

    paused_flow.release_steps()
    assert hub.resume("j")["jobStatus"] == "finished"
    assert list(hub.uris("out")) == ["/a.json", "/b.json"]


def test_a_job_runs_in_the_background(hub, paused_flow, prefect_api, wait_until):
    job_id = hub.start_run("gated", [2])
    assert "timeEnded" not in hub.job(job_id)
    paused_flow.release_steps()
    wait_until(lambda: hub.job(job_id)["jobStatus"] == "finished")
    assert (hub.job(job_id)["user"], list(hub.job(job_id)["stepResponses"])) == ("ann", ["2"])
    with pytest.raises(Conflict, match="already a job"):
        hub.start_run("gated", job_id=job_id)


def test_logs_option_selects_json_output(hub, paused_flow, cli):
    paused_flow.release_steps()
    process = cli("--logs", "json", "run", "gated", "--json")
    lines, job = [json.loads(line) for line in process.stderr.splitlines()], json.loads(process.stdout)
    assert (job["jobId"], "wait") in [(line.get("job"), line.get("task_run_name")) for line in lines]


def test_a_prefect_authentication_failure_is_reported(hub, paused_flow, cli, prefect_api):
    invalid_settings = prefect_api.address.get_client_settings() | {"PREFECT_API_AUTH_STRING": "ann:wrong"}
    assert "PREFECT_API_URL names cannot be used" in cli("run", "gated", env=invalid_settings, code=1).stderr
    [job] = hub.jobs(status="failed")
    assert "cannot be used" in CliRunner().invoke(main, ["jobs", "show", job["jobId"]]).stdout
