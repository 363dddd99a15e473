"""The hub as a Spline and an OpenLineage server, for the real agents."""

import copy
import gzip
import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
import spline_agent
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import column_lineage_dataset as columns
from spline_agent.dispatchers.http_dispatcher import HttpLineageDispatcher
from spline_agent.enums import WriteMode
from spline_agent.lineage_model import NameAndVersion
from support.http_server import run_server
from support.hub_fixtures import run_flow
from support.lineage_fixtures import get_link_endpoints

from goldhub import Hub
from goldhub.api.monitoring import MonitoringService
from goldhub.api.users import UserService

PLANS_PATH, EVENTS_PATH, LINEAGE_PATH = "/producer/execution-plans", "/producer/execution-events", "/api/v1/lineage"
PLAN = {
    "id": "11111111-1111-4111-8111-111111111111",
    "name": "join",
    "operations": {
        "write": {"id": 0, "childIds": [1], "outputSource": "s3://b/out", "append": False, "extra": None},
        "other": [{"id": 1, "childIds": [2, 3], "output": ["c"]}],
        "reads": [
            {"id": 2, "inputSources": ["s3://b/left"], "output": ["a"]},
            {"id": 3, "inputSources": ["s3://b/right"], "output": ["b"]},
        ],
    },
    "attributes": [
        {"id": "a", "name": "price"},
        {"id": "b", "name": "unused"},
        {"id": "c", "name": "total", "childRefs": [{"__exprId": "f"}]},
    ],
    "expressions": {
        "functions": [{"id": "f", "name": "times", "childRefs": [{"__attrId": "a"}, {"__exprId": "k"}]}],
        "constants": [{"id": "k", "value": None}],
    },
    "systemInfo": {"name": "spark", "version": "3"},
}


@pytest.fixture(scope="module")
def server(databases):
    with databases.create_temporary_database() as url, Hub(url=url) as hub, run_server(hub) as running_server:
        yield running_server


def build_modified_plan(path, value):
    plan = container = copy.deepcopy(PLAN) | {"id": str(uuid4())}
    *parent_keys, last_key = path
    for key in parent_keys:
        container = container[key]
    container[last_key] = value
    return plan


def test_real_agents_join_the_hub_graph(hub_with_flow, api_server):
    name, password = api_server.create_credentials("operator")
    dispatcher = HttpLineageDispatcher(
        api_server.url.replace("//", f"//{name}:{password}@") + "/producer",
        "execution-plans",
        "execution-events",
        "application/vnd.absa.spline.producer.v1.1+json",
    )

    @spline_agent.track_lineage(name="extract", system_info=NameAndVersion("crm", "1"), dispatcher=dispatcher)
    @spline_agent.inputs("mysql://crm/contacts")
    @spline_agent.output(f"file:{hub_with_flow.project.root}/data/crm.csv", WriteMode.OVERWRITE)
    def extract_contacts():
        pass

    extract_contacts()
    job = run_flow(hub_with_flow, "people")
    golden = hub_with_flow.lineage_events(job["jobId"])[-2]["outputs"][0]
    auth = {"type": "api_key", "apiKey": UserService(hub_with_flow).issue_token(name)}
    transport = {"type": "http", "url": api_server.url, "auth": auth, "compression": "gzip"}
    client, run = OpenLineageClient(config={"transport": transport}), event_v2.Run(str(uuid4()))
    input_field = columns.InputField(golden["namespace"], golden["name"], "email")
    facets = {"columnLineage": columns.ColumnLineageDatasetFacet({"to": columns.Fields([input_field])})}
    for state, datasets in [
        ("START", {"inputs": [event_v2.InputDataset(golden["namespace"], golden["name"])]}),
        ("RUNNING", {"outputs": [event_v2.OutputDataset("s3://mail", "list", facets=facets)]}),
        ("COMPLETE", {}),
    ]:
        now, job = (datetime.now(UTC) + timedelta(seconds=1)).isoformat(), event_v2.Job("airflow", "mailing")
        client.emit(event_v2.RunEvent(eventType=event_v2.RunState[state], eventTime=now, run=run, job=job, **datasets))

    assert {"crm.csv.mail", "mysql://crm/contacts"} <= get_link_endpoints(
        hub_with_flow.lineage("s3://mail/list.to"), "upstream"
    )
    assert "s3://mail/list" in get_link_endpoints(hub_with_flow.lineage("extract"), "downstream")
    reader = api_server.get_client("reader")
    query = {"name": "crm.csv.mail", "direction": "downstream"}
    assert "s3://mail/list.to  [mailing]" in reader.get(LINEAGE_PATH, params=query | {"format": "tree"}).text
    assert reader.get(LINEAGE_PATH, params=query).json() == hub_with_flow.lineage(**query).to_json()
    for plan_id in reader.get(PLANS_PATH).json():
        assert reader.get(f"{PLANS_PATH}/{plan_id}").json()["id"] == plan_id
        assert [event["planId"] for event in reader.get(f"{PLANS_PATH}/{plan_id}/events").json()] == [plan_id]


def test_one_hub_can_report_to_another(hub_with_flow, server, monkeypatch):
    name, password = server.create_credentials("relay", "operator")
    monkeypatch.setenv("GOLDHUB_SPLINE_URL", server.url.replace("//", f"//{name}:{password}@") + "/producer")
    monkeypatch.setenv("OPENLINEAGE_URL", server.url)
    monkeypatch.setenv("OPENLINEAGE_API_KEY", UserService(server.hub).issue_token(name))
    run_flow(hub_with_flow, "people")
    assert [
        (backlog.waiting, backlog.refused) for backlog in MonitoringService(hub_with_flow).get_lineage_backlogs()
    ] == [(0, 0)] * 2
    remote_graph = server.hub.lineage("golden_person.email")
    assert {"crm.csv.mail", "shop.jsonl.contact.email"} <= get_link_endpoints(remote_graph, "upstream")


