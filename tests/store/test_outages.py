"""Retries during a prolonged database outage."""

from types import SimpleNamespace

import pytest

from goldhub.common.errors import TransientError
from goldhub.store import database


def test_retry_backoff_is_not_repeated_during_one_outage(empty_database_url, tmp_path, monkeypatch):
    sleep_durations = []
    fake_clock = SimpleNamespace(sleep=sleep_durations.append, monotonic=lambda: 1 + sum(sleep_durations))
    monkeypatch.setattr(database, "time", fake_clock)
    monkeypatch.setattr(database, "random", SimpleNamespace(uniform=max))
    store = database.Store(empty_database_url)
    store.close()
    store.url = f"postgresql:///hub?host={tmp_path}"
    sleep_counts = []
    for _ in range(2):
        with pytest.raises(TransientError):
            store.run_transaction(None, lambda tx: tx.get_latest_revision_time())
        sleep_counts.append(len(sleep_durations))
    assert sleep_counts[0] == sleep_counts[1] > 0
    store.url = empty_database_url
    assert store.run_transaction(None, lambda tx: tx.fetch_value("select 1")) == 1
    store.close()
