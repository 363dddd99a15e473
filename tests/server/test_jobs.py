import json
import time

import pytest
from support.hub_fixtures import write_files
from support.patient_project import get_patient_uri

from goldhub.api.datahub.documents import DocumentService

FAILING_STEP_SOURCE = "def main(content):\n    return content if content['uri'].endswith('1.json') else 1 / 0\n"


def call_resource(client, resource, method="GET", **parameters):
    params = {f"rs:{key.replace('_', '-')}": value for key, value in parameters.items()}
    return client.request(method, f"/v1/resources/{resource}", params=params)


def add_custom_flow(hub, code):
    step = {
        "stepDefinitionName": "own",
        "stepDefinitionType": "custom",
        "modulePath": "/own.sjs",
        "name": "own",
    }
    step["options"] = {"sourceQuery": "cts.collectionQuery('open')", "collections": ["own"]}
    steps = {"1": {"stepId": "open-ingestion"}, "2": step}
    write_files(
        hub.project.root,
        {"flows/own.flow.json": {"name": "own", "steps": steps}, "src/main/ml-modules/root/own.py": code},
    )


def test_job_and_batch_documents(shared_clinic):
    reader = shared_clinic.get_client("reader")
    assert call_resource(reader, "mlJobs", jobid="master").json()["job"]["jobStatus"] == "finished"
    assert call_resource(reader, "mlJobs", jobid="none").text == ""
    assert [entry["job"]["jobId"] for entry in call_resource(reader, "mlJobs", status="FINISHED").json()] == [
        "master",
        "load",
    ]
    assert call_resource(reader, "mlJobs", status="finish").json() == []
    assert len(call_resource(reader, "mlJobs", flow_name="LOAD").json()) == 1
    by_flow = call_resource(reader, "mlJobs", flowNames=["load", "never"]).json()
    assert (by_flow["load"]["jobIds"], by_flow["load"]["latestJob"]["job"]["flow"], by_flow["never"]) == (
        ["load"],
        "load",
        {},
    )
    assert "Invalid request" in call_resource(reader, "mlJobs", jobid="a", status="b").text
    assert "Incorrect options" in call_resource(reader, "mlJobs").text
    [batch] = call_resource(reader, "mlBatches", jobid="load", step=2).json()
    assert len(batch["batch"]["uris"]) == 6
    assert call_resource(reader, "mlBatches", jobid="load", batchid=batch["batch"]["batchId"]).json() == batch
    stored = {"uri": f"/jobs/batches/{batch['batch']['batchId']}.json", "database": "data-hub-JOBS"}
    assert reader.get("/v1/documents", params=stored).json() == batch
    assert [
        call_resource(reader, "mlBatches", **parameters).status_code for parameters in ({"jobid": "x", "step": 1}, {})
    ] == [
        404,
        400,
    ]


def test_every_filter_of_hub_jobs(shared_clinic):
    def find_job_ids(**parameters):
        return [
            job["jobId"]
            for job in call_resource(shared_clinic.get_client("reader"), "hubJobs", **parameters).json()["results"]
        ]

    [load] = call_resource(shared_clinic.get_client("reader"), "hubJobs", jobId="load").json()["results"]
    first, last = load["stepResponses"][0], load["stepResponses"][-1]
    assert (first["successfulItemCount"], first["duration"][:2]) == (6, "PT")
    assert find_job_ids() == find_job_ids(jobStatus=["finished", "failed"], user="ann") == ["master", "load"]
    assert (
        find_job_ids(start=2, pageLength=1)
        == find_job_ids(flowName="load")
        == find_job_ids(stepName=["vip", "x"])
        == ["load"]
    )
    assert find_job_ids(stepDefinitionType="merging") == ["master"] and find_job_ids(user="bob") == []
    # The job began before its last step did, so only a test of the steps finds it.
    assert find_job_ids(startTimeBegin=last["stepStartTime"], startTimeEnd=last["stepStartTime"]) == ["load"]
    assert find_job_ids(endTimeBegin=first["stepEndTime"], endTimeEnd=first["stepEndTime"]) == ["load"]
    assert find_job_ids(stepName="open", startTimeBegin=last["stepStartTime"]) == []


def test_run_flow_continues_its_job_and_reports_each_call_alone(clinic):
    admin = clinic.get_client("admin")
    add_custom_flow(clinic.hub, FAILING_STEP_SOURCE)

    def run_step(*names, **options):
        options = json.dumps({"uris": list(map(get_patient_uri, names))} | options)
        return call_resource(admin, "mlRunFlow", "POST", flow_name="own", step=2, job_id="j", options=options).json()

    first, second = run_step("a1", "a2"), run_step("b1", fullOutput=True)
    assert (first["totalCount"], first["completedItems"], first["failedItems"]) == (
        2,
        [get_patient_uri("a1")],
        [get_patient_uri("a2")],
    )
    assert first["errors"][0]["name"] == "ZeroDivisionError"
    assert (second["errorCount"], second["errors"], second["documents"][0]["uri"]) == (0, [], get_patient_uri("b1"))
    job = clinic.hub.job("j")
    assert (job["jobStatus"], job["stepResponses"]["2"]["totalEvents"]) == ("finished_with_errors", 3)
    assert [batch["uris"] for batch in clinic.hub.batches("j")] == [
        [get_patient_uri("a1"), get_patient_uri("a2")],
        [get_patient_uri("b1")],
    ]
    assert call_resource(admin, "mlRunFlow", flow_name="load", step=2).json()["totalCount"] == 6
    assert call_resource(admin, "mlRunFlow", flow_name="master", step=1).json()["errors"] == []
    assert "Could not find step '9' in flow 'load'" in call_resource(admin, "mlRunFlow", flow_name="load", step=9).text
    redacted_failure = clinic.get_client("operator").get("/api/v1/jobs/j/failures").json()["failures"][0]
    assert (redacted_failure["kind"], redacted_failure["stack"]) == (
        "ZeroDivisionError",
        None,
    ) and "division" not in redacted_failure["message"]


