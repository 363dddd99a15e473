"""Conversion of Parquet and pandas values to text."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from goldhub.common.duckdb_engine import build_timestamp_sql
from goldhub.common.errors import InputError
from goldhub.io import row_batches
from goldhub.io.data_sources import create_data_source
from goldhub.io.row_batches import ReadOptions, concatenate_tables, evaluate_sql
from goldhub.profiling.record_loading import InputOptions, load_records


def read_column(source):
    return concatenate_tables(batch.table for batch in create_data_source(source, ReadOptions()).read_batches())[
        "a"
    ].to_pylist()


@pytest.fixture
def write_parquet(tmp_path):
    def write_values(values, **options):
        pq.write_table(pa.table({"a": values}), tmp_path / "a.parquet", **options)
        return tmp_path / "a.parquet"

    return write_values


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (pa.array([dt.datetime(2020, 1, 1, 0, 0, 0, 500_000)]), ["2020-01-01T00:00:00.5"]),
        (pa.array([Decimal("0.10"), Decimal("-0.05")], pa.decimal128(2, 2)), ["0.10", "-0.05"]),
        (pa.array([Decimal("1e-8"), None], pa.decimal256(50, 8)), ["0.00000001", None]),
        (pa.array(["Zoë".encode(), b"\xff", b"\0a", None]), ["Zoë", r"\xFF", r"\x00a", None]),
        (pa.array(["a\0\0", None]), ["a", None]),
        (pa.array([["a\0"], None]), [["a"], None]),
    ],
)
def test_parquet_values(write_parquet, values, texts):
    assert read_column(write_parquet(values)) == texts


def test_sparks_times_are_read_outside_the_range_of_nanoseconds(write_parquet):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1650, 1, 1)]
    file = write_parquet(times, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_column(file) == ["9999-12-31", "1650-01-01"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [(pa.array(np.ones(1, np.float16)), '"a".*halffloat'), (pa.array([b"\xff"]).view(pa.string()), "UTF8")],
)
def test_values_that_cannot_convert_to_text_are_rejected(write_parquet, values, cause):
    with pytest.raises(InputError, match=cause):
        read_column(write_parquet(values))


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (pd.PeriodIndex(["2020-01", None], freq="M"), ["2020-01", None]),
        (pd.cut([1, 5], [0, 2]), ["(0, 2]", None]),
        (pd.arrays.SparseArray([1, 0]), ["1", "0"]),
    ],
)
def test_pandas_extension_types(values, texts):
    assert read_column(pd.DataFrame({"a": values})) == texts


def test_large_rows_are_read_in_smaller_batches(write_parquet, monkeypatch):
    monkeypatch.setattr(row_batches, "_MAX_SLICE_BYTES", 2500)
    values = [str(n) * 1000 for n in range(5)]
    for source in (write_parquet(values), pa.table({"a": values})):
        batches = create_data_source(source, ReadOptions()).read_batches()
        assert [batch.lines.to_pylist() for batch in batches] == [[1, 2], [3, 4], [5]]
        assert read_column(source) == values


def test_a_time_starts_with_its_year():
    texts = ["1970-01-02", " 1970-01-02T01:00+01:00", "1970-01-02Z", "13/02/24", "infinity", "epoch"]
    timestamps = evaluate_sql(pa.table({"a": texts}), f"epoch_us({build_timestamp_sql('c0')})").column(0)
    assert timestamps.to_pylist() == [86_400_000_000] * 3 + [None] * 3


def test_any_arrow_stream_or_ipc_file_yields_the_same_rows(tmp_path):
    rows = {"id": [1, 2], "name": ["Zoë", None], "tier": ["a", "b"], "tags": [["x", "y"], ["z"]]}
    table = pa.table(rows)
    frame = polars.DataFrame(rows, schema_overrides={"tier": polars.Categorical})
    frame.write_ipc(tmp_path / "a.arrow", compression="zstd")
    frame.write_ipc_stream(tmp_path / "a.arrows")
    for value in (frame, duckdb.from_arrow(table), table.to_reader(), table.to_batches()[0], *tmp_path.iterdir()):
        loaded = load_records([value], InputOptions())
        assert (loaded.ids.to_pylist(), loaded.table.to_pylist()) == (["1", "2"], table.drop_columns("id").to_pylist())
    (tmp_path / "a.arrow").write_bytes((tmp_path / "a.arrow").read_bytes()[:-20])
    with pytest.raises(InputError, match="as Arrow IPC"):
        load_records([tmp_path / "a.arrow"], InputOptions())
