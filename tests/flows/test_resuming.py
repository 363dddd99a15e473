"""Resuming, retrying, queueing and canceling, with a step that counts how often it processes each document."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from support.hub_fixtures import run_flow, run_job, write_files

from goldhub.common.errors import Conflict, UsageError
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.run_request import RunRequest, build_resume_plan
from goldhub.model.document import Chunk, Document, Failure
from goldhub.tasks.registry import create_job_run


class CountingStep:
    """A step that commits one document at a time, after calling the entry of `hooks` for the document's name."""

    def __init__(self, hub):
        self.hub, self.call_counts, self.failing_names, self.hooks = hub, Counter(), set(), {}

    def __call__(self, context):
        for chunk in context.inputs.iter_chunks(incremental=bool(context.step.settings.incremental)):
            for single_row in (chunk.take(np.array([index])) for index in range(len(chunk))):
                uri = single_row.rows["uri"][0].as_py()
                context.writer.flush()
                self.hooks.pop(uri[1], lambda _: None)(context)
                self.call_counts[uri[1]] += 1
                output_chunk = Chunk(single_row.rows, dict.fromkeys(single_row.stamps, context.build_stamp()))
                failed_outcome = StepOutcome(single_row.keys, failures=[Failure(0, uri, "Bad", "no")])
                context.writer.commit(
                    failed_outcome if uri[1] in self.failing_names else StepOutcome(single_row.keys, output_chunk)
                )

    def start_job(self, job_id="j", **options):
        return run_job(*RunRequest("f", options=options).build_plan(self.hub.session.create_job_context(job_id)), self)

    def resume_job(self):
        return run_job(*build_resume_plan(self.hub.session.create_job_context("j")), self)


def put_documents(hub, **values):
    hub.put(
        [Document(f"/{name}.json", json.dumps(value).encode(), collections=["in"]) for name, value in values.items()]
    )


def write_flow(hub, name, entity=None):
    options = {"sourceQuery": "cts.collectionQuery('in')", "collections": ["out"], "targetEntityType": entity}
    step = {"stepDefinitionType": "mapping", "name": "count", "options": options}
    write_files(hub.project.root, {f"flows/{name}.flow.json": {"name": name, "steps": {"1": step}}})


def get_status_and_counts(job):
    response = job["stepResponses"]["1"]
    return job["jobStatus"], response["totalEvents"], response["failedEvents"]


def raise_error(_):
    raise RuntimeError("broken")


@pytest.fixture
def step(hub):
    write_flow(hub, "f")
    put_documents(hub, a=1, b=2, c=3, d=4)
    return CountingStep(hub)


def test_a_resumed_job_continues_from_its_last_batch(hub, step):
    step.hooks["c"] = raise_error
    assert get_status_and_counts(step.start_job()) == ("failed", 2, 0)
    assert get_status_and_counts(step.resume_job()) == ("finished", 4, 0)
    assert step.call_counts == dict.fromkeys("abcd", 1)
    assert [batch["uris"] for batch in hub.batches("j")] == [[f"/{name}.json"] for name in "abcd"]
    assert hub.failed_items("j") == []


def test_failed_items_are_retried_alone(hub, step):
    step.failing_names = {"b", "d"}
    assert get_status_and_counts(step.start_job()) == ("finished_with_errors", 4, 2)
    step.failing_names = {"d"}
    assert get_status_and_counts(step.resume_job()) == ("finished_with_errors", 4, 1)
    assert step.call_counts == {"a": 1, "b": 2, "c": 1, "d": 2}
    assert [(item["item"], item["message"]) for item in hub.failed_items("j")] == [("/d.json", "no")]


def test_an_input_that_changed_since_its_batch_is_reprocessed(hub, step):
    step.hooks["c"] = raise_error
    step.start_job()
    put_documents(hub, a=10)
    step.resume_job()
    assert step.call_counts == {"a": 2, "b": 1, "c": 1, "d": 1}
    assert hub.document("/a.json").value == b"10"


def test_a_definition_that_changed_before_the_resume_reaches_every_item_in_the_next_run(hub, step):
    step.hooks["c"] = raise_error
    step.start_job(incremental=True)
    flow = hub.project.root / "flows/f.flow.json"
    flow.write_text(flow.read_text().replace('"out"', '"elsewhere"'))
    step.resume_job()
    assert get_status_and_counts(step.start_job("next", incremental=True)) == ("finished", 4, 0)


