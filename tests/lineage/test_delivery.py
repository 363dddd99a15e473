"""The outbox, against servers that are healthy, down or unresponsive, or that reject some messages."""

import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from support.hub_fixtures import run_flow
from support.lineage_fixtures import get_link_endpoints, write_mapping

from goldhub.api.monitoring import MonitoringService
from goldhub.jobs.recovery import fail_dead_jobs
from goldhub.store import outbox_worker

KILLED_JOB_SCRIPT = """
import os, signal
from support.hub_fixtures import run_flow
from goldhub import Hub
run_flow(Hub(), "people", ["2"], job_id="killed", step_function=lambda run: os.kill(os.getpid(), signal.SIGKILL))
"""


def get_backlog_counts(hub):
    return {
        backlog.endpoint: (backlog.waiting, backlog.refused)
        for backlog in MonitoringService(hub).get_lineage_backlogs()
    }


def get_job_id(event):
    return next(tag["value"] for tag in event["run"]["facets"]["tags"]["tags"] if tag["key"] == "jobId")


def test_a_healthy_endpoint_has_everything_when_the_job_returns(hub_with_flow, lineage_server):
    run_flow(hub_with_flow, "people", ["1", "2"], job_id="one")
    assert [(event["job"]["name"], event["eventType"]) for event in lineage_server.run_events] == [
        ("people", "START"),
        ("people.load-crm", "START"),
        ("people.load-crm", "COMPLETE"),
        ("people.map-crm", "START"),
        ("people.map-crm", "COMPLETE"),
        ("people", "COMPLETE"),
    ]
    parent, *steps, _ = (event["run"] for event in lineage_server.run_events)
    assert {step["facets"]["parent"]["run"]["runId"] for step in steps} == {parent["runId"]}
    spline_requests = [
        (path, headers, body) for path, headers, body in lineage_server.accepted_posts if "producer" in path
    ]
    assert [path.rpartition("-")[2] for path, _, _ in spline_requests] == ["plans", "events"] * 3
    assert all("v1.1" in headers["Content-Type"] and "labels" not in str(body) for _, headers, body in spline_requests)
    assert get_backlog_counts(hub_with_flow) == {"spline": (0, 0), "openlineage": (0, 0)}
    assert set(hub_with_flow.flush_lineage().values()) == {0}
    assert sorted(hub_with_flow.flush_lineage(again=True).values()) == [3, 6]


def test_an_outage_and_a_kill_leave_every_run_complete_and_in_order(hub_with_flow, lineage_server):
    lineage_server.get_status = lambda path, body: 503
    run_flow(hub_with_flow, "people", ["1"], job_id="first")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    killed = subprocess.run([sys.executable, "-P", "-c", KILLED_JOB_SCRIPT], cwd=hub_with_flow.project.root, env=env)
    assert killed.returncode == -signal.SIGKILL
    while hub_with_flow.job("killed")["jobStatus"] != "failed":  # until PostgreSQL sees that the connection is gone
        fail_dead_jobs(hub_with_flow.store)
    run_flow(hub_with_flow, "people", job_id="third")
    assert get_backlog_counts(hub_with_flow) == {"spline": (11, 0), "openlineage": (22, 0)}
    assert str(MonitoringService(hub_with_flow).get_lineage_backlogs()[0]) == "11 waiting (HTTP 503)"

    lineage_server.get_status = lambda path, body: 201
    run_flow(hub_with_flow, "people", ["1"], job_id="next")
    runs = defaultdict(list)
    for event in lineage_server.run_events:
        runs[get_job_id(event), event["run"]["runId"]].append(event["eventType"])
    assert [job for job, _ in runs] == ["first"] * 2 + ["killed"] * 2 + ["third"] * 7 + ["next"] * 2
    assert all(
        event_types == ["START", "FAIL" if job == "killed" else "COMPLETE"] for (job, _), event_types in runs.items()
    )
    times = [event["eventTime"] for event in lineage_server.run_events]
    assert times == sorted(times)
    spline_requests = [(event["extra"]["jobId"], event.get("error")) for event in lineage_server.spline_events]
    assert spline_requests == [("first", None), *[("killed", "Crashed")] * 2, *[("third", None)] * 8, ("next", None)]


