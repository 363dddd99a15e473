import gzip
import json
import zipfile
import zlib

import pytest
from support.hub_fixtures import run_flow, write_files
from support.patient_project import get_patient_uri

from goldhub.server import request_bodies
from goldhub.store import large_documents

DOCUMENTS_PATH = "/v1/documents"


def put_document(client, document_uri, content, **params):
    body = content if isinstance(content, str | bytes) else json.dumps(content)
    return client.put(DOCUMENTS_PATH, params={"uri": document_uri, **params}, content=body)


def get_document(client, document_uri, **params):
    return client.get(DOCUMENTS_PATH, params={"uri": document_uri, **params})


def build_multipart_request(*documents):
    parts = (f'--B\r\nContent-Disposition: attachment; filename="{name}"\r\n\r\n{body}\r\n' for name, body in documents)
    return {"content": "".join(parts) + "--B--", "headers": {"Content-Type": "multipart/mixed; boundary=B"}}


def ingest_document(client, document_uri, content, options=None, **transform_parameters):
    params = {f"trans:{key.replace('_', '-')}": value for key, value in transform_parameters.items()}
    params |= {"trans:options": json.dumps(options)} if options else {}
    return put_document(client, document_uri, content, transform="mlRunIngest", **params)


@pytest.fixture
def operator(shared_clinic):
    return shared_clinic.get_client("operator")


def test_a_document_is_created_replaced_and_deleted(operator):
    params = {"collection": ["a", "b"], "perm:operator": ["read", "update"], "value:k": "v", "quality": 2}
    assert put_document(operator, "/d/1.json", '{"n": 1.50}', **params).status_code == 201
    assert put_document(operator, "/d/1.json", '{"n": 2.50}').status_code == 204
    read = get_document(operator, "/d/1.json")
    assert (read.text, read.headers["vnd.marklogic.document-format"]) == ('{"n": 2.50}', "json")
    assert get_document(operator, "/d/1.json", category="metadata").json() == {
        "collections": ["a", "b"],
        "permissions": [{"role-name": "operator", "capabilities": ["read", "update"]}],
        "properties": {},
        "quality": 2,
        "metadataValues": {"k": "v"},
    }
    assert "<rapi:collection>b<" in get_document(operator, "/d/1.json", category="collections", format="xml").text
    assert get_document(operator, "/d/1.json", database="data-hub-FINAL").status_code == 404
    assert [operator.delete(DOCUMENTS_PATH, params={"uri": "/d/1.json"}).status_code for _ in "12"] == [204, 204]
    assert get_document(operator, "/d/1.json").json()["errorResponse"]["messageCode"] == "RESTAPI-NODOCUMENT"


def test_a_metadata_update_leaves_an_ingested_document_unchanged(operator):
    ingest_document(operator, "/d/kept.json", {"a": 1}, flow_name="load", step=1)
    before = (
        get_document(operator, "/d/kept.json").text,
        get_document(operator, "/d/kept.json", category="metadata-values").json(),
    )
    assert put_document(operator, "/d/kept.json", {"collections": ["moved"]}, category="collections").status_code == 204
    assert get_document(operator, "/d/kept.json", category="collections").json() == {"collections": ["moved"]}
    assert (
        get_document(operator, "/d/kept.json").text,
        get_document(operator, "/d/kept.json", category="metadata-values").json(),
    ) == before
    assert put_document(operator, "/d/none.json", {"collections": []}, category="collections").status_code == 404


def test_a_bulk_write_is_atomic(operator):
    response = operator.post(DOCUMENTS_PATH, **build_multipart_request(("/d/good.json", "{}"), ("/d/bad.json", "{")))
    assert response.status_code == 400 and "/d/bad.json" in response.json()["errorResponse"]["message"]
    truncated = build_multipart_request(("/d/good.json", "{}"))
    assert operator.post(DOCUMENTS_PATH, **truncated | {"content": truncated["content"][:-5]}).status_code == 400
    assert get_document(operator, "/d/good.json").status_code == 404