def test_a_lost_connection_neither_drops_nor_repeats_items(hub, step, database_url):
    def terminate_connections(context):
        with context.store.open_snapshot() as tx, psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute(
                """select pg_terminate_backend(pid, 5000) from pg_stat_activity
                where datname = current_database() and pid <> pg_backend_pid() and usename = current_user"""
            )
            hub.jobs()  # another command must not consider the job dead during the outage
            tx.fetch_value("select 1")

    step.hooks["c"] = terminate_connections
    assert get_status_and_counts(step.start_job()) == ("finished", 4, 0)
    assert step.call_counts == dict.fromkeys("abcd", 1)
    assert hub.failed_items("j") == []


def test_a_running_job_shows_its_progress_and_can_be_canceled(hub, step, wait_until):
    def cancel_job(context):
        wait_until(lambda: hub.job("j")["progress"] == {"label": "count", "done": 1, "total": 4})
        with pytest.raises(Conflict, match="still running"):
            step.resume_job()
        hub.cancel("j")
        wait_until(context.job.canceled.is_set)

    step.hooks["c"] = cancel_job
    assert get_status_and_counts(step.start_job()) == ("canceled", 2, 0)
    with pytest.raises(Conflict, match="not running"):
        hub.cancel("j")
    assert get_status_and_counts(step.resume_job()) == ("finished", 4, 0)


def test_jobs_on_one_entity_type_run_serially(hub, wait_until):
    for name, entity in {"first": "Person", "second": "Person", "other": "Place"}.items():
        write_flow(hub, name, entity)
    with ThreadPoolExecutor(1) as executor:
        with create_job_run(
            hub.session.create_job_context("first"), "first", hub.project.load_steps("first")
        ) as first_run:
            second_future = executor.submit(run_flow, hub, "second", job_id="second", status=None)
            expected_progress = {"label": "Waiting for job first", "done": 0, "total": None}
            wait_until(lambda: any(job.get("progress") == expected_progress for job in hub.jobs("second")))
            assert run_flow(hub, "other", status=None)["stepResponses"]
            assert hub.job("second")["stepResponses"] == {}
            first_end_time = first_run.finish_job()["timeEnded"]
        assert second_future.result()["stepResponses"]["1"]["stepStartTime"] > first_end_time


def test_a_job_that_ran_no_flow_is_not_resumed(hub, step):
    run_flow(hub, "f", step_function=step, job_id="j")
    with pytest.raises(UsageError, match="Repeat the command"):
        hub.resume("j")


def abort_after_steps(plan, step_count):
    with pytest.raises(RuntimeError), create_job_run(*plan) as run:
        for step in run.steps[:step_count]:
            run.run_step(step)
        raise_error(run)


def test_resume_finishes_a_job_aborted_after_its_last_step(hub, paused_flow):
    paused_flow.release_steps()
    abort_after_steps(RunRequest("gated").build_plan(hub.session.create_job_context("j")), step_count=2)
    before = hub.job("j")
    assert before["jobStatus"] == "failed"
    job = hub.resume("j")
    assert (job["jobStatus"], job["stepResponses"]) == ("finished", before["stepResponses"])
    assert hub.failed_items("j") == []
    assert hub.resume("j")["timeEnded"] == job["timeEnded"]


def test_later_steps_stay_pending_when_a_resume_aborts_between_steps(hub, step):
    flow = json.loads((hub.project.root / "flows/f.flow.json").read_text())
    flow["steps"]["2"] = flow["steps"]["1"] | {"name": "later"}
    write_files(hub.project.root, {"flows/f.flow.json": flow})
    step.hooks["c"] = raise_error
    assert [item["success"] for item in step.start_job()["stepResponses"].values()] == [False, True]
    abort_after_steps((*build_resume_plan(hub.session.create_job_context("j")), step), step_count=1)
    assert [item.number for item in build_resume_plan(hub.session.create_job_context("j"))[2]] == ["2"]
    assert step.resume_job()["jobStatus"] == "finished"
    assert build_resume_plan(hub.session.create_job_context("j"))[2] == []