def test_an_unresponsive_endpoint_blocks_neither_a_job_nor_the_other_endpoint(
    hub_with_flow, lineage_server, monkeypatch
):
    monkeypatch.setattr(outbox_worker, "MESSAGE_TIMEOUT_SECONDS", 0.2)
    lineage_server.get_status = lambda path, body: None if "producer" in path else 201
    run_flow(hub_with_flow, "people", ["1"])
    assert get_backlog_counts(hub_with_flow)["spline"] == (1, 0)
    lineage_server.get_status = lambda path, body: 201
    lineage_server.release_event.set()
    hub_with_flow.flush_lineage()
    assert (len(lineage_server.spline_events), len(lineage_server.run_events)) == (1, 4)


def test_a_refused_event_is_skipped_and_can_be_retried(hub_with_flow, lineage_server):
    lineage_server.get_status = lambda path, body: 400 if "load-crm" in str(body) and "map" not in str(body) else 201
    run_flow(hub_with_flow, "people", ["1", "2"])
    assert get_backlog_counts(hub_with_flow) == {"spline": (0, 1), "openlineage": (0, 2)}
    assert (len(lineage_server.spline_events), len(lineage_server.run_events)) == (2, 4)
    lineage_server.get_status = lambda path, body: 201
    assert sorted(hub_with_flow.flush_lineage(refused=True).values()) == [1, 2]
    assert get_backlog_counts(hub_with_flow) == {"spline": (0, 0), "openlineage": (0, 0)}


@pytest.mark.parametrize(("status", "waiting"), [(301, 4), (302, 4), (303, 4), (307, 0), (308, 0)])
def test_a_redirect_delivers_an_event_only_if_it_preserves_the_post(
    hub_with_flow, lineage_server, monkeypatch, status, waiting
):
    handler = lineage_server.RequestHandlerClass
    respond = handler._send_empty_response
    monkeypatch.setattr(
        handler, "_send_empty_response", lambda self, code, _: respond(self, code, {"Location": "/moved"})
    )
    monkeypatch.setattr(handler, "do_GET", handler.do_HEAD, raising=False)
    monkeypatch.delenv("GOLDHUB_SPLINE_URL")
    lineage_server.get_status = lambda path, body: 201 if path == "/moved" else status
    run_flow(hub_with_flow, "people", ["1"])
    assert (get_backlog_counts(hub_with_flow), len(lineage_server.get_bodies("/moved"))) == (
        {"openlineage": (waiting, 0)},
        4 - waiting,
    )


def test_a_persistent_500_is_a_refusal_only_if_later_events_are_accepted(hub_with_flow, lineage_server, monkeypatch):
    def backdate_failure():
        with hub_with_flow.store.begin_transaction() as tx:
            tx.execute("update lineage_endpoint set failing_since = now() - interval '1 hour'")

    monkeypatch.delenv("OPENLINEAGE_URL")
    lineage_server.get_status = lambda path, body: 500
    run_flow(hub_with_flow, "people", ["1", "2"])
    backdate_failure()
    hub_with_flow.flush_lineage()
    assert get_backlog_counts(hub_with_flow) == {"spline": (3, 0)}
    lineage_server.get_status = lambda path, body: 500 if "people.load-crm" in str(body) else 201
    hub_with_flow.flush_lineage()
    assert (get_backlog_counts(hub_with_flow), len(lineage_server.spline_events)) == ({"spline": (0, 1)}, 2)