def test_the_handshake_has_a_line_for_each_version(server):
    headers = server.get_client("reader").head("/producer/status").raise_for_status().headers
    assert headers.get_list("ABSA-Spline-API-Version") == ["1.2", "1.1"]
    assert headers["ABSA-Spline-Accept-Request-Encoding"] == "gzip"
    assert server.get_client().head("/producer/status").status_code == 401
    assert server.get_client("reader").post(PLANS_PATH, json=PLAN).status_code == 403


def test_the_first_plan_is_kept_and_a_duplicate_event_is_ignored(server):
    client, plan_url = server.get_client("operator"), f"{PLANS_PATH}/{PLAN['id']}"
    save_response = client.post(
        PLANS_PATH, content=gzip.compress(json.dumps(PLAN).encode()), headers={"Content-Encoding": "gzip"}
    )
    assert (save_response.status_code, save_response.text) == (201, f'"{PLAN["id"]}"')
    assert client.post(PLANS_PATH, json=PLAN | {"name": "second"}).status_code == 201
    assert client.post(PLANS_PATH, json=PLAN | {"discriminator": "x"}).status_code == 409
    assert client.get(plan_url).json() == PLAN

    event = {"planId": PLAN["id"], "timestamp": 5, "error": None}
    assert client.post(EVENTS_PATH, json=[event, event | {"durationNs": 1}]).status_code == 201
    assert client.post(EVENTS_PATH, json=[event | {"discriminator": "x"}]).status_code == 409
    unknown = client.post(EVENTS_PATH, json=[event | {"timestamp": 6}, event | {"planId": str(uuid4())}])
    assert (unknown.status_code, unknown.text[:29]) == (400, "Unresolved execution plan IDs")
    assert client.get(f"{plan_url}/events").json() == [event]
    assert client.get(f"{PLANS_PATH}/{uuid4()}").status_code == 404
    assert get_link_endpoints(server.hub.lineage("s3://b/out.total"), "upstream") == {"s3://b/left.price"}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["systemInfo"], None, "systemInfo: Field required"),
        (["id"], "7", "valid UUID"),
        (["name"], "a\0b", "name"),
        (["operations", "write", "append"], "yes", "append"),
        (["operations", "other", 0, "id"], 2, "duplicate operation ids: 2"),
        (["attributes", 1, "id"], "a", "duplicate attribute"),
        (["expressions", "constants", 0, "id"], "f", "duplicate expression"),
        (["attributes", 2, "childRefs"], [{}], "either __attrId or __exprId"),
        (["attributes", 0, "childRefs"], [{"__attrId": "c"}], "cycle"),
        (["operations", "other", 0, "childIds"], [9], "#9, which is no operation"),
        (["operations", "other", 0, "childIds"], [0], "cycle"),
        (["operations", "other", 0, "output"], None, "operation #1: the input schema is ambiguous"),
        (["extraInfo"], {"deep": json.loads("[" * 400 + "]" * 400)}, "not usable JSON"),
    ],
)
def test_an_invalid_plan_is_rejected_with_its_error(server, path, value, message):
    response = server.get_client("operator").post(PLANS_PATH, json=build_modified_plan(path, value))
    assert response.status_code == 400 and message in response.text


@pytest.mark.parametrize("path", [PLANS_PATH, EVENTS_PATH, LINEAGE_PATH])
@pytest.mark.parametrize("body", [b"", b"{", b"7", b"{}", b"[null]", b'"\\ud800"'])
def test_a_malformed_body_is_rejected(server, path, body):
    assert server.get_client("operator").post(path, content=body).status_code == 400


def test_spline_sample_payloads_are_accepted(server, shared_data_directory):
    client = server.get_client("operator")
    for name in ("triangle", "python-agent"):
        for path, suffix in ((PLANS_PATH, "plan"), (EVENTS_PATH, "events")):
            body = (shared_data_directory / f"lineage/spline/{name}.{suffix}.json").read_bytes()
            assert client.post(path, content=body).status_code == 201
    upstream = get_link_endpoints(server.hub.lineage("file://splinegen/write.csv"), "upstream")
    assert upstream == {f"file://splinegen/read_{n}.csv" for n in (1, 2, 3)}


def test_openlineage_events_may_come_late_or_twice_and_a_failed_run_links_nothing(server):
    def send_event(run, event_type, second, inputs=(), outputs=()):
        datasets = {"inputs": inputs, "outputs": outputs}
        event = {key: [{"namespace": "kafka://k", "name": name} for name in names] for key, names in datasets.items()}
        event |= {"eventType": event_type, "eventTime": f"2026-01-01T00:00:0{second}Z", "producer": "urn:test"}
        event |= {"run": run and {"runId": run}, "job": {"namespace": "flink", "name": "copy"}}
        server.get_client("operator").post(LINEAGE_PATH, json=event).raise_for_status()

    completed_run_id, failed_run_id = str(uuid4()), str(uuid4())
    send_event(completed_run_id, "COMPLETE", 2, outputs=["out"])
    send_event(completed_run_id, "START", 1, inputs=["in"])
    send_event(completed_run_id, "COMPLETE", 2, outputs=["out"])
    send_event(failed_run_id, "FAIL", 3, ["other"], ["out"])
    send_event(None, None, 4, inputs=["out"])
    graph = server.hub.lineage("kafka://k/out")
    assert (get_link_endpoints(graph, "upstream"), get_link_endpoints(graph, "downstream")) == (
        {"kafka://k/in"},
        {"job://flink/copy"},
    )
    assert [(step.runs, step.last_run[17:19]) for step in graph.steps] == [(1, "02"), (1, "04")]
