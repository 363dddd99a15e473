import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.hub_fixtures import run_flow
from support.patient_project import get_patient_uri
from support.people import load_and_master, write_project, write_records

from goldhub import sample

MATCH_PATH, MERGE_PATH, NOTIFICATIONS_PATH = (
    f"/v1/resources/mlSm{name}" for name in ("Match", "Merge", "Notifications")
)


def build_resource_parameters(**parameters):
    return {f"rs:{key}": value for key, value in parameters.items()}


def post_merge(client, *names, body=None, **parameters):
    return client.post(
        MERGE_PATH,
        params=build_resource_parameters(uri=list(map(get_patient_uri, names)), flowName="master", **parameters),
        json=body,
    )


def is_same_entity(hub, *names):
    return len({hub.entity_of(get_patient_uri(name)) for name in names}) == 1


@pytest.fixture
def admin(clinic):
    return clinic.get_client("admin")


def test_match_gives_details_and_pages(shared_clinic):
    admin = shared_clinic.get_client("admin")
    results = admin.get(
        MATCH_PATH,
        params=build_resource_parameters(uri=get_patient_uri("a1"), flowName="master", includeMatchDetails=True),
    ).json()["results"]
    detail = {"algorithm": "exact", "nodeName": "ssn", "path": "ssn", "value": "ssn-7781"}
    assert results["result"] == [
        {
            "uri": get_patient_uri("a2"),
            "index": "1",
            "score": "20",
            "threshold": "Same",
            "action": "merge",
            "matches": [{"match": {"weight": "20", "rulesetName": "ssn", "contributions": detail}}],
        }
    ]
    values = {"name": "bob ray", "email": "RAY@example.org"}
    for document in (values, {"envelope": {"instance": {"info": {"title": "Patient"}, "Patient": values}}}):
        pages = [
            admin.post(
                MATCH_PATH,
                params=build_resource_parameters(flowName="master", start=start, pageLength=1),
                json={"document": document},
            )
            for start in (1, 2, 3)
        ]
        matches = [
            [(result["uri"], result["score"]) for result in page.json()["results"].get("result", ())] for page in pages
        ]
        assert matches == [[(get_patient_uri("b2"), "30")], [(get_patient_uri("b1"), "10")], []]
    lenient = {"options": {"thresholds": [{"thresholdName": "All", "action": "merge", "score": 1}]}}
    response = admin.post(
        MATCH_PATH, params=build_resource_parameters(uri=get_patient_uri("b1"), flowName="master"), json=lenient
    )
    assert response.json()["results"]["result"][0]["threshold"] == "All"


@pytest.mark.parametrize(
    ("method", "path", "named", "status", "message"),
    [
        (
            "POST",
            MATCH_PATH,
            {"flowName": "master"},
            400,
            "A valid uri parameter or document in the POST body is required.",
        ),
        ("POST", MATCH_PATH, {"uri": "/a"}, 400, "A flow name must be provided."),
        ("POST", MATCH_PATH, {"uri": "/a", "flowName": "x"}, 404, "flow with name 'x' not found"),
        (
            "POST",
            MATCH_PATH,
            {"uri": "/a", "flowName": "load"},
            400,
            "must be a matching step. Step type: ingestion",
        ),
        ("POST", MERGE_PATH, {"uri": [get_patient_uri("a1"), "/absent"], "flowName": "master"}, 404, "/absent"),
        ("DELETE", MERGE_PATH, {}, 400, "At least one URI needs to be passed to unmerge."),
        ("PUT", NOTIFICATIONS_PATH, {}, 400, "status parameter is required"),
        ("PUT", NOTIFICATIONS_PATH, {"status": "read"}, 400, "uris parameter is required"),
        (
            "DELETE",
            NOTIFICATIONS_PATH,
            {"uri": get_patient_uri("a1")},
            404,
            f"No notification available at URI {get_patient_uri('a1')}",
        ),
        ("GET", "/v1/resources/mlSmHistoryDocument", {}, 400, "uri parameter is required"),
    ],
)
def test_errors_match_those_of_data_hub(shared_clinic, method, path, named, status, message):
    error = (
        shared_clinic.get_client("admin")
        .request(method, path, params=build_resource_parameters(**named))
        .json()["errorResponse"]
    )
    assert error["statusCode"] == status and message in error["message"]


def test_a_match_finds_a_record_before_any_flow_has_indexed_it(clinic, admin):
    record = {"envelope": {"instance": {"info": {"title": "Patient"}, "Patient": {"email": "cy@example.org"}}}}
    admin.put("/v1/documents", params={"uri": "/new.json", "database": "final"}, json=record)
    matches = admin.get(
        MATCH_PATH, params=build_resource_parameters(uri=get_patient_uri("c1"), flowName="master")
    ).json()["results"]["result"]
    assert matches[0]["uri"] == "/new.json"
    admin.put("/v1/documents", params={"uri": "/newer.json", "database": "final"}, json=record)
    admin.delete("/v1/documents", params={"uri": "/new.json", "database": "final"})
    matches = admin.get(
        MATCH_PATH, params=build_resource_parameters(uri=get_patient_uri("c1"), flowName="master")
    ).json()["results"]["result"]
    assert [entry["uri"] for entry in matches] == ["/newer.json", get_patient_uri("x2")]