def test_the_handshake_selects_the_version_and_the_url_may_contain_credentials(
    hub_with_flow, lineage_server, monkeypatch
):
    monkeypatch.setenv("GOLDHUB_SPLINE_URL", lineage_server.url.replace("//", "//ann:s%40cret@") + "/producer/")
    lineage_server.head_headers = {"ABSA-Spline-API-Version": "1.2", "ABSA-Spline-Accept-Request-Encoding": "gzip"}
    write_mapping(hub_with_flow.project.root, "shop", {"city": f"'{'long ' * 500}'"})
    run_flow(hub_with_flow, "people", ["4"])
    headers, plan = next((headers, body) for path, headers, body in lineage_server.accepted_posts if "plans" in path)
    assert "v1.2" in headers["Content-Type"] and plan["labels"] == {"operation": ["Map"]}
    assert (headers["Content-Encoding"], headers["Authorization"]) == ("gzip", "Basic YW5uOnNAY3JldA==")


def test_each_transport_of_a_settings_file_has_its_own_cursor(hub_with_flow, lineage_server, monkeypatch, tmp_path):
    log = {"type": "file", "log_file_path": str(tmp_path / "events.jsonl"), "append": True}
    transports = {"web": {"type": "async_http", "url": lineage_server.url}, "log": log}
    (tmp_path / "ol.yml").write_text(json.dumps({"transport": {"type": "composite", "transports": transports}}))
    for name in ("OPENLINEAGE_URL", "GOLDHUB_SPLINE_URL"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENLINEAGE_CONFIG", str(tmp_path / "ol.yml"))
    lineage_server.get_status = lambda path, body: 401
    run_flow(hub_with_flow, "people", ["1"])
    assert get_backlog_counts(hub_with_flow) == {"openlineage:web": (4, 0), "openlineage:log": (0, 0)}
    lineage_server.get_status = lambda path, body: 201
    hub_with_flow.flush_lineage()
    logged = map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines())
    assert [event["run"] for event in lineage_server.run_events] == [event["run"] for event in logged]


@pytest.mark.parametrize("setting", ["GOLDHUB_SPLINE_URL", "OPENLINEAGE_URL"])
def test_an_invalid_endpoint_url_fails_no_job(hub_with_flow, monkeypatch, setting):
    monkeypatch.setenv(setting, "not an address")
    run_flow(hub_with_flow, "people", ["1"])
    [backlog] = MonitoringService(hub_with_flow).get_lineage_backlogs()
    assert backlog.waiting and backlog.error


def test_with_no_endpoint_no_client_is_imported(hub_with_flow):
    script = (
        "import sys, goldhub; from support.hub_fixtures import run_flow; "
        "run_flow(goldhub.Hub(), 'people', ['1']); print(*sys.modules)"
    )
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    module_names = subprocess.check_output(
        [sys.executable, "-P", "-c", script], cwd=hub_with_flow.project.root, env=env, text=True
    )
    assert "goldhub.lineage.runs" in module_names
    assert "openlineage" not in module_names and "lineage.spline" not in module_names


def test_posted_documents_share_one_plan_and_failures_are_reported(hub_with_flow, api_server, lineage_server):
    run_flow(hub_with_flow, "people")
    client, url = api_server.get_client("admin"), "/v1/documents?uri=/a.json&transform=mlRunIngest&collection=c"
    for body in (b'{"a": 1, "b": 2}', b'{"a": 3}', b"{"):
        client.put(url, content=body, headers={"Content-Type": "application/json"})
    client.post("/api/v1/records", json={"source": "web", "id": "1", "values": {"city": "Pisa"}})
    hub_with_flow.flush_lineage()
    first, second, failed, _ = lineage_server.spline_events[-4:]
    assert (first["planId"], failed["error"]) == (second["planId"], "InputError")
    assert "goldhub://rest/api/v1/records.city" in get_link_endpoints(hub_with_flow.lineage("Person.city"), "upstream")


def test_a_plain_write_is_reported_when_it_changes_something(api_server, lineage_server):
    for _ in range(2):
        api_server.get_client("admin").put("/v1/documents?uri=/a.json&database=staging&collection=c", json={"a": 1})
    api_server.hub.flush_lineage()
    assert len(lineage_server.spline_events) == 1
    assert "goldhub://rest/v1/documents" in get_link_endpoints(api_server.hub.lineage("staging/c"), "upstream")
