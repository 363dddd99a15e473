"""Dry runs: a flow runs as usual, in a transaction that is rolled back, and reports what it changed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from goldhub.api.session import HubBinding, HubSession
from goldhub.jobs.run_request import JobPlan
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.mastering.record_display import HIDDEN_RECORD, display_versions
from goldhub.model.project import Project
from goldhub.store import document_reads
from goldhub.store.database import Transaction
from goldhub.store.dry_run import open_dry_run_store
from goldhub.store.local import hubs
from goldhub.tasks.registry import create_job_run


@contextmanager
def open_dry_run_session(session: HubSession, project: Project) -> Iterator[HubSession]:
    """Yield a session on `project` and the hub of `session`, whose writes to the hub are discarded on exit."""
    with ExitStack() as stack:
        url = session.binding.find_database_url() or stack.enter_context(hubs.create_temporary_hub())
        store = stack.enter_context(open_dry_run_store(url, project))
        yield replace(session, binding=HubBinding(project.root, url, store))


def run_dry_job(session: HubSession, plan: JobPlan) -> dict[str, Any]:
    """Run `plan` in a dry-run `session`. Return the job document, with the records of its examples as text."""
    with create_job_run(*plan) as run:
        job = run.run_steps()
    with session.snapshot() as tx:
        for response in job["stepResponses"].values():
            for example in response.get("summary", {}).get("examples", ()):
                _describe_example(tx, example)
    return job | {"dryRun": True}


def _describe_example(tx: Transaction, example: dict[str, Any]) -> None:
    versions = np.array([version for group in (*example["before"], *example["after"]) for version in group], np.int64)
    records = display_versions(
        EntityTypeSession.open_for_read(tx, example["entityType"]),
        document_reads.read_versions(tx, *np.ascontiguousarray(versions.T)),
    )
    for side in ("before", "after"):
        example[side] = [
            [str(records.get((key, stamp), HIDDEN_RECORD)) for key, stamp in group] for group in example[side]
        ]
