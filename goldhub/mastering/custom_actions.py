"""The custom actions of match thresholds.

An action has effects outside the hub, so it must not run in a transaction that may be retried or rolled back. A new
pair is stored as pending, and its action runs after the commit: at least once, and twice only after a crash.
"""

import logging
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from goldhub.common.errors import GoldhubError
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.model.identifiers import Int64Array
from goldhub.store import document_reads, notifications
from goldhub.store.database import Store

log = logging.getLogger(__name__)


def schedule_actions(session: EntityTypeSession, notification_ids: Int64Array) -> None:
    """Mark the pairs `notification_ids` as pending. In a job, the merge step runs them; otherwise the commit does."""
    tx = session.tx
    notifications.set_status(tx, notification_ids.tolist(), notifications.ACTION_PENDING)
    if not (tx.author and tx.author.job_id):
        tx.commit_callbacks.append(partial(_try_pending_actions, tx.store, session.type))


def run_pending_actions(store: Store, entity_type: str, progress: ProgressCallback = discard_progress) -> None:
    """Call the action of each pending pair of `entity_type`. If one raises, its pairs and later ones stay pending."""
    called_ids: list[int] = []
    failure = None
    with store.begin_transaction() as tx:
        tx.acquire_lock(f"custom actions of {entity_type}")
        if not (pairs := notifications.list_pending_action_pairs(tx, entity_type)):
            return
        matcher = EntityTypeSession.open_for_read(tx, entity_type).matcher
        assert matcher
        uris = document_reads.get_uris(tx, np.array([(pair["left_key"], pair["right_key"]) for pair in pairs]).ravel())
        try:
            for (left_key, _), group in groupby(pairs, itemgetter("left_key", "label")):
                progress("Custom actions", len(called_ids), len(pairs))
                call_pairs = list(group)
                call_uris = [uris[left_key], *(uris[pair["right_key"]] for pair in call_pairs)]
                rows = [pair | {"left": 0, "right": index} for index, pair in enumerate(call_pairs, 1)]
                matcher.run_custom_actions(pa.Table.from_pylist(rows), pa.array(call_uris))
                called_ids += [pair["id"] for pair in call_pairs]
        except GoldhubError as error:
            failure = error
        notifications.set_status(tx, called_ids, notifications.ACTION_CALLED)
    if failure:
        raise failure


def _try_pending_actions(store: Store, entity_type: str) -> None:
    try:
        run_pending_actions(store, entity_type)
    except GoldhubError as error:  # its message may quote a record
        log.warning("A custom match action failed (%s). The next merge step retries it.", type(error).__name__)
