"""Requests of Data Hub's clients. Those of the Java client are replayed as its source code builds them."""

import json

from support.hub_fixtures import write_files
from support.patient_project import get_patient_uri

JAVA_HEADERS = {"ML-Agent-ID": "java"}
JAVA_METADATA = b"""<?xml version='1.0' encoding='utf-8'?>
<rapi:metadata xmlns:rapi="http://marklogic.com/rest-api" xmlns:prop="http://marklogic.com/xdmp/property">
<rapi:collections><rapi:collection>pets</rapi:collection></rapi:collections><rapi:permissions/><prop:properties/>
<rapi:quality>0</rapi:quality></rapi:metadata>"""


def post_java_batch(client, filename_parameters, params):
    """Send a WriteBatcher's batch: for each document, a metadata part and then a content part."""
    body = b""
    for filename in filename_parameters:
        for content_type, category, content in (
            ("xml", "; category=metadata", JAVA_METADATA),
            ("json", "", b'{"a":1}'),
        ):
            headers = (
                f"Content-Disposition: attachment; {filename}{category}\r\nContent-Type: application/{content_type}"
            )
            body += f"--b\r\n{headers}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content + b"\r\n"
    headers = JAVA_HEADERS | {"Content-Type": "multipart/mixed; boundary=b"}
    return client.post("/v1/documents", params=params, content=body + b"--b--\r\n", headers=headers)


def test_write_batcher_loads_through_an_input_flow(api_server):
    hub, client = api_server.hub, api_server.get_client("operator")
    plugin = "def createHeaders(id, content, options): return {'flow': options['flow'], 'team': options['team']}"
    flows = {f"plugins/entities/{entity}/input/load/headers.py": plugin for entity in ("Pet", "Owner")}
    write_files(hub.project.root, flows)
    assert client.head("/v1/ping", headers=JAVA_HEADERS).status_code == 204
    assert client.get("/v1/internal/effective-version", headers=JAVA_HEADERS).status_code == 404  # the client goes on
    [forest] = client.get("/v1/internal/forestinfo", headers=JAVA_HEADERS).json()
    assert forest.keys() == {"id", "name", "database", "host", "updatesAllowed"}
    assert (forest["host"], forest["updatesAllowed"]) == (client.base_url.host, "all")

    params = {"trans:entity-name": "Pet", "trans:flow-name": "load", "trans:options": '{"team": "a"}'}
    filenames = ['filename="/a.json"', r'filename="/b\\"\\c.json"', "filename*=UTF-8''%2F%C3%A9.json"]
    for transform in ("ml:sjsInputFlow", "ml:inputFlow"):
        assert post_java_batch(client, filenames, params | {"transform": transform}).status_code == 200
    assert list(hub.uris("pets", "staging")) == ["/a.json", '/b"\\c.json', "/é.json"]
    envelope = json.loads(hub.document("/a.json", "staging").value)["envelope"]
    assert (envelope["headers"], envelope["instance"]) == ({"flow": "load", "team": "a"}, {"a": 1})
    missing = post_java_batch(client, filenames, params | {"transform": "ml:inputFlow", "trans:entity-name": "Vet"})
    assert missing.status_code == 404 and "The specified flow Vet:load is missing." in missing.text
    assert post_java_batch(client, filenames, {"temporal-collection": "t"}).status_code == 400


def test_flow_runner_takes_xml_and_reports_step_results_and_flow_errors(clinic):
    hub, operator = clinic.hub, clinic.get_client("operator")
    body = """<input><flowName>load</flowName><jobId>x</jobId><steps>1,2</steps>
        <options><sourceName>vet</sourceName><fullOutput>false</fullOutput></options>
        <content><uri>/n1.xml</uri><value> <Name>Di</Name> </value></content></input>"""
    for _ in range(2):
        job = operator.post("/v1/resources/hubFlowRunner", content=body, headers={"Content-Type": "text/xml"}).json()
        assert (job["jobStatus"], list(job["stepResponses"]), "flowErrors" in job) == ("finished", ["1", "2"], False)
    assert all(text in hub.document("/n1.xml", "staging").value for text in (b"Di", b"vet"))
    batches = operator.get("/v1/resources/mlBatches?rs:jobid=x&rs:step=2").json()
    assert [[result["stepNumber"] for result in item["batch"]["stepResults"]] for item in batches] == [["1", "2"]] * 2
    assert operator.get("/v1/resources/mlBatches?rs:jobid=x&rs:step=2&rs:batchid=1").status_code == 400

    before = hub.document(get_patient_uri("x1"), "staging").value
    overwrite = {"flowName": "load", "steps": ["1"], "content": [{"uri": get_patient_uri("x1"), "value": {"a": 1}}]}
    job = operator.post("/v1/resources/hubFlowRunner", json=overwrite).json()
    assert (job["jobStatus"], [error["name"] for error in job["flowErrors"]]) == ("finished_with_errors", ["Forbidden"])
    assert hub.document(get_patient_uri("x1"), "staging").value == before

    with hub.store.begin_transaction() as tx:
        tx.execute("update job set status = 'running step 2', ended = null where id = 'x'")
    running = operator.get("/v1/resources/hubJobs?rs:jobStatus=running&rs:jobStatus=canceled").json()
    assert [result["jobId"] for result in running["results"]] == ["x"]
    page_lengths = [
        send("/v1/resources/mlSmNotifications").json()["pageLength"] for send in (operator.get, operator.post)
    ]
    assert page_lengths == [10, 20]
