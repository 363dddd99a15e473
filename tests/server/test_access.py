"""Every route with every role, and the data that each user can read."""

import json
import re
from pathlib import Path
from zipfile import ZipFile

import pytest
from support.http_server import ROLES
from support.patient_project import RESTRICTED_WORDS, SSNS, get_patient_uri

from goldhub.api.datahub.documents import DocumentService
from goldhub.api.datahub.remote_calls import RemoteCallService
from goldhub.common.errors import Forbidden, NotFound, ProjectError
from goldhub.jobs.inline_jobs import CallRequest
from goldhub.model.access import Access, Role
from goldhub.model.document import Document
from goldhub.model.pii import PiiFilter
from goldhub.server.app import collect_routes
from goldhub.server.routing import AuthenticatedRoute

ROUTES = [(method, route) for route in collect_routes() for method in sorted(route.methods)]


def read_documented_roles():
    """Return the minimum role of each route, from the table in docs/rest.md."""
    text = (Path(__file__).parents[2] / "docs/rest.md").read_text()
    rows = re.findall(r"^\| ([A-Z, ]+) \| `(/\S*)` \| (\w+) \|", text, re.MULTILINE)
    return {(method, path): role for methods, path, role in rows for method in methods.split(", ")}


def test_the_documented_routes_are_those_served():
    served_roles = {
        (method, route.path_format): route.role.label for method, route in ROUTES if route.include_in_schema
    }
    assert read_documented_roles() == served_roles


@pytest.mark.usefixtures("no_prefect")
def test_every_route_with_every_role(shared_clinic):
    violations = []
    for method, route in ROUTES:
        path = re.sub(r"{\w+}", "absent", route.path_format)
        for role, name in zip(Role, (None, *ROLES), strict=True):
            # No parameter is valid, so a route that authorizes the caller still does nothing.
            response = shared_clinic.get_client(name).request(method, path, params={"database": "none"}, content=b"[")
            status, is_api = response.status_code, type(route).authenticate is AuthenticatedRoute.authenticate
            if role >= route.role and is_api:
                is_expected = status not in (401, 403) and status < 500
            elif is_api:
                is_expected = status == (403 if name else 401)
            else:  # the web UI uses its own sessions
                is_expected = status < 500 and (not route.role or role >= route.role or status >= 300)
            violations += [] if is_expected else [(method, path, name, status)]
    assert violations == []
    assert [route.path for _, route in ROUTES if not route.role and route.include_in_schema] == ["/health"]


def fetch_all_response_text(served, client):
    """Return the text of every response that can contain a record value, for every existing document."""
    hub, texts = served.hub, []

    def fetch_text(path, body=None, **params):
        params = {key.replace("rs_", "rs:"): value for key, value in params.items()}
        response = client.request("GET" if body is None else "POST", path, params=params, json=body)
        assert response.status_code < 500
        texts.append(response.text if response.is_success else "")

    for database in ("staging", "final"):
        fetch_text(
            "/v1/documents",
            uri=list(hub.uris(database=database)),
            database=database,
            category=["content", "metadata"],
        )
        fetch_text("/v1/search", database=database, pageLength=100)
    records = list(hub.uris("map-open")) + list(hub.uris("map-vip"))
    for name in [*records, *hub.uris("sm-Patient-merged")]:
        fetch_text("/v1/resources/mlSmMatch", rs_uri=name, rs_flowName="master", rs_includeMatchDetails=True)
        fetch_text(
            "/v1/resources/mlSmMerge", {}, rs_uri=[name, get_patient_uri("c1")], rs_flowName="master", rs_preview=True
        )
        for resource in ("mlSmHistoryDocument", "mlSmHistoryProperties"):
            fetch_text(f"/v1/resources/{resource}", rs_uri=name)
        for part in ("", "/why", "/history"):
            fetch_text(f"/api/v1/entities/{name}{part}")
    fetch_text("/v1/resources/mlSmNotifications", {name: name for name in ("name", "email", "ssn", "city")})
    fetch_text("/api/v1/entities")
    for step in "1234":
        fetch_text("/v1/resources/mlBatches", rs_jobid="load", rs_step=step)
    return " ".join(texts)


