"""Keep the values of erased records out of failed items, when a later load fails on their rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.identifiers import build_record_uris, hash_uris
from goldhub.profiling.record_ids import list_possible_ids
from goldhub.store import documents
from goldhub.store.erasure import ERASED_PLACEHOLDER
from goldhub.tasks.ingest.settings import IngestSettings


def redact_erased_failures(context: StepRun, settings: IngestSettings, outcome: StepOutcome) -> StepOutcome:
    """Return `outcome` without the text of the failed rows that have an erased record's key, or its id in a cell."""
    if not outcome.failures:
        return outcome
    step, id_scheme = context.step, settings.id_scheme
    ids_by_failure = [
        list_possible_ids(failure.content or "") if id_scheme.id_column else [] for failure in outcome.failures
    ]
    ids = pa.array([record_id for failure_ids in ids_by_failure for record_id in failure_ids], pa.string())
    uris = build_record_uris(step.entity_type or step.name, pa.repeat(id_scheme.source, len(ids)), ids)
    keys = np.append(outcome.items[[failure.position for failure in outcome.failures]], hash_uris(uris))
    failure_indices = np.arange(len(outcome.failures))
    owners = np.append(failure_indices, np.repeat(failure_indices, list(map(len, ids_by_failure))))
    with context.store.begin_transaction() as tx:
        erased_indices = set(owners[documents.get_erased_mask(tx, keys)].tolist())
    failures = [
        replace(failure, message=ERASED_PLACEHOLDER, content=None, stack=None) if index in erased_indices else failure
        for index, failure in enumerate(outcome.failures)
    ]
    return replace(outcome, failures=failures)
