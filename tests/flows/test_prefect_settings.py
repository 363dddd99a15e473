"""User-defined Prefect and proxy settings, and an unreachable Prefect server."""

import socket
import ssl
import subprocess
import sys

import httpx
import pytest
from support.lineage_fixtures import run_mock_lineage_server

from goldhub.common.errors import ServiceError
from goldhub.flows import session
from goldhub.flows.local_prefect import LocalPrefect
from goldhub.model.document import Document
from goldhub.store import jobs, runners
from goldhub.store.local import idle


@pytest.fixture
def unreachable_url():
    """The URL of a loopback port that this test has bound and that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


def test_default_retries_do_not_run_a_job_twice(hub, paused_flow, cli, prefect_api):
    hub.put([Document("/bad.json", b"{}", collections=["in"])])
    paused_flow.release_steps()
    retries = {"PREFECT_FLOWS_DEFAULT_RETRIES": "1", "PREFECT_TASKS_DEFAULT_RETRIES": "1"}
    cli("run", "gated", "--job-id", "j", env=retries, code=1)
    job = hub.job("j")
    assert (job["jobStatus"], job["stepResponses"]["1"]["successfulEvents"]) == ("finished_with_errors", 2)
    assert prefect_api.get_json(f"flow_runs/{job['flowRunId']}")["run_count"] == 1


def test_the_private_server_bypasses_proxy_and_profile_settings(
    hub, paused_flow, cli, prefect_api, unreachable_url, wait_until
):
    paused_flow.release_steps()
    environment = {"http_proxy": unreachable_url, "no_proxy": "example.org", "PREFECT_UI_URL": unreachable_url}
    cli("run", "gated", "--job-id", "j", env=environment)
    job = hub.job("j")
    wait_until(lambda: prefect_api.get_task_states(job) == {"wait": "COMPLETED", "then": "COMPLETED"})
    assert job["flowRunUrl"].startswith(prefect_api.address.ui_url)


@pytest.mark.parametrize("command", [("run", "gated"), ("deploy",)])
def test_an_unreachable_server_is_reported(paused_flow, cli, unreachable_url, command):
    stderr = cli(*command, env={"PREFECT_API_URL": f"{unreachable_url}/api"}, code=1).stderr
    assert "PREFECT_API_URL names cannot be used" in stderr


def test_flow_run_recovery_is_deferred_while_the_api_url_is_invalid(hub, paused_flow, prefect_api, monkeypatch):
    paused_flow.release_steps()
    hub.run("gated", job_id="j")
    with hub.store.begin_transaction() as tx:
        runners.register_runner(tx, "j", [])
    with run_mock_lineage_server() as mock_server, monkeypatch.context() as patch:
        patch.setattr(mock_server.RequestHandlerClass, "do_GET", mock_server.RequestHandlerClass.do_HEAD, raising=False)
        for url in (mock_server.url, "http://127.0.0.1:port/api"):
            patch.setenv("PREFECT_API_URL", url)
            assert hub.job("j")["jobStatus"] == "finished"
    assert len(hub.sql("table runner")) == 1
    hub.job("j")
    assert hub.sql("table runner").empty


@pytest.mark.parametrize("status", [503, None], ids=["unavailable", "unresponsive"])
def test_a_server_that_is_down_is_reported_without_retries(hub, paused_flow, monkeypatch, status):
    def handle_request(handler):
        request_paths.append(handler.path)
        handler.send_error(status) if status else mock_server.release_event.wait()

    request_paths = []
    monkeypatch.setattr(session, "_FAIL_FAST_TIMEOUT_SECONDS", 0.5)
    with run_mock_lineage_server() as mock_server:
        monkeypatch.setattr(mock_server.RequestHandlerClass, "do_GET", handle_request, raising=False)
        monkeypatch.setenv("PREFECT_API_URL", f"{mock_server.url}/api")
        with pytest.raises(ServiceError, match="PREFECT_API_URL names cannot be used"):
            hub.run("gated")
    assert request_paths == ["/api/health"]


def test_recovery_works_on_a_server_with_tls_and_csrf_protection(hub, paused_flow, cli, prefect_api, certificate):
    paused_flow.release_steps()
    hub.run("gated", job_id="j")
    flow_run = prefect_api.post_json("flow_runs/", flow_id=prefect_api.post_json("flows/", name="gated")["id"])
    with hub.store.begin_transaction() as tx:  # as if the job's process had died before it closed this run
        jobs.get_job(tx, "j").flow_run_id = flow_run["id"]
        runners.register_runner(tx, "j", [])
    environment = LocalPrefect()._build_environment(prefect_api.address) | {
        "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--fd", str(listener.fileno()), "--ssl-certfile", certificate, "--lifespan=off", "--factory"]
        command = [sys.executable, "-m", "uvicorn", *options, "prefect.server.api.server:create_app"]
        api_url = f"https://127.0.0.1:{listener.getsockname()[1]}/api"
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as server:
            try:
                client_options = {"verify": ssl.create_default_context(cafile=certificate), "trust_env": False}
                response = httpx.post(f"{api_url}/flows/", auth=prefect_api.client.auth, timeout=120, **client_options)
                assert "CSRF" in response.text
                settings = {"PREFECT_API_URL": api_url, "PREFECT_API_SSL_CERT_FILE": str(certificate)}
                cli("jobs", env=prefect_api.address.get_client_settings() | settings)
            finally:
                server.kill()
    assert prefect_api.get_json(f"flow_runs/{flow_run['id']}")["state_type"] == "COMPLETED"


def test_an_external_hub_needs_no_private_postgresql(hub, paused_flow, isolated_server, monkeypatch, cli):
    monkeypatch.setenv("GOLDHUB_POSTGRES_BIN", str(hub.project.root))  # has no initdb, so any use fails
    paused_flow.release_steps()
    cli("run", "gated", "--job-id", "j")
    assert hub.job("j")["flowRunUrl"].startswith(LocalPrefect().get_address().ui_url)
    assert not isolated_server.data_directory.exists()
    monkeypatch.delenv("GOLDHUB_DATABASE_URL")
    assert LocalPrefect().uses_sqlite  # or it would lose its runs and deployments
    idle.stop_when_idle(isolated_server, 0.01)
    assert LocalPrefect().get_address() is None
