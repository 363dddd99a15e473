"""A job's status tells the truth about rows that are missing and about errors of the machine."""

import errno
import os

import pytest
from support.hub_fixtures import run_flow, write_files
from support.lineage_fixtures import write_flow

from goldhub.common.errors import InputError, ServiceError
from goldhub.tasks.registry import run_step


@pytest.fixture
def load_files(hub):
    """Return a function that adds files, oldest first, to a `skipLoadedFiles` source, and gives (succeeded, failed)."""
    write_flow(hub.project.root)
    modification_times = iter(range(1_000, 10_000, 1_000))

    def load_files(status, **files):
        for name, text in files.items():
            write_files(hub.project.root, {f"input/{name}.csv": text})
            os.utime(hub.project.root / f"input/{name}.csv", (0, next(modification_times)))
        job = run_flow(hub, "people", ["1", "2"], {"stepOptions": {"1": {"inputFilePath": "input"}}}, status=status)
        return job["stepResponses"]["1"]["successfulEvents"], job["stepResponses"]["1"]["failedEvents"]

    return load_files


def test_a_failed_row_fails_every_run_until_it_is_corrected(load_files):
    assert load_files("finished_with_errors", a="id,given\n1,Ann\n,Bob\n") == (1, 1)
    assert load_files("finished_with_errors") == (1, 1)
    assert load_files("finished", a="id,given\n1,Ann\n2,Bob\n") == (2, 0)
    assert load_files("finished") == (0, 0)


def test_retrying_an_old_file_never_overwrites_a_newer_one(hub, load_files):
    load_files("finished_with_errors", a="id,given\n1,Ann\n,Bob\n")
    assert load_files("finished_with_errors", b="id,given\n1,Anne\n")[1] == 1
    (hub.project.root / "input/b.csv").unlink()
    assert load_files("finished") == (0, 0)
    [uri] = hub.uris("load-crm", database="staging")
    assert b"Anne" in hub.document(uri, database="staging").value


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_steps"),
    [
        (ServiceError("PostgreSQL: could not extend file: No space left on device"), "failed", ["1", "2"]),
        (OSError(errno.ENOSPC, "No space left on device"), "failed", ["1", "2"]),
        (MemoryError(), "failed", ["1", "2"]),
        (InputError("No such file."), "finished_with_errors", ["1", "2", "3"]),
    ],
)
def test_a_system_error_fails_the_job_and_skips_later_steps(hub, error, expected_status, expected_steps):
    def fail_second_step(run):
        if run.step.number == "2":
            raise error
        run_step(run)

    write_flow(hub.project.root)
    job = run_flow(hub, "people", ["1", "2", "3"], step_function=fail_second_step, status=expected_status)
    assert list(job["stepResponses"]) == expected_steps