def test_a_document_that_the_user_may_not_update_is_unchanged(shared_clinic, operator):
    assert put_document(operator, get_patient_uri("x1"), {}).status_code == 403
    assert put_document(operator, get_patient_uri("x1"), {"permissions": []}, category="permissions").status_code == 403
    assert operator.delete(DOCUMENTS_PATH, params={"uri": get_patient_uri("x1")}).status_code == 403
    assert operator.delete("/v1/search", params={"collection": "vip"}).status_code == 204
    assert operator.delete("/v1/search").status_code == 403
    assert shared_clinic.get_client("admin").delete("/v1/search", params={"colection": "a"}).status_code == 400
    assert "Zanzibar" in get_document(shared_clinic.get_client("admin"), get_patient_uri("x1")).text


def test_a_request_over_a_limit_is_rejected_with_its_cause(operator, monkeypatch):
    assert "nested more than" in put_document(operator, "/d/deep.json", "[" * 300 + "]" * 300).text
    assert "nested more than" in put_document(operator, "/d/deep.xml", "<a>" * 220 + "</a>" * 220).text
    assert operator.get("/v1/search", params={"pageLength": request_bodies.MAX_PAGE_SIZE + 1}).status_code == 400
    assert put_document(operator, "/d/\0.json", {}).status_code == 400
    monkeypatch.setattr(request_bodies.SizeLimitedRequest, "limit", 1000)
    assert put_document(operator, "/d/big.txt", "x" * 1001).status_code == 413
    chunked = operator.put(DOCUMENTS_PATH, params={"uri": "/d/big.txt"}, content=iter([b"x" * 600] * 2))
    zipped = {"content": gzip.compress(b"x" * 1001), "headers": {"Content-Encoding": "gzip"}}
    assert (
        chunked.status_code,
        operator.put(DOCUMENTS_PATH, params={"uri": "/d/big.txt"}, **zipped).status_code,
    ) == (413, 413)


def test_a_stored_page_cannot_run_and_another_site_cannot_write(operator):
    put_document(operator, "/d/page.xml", '<script xmlns="http://www.w3.org/1999/xhtml">alert(1)</script>')
    assert "sandbox" in get_document(operator, "/d/page.xml").headers["content-security-policy"]
    forged = operator.put(
        DOCUMENTS_PATH, params={"uri": "/d/f.json"}, json={}, headers={"Sec-Fetch-Site": "cross-site"}
    )
    assert forged.status_code == 403


def test_the_default_flow_and_its_options(operator):
    assert ingest_document(operator, "/i/1.json", {"a": 1}).status_code == 201
    empty = {"headers": {}, "triples": [], "instance": {"a": 1}, "attachments": None}
    assert get_document(operator, "/i/1.json").json() == {"envelope": empty}
    ingest_document(
        operator, "/i/2.xml", "<pet><a>1</a></pet>", {"outputFormat": "xml", "headers": {"by": "currentUser"}}
    )
    assert all(
        part in get_document(operator, "/i/2.xml").text for part in ("<envelope", ">operator</by>", "<a>1</a></pet>")
    )
    ingest_document(operator, "/i/3.json", {"content": {"a": "1"}, "file": "pets.csv"}, {"inputFileType": "csv"})
    assert get_document(operator, "/i/3.json").json()["envelope"] == empty | {
        "headers": {"createdUsingFile": "pets.csv"},
        "instance": {"a": "1"},
    }
    ingest_document(operator, "/i/5.json", {}, {"disableJobOutput": True}, job_id="quiet")
    assert operator.get("/v1/resources/mlJobs", params={"rs:jobid": "quiet"}).text == ""


def test_ingestion_records_provenance_and_lineage(shared_clinic, operator):
    ingest_document(operator, "/i/traced.json", {"a": 1}, job_id="traced")
    ingest_document(operator, "/i/untraced.json", {"a": 1}, {"provenanceGranularityLevel": "off"})
    hub = shared_clinic.hub
    assert "traced" in json.dumps(hub.provenance("/i/traced.json", "staging"), default=str).replace("/i/traced", "")
    assert hub.provenance("/i/untraced.json", "staging")[0]["level"] == "off"
    assert [event["eventType"] for event in hub.lineage_events("traced")] == ["START", "COMPLETE"]
    assert (
        get_document(operator, "/i/traced.json", category="metadata").json()["metadataValues"]["datahubCreatedByJob"]
        == "traced"
    )