@pytest.mark.parametrize(
    ("roles", "pii", "closed"),
    [
        (["steward"], False, False),
        (["steward", "pii-reader"], True, False),
        (["steward", "vip"], False, True),
    ],
)
def test_no_route_reveals_what_the_user_may_not_read(shared_clinic, roles, pii, closed):
    output = fetch_all_response_text(shared_clinic, shared_clinic.get_client("+".join(roles), *roles))
    assert "Bergen" in output and "Turin" in output
    assert (SSNS["ann"] in output, SSNS["bob"] in output, SSNS["vera"] in output) == (pii, pii, False)
    assert {word in output for word in (*RESTRICTED_WORDS, get_patient_uri("x1"), get_patient_uri("x2"))} == {closed}


@pytest.mark.parametrize("database", ["staging", "final"])
def test_a_search_does_not_confirm_a_hidden_value(shared_clinic, database):
    def count_results(name, **query):
        body = {"search": {"query": query}}
        return (
            shared_clinic.get_client(name).post("/v1/search", params={"database": database}, json=body).json()["total"]
        )

    column = "ssn" if database == "final" else "Tax No"
    for query in (
        {"term-query": {"text": SSNS["bob"]}},
        {"term-query": {"text": "Zanzibar"}},
        {"word-query": {"json-property": column, "text": "5520"}},
        {"value-query": {"json-property": column, "text": SSNS["bob"]}},
    ):
        assert count_results("admin", **query) > 0 == count_results("reader", **query)
        assert count_results("reader", **{"not-query": query}) == count_results("reader")


def test_a_match_or_entity_search_does_not_confirm_a_hidden_value(shared_clinic):
    for name, expected in (("admin", 1), ("reader", 0)):
        client, probe = shared_clinic.get_client(name), {"document": {"ssn": SSNS["bob"]}}
        assert client.post("/v1/resources/mlSmMatch?rs:flowName=master", json=probe).json()["results"]["total"] == str(
            expected
        )
        assert client.get("/api/v1/entities", params={"q": SSNS["bob"]}).json()["total"] == expected


def test_the_python_api_enforces_the_same_rules(shared_clinic):
    steward = shared_clinic.hub.with_user("sam", ["steward"])
    tables = steward.golden().to_csv() + steward.crosswalk().to_csv()
    output = tables + json.dumps(
        [
            steward.explain(get_patient_uri("a1"), get_patient_uri("a2")),
            steward.review(),
            steward.preview_merge(get_patient_uri("a1"), get_patient_uri("b1")),
        ],
        default=str,
    )
    assert "Bergen" in output or "Oslo" in output
    assert not any(word in output for word in (*SSNS.values(), *RESTRICTED_WORDS, "vip"))
    [hidden] = {pair["id"] for pair in shared_clinic.hub.review()} - {pair["id"] for pair in steward.review()}
    for action in (
        lambda: steward.merge(get_patient_uri("a1"), get_patient_uri("v1")),
        lambda: steward.accept(hidden),
        lambda: steward.delete(get_patient_uri("x2")),
    ):
        with pytest.raises(NotFound):
            action()
    with pytest.raises(Forbidden):
        steward.pin(get_patient_uri("a1"), "ssn", "1")


def test_pii_redaction_applies_immediately_and_without_the_project(clinic, monkeypatch, tmp_path_factory):
    from goldhub import Hub

    reader, file = clinic.hub.with_user("rita", ["reader"]), clinic.hub.project.entity_files[0]
    assert b"Oslo" in reader.document(get_patient_uri("a1")).value
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    with Hub(url=clinic.hub.store.url) as projectless_hub:
        assert (
            b"ssn-"
            not in projectless_hub.with_user("rita", ["reader"]).document(get_patient_uri("a1"), "staging").value
        )
    file.write_text(file.read_text().replace('"pii": ["ssn"]', '"pii": ["city"]'))
    assert b"Oslo" not in reader.document(get_patient_uri("a1")).value
    file.write_text(file.read_text().replace('"pii": ["city"]', '"pii": ["citty"]'))
    with pytest.raises(ProjectError, match='Did you mean "city"'):
        reader.document(get_patient_uri("a1"))
    file.write_text("{")
    assert clinic.get_client("reader").get("/v1/documents", params={"uri": get_patient_uri("a1")}).status_code == 400


