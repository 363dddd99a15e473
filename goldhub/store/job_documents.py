"""Data Hub's job, batch and failed item documents, filtered by the user's permissions."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from sqlmodel import col, select

from goldhub.common.job_status import JobStatus
from goldhub.common.timestamps import format_timestamp
from goldhub.model.document import Document
from goldhub.model.identifiers import Int64Array
from goldhub.model.step import DEFAULT_PERMISSIONS
from goldhub.store import document_reads, jobs, visibility
from goldhub.store.database import Transaction
from goldhub.store.tables.jobs import Batch, FailedItem, Job

MAX_REPORTED_ERRORS = 10
FLOW_ERROR_STEP_NUMBER = "0"  # of a failure that belongs to no step
IN_MEMORY_SUMMARY_KEY = "inMemory"  # in the summary of a step that hubFlowRunner ran
_STEP_RESULT_KEYS = ("stepId", "step", "stepNumber", "batchStatus", "uris", "error", "completeError", "errorStack")
# An input can be a database URL whose password contains unescaped / and @.
_CREDENTIALS_PATTERN = re.compile(
    rb'(?:(?<=postgresql://)|(?<=postgres://))(?:[^"\\]|\\.)*@|(?<=://)[^/@"]*@|password=[^&"\\]*'
)
_REDACTED_MESSAGE = "The cause is shown only to users who may read every document and all pii."


def list_attempted_uris(tx: Transaction, job_id: str, step_number: str, position: int) -> list[str]:
    """Return the readable URIs of a step's items, from `position` on."""
    query = """select keys from batch where (job_id, step_number) = (%(job)s, %(step)s)
        and position >= %(start)s order by position"""
    rows = tx.execute(query, job=job_id, step=step_number, start=position)
    keys = np.frombuffer(b"".join(packed_keys for (packed_keys,) in rows), "<i8")
    uris_by_key = _get_readable_uris(tx, keys)
    return [uris_by_key[key] for key in keys.tolist() if key in uris_by_key]


def _get_readable_uris(tx: Transaction, keys: Int64Array) -> dict[int, str]:
    unreadable_keys = visibility.get_unreadable_keys(tx, keys)
    return {key: uri for key, uri in document_reads.get_uris(tx, keys).items() if key not in unreadable_keys}


def list_failed_items(
    tx: Transaction, job_id: str, step_number: str | None = None, limit: int | None = None
) -> Sequence[FailedItem]:
    query = select(FailedItem).where(FailedItem.job_id == job_id)
    if step_number:
        query = query.where(FailedItem.step_number == step_number)
    items = tx.session.exec(query.order_by(col(FailedItem.id)).limit(limit)).all()
    if not items or can_read_error_details(tx, jobs.get_job(tx, job_id)):
        return items
    unreadable_keys = visibility.get_unreadable_keys(
        tx, np.array([item.key for item in items if item.key is not None], np.int64)
    )
    for item in items:
        tx.session.expunge(item)
        item.message, item.content, item.stack = _REDACTED_MESSAGE, None, None
        item.item = "" if item.key in unreadable_keys else item.item
    return items


def can_read_error_details(tx: Transaction, job: Job) -> bool:
    """Return whether the user may read the error messages of `job`, which can quote any value it processed, stored or
    not.
    """
    if tx.access.is_admin:
        return True
    step_permissions = (step["options"].get("permissions") or DEFAULT_PERMISSIONS for step in job.steps.values())
    reader_roles = (re.findall(r"([^,\s]+)\s*,\s*read\b", str(text)) for text in step_permissions)
    return all(map(tx.access.role_names.intersection, reader_roles)) and visibility.can_read_all_values(tx)


def build_error_object(item: FailedItem) -> dict[str, str]:
    fields = {"name": item.kind, "message": item.message, "stack": item.stack, "uri": item.item}
    return {name: text for name, text in fields.items() if text}


def build_job_document(tx: Transaction, job: Job) -> dict[str, Any]:
    """Return the inner `job` object. Its errors are read from the failed items, which erasure redacts."""
    responses = {step_number: dict(response) for step_number, response in job.step_responses.items()}
    for step_number, response in responses.items():
        if response.get("success") is False:
            errors = list_failed_items(tx, job.id, step_number, MAX_REPORTED_ERRORS)
            response["stepOutput"] = [orjson.dumps(build_error_object(item)).decode() for item in errors] or None
    flow_errors = [
        {"name": item.kind, "message": item.message, "description": f"{item.kind}: {item.message}"}
        for item in (
            list_failed_items(tx, job.id, FLOW_ERROR_STEP_NUMBER, MAX_REPORTED_ERRORS)
            if job.status != JobStatus.FINISHED
            else ()
        )
    ]
    return {
        "jobId": job.id,
        "flow": job.flow,
        "user": job.user,
        "jobStatus": str(job.status),
        "lastAttemptedStep": job.last_attempted_step,
        "lastCompletedStep": job.last_completed_step,
        "timeStarted": format_timestamp(job.started),
        **({"timeEnded": format_timestamp(job.ended)} if job.ended else {}),
        "stepResponses": responses,
        **({"flowErrors": flow_errors} if flow_errors else {}),
        **({"flowRunId": job.flow_run_id, "flowRunUrl": job.flow_run_url} if job.flow_run_id else {}),
    }


