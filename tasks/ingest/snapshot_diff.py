"""Snapshot mode: the input is the complete content of its sources, so absent records are retired."""

from collections.abc import Iterable

import numpy as np

from goldhub.common.errors import NeedsConfirmation
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.identifiers import EMPTY_KEYS, Int64Array
from goldhub.model.posted_values import POSTED_COLLECTION
from goldhub.model.query import And, Collections, Directories, Or, Query
from goldhub.store.selection import DocumentSelection
from goldhub.tasks.ingest.settings import IngestSettings


def find_absent_keys(context: StepRun, settings: IngestSettings, outcomes: Iterable[StepOutcome]) -> Int64Array:
    """Return the keys of stored records that `outcomes` lacks.

    Call it before any write, so that an error leaves the hub unchanged.
    """
    step = context.step
    query: Query = Collections(step.collections)
    if step.entity_type:  # a record that was posted before its source's first load is in none of those collections
        query = Or(
            (query, And((Collections((POSTED_COLLECTION,)), Directories((f"/{step.entity_type}/",), deep=True))))
        )
    with context.store.open_snapshot() as tx:
        if not DocumentSelection(step.target_database, query).has_documents(tx):
            return EMPTY_KEYS
    sources = set() if settings.id_scheme.source_column else {settings.id_scheme.source}
    keys = [EMPTY_KEYS]
    for outcome in outcomes:
        if outcome.failures:
            context.report.messages.append("Nothing is retired: a row that failed could be any record.")
            return EMPTY_KEYS
        keys.append(outcome.documents.keys if outcome.documents else EMPTY_KEYS)
        sources |= {stamp.source or "" for stamp in outcome.documents.stamps.values()} if outcome.documents else set()
        context.report_progress(f"{step.name}: comparing", sum(map(len, keys)), None)
    present_keys, absent_keys = np.concatenate(keys), [EMPTY_KEYS]
    for source in sorted(sources):
        with context.store.open_snapshot() as tx:
            stored_keys = DocumentSelection(step.target_database, query, source=source).get_keys(tx)
        absent_keys.append(stored_keys[~np.isin(stored_keys, present_keys)])
        if 2 * len(absent_keys[-1]) > len(stored_keys) and not context.job.confirmed:
            raise NeedsConfirmation(
                f"This snapshot would retire {len(absent_keys[-1]):,} of the {len(stored_keys):,} records of "
                f'"{source}". '
                "If the file is complete, add `confirmed=True`."
            )
    return np.concatenate(absent_keys)