def test_no_write_or_archive_bypasses_step_permissions(clinic, tmp_path):
    hub, operator = clinic.hub, clinic.hub.with_user("olga", ["operator"])
    for step in "13":
        RemoteCallService(hub).write_documents(
            [(Document(f"/{step}.json", b"{}"), {})], ingestion=CallRequest("load", [step])
        )
    assert [
        document.uri for document in DocumentService(operator).get_documents(["/1.json", "/3.json"], "staging")
    ] == ["/1.json"]
    with pytest.raises(Forbidden):
        operator.put([Document("/3.json", b"1")])
    [file] = operator.export_archives(tmp_path / "out")["stepResponses"]["1"]["summary"]["files"]
    with ZipFile(file) as archive:
        text = b"".join(map(archive.read, archive.namelist())).decode()
    assert "Oslo" in text and not any(word in text for word in (*SSNS.values(), *RESTRICTED_WORDS))


def test_structured_and_xml_pii():
    text = {"datatype": "string"}
    definitions = {
        "P": {
            "properties": {
                "code": text,
                "homes": {"datatype": "array", "items": {"$ref": "#/definitions/Home"}},
            }
        },
        "Home": {"pii": ["code"], "properties": {"code": text, "town": text}},
    }
    pii = PiiFilter.from_artifacts([{"info": {"title": "P"}, "definitions": definitions}])
    instance = {"code": "open", "homes": [{"Home": {"code": "secret", "town": "Oslo"}}, {"code": "secret"}]}
    assert pii.redact("P", instance) == {"code": "open", "homes": [{"Home": {"town": "Oslo"}}, {}]}
    xml = """<envelope><instance><info><title>P</title></info><P><code>open</code>
        <homes><Home><code>secret</code><town>Oslo</town></Home></homes></P></instance>
        <attachments><zip>secret</zip></attachments></envelope>"""
    output = pii.redact_document(Document("/a.xml", xml.encode(), "xml")).value
    assert b"secret" not in output and b"open" in output and b"Oslo" in output


def test_data_hubs_roles():
    assert Access.from_role_names(["data-hub-developer"]).role == Role.OPERATOR
    assert Access.from_role_names(["operator"]).has_capability("read", {"data-hub-operator": ["read"]})
    assert not Access.from_role_names(["operator"]).has_capability(
        "read", {"data-hub-developer": ["read"], "rest-writer": ["update"]}
    )
    assert not Access.from_role_names(["steward"]).has_capability("read", {"data-hub-operator": ["read"]})
    assert not Access.from_role_names(["operator"]).has_capability("read", {})


def test_restricting_a_record_hides_its_entity_before_any_flow_runs(clinic):
    reader = clinic.get_client("reader")
    closed = {"permissions": [{"role-name": "vip", "capabilities": ["read"]}]}
    assert "Oslo" in reader.get(f"/api/v1/entities/{get_patient_uri('a1')}").text
    before = len(clinic.hub.with_user("reader", ["reader"]).golden())
    for database in ("staging", "final"):
        params = {"uri": get_patient_uri("a2"), "database": database, "category": "permissions"}
        assert clinic.get_client("admin").put("/v1/documents", params=params, json=closed).status_code == 204
    output = fetch_all_response_text(clinic, clinic.get_client("steward"))
    assert "Paris" in output and "Bergen" not in output and "anne@" not in output
    assert len(clinic.hub.with_user("reader", ["reader"]).golden()) == before - 1
