"""The step runner's guarantees, tested with a step that copies its inputs and fails those that contain "bad"."""

import json

import numpy as np
import pytest
from support.hub_fixtures import run_flow, write_files

from goldhub.common.errors import Conflict
from goldhub.jobs import commits
from goldhub.jobs.outcome import StepOutcome
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, Failure
from goldhub.model.identifiers import hash_uris
from goldhub.store import documents, job_documents
from goldhub.store.database import Author


def copy_inputs(context):
    context.read_document("/lookup.json")
    for chunk in context.inputs.iter_chunks():
        is_invalid = np.array(["bad" in text for text in chunk.rows["content"].to_pylist()])
        failures = [
            Failure(index, chunk.rows["uri"][index].as_py(), "Bad", "no")
            for index in np.flatnonzero(is_invalid).tolist()
        ]
        stamps = {
            stamp_id: context.build_stamp(shape="mapped", parent=stamp_id, attach=True) for stamp_id in chunk.stamps
        }
        context.writer.commit(
            StepOutcome(chunk.keys, Chunk(chunk.filter(~is_invalid).rows, stamps), failures, replaces=True)
        )


def put_documents(hub, **values):
    hub.put(
        [Document(f"/{name}.json", json.dumps(value).encode(), collections=["in"]) for name, value in values.items()]
    )


@pytest.fixture
def run_copy_step(hub):
    step = {"stepDefinitionType": "mapping", "name": "copy", "stepDefinitionName": "default-mapping"}
    step["options"] = {"sourceQuery": "cts.collectionQuery('in')", "collections": ["out"], "batchSize": 2}
    write_files(hub.project.root, {"flows/f.flow.json": {"name": "f", "steps": {"1": step}}})
    return lambda **run_options: run_flow(hub, "f", step_function=copy_inputs, **run_options)["stepResponses"]["1"]


def test_a_step_processes_only_changed_inputs(hub, run_copy_step):
    assert "selects nothing" in run_copy_step()["messages"][0]
    put_documents(hub, a=1, b=2, c=3)
    assert [run_copy_step()["totalEvents"], run_copy_step()["totalEvents"]] == [3, 0]
    put_documents(hub, b=5)
    assert run_copy_step()["totalEvents"] == 1
    assert json.loads(hub.document("/b.json").value)["envelope"]["attachments"] == 5
    assert hub.document("/b.json").metadata["datahubCreatedByStep"] == "copy"
    assert run_copy_step(full=True)["summary"]["documents"]["unchanged"] == 3
    hub.put([Document("/lookup.json", b"{}")])
    assert [
        run_copy_step()["totalEvents"],
        run_copy_step()["totalEvents"],
        run_copy_step(options={"sourceName": "x"})["totalEvents"],
    ] == [3, 0, 3]


def test_deleting_an_input_deletes_its_output(hub, run_copy_step):
    put_documents(hub, a=1, b=2)
    run_copy_step()
    hub.store.run_transaction(
        Author("ann"), lambda tx: documents.delete_documents(tx, Database.STAGING, hash_uris(["/a.json"]))
    )
    run_copy_step()
    assert list(hub.uris("out")) == ["/b.json"]


def test_an_invalid_item_fails_in_isolation_and_is_retried(hub, run_copy_step):
    put_documents(hub, a=1, b="bad", c=3)
    response = run_copy_step(job_id="j", status="finished_with_errors")
    assert (response["successfulEvents"], response["failedBatches"], response["successfulBatches"]) == (
        2,
        1,
        1,
    )
    assert json.loads(response["stepOutput"][0]) == {"name": "Bad", "message": "no", "uri": "/b.json"}
    with hub.store.open_snapshot() as tx:
        batches = [(batch["batchStatus"], batch["uris"]) for batch in job_documents.build_batch_documents(tx, "j")]
    assert batches == [("finished_with_errors", ["/a.json", "/b.json"]), ("finished", ["/c.json"])]
    assert run_copy_step(status="failed")["totalEvents"] == 1
    with pytest.raises(Conflict):
        run_copy_step(job_id="j")


def test_stop_on_error_ends_with_the_failing_batch(hub, run_copy_step):
    put_documents(hub, a=1, b="bad", c=3)
    assert run_copy_step(options={"stopOnError": True}, status="stop-on-error")["status"] == "canceled step 1"
    assert list(hub.uris("out")) == ["/a.json"]


@pytest.mark.parametrize("timeout_seconds", [5, 0])
def test_concurrent_writes_commit_in_order_and_the_last_write_of_a_uri_wins(
    hub, run_copy_step, monkeypatch, timeout_seconds
):
    monkeypatch.setattr(commits, "MIN_CONCURRENT_DOCUMENTS", 1)
    monkeypatch.setattr(commits, "BARRIER_TIMEOUT_SECONDS", timeout_seconds)

    def write_chunks(context):
        for write_index, (name, document_count) in enumerate([("a", 3000), ("b", 1), ("c", 2000), ("c", 1), ("d", 1)]):
            uris = [f"/{name}{n}.json" for n in range(document_count)]
            chunk = Chunk.from_columns(context.build_stamp(), uri=uris, content=[str(write_index)] * document_count)
            context.writer.commit(StepOutcome(chunk.keys, chunk))

    job = run_flow(hub, "f", options={"batchSize": 3000}, step_function=write_chunks)
    assert hub.document("/c0.json").value == b"3"
    with hub.store.open_snapshot() as tx:
        query = "select position from batch b join revision r on r.id = b.revision order by r.at"
        assert [row["position"] for row in tx.fetch_rows(query)] == [0, 3000, 3001, 5001, 5002]
    assert job["stepResponses"]["1"]["summary"]["documents"]["new"] == 5002