def test_flow_runner_passes_each_steps_output_to_the_next(clinic):
    hub, operator = clinic.hub, clinic.get_client("operator")
    body = {
        "flowName": "load",
        "steps": ["1", "2"],
        "content": [{"uri": "/n1.json", "value": {"Name": "Di", "Tax No": "s-1"}}],
    }
    job = operator.post("/v1/resources/hubFlowRunner", json=body | {"options": {"fullOutput": True}}).json()
    assert job["jobStatus"] == "finished" and "Di" in json.dumps(job) and "s-1" not in json.dumps(job)
    assert json.loads(hub.document("/n1.json").value)["envelope"]["instance"]["Patient"] == {
        "name": "Di",
        "ssn": "s-1",
    }
    assert hub.document("/n1.json").metadata["datahubRanBySteps"] == "open map-open"
    assert hub.erase("/n1.json") == 2
    stored = {"flowName": "load", "steps": ["2"], "content": [{"uri": get_patient_uri("a1")}]}
    assert operator.post("/v1/resources/hubFlowRunner", json=stored).json()["jobStatus"] == "finished"
    assert b"ssn-7781" in hub.document(get_patient_uri("a1")).value
    restricted = stored | {"content": [{"uri": get_patient_uri("x1")}]}
    assert operator.post("/v1/resources/hubFlowRunner", json=restricted).status_code == 404
    add_custom_flow(hub, FAILING_STEP_SOURCE)
    failing = {"flowName": "own", "content": [{"uri": "/n2.json", "value": {}}]}
    assert operator.post("/v1/resources/hubFlowRunner", json=failing).json()["jobStatus"] == "failed"
    assert DocumentService(hub).get_documents(["/n2.json"], "staging") == []


@pytest.mark.parametrize(
    ("options", "admin_status"),
    [
        ({"inputFilePath": "other.csv"}, 400),
        ({"stepOptions": {"1": {"fileLocations": {"inputFilePath": "other.csv"}}}}, 400),
        ({"modulePath": "/other.sjs"}, 400),
        ({"customHook": {"module": "/other.sjs"}}, 400),
        ({"mergeRules": [{"mergeModulePath": "/other.sjs"}]}, 400),
        ({"matchOptions": {"algorithms": {"algorithm": [{"at": "/other.sjs"}]}}}, 400),
        ({"sourceQuery": "cts.collectionQuery('vip')"}, 200),
        ({"permissions": "reader,read"}, 200),
    ],
)
def test_request_options_cannot_select_code_or_widen_access(shared_clinic, options, admin_status):
    operator, options = (
        shared_clinic.get_client("operator"),
        options | {"writeStepOutput": False, "disableJobOutput": True},
    )
    parameters = {"flow_name": "load", "step": 2, "options": json.dumps(options)}
    responses = [
        call_resource(operator, "mlRunFlow", **parameters),
        operator.post("/v1/resources/hubFlowRunner", json={"flowName": "load", "options": options}),
        operator.post("/api/v1/flows/load/runs", json={"options": options}),
        operator.post("/v1/resources/mlSmMatch?rs:uri=a&rs:flowName=master", json={"options": options}),
        operator.post("/v1/resources/mlSmMerge?rs:uri=a&rs:flowName=master", json=options),
    ]
    assert {response.status_code for response in responses} == {400 if admin_status == 400 else 403}
    assert all(" set " in response.text for response in responses)
    assert call_resource(shared_clinic.get_client("admin"), "mlRunFlow", **parameters).status_code == admin_status


def test_a_flow_is_started_and_cancelled(clinic):
    add_custom_flow(clinic.hub, "import time\ndef main(content):\n    time.sleep(1)\n")
    operator = clinic.get_client("operator")
    started = operator.post("/api/v1/flows/own/runs", json={"steps": [2], "options": {"batchSize": 1}})
    assert started.status_code == 202 and started.json()["user"] == "operator"
    assert operator.post(f"{started.headers['location']}/cancel").status_code == 202
    while "timeEnded" not in (job := operator.get(started.headers["location"]).json()):
        time.sleep(0.2)
    assert job["jobStatus"] == "canceled"
    assert operator.post(f"{started.headers['location']}/cancel").status_code == 409


def test_posted_content_keeps_every_digit(clinic):
    value = '{"n":123456789012345678901234567890,"price":12345678901234567.89}'
    body = f'{{"flowName": "load", "steps": [1], "content": {{"uri": "/n.json", "value": {value}}}}}'
    clinic.get_client("operator").post("/v1/resources/hubFlowRunner", content=body).raise_for_status()
    assert value in clinic.hub.document("/n.json", "staging").value.decode()
