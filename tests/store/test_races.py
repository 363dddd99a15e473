"""Races between two concurrent transactions."""

import time
from concurrent.futures import ThreadPoolExecutor

from goldhub.common.progress import discard_progress
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, Stamp
from goldhub.model.identifiers import hash_uris
from goldhub.store import backup, documents
from goldhub.store.database import Author

IS_BLOCKING_QUERY = "select true from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"


def wait_until_blocked(tx, future):
    while not (future.done() or tx.fetch_value(IS_BLOCKING_QUERY)):
        time.sleep(0.01)


def test_a_backup_started_during_a_restore_is_complete(hub, tmp_path):
    hub.put([Document("/a.json", b"1")])
    row_count = hub.backup(tmp_path / "first.zip")
    with ThreadPoolExecutor(1) as pool, hub.store.begin_transaction(Author("bo")) as tx:
        backup.restore_backup(tx, tmp_path / "first.zip", discard_progress, replace=True)
        wait_until_blocked(tx, backup_future := pool.submit(hub.backup, tmp_path / "second.zip"))
    assert backup_future.result() == row_count + 1  # the revision that marks the restore


def test_a_delete_that_waited_for_an_edit_deletes_the_new_version(hub):
    def delete_document(tx):
        return documents.delete_documents(tx, Database.STAGING, hash_uris(["/a.json"]))

    hub.put([Document("/a.json", b"1")])
    with ThreadPoolExecutor(1) as pool, hub.store.begin_transaction(Author("bo")) as tx:
        documents.write_documents(tx, Chunk.from_columns(Stamp(Database.STAGING), uri=["/a.json"], content=["2"]))
        wait_until_blocked(tx, delete_future := pool.submit(hub.store.run_transaction, Author("cy"), delete_document))
    assert (delete_future.result(), list(hub.uris(database="staging"))) == (1, [])