def build_batch_documents(
    tx: Transaction, job_id: str, step_number: str | None = None, batch_id: str | None = None
) -> list[dict[str, Any]]:
    """Return the inner `batch` objects of a job, optionally limited to `step_number` or `batch_id`."""
    job = jobs.get_job(tx, job_id)
    in_memory_steps = {
        number
        for number, response in job.step_responses.items()
        if IN_MEMORY_SUMMARY_KEY in response.get("summary", ())
    }
    if not in_memory_steps:
        return _read_batch_documents(tx, job, step_number, batch_id)
    batches = _read_batch_documents(tx, job, None, None)
    _add_step_results([batch for batch in batches if batch["stepNumber"] in in_memory_steps])
    return [
        batch
        for batch in batches
        if step_number in (None, "", batch["stepNumber"]) and batch_id in (None, "", batch["batchId"])
    ]


def _add_step_results(batches: Sequence[dict[str, Any]]) -> None:
    """Give each of `batches`, in time order, the results of all steps of its call. A call runs a step only once."""
    step_results: list[dict[str, Any]] = []
    for batch in batches:
        if any(result["stepNumber"] == batch["stepNumber"] for result in step_results):
            step_results = []
        times = {"stepStartDateTime": batch["timeStarted"], "stepEndDateTime": batch["timeEnded"]}
        step_results.append({key: batch[key] for key in _STEP_RESULT_KEYS if key in batch} | times)
        batch["stepResults"] = step_results


def _read_batch_documents(
    tx: Transaction, job: Job, step_number: str | None, batch_id: str | None
) -> list[dict[str, Any]]:
    job_id = job.id
    query = select(Batch).where(Batch.job_id == job_id, ~col(Batch.hidden))
    query = query.where(Batch.step_number == step_number) if step_number else query
    query = query.where(Batch.id == batch_id) if batch_id else query
    batches = [] if job.hidden else tx.session.exec(query.order_by(col(Batch.started), col(Batch.position))).all()
    failures = list_failed_items(tx, job_id, step_number)
    uris_by_key = {item.key: item.item for item in failures if item.key is not None and item.item}
    uris_by_key |= _get_readable_uris(tx, np.frombuffer(b"".join(batch.keys for batch in batches), "<i8"))
    first_errors = {item.batch_id: item for item in reversed(failures)}
    return [_build_batch_document(job, batch, uris_by_key, first_errors.get(batch.id)) for batch in batches]


def _build_batch_document(job: Job, batch: Batch, uris: dict[int, str], error: FailedItem | None) -> dict[str, Any]:
    step = orjson.loads(_CREDENTIALS_PATTERN.sub(b"", orjson.dumps(job.steps[batch.step_number])))
    document = {
        "jobId": job.id,
        "batchId": batch.id,
        "flowName": job.flow,
        "stepId": step.pop("stepId"),
        "stepNumber": batch.step_number,
        "step": step,
        "batchStatus": batch.status,
        "uris": [uris[key] for key in np.frombuffer(batch.keys, "<i8").tolist() if key in uris],
        "timeStarted": format_timestamp(batch.started),
        "timeEnded": format_timestamp(batch.ended),
        "hostName": batch.host,
        "reqTimeStamp": format_timestamp(batch.started),
        "reqTrnxID": str(batch.revision or 0),
        "writeTimeStamp": format_timestamp(batch.ended),
        "writeTrnxID": str(batch.revision or 0),
    }
    if error:
        document |= {"error": f"{error.kind}: {error.message}", "completeError": build_error_object(error)}
        document["errorStack"] = error.stack or error.message
    return document


def read_job_documents(tx: Transaction, uris: Sequence[str]) -> list[Document]:
    """Return the job and batch documents at `uris`, as addressed in Data Hub's jobs database."""
    documents = []
    for uri_match in filter(None, (re.fullmatch(r"/jobs/(batches/)?(.+)\.json", uri) for uri in uris)):
        uri, document_type, document_id = uri_match[0], "Batch" if uri_match[1] else "Job", uri_match[2]
        job = jobs.find_job(
            tx, jobs.find_job_id_by_batch(tx, document_id) or "" if document_type == "Batch" else document_id
        )
        if job and not job.hidden:
            bodies = (
                build_batch_documents(tx, job.id, batch_id=document_id)
                if document_type == "Batch"
                else [build_job_document(tx, job)]
            )
            documents += [
                Document(uri, orjson.dumps({document_type.lower(): body}), "json", ["Jobs", document_type])
                for body in bodies
            ]
    return documents
