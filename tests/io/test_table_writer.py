"""Written files round-trip, and spreadsheet formulas in them are escaped."""

import csv
import json

import openpyxl
import pyarrow as pa
import pytest

from goldhub.common.errors import InputError, UsageError
from goldhub.io.data_sources import create_data_source
from goldhub.io.row_batches import ReadOptions, concatenate_tables, to_json_objects
from goldhub.io.table_writer import OUTPUT_FORMATS, write_file

FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+A1", "\t=1", " =HYPERLINK(1)"]
NON_FORMULAS = ["-5", "-1.5e3", "+44 20 7946 0000", "+1 (555) 010-9999 x12", "a=b", "<r>x</r>"]


@pytest.mark.parametrize("kind", [*OUTPUT_FORMATS, "csv.gz", "xlsx.gz"])
def test_text_round_trips(tmp_path, kind):
    table = pa.table({"id": ["007", "12345678901234567890"], "a b": ['x,"y"\n|\tz', "王"]})
    assert write_file(tmp_path / f"a.{kind}", [table.slice(0, 1), table.slice(0, 0), table.slice(1)]) == 2
    assert (
        concatenate_tables(
            rows.table for rows in create_data_source(tmp_path / f"a.{kind}", ReadOptions()).read_batches()
        )
        == table
    )


def test_formulas_stay_text_and_numbers_stay_as_they_are(tmp_path):
    table = pa.table({"=name": FORMULAS + NON_FORMULAS})
    for name in ("a.csv", "a.xlsx", "a.jsonl"):
        write_file(tmp_path / name, [table])
    with (tmp_path / "a.csv").open() as file:
        assert [row[0] for row in csv.reader(file)] == ["'" + text for text in ("=name", *FORMULAS)] + NON_FORMULAS
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells[1:]] == [(text, "s") for text in FORMULAS + NON_FORMULAS]
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == table.to_pylist()


def test_an_id_is_never_escaped_and_a_failed_write_preserves_the_old_file(tmp_path):
    file, tables = tmp_path / "a.csv", [pa.table({"id": ["1"]}), pa.table({"id": ["=2"]})]
    file.write_text("old")
    with pytest.raises(InputError, match=r"Parquet or xlsx.*`raw=True`"):
        write_file(file, tables, id_columns=["id"])
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")
    write_file(file, tables, id_columns=["id"], raw=True)
    assert file.read_text() == "id\n1\n=2\n"


def test_an_unknown_extension_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="extension"):
        write_file(tmp_path / "a.doc", [])


def test_a_long_name_is_written(tmp_path):
    file = tmp_path / f"{'é' * 120}.csv"
    write_file(file, [pa.table({"a": ["x"]})])
    assert file.read_text() == "a\nx\n"


def test_non_finite_floats_become_json_strings():
    table = pa.table({"x": [1.5, float("nan"), float("-inf"), None]})
    values = [json.loads(text)["x"] for text in to_json_objects(table).to_pylist()]
    assert values == [1.5, "NaN", "-Infinity", None]
