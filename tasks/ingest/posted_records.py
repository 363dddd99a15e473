"""Protection of posted records from input files that are older than they are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from goldhub.common.errors import InputError
from goldhub.io.file_discovery import InputFile
from goldhub.jobs.outcome import StepOutcome
from goldhub.jobs.step_run import StepRun
from goldhub.model.identifiers import Int64Array
from goldhub.model.posted_values import POSTED_COLLECTION
from goldhub.model.query import Collections
from goldhub.store.selection import DocumentSelection


def find_newer_posted_keys(context: StepRun, new_files: Sequence[InputFile]) -> Int64Array:
    """Return the keys of the records that were posted after the last modification of `new_files`."""
    modification_times = []
    for file in new_files:
        with suppress(InputError):  # the reader reports it
            modification_times.append(datetime.fromtimestamp(file.get_modification_time(), UTC))
    since = max(modification_times, default=None)
    selection = DocumentSelection(context.step.target_database, Collections((POSTED_COLLECTION,)), since=since)
    with context.store.open_snapshot() as tx:
        return selection.get_keys(tx)


def drop_posted_rows(context: StepRun, outcome: StepOutcome, posted_keys: Int64Array) -> StepOutcome:
    """Return `outcome` without the documents whose keys are in `posted_keys`."""
    if not (outcome.documents and (is_posted := np.isin(outcome.documents.keys, posted_keys)).any()):
        return outcome
    message = "Records that were posted after the input last changed keep their posted values."
    if message not in context.report.messages:
        context.report.messages.append(message)
    return replace(outcome, documents=outcome.documents.filter(~is_posted))