def test_preview_merge_history_and_unmerge(clinic, admin):
    hub = clinic.hub
    preview = post_merge(admin, "b1", "b2", preview=True).json()["mergedDocument"]
    assert not is_same_entity(hub, "b1", "b2")
    merged = post_merge(admin, "b1", "b2").json()["mergedDocument"]
    assert is_same_entity(hub, "b1", "b2") and merged["uri"] == preview["uri"]
    stored = admin.get("/v1/documents", params={"uri": merged["uri"], "database": "final"}).json()
    assert (
        stored["envelope"]["instance"]
        == merged["value"]["envelope"]["instance"]
        == preview["value"]["envelope"]["instance"]
    )
    assert "sm-Patient-merged" in merged["context"]["collections"]
    origins = admin.get(
        "/v1/resources/mlSmHistoryProperties", params=build_resource_parameters(uri=merged["uri"], property="name")
    ).json()
    assert list(origins) == ["name"] and origins["name"]["Bob Ray"]["count"] == 2
    unmerge_result = admin.delete(MERGE_PATH, params=build_resource_parameters(mergeURI=merged["uri"])).json()
    assert (unmerge_result["success"], unmerge_result["documentsRestored"]) == (
        True,
        [get_patient_uri("b1"), get_patient_uri("b2")],
    )
    activities = admin.get(
        "/v1/resources/mlSmHistoryDocument", params=build_resource_parameters(uri=get_patient_uri("b2"))
    ).json()["activities"]
    assert [(entry["label"], entry["resultUri"]) for entry in activities] == [
        ("rollback by admin", merged["uri"]),
        ("merge by admin", merged["uri"]),
    ]
    assert (
        "result"
        not in admin.get(
            MATCH_PATH, params=build_resource_parameters(uri=get_patient_uri("b1"), flowName="master")
        ).json()["results"]
    )
    for name in (merged["uri"], get_patient_uri("a1")):
        assert admin.delete(MERGE_PATH, params=build_resource_parameters(mergeURI=name)).json()["success"] is False


def test_options_apply_to_one_merge_only(clinic, admin):
    keep_all_options = {"mergeStrategies": [{"strategyName": "all", "default": True, "maxValues": "All"}]}
    values = post_merge(admin, "b1", "b2", body=keep_all_options).json()["mergedDocument"]["value"]["envelope"][
        "instance"
    ]
    assert sorted(values["Patient"]["city"]) == ["Lyon", "Paris"]
    clinic.hub.merge(get_patient_uri("a1"), get_patient_uri("c1"))
    assert isinstance(clinic.hub.show(get_patient_uri("a1"))["golden"]["city"], str)


def test_unmerge_parameters(clinic, admin):
    hub, merged = clinic.hub, post_merge(admin, "a1", "c1").json()["mergedDocument"]["uri"]
    response = admin.delete(
        MERGE_PATH, params=build_resource_parameters(mergeURI=merged, removeURI=get_patient_uri("c1"))
    ).json()
    assert response["documentsRestored"] == [get_patient_uri("c1")] and is_same_entity(hub, "a1", "a2")
    merged = f"/com.marklogic.smart-mastering/merged/{hub.entity_of(get_patient_uri('a1'))}.json"
    admin.delete(
        MERGE_PATH, params=build_resource_parameters(mergeURI=merged, blockFutureMerges=False, retainAuditTrail=False)
    )
    assert not is_same_entity(hub, "a1", "a2")
    assert admin.get("/v1/documents", params={"uri": merged, "database": "final"}).status_code == 404
    run_flow(hub, "master")
    assert is_same_entity(hub, "a1", "a2") and not is_same_entity(hub, "a1", "c1")


def test_notifications(clinic):
    steward = clinic.get_client("steward")
    page = steward.post(NOTIFICATIONS_PATH, json={"town": "city", "none": "x"}).json()
    [notification] = page["notifications"]
    assert (page["total"], notification["thresholdLabel"], notification["meta"]["status"]) == (1, "Maybe", "unread")
    assert notification["extractions"] == {
        get_patient_uri("b1"): {"town": "Paris", "none": ""},
        get_patient_uri("b2"): {"town": "Lyon", "none": ""},
    }
    assert steward.put(NOTIFICATIONS_PATH, json={"uris": [notification["meta"]["uri"]], "status": "read"}).json() == {
        "success": True
    }
    run_flow(clinic.hub, "master")
    assert steward.get(NOTIFICATIONS_PATH).json()["notifications"][0]["meta"]["status"] == "read"
    steward.delete(NOTIFICATIONS_PATH, params=build_resource_parameters(uri=notification["meta"]["uri"]))
    assert steward.get(NOTIFICATIONS_PATH).json()["total"] == 0


