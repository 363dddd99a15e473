"""The `serve` command, run as a real process."""

import json
import re
import socket
import ssl
import time

import httpx
import psutil
import pytest
from opentelemetry import trace
from support.http_server import run_server

from goldhub.api.users import UserService
from goldhub.model.document import Document


def test_the_first_start_creates_an_admin_and_workers_exit_with_a_killed_parent(hub, cli, certificate):
    with cli.start_process("serve", "--port", 0, "--workers", 2, "--no-schedules", "--tls-cert", certificate) as server:
        try:
            password = server.stdout.readline().split()[-1]
            url = re.search(r"https://127.0.0.1:\d+", server.stdout.readline())[0]
            ssl_context = ssl.create_default_context(cafile=certificate)
            with httpx.Client(base_url=url, verify=ssl_context, timeout=300, trust_env=False) as client:
                assert client.get("/v1/ping").status_code == 401
                assert client.get("/api/v1/me", auth=httpx.DigestAuth("admin", password)).json()["role"] == "admin"
                cli(
                    "users",
                    "add",
                    "sam",
                    "--role",
                    "steward,pii-reader",
                    "--password-stdin",
                    input="pass word\n",
                )
                current_user = client.get("/api/v1/me", auth=("sam", "pass word")).json()
                assert current_user == {"user": "sam", "role": "steward", "readsPii": True}
            workers = psutil.Process(server.pid).children()
        finally:
            server.kill()
    while any(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE for worker in workers):
        time.sleep(0.1)
    assert UserService(hub).add_first_admin() is None


def test_a_port_in_use_and_an_invalid_certificate_are_explained(hub, cli):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        assert "Address already in use" in cli("serve", "--port", bound_socket.getsockname()[1], code=1).stderr
    assert "PEM certificate" in cli("serve", "--tls-cert", __file__, code=2).stderr
    assert UserService(hub).list_users() == {}


def test_a_port_can_have_its_own_default_database(hub):
    hub.put([Document("/a.json", b"{}")], "final")
    with run_server(hub) as served:
        assert served.get_client("admin").get("/v1/documents?uri=/a.json").status_code == 404
        served.app.state.databases = {served.port: "final"}
        assert served.get_client("admin").get("/v1/documents?uri=/a.json").status_code == 200


def test_the_reference_page_needs_no_other_site_and_metrics_are_served(shared_clinic):
    reader = shared_clinic.get_client("reader")
    page = reader.get("/docs").text
    assert "rs:retainAuditTrail" in page and not re.search(r"<script|<link|(src|href)=.https?:", page)
    assert 'goldhub_entities{entity_type="Patient"} 6.0' in reader.get("/metrics").text


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_use_the_log_format_and_sigterm_shuts_down_gracefully(hub, cli, workers):
    with cli.start_process("--logs", "json", "serve", "--port", 0, "--workers", workers, "--no-schedules") as server:
        try:
            server.stdout.readline()
            port = int(server.stdout.readline().rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port)) as client:
                client.sendall(b"not HTTP\r\n\r\n")
                assert client.recv(100).startswith(b"HTTP/1.1 400")
            server.terminate()
            _, log_output = server.communicate()
        finally:
            server.kill()
    assert server.returncode == 0
    assert json.loads(log_output.splitlines()[0])["logger"] == "uvicorn.error"


def test_a_tracer_of_the_process_receives_no_url(api_server, monkeypatch):
    span_attributes = []

    class Tracer(trace.NoOpTracer):
        def start_span(self, *args, **kwargs):
            span_attributes.append(kwargs.get("attributes"))
            return super().start_span(*args, **kwargs)

    class Provider(trace.TracerProvider):
        def get_tracer(self, *args, **kwargs):
            return Tracer()

    monkeypatch.setattr(trace, "get_tracer_provider", Provider)
    assert api_server.get_client("reader").get("/v1/documents?uri=/ann-lee.json").status_code == 404
    assert "ann-lee" not in str(span_attributes)
