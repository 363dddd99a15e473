"""Values at the limits of what PostgreSQL accepts."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from goldhub.common.errors import InputError
from goldhub.model.document import Document, Failure
from goldhub.store import erasure, job_documents, jobs, provenance, runners
from goldhub.store.job_search import JobFilter
from goldhub.store.tables.jobs import Job


def search_uris(hub, query):
    return list(hub.uris(database="staging", query=query))


def test_nul_in_one_documents_metadata_breaks_no_query(hub):
    hub.put(
        [
            Document("/a.txt", b"red", "text", permissions={"r\0": ["read"]}, metadata={"note": "\0"}),
            Document("/b.json", b'{"colour": "red"}'),
        ]
    )
    assert search_uris(hub, "cts.jsonPropertyValueQuery('colour', 'red')") == ["/b.json"]
    assert search_uris(hub, "cts.wordQuery('red')") == ["/a.txt", "/b.json"]
    with hub.store.open_snapshot() as tx:
        assert [row["uri"] for row in provenance.iter_staged_documents(tx, None, False)] == ["/a.txt", "/b.json"]


def test_an_escaped_backslash_before_u0000_is_not_nul(hub):
    hub.put([Document("/a.json", json.dumps({"path": r"c:\u0000"}).encode())])
    assert search_uris(hub, "cts.wordQuery('u0000')") == ["/a.json"]


def test_erasure_finds_a_value_with_nul_in_a_failed_item(store):
    with store.begin_transaction() as tx:
        jobs.create_job(tx, Job(id="j", flow="f", user="bo", started=datetime.now(UTC)))
        jobs.add_failures(tx, "j", "1", [Failure(0, "f:1", "Bad", "An\0n is wrong")], [(None, None)])
        erasure.redact_jobs(tx, np.array([7]), [], [["An\0n"]])
        assert tx.fetch_value("select message from failed_item") == erasure.ERASED_PLACEHOLDER


def test_nul_in_one_jobs_options_breaks_no_later_job(store):
    step = {"name": "load", "stepId": "load-ingestion", "options": {"separator": "\0"}}
    with store.begin_transaction() as tx:
        jobs.create_job(tx, Job(id="j", flow="f", user="bo", started=datetime.now(UTC), steps={"1": step}))
        jobs.add_batches(tx, "j", "1", 0, np.array([7]), 1, [], (datetime.now(UTC),) * 2)
        assert jobs.get_processed_keys(tx, "f", "load-ingestion").tolist() == [7]
        assert provenance.find_step_definition(tx, "f", "load") == step


def test_job_lookup_accepts_more_ids_than_the_parameter_limit(store):
    with store.begin_transaction() as tx:
        jobs.create_job(tx, Job(id="69999", flow="f", user="bo", started=datetime.now(UTC)))
        assert [job.id for job in jobs.get_jobs(tx, list(map(str, range(70_000))))] == ["69999"]


def test_the_job_id_queue_does_not_collide_with_the_queue_lock(store):
    heartbeat_connection = runners.HeartbeatConnection(store, "queue")
    assert heartbeat_connection.acquire_job_lock()
    with store.begin_transaction() as tx:
        tx.execute("set local lock_timeout = '5s'")
        jobs.create_job(tx, Job(id="queue", flow="f", user="bo", started=datetime.now(UTC)))
        runners.register_runner(tx, "queue", [])
        assert list(runners.get_progress_by_job(tx)) == ["queue"]
    heartbeat_connection.close()


def test_an_invalid_unicode_name_is_an_input_error(hub):
    with pytest.raises(InputError, match="not valid Unicode"):
        hub.job("\udcff")


def test_a_phrase_may_be_long(hub):
    phrase = " ".join(f"wörd{number}" for number in range(100))
    hub.put([Document("/a.json", json.dumps([phrase]).encode())])
    assert search_uris(hub, f"cts.wordQuery('{phrase}')") == ["/a.json"]


def test_nul_in_one_jobs_messages_breaks_no_search(store):
    responses = {"1": {"stepName": "load", "messages": ["a\0"]}}
    with store.begin_transaction() as tx:
        jobs.create_job(tx, Job(id="j", flow="f", user="bo", started=datetime.now(UTC), step_responses=responses))
        assert JobFilter(step_names=["load"]).find_job_ids(tx) == ["j"]


@pytest.mark.parametrize("password", ["secret", "se/cret", "se@cret", 'se"cret'])
def test_a_batch_document_shows_no_password(store, password):
    now, paths = datetime.now(UTC), [f"postgresql://bo:{password}@db/crm", "mail/a@b.csv"]
    steps = {"1": {"stepId": "load", "options": {"inputFilePath": paths}}}
    with store.begin_transaction() as tx:
        jobs.create_job(tx, Job(id="j", flow="f", user="bo", started=now, steps=steps))
        jobs.add_batches(tx, "j", "1", 0, np.array([7]), 100, [], (now, now), "always")
        [batch] = job_documents.build_batch_documents(tx, "j")
    assert batch["step"]["options"]["inputFilePath"] == ["postgresql://db/crm", "mail/a@b.csv"]