def test_a_record_is_resolved_immediately_and_entities_can_be_read_as_of_a_past_time(clinic, admin):
    before = admin.get("/api/v1/entities/open/c1").json()
    record = {"source": "web", "id": "w/1", "values": {"email": "cy@example.org", "city": "Pisa"}}
    response = admin.post("/api/v1/records", json=record)
    assert (response.status_code, response.json()["entity"]) == (201, before["id"])
    [entity] = admin.get("/api/v1/entities", params={"q": "pisa", "source": "web"}).json()["entities"]
    assert (entity["id"], entity["size"], entity["sources"]) == (before["id"], 2, ["open", "web"])
    assert admin.get(f"/api/v1/entities/{before['id']}", params={"as_of": before["updated"]}).json() == before
    assert len(admin.get("/api/v1/entities/web/w/1/why").json()["links"]) == 1
    events = admin.get(f"/api/v1/entities/{before['id']}/history", params={"property": "city"}).json()["events"]
    assert events[-1]["changes"] == {"city": ["Rome", "Pisa"]}
    run_flow(clinic.hub, "master", full=True)
    assert clinic.hub.entity_of("web/w/1") == before["id"]
    moved = admin.post("/api/v1/records", json=record | {"values": {"email": "bob@example.org"}})
    assert (moved.status_code, moved.json()["entity"]) == (200, clinic.hub.entity_of(get_patient_uri("b1")))
    assert 'Did you mean \\"email' in admin.post("/api/v1/records", json=record | {"values": {"emial": "x"}}).text


def test_long_numbers_keep_every_digit(api_server, cli):
    hub, admin, long_number = api_server.hub, api_server.get_client("admin"), "12345678901234567890123.0000000000000001"
    write_project(hub.project.root)
    model = json.loads((file := hub.project.root / "entities/Person.entity.json").read_text())
    model["definitions"]["Person"]["properties"]["worth"] = {"datatype": "decimal"}
    file.write_text(json.dumps(model))
    load_and_master(hub, a={"email": "a@example.org"})
    values = f'{{"email": "a@example.org", "worth": {long_number}}}'
    body = f'{{"source": "web", "id": {2**63 + 1}, "values": {values}}}'
    admin.post("/api/v1/records", content=body, headers={"Content-Type": "application/json"}).raise_for_status()
    name = f"web/{2**63 + 1}"
    for path_suffix in (f"/{name}", f"/{name}/why", f"/{name}/history", ""):
        text = admin.get(f"/api/v1/entities{path_suffix}").text
        assert long_number in text and "e22" not in text and "e+22" not in text, path_suffix
    assert f'"worth": {long_number}' in cli("show", name, "--json", cwd=hub.project.root).stdout


def test_fifty_clients_and_a_flow_leave_each_record_in_one_entity(api_server):
    hub, steward = api_server.hub, api_server.get_client("steward")
    write_project(hub.project.root)
    load_and_master(hub, **{f"p{n}": {"email": f"{n // 2}@example.org"} for n in range(12)})

    def merge_and_unmerge(seed):
        pair = random.Random(seed).sample([f"/Person/crm/p{n}.json" for n in range(12)], 2)
        merged = steward.post(MERGE_PATH, params=build_resource_parameters(uri=pair, flowName="people"))
        unmerge_result = steward.delete(
            MERGE_PATH, params=build_resource_parameters(mergeURI=merged.json()["mergedDocument"]["uri"])
        )
        return merged.status_code, unmerge_result.status_code

    with ThreadPoolExecutor(50) as pool:
        statuses = pool.map(merge_and_unmerge, range(50))
        for n in range(3):
            write_records(hub, {f"q{n}": {"email": f"{n}@example.org"}})
            run_flow(hub, "people")
        assert set(statuses) == {(200, 200)}
    crosswalk = hub.crosswalk()
    memberships = [
        (member["id"], entity)
        for entity in hub.golden()["entity_id"]
        for member in hub.show(entity, why=False)["members"]
    ]
    assert len(memberships) == 15 and sorted(memberships) == sorted(
        zip(crosswalk["id"], crosswalk["entity_id"], strict=True)
    )


def test_a_trained_models_evidence_is_served(hub, api_server, tmp_path):
    hub.master(*sample.copy_sample_files(tmp_path))
    client, [flow] = api_server.get_client("reader"), hub.project.flow_names
    [link, *_] = client.get(f"/api/v1/entities/{hub.entity_of('crm/C0110')}/why").json()["links"]
    assert link["explanation"]["action"] == "merge"
    step = next(step.number for step in hub.project.load_steps(flow) if step.type == "matching")
    parameters = {"rs:flowName": flow, "rs:step": step, "rs:uri": link["left"], "rs:includeMatchDetails": "true"}
    matches = client.post("/v1/resources/mlSmMatch", params=parameters).json()["results"]["result"]
    assert link["right"] in [entry["uri"] for entry in matches if entry["matches"]]