@pytest.mark.parametrize(
    ("named", "status", "message"),
    [
        ({"flow_name": "nope", "step": 1}, 404, "flow with name 'nope' not found"),
        ({"flow_name": "load"}, 404, "The specified step null is missing in  load"),
        ({"flow_name": "load", "step": 2}, 400, "must be an ingestion step"),
        ({"flow_name": "load", "step": 1, "job_id": "load"}, 409, "cannot continue"),
        ({"options": {"interceptors": [{"path": "/evil.py"}]}}, 400, "cannot set"),
    ],
)
def test_a_bad_ingestion_writes_nothing(operator, named, status, message):
    response = ingest_document(operator, "/i/bad.json", {}, **named)
    assert response.status_code == status and message in response.text
    assert get_document(operator, "/i/bad.json").status_code == 404


def test_a_projects_interceptor_sees_posted_documents(clinic):
    hub, step = clinic.hub, "steps/ingestion/open.step.json"
    code = """def main(contents):
    for parts in [content["value"]["envelope"] for content in contents]:
        parts["headers"]["n"] = 1 // parts["instance"]["n"]
"""
    intercepted = hub.project.read_json(hub.project.root / step) | {
        "interceptors": [{"path": "/mark.sjs", "when": "beforeContentPersisted"}]
    }
    write_files(hub.project.root, {step: intercepted, "src/main/ml-modules/root/mark.py": code})
    operator = clinic.get_client("operator")
    assert ingest_document(operator, "/i/1.json", {"n": 1}, flow_name="load", step=1).status_code == 201
    assert get_document(operator, "/i/1.json").json()["envelope"]["headers"]["n"] == 1
    assert get_document(operator, "/i/1.json", category="collections").json() == {"collections": []}
    assert "ZeroDivisionError" in ingest_document(operator, "/i/0.json", {"n": 0}, flow_name="load", step=1).text


def test_posted_documents_are_mapped_and_follow_deletes_and_erasure(clinic):
    hub, operator = clinic.hub, clinic.get_client("operator")
    for name in ("/p/1.json", "/p/2.json"):
        put_document(operator, name, {"Email": "cy@example.org"}, transform="mlRunIngest", collection="open")
    run_flow(hub, "load", ["2"]), run_flow(hub, "master")
    assert len(hub.show("open/c1")["members"]) == 3
    operator.delete(DOCUMENTS_PATH, params={"uri": "/p/1.json"})
    hub.erase("/p/2.json")
    run_flow(hub, "load", ["2"]), run_flow(hub, "master")
    assert len(hub.show("open/c1")["members"]) == 1
    assert put_document(operator, "/p/2.json", {}).status_code == 409
    response = operator.post(DOCUMENTS_PATH, **build_multipart_request(("/p/2.json", "{}"), ("/p/3.json", "{}"))).json()
    assert ([entry["uri"] for entry in response["documents"]], response["erased"]) == (["/p/3.json"], ["/p/2.json"])


def test_an_unknown_encoding_is_rejected_and_a_wrong_method_gets_an_allow_header(operator):
    deflated = {"content": zlib.compress(b"words"), "headers": {"Content-Encoding": "deflate"}}
    assert operator.put(DOCUMENTS_PATH, params={"uri": "/d/z.txt"}, **deflated).status_code == 415
    assert get_document(operator, "/d/z.txt").status_code == 404
    assert operator.patch(DOCUMENTS_PATH).headers["allow"] == "DELETE, GET, HEAD, POST, PUT"


def test_a_large_document_is_read_only_for_its_content(api_server, tmp_path, no_prefect, monkeypatch):
    content = b"word " * (1 << 20)
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as archive:
        archive.writestr("/large.txt.metadata", '<metadata xmlns="http://marklogic.com/rest-api"/>')
        archive.writestr("/large.txt", content)
    api_server.hub.import_archives(tmp_path / "large.zip", database="staging", collections="big")
    admin = api_server.get_client("admin")
    assert get_document(admin, "/large.txt").content == content
    assert admin.get("/v1/search", headers={"Accept": "multipart/mixed"}).content.count(content) == 1
    monkeypatch.delattr(large_documents, "iter_parts")
    assert get_document(admin, "/large.txt", category="collections").json() == {"collections": ["big"]}
    assert [entry["uri"] for entry in admin.get("/v1/search?collection=big").json()["results"]] == ["/large.txt"]
