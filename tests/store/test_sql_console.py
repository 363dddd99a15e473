"""User-supplied SQL and external databases."""

import threading

import pytest

from goldhub.common.errors import InputError, UsageError
from goldhub.store import sql_console
from goldhub.store.external_database import read_external_database


def test_a_result_stream_can_be_closed_early(store):
    chunks = sql_console.execute_statement(store, "select generate_series(1, 10000000)")
    assert next(chunks)[1][0] == (1,)
    closing_thread = threading.Thread(target=chunks.close, daemon=True)
    closing_thread.start()
    closing_thread.join(20)
    assert not closing_thread.is_alive()


def test_write_mode_runs_a_non_transactional_statement(hub):
    assert hub.sql("vacuum member", write=True)["status"].tolist() == ["VACUUM"]


def test_a_constraint_violation_is_a_usage_error_and_rolls_back_all_statements(hub):
    with pytest.raises(UsageError, match="duplicate key"):
        hub.sql("create table mine (n int unique); insert into mine values (1), (1)", write=True)
    assert hub.sql("select from pg_class where relname = 'mine'").shape[0] == 0


def test_the_error_for_a_malformed_url_omits_the_password(tmp_path):
    with pytest.raises(InputError, match="must look like") as exc_info:
        list(read_external_database(f"postgresql://bo:hunter%zz@/db?host={tmp_path}", "people", None))
    assert "hunter" not in str(exc_info.value)


def test_a_long_number_in_json_keeps_its_digits(hub):
    [json_value] = hub.sql("select '[123456789012345678901234567890.5]'::jsonb as j")["j"]
    assert str(json_value[0]) == "123456789012345678901234567890.5"
