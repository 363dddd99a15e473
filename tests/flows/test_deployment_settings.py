"""What a deployment keeps when it is deployed again, moved or served twice, and which hub it runs against."""

import shutil
from contextlib import ExitStack

import pytest
from support.hub_fixtures import write_files

from goldhub import Hub
from goldhub.api.maintenance import MaintenanceService
from goldhub.flows.session import open_prefect_session
from goldhub.store.hub_identity import ensure_hub_id

NIGHTLY, HOURLY = {"cron": "0 2 1 1 *"}, {"cron": "0 * 1 1 *"}


def write_flow(hub, *schedules, name="nightly"):
    write_files(hub.project.root, {f"flows/{name}.flow.json": {"name": name, "steps": {}, "schedule": list(schedules)}})


@pytest.fixture
def list_deployments(hub, prefect_api):
    def list_deployments():
        tag_filter = {"tags": {"all_": [f"goldhub-hub:{hub.store.run_transaction(None, ensure_hub_id)}"]}}
        return prefect_api.post_json("deployments/filter", deployments=tag_filter, sort="CREATED_DESC")

    yield list_deployments
    for deployment in list_deployments():
        prefect_api.client.delete(f"deployments/{deployment['id']}")


def get_user_settings(deployment):
    return {
        **{name: deployment[name] for name in ("paused", "job_variables", "work_queue_name", "pull_steps")},
        "limit": deployment["global_concurrency_limit"]["limit"],
        "collision_strategy": deployment["concurrency_options"]["collision_strategy"],
        "has_user_tag": "finance" in deployment["tags"],
        "full": deployment["parameters"]["full"],
        "active": [schedule["active"] for schedule in deployment["schedules"] if schedule["slug"] == "schedule-1"],
    }


def test_settings_made_in_prefect_survive_a_deploy_and_a_move(hub, prefect_api, list_deployments, tmp_path):
    write_flow(hub, NIGHTLY, HOURLY)
    hub.deploy("tests")
    [deployment] = list_deployments()
    path = f"deployments/{deployment['id']}"
    for schedule in deployment["schedules"]:
        prefect_api.client.patch(f"{path}/schedules/{schedule['id']}", json={"active": False}).raise_for_status()
    user_settings = {
        "paused": True,
        "job_variables": {"env": {"TZ": "Europe/Oslo"}},
        "concurrency_limit": 1,
        "concurrency_options": {"collision_strategy": "CANCEL_NEW"},
        "work_pool_name": "tests",
        "work_queue_name": "urgent",
        "pull_steps": [{"prefect.deployments.steps.set_working_directory": {"directory": "/"}}],
        "tags": [*deployment["tags"], "finance"],
        "parameters": deployment["parameters"] | {"full": True},
    }
    prefect_api.client.patch(path, json=user_settings).raise_for_status()
    expected_settings = get_user_settings(*list_deployments())
    assert (expected_settings["work_queue_name"], expected_settings["active"]) == ("urgent", [False])

    write_flow(hub, HOURLY)
    hub.deploy("tests")
    [deployment] = list_deployments()
    assert get_user_settings(deployment) == expected_settings
    assert [schedule["schedule"]["cron"] for schedule in deployment["schedules"]] == [HOURLY["cron"]]

    with Hub(shutil.copytree(hub.project.root, tmp_path / "other")) as other_hub:  # another project of the same hub
        (other_hub.project.root / "flows/nightly.flow.json").unlink()
        write_flow(other_hub, name="other")
        other_hub.deploy("tests")
    with Hub(shutil.move(hub.project.root, tmp_path / "moved")) as moved_hub:
        moved_hub.deploy("tests")
    moved_deployment, other_deployment = list_deployments()
    assert other_deployment["parameters"]["flow"] == "other"
    assert moved_deployment["parameters"]["project"] == str(tmp_path / "moved")
    assert get_user_settings(moved_deployment) == expected_settings


def test_a_deployed_run_refuses_another_hub(
    hub, prefect_api, list_deployments, empty_database_url, monkeypatch, tmp_path
):
    def run_deployment(**parameters):
        with open_prefect_session():
            from prefect import get_client
            from prefect.flow_engine import run_flow as run_prefect_flow

            from goldhub.flows.deployed import run_flow

            with get_client(sync_client=True) as client:
                flow_run = client.create_flow_run_from_deployment(deployment["id"], parameters=parameters)
            state = run_prefect_flow(run_flow, flow_run, return_type="state")
        return state.type.value, state.message

    write_flow(hub)
    hub.backup(tmp_path / "before.zip")
    hub.deploy("tests")
    hub.restore(tmp_path / "before.zip", replace=True)
    [deployment] = list_deployments()
    with monkeypatch.context() as patch:
        patch.delenv("GOLDHUB_DATABASE_URL")
        state_without_url = run_deployment()
        patch.setenv("GOLDHUB_DATABASE_URL", empty_database_url)
        assert run_deployment() == state_without_url
    assert state_without_url[0] == "FAILED"
    assert "is not the hub that this worker reaches" in state_without_url[1]
    assert not (hub.project.root / ".goldhub").exists()

    prefect_api.client.patch(f"deployments/{deployment['id']}", json={"tags": []}).raise_for_status()
    assert run_deployment(job_id="j") == ("COMPLETED", "Job j: finished")
    assert len(list_deployments()) == 1  # its first run binds an unbound deployment
    finished_job = hub.job("j")
    assert run_deployment(job_id="j", resume=True) == ("COMPLETED", "Job j had already finished.")
    assert hub.job("j") == finished_job


def test_only_the_last_server_pauses_the_schedules(hub, prefect_api, list_deployments, wait_until):
    def count_servers():
        query = """select count(*) as n from pg_locks where locktype = 'advisory' and mode = 'ShareLock'
            and database = (select oid from pg_database where datname = current_database())"""
        return hub.sql(query)["n"][0]

    def get_paused_flags():
        return {item["parameters"]["flow"]: item["paused"] for item in list_deployments()}

    write_flow(hub, NIGHTLY)
    write_flow(hub, NIGHTLY, name="suspended")
    with ExitStack() as old_server:
        old_server.enter_context(MaintenanceService(hub).serve_schedules())
        wait_until(lambda: len(list_deployments()) == 2)
        prefect_api.client.post(f"deployments/{list_deployments()[0]['id']}/pause_deployment").raise_for_status()
        with MaintenanceService(hub).serve_schedules():
            wait_until(lambda: count_servers() == 2)
            old_server.close()
            assert get_paused_flags() == {"nightly": False, "suspended": True}
    assert get_paused_flags() == {"nightly": True, "suspended": True}
    hub.deploy("tests")  # like the next server's start, it resumes only what the shutdown paused
    assert get_paused_flags() == {"nightly": False, "suspended": True}
