"""MarkLogic's own clients against a running server."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from marklogic import Client
from marklogic.documents import DefaultMetadata, Document
from support.patient_project import get_patient_uri

NODE_PROJECT_DIRECTORY = Path(__file__).parent / "node"
PERMISSIONS = {"rest-reader": ["read"], "rest-writer": ["update"]}


@pytest.fixture(scope="module")
def client(shared_clinic):
    with Client(
        shared_clinic.url, digest=shared_clinic.create_credentials("loader", "operator", "pii-reader")
    ) as marklogic_client:
        marklogic_client.trust_env = False
        yield marklogic_client


def test_python_client_writes_and_reads_every_format(client):
    special_uri = '/py/ä "b"; c=d, e.json'
    written = [
        DefaultMetadata(collections=["py"], permissions=PERMISSIONS),
        Document("/py/a.json", {"n": 1.50, "word": "héllo"}),
        Document(
            special_uri, {"n": 2}, collections=["own"], quality=3, metadata_values={"k": "v"}, properties={"p": "1"}
        ),
        Document("/py/b.xml", "<a>x</a>"),
        Document("/py/c.txt", "plain\r\nwords\r\n"),
        Document("/py/d.bin", b"\x00\xff\r\n--"),
        Document(None, {"n": 3}, extension="json", directory="/py/new/"),
    ]
    response = client.documents.write(written)
    uris = [item["uri"] for item in response.json()["documents"]]
    assert uris[:5] == [item.uri for item in written[1:6]] and uris[5].startswith("/py/new/")
    read_documents = client.documents.read([*uris, "/py/absent.json"], categories=["content", "metadata"])
    assert [item.content for item in read_documents] == [item.content for item in written[1:]]
    assert (read_documents[0].collections, read_documents[0].permissions) == (["py"], PERMISSIONS)
    with_metadata = read_documents[1]
    assert (
        with_metadata.collections,
        with_metadata.quality,
        with_metadata.metadata_values,
        with_metadata.properties,
    ) == (
        ["own"],
        3,
        {"k": "v"},
        {"p": "1"},
    )
    assert client.documents.read("/py/absent.json") == []
    assert [item.uri for item in client.documents.search(q="HELLO", collections=["py"])] == ["/py/a.json"]
    assert [item.uri for item in client.documents.search(q="words")] == ["/py/c.txt"]
    assert client.documents.search(q="nothinglikeit") == []


def test_python_client_ingests_through_a_step_and_matches(client):
    params = {"transform": "mlRunIngest", "trans:flow-name": "load", "trans:step": "1", "trans:job-id": "py"}
    for number in (1, 2):
        assert client.documents.write(Document(f"/py/in{number}.json", {"Name": "Di"}), params=params).ok
    [stored] = client.documents.read("/py/in2.json")
    assert stored.content["envelope"]["instance"] == {"Name": "Di"}
    assert stored.content["envelope"]["headers"]["createdBy"] == "loader"
    job = client.get("/v1/resources/mlJobs", params={"rs:jobid": "py"}).json()["job"]
    assert (job["jobStatus"], job["stepResponses"]["1"]["successfulEvents"]) == ("finished", 2)
    response = client.post("/v1/resources/mlSmMatch", params={"rs:uri": get_patient_uri("a1"), "rs:flowName": "master"})
    assert [item["uri"] for item in response.json()["results"]["result"]] == [get_patient_uri("a2")]


@pytest.mark.skipif(
    not (shutil.which("node") and (NODE_PROJECT_DIRECTORY / "node_modules/marklogic").is_dir()),
    reason="the Node client is not installed: npm install --prefix tests/server/node --no-package-lock",
)
def test_node_client(shared_clinic):
    settings = [str(shared_clinic.port), *shared_clinic.create_credentials("node", "operator")]
    process = subprocess.run(
        ["node", NODE_PROJECT_DIRECTORY / "tour.js", *settings], capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert json.loads(process.stdout) == {
        "connected": True,
        "single": [{"kind": "lamp", "size": 4}],
        "bulk": [["/js/a.json", ["js"], {"kind": "red lamp", "size": 7}], ["/js/b.xml", ["js"], "<a>b</a>"]],
        "absent": [],
        "probed": [True, False],
        "named": True,
        "relabelled": ["moved"],
        "byCollection": ["/js/a.json", "/js/b.xml"],
        "byDirectory": 4,
        "byValue": ["/js/one.json"],
        "byNumber": ["/js/a.json"],
        "byWord": ["/js/a.json", "/js/one.json"],
        "byText": ["/js/one.json"],
        "ingested": {"n": 1},
        "version": "6.0.0",
        "matches": [get_patient_uri("c1")],
        "left": [],
    }
