"""Concurrent match requests run as one batch, and each caller gets its own result."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from support.patient_project import get_patient_uri

from goldhub import sample
from goldhub.api import request_batching
from goldhub.api.datahub import smart_mastering
from goldhub.api.datahub.smart_mastering import SmartMasteringService
from goldhub.common.errors import NotFound
from goldhub.jobs.inline_jobs import CallRequest
from goldhub.mastering import step_operations
from goldhub.model.document import Document


def match_or_get_error(hub, record, call):
    try:
        return SmartMasteringService(hub).match_record(record, call, evidence_range=range(2))
    except NotFound as error:
        return str(error)


def run_batched(requests, call, monkeypatch):
    """Queue all `requests` behind one blocking call. Return their results and the size of each batch."""
    batcher, batch_sizes, match = request_batching.RequestBatcher(), [], step_operations.match_documents
    monkeypatch.setattr(request_batching, "_MAX_WAIT_SECONDS", 60)
    monkeypatch.setattr(smart_mastering, "_match_batcher", batcher)
    monkeypatch.setattr(
        step_operations, "match_documents", lambda *args: batch_sizes.append(len(args[2])) or match(*args)
    )

    def submit_and_block(_):
        futures = [executor.submit(match_or_get_error, hub, record, call) for hub, record in requests]
        while sum(map(len, list(batcher._pending_requests.values()))) < len(requests):
            time.sleep(0.01)
        return [futures]

    with ThreadPoolExecutor(len(requests)) as executor:
        return [future.result() for future in batcher.submit_and_wait("slow", None, submit_and_block)], batch_sizes


def test_each_user_gets_the_same_result_as_without_batching(clinic, monkeypatch):
    hub, call = clinic.hub, CallRequest("master", ["1"])
    hub.not_same(get_patient_uri("b1"), get_patient_uri("b2"))
    unsaved = [Document("", json.dumps({"name": name}).encode()) for name in ("Bob Ray", "Bob Ray", "Cy Young")]
    records = [
        *map(get_patient_uri, ("a1", "a1", "a2", "b1", "b2", "c1", "x2")),
        hub.entity_of(get_patient_uri("v1")),
        *unsaved,
    ]
    reader = hub.with_user("rita", ["reader"])
    requests = [(user, record) for user in (hub, reader) for record in records]
    unbatched = [match_or_get_error(user, record, call) for user, record in requests]
    assert [result.uri for result in unbatched[5]] == [get_patient_uri("x2")] and unbatched[3] == unbatched[
        len(records) + 5
    ] == []
    batched, batch_sizes = run_batched(requests, call, monkeypatch)
    assert batched == unbatched
    # The reader may not read x2, and that error makes each of the reader's matches run individually.
    assert sorted(batch_sizes) == [1] * len(records) + [len(records)] * 2


def test_a_trained_model_gives_the_same_results_in_a_batch(hub, tmp_path, monkeypatch):
    hub.master(*sample.copy_sample_files(tmp_path))
    [flow] = hub.project.flow_names
    call = CallRequest(flow, [step.number for step in hub.project.load_steps(flow) if step.type == "matching"])
    crosswalk = hub.crosswalk().sort_values("entity_id").head(40)
    requests = [
        (hub, f"/Person/{source}/{name}.json") for source, name in zip(crosswalk.source, crosswalk.id, strict=True)
    ]
    unbatched = [match_or_get_error(hub, record, call) for _, record in requests]
    assert sum(len(result) for result in unbatched if isinstance(result, list)) > 20
    assert run_batched(requests, call, monkeypatch) == (unbatched, [40])
