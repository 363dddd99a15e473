"""Files, frames and the SQL view have the datatypes of the entity model."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.hub_fixtures import write_files
from support.people import COLUMNS, load_and_master, write_project
from support.project_builders import build_entity_model

from goldhub.io.output_types import annotate_datatypes
from goldhub.io.table_writer import write_file
from goldhub.model.entity import LeafProperty
from goldhub.model.export_request import Expression, parse_predicate
from goldhub.tasks.export.row_filter import RowFilter
from goldhub.tasks.export.type_casting import cast_columns

MAX_LONG = 2**63 - 1
# By property: the datatype, a stored value, its typed equivalent, and an invalid value.
CASES = {
    "id": ("unsignedLong", MAX_LONG, MAX_LONG, MAX_LONG + 1),
    "age": ("integer", "+7", 7, 1.5),
    "it's": ("decimal", 19.99, Decimal("19.99"), "n/a"),
    "height": ("double", 1.5, 1.5, "tall"),
    "member": ("boolean", True, True, "yes"),
    "born": ("date", "2014-01-06Z", date(2014, 1, 6), "2014-02-30"),
    "seen": ("dateTime", "2014-01-06T10:00:00+02:00", datetime(2014, 1, 6, 8, tzinfo=UTC), "soon"),
    "died": ("date", "9999-12-31", date.max, "0000-01-01"),
}
VALID_VALUES, TYPED_VALUES, INVALID_VALUES = ({name: case[at] for name, case in CASES.items()} for at in (1, 2, 3))


@pytest.fixture
def populated_hub(hub):
    write_project(hub.project.root, merge={})
    datatypes = {name: case[0] for name, case in CASES.items()} | {"floors": ["integer"]}
    model = build_entity_model("Person", dict.fromkeys(("first", "last", "email", "phone"), "string") | datatypes)
    write_files(hub.project.root, {"entities/Person.entity.json": model})
    duplicates = {name: {"email": "twins", "age": age} for name, age in (("c", 40), ("d", 41))}
    load_and_master(
        hub,
        a={"email": "a", "floors": [1, 2], **VALID_VALUES},
        b={"email": "b", "floors": [1, "x"], **INVALID_VALUES},
        **duplicates,
    )
    return hub


def index_by_email(rows):
    return {row["email"]: row for row in rows}


def select_case_columns(row):
    return {name: row[name] for name in CASES}


def test_parquet_has_the_models_types_and_loses_no_value(populated_hub, export):
    path = export("all.parquet", "entity")[0]
    rows = index_by_email(pq.read_table(path).to_pylist())
    assert (select_case_columns(rows["a"]), rows["a"]["floors"], rows["a"]["untypedValues"]) == (
        TYPED_VALUES,
        [1, 2],
        None,
    )
    assert (select_case_columns(rows["b"]), rows["b"]["floors"]) == (dict.fromkeys(CASES), [1, None])
    expected_untyped = {name: str(value) for name, value in INVALID_VALUES.items()} | {"floors": ["1", "x"]}
    assert json.loads(rows["b"]["untypedValues"]) == expected_untyped
    assert (rows["twins"]["age"], json.loads(rows["twins"]["untypedValues"])) == (40, {"age": "[40,41]"})
    assert pq.read_schema(export("none.parquet", "entity", limit=0)[0]) == pq.read_schema(path)


def test_golden_files_frames_and_the_view_agree(populated_hub, tmp_path):
    populated_hub.write_golden(tmp_path / "golden.parquet")
    assert (
        select_case_columns(index_by_email(pq.read_table(tmp_path / "golden.parquet").to_pylist())["a"]) == TYPED_VALUES
    )
    for frame in (populated_hub.golden(), populated_hub.export_frame()):
        assert select_case_columns(index_by_email(frame.to_dict("records"))["a"]) == TYPED_VALUES
    with populated_hub.session.snapshot() as tx:
        rows = index_by_email(tx.fetch_rows("select * from golden_person"))
    assert (select_case_columns(rows["a"]), select_case_columns(rows["b"])) == (TYPED_VALUES, dict.fromkeys(CASES))


def read_rows(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())
    names, *rows = openpyxl.load_workbook(path).active
    assert "f" not in {cell.data_type for row in rows for cell in row}
    return [{name.value: cell.value for name, cell in zip(names, row, strict=True)} for row in rows]


@pytest.mark.parametrize("kind", ["json", "xlsx"])
def test_golden_files_and_exports_cast_valid_values(populated_hub, export, tmp_path, kind):
    texts = {"age": "7", "it's": "19.99", "height": 1.5, "member": "true", "born": "2014-01-06Z"}
    load_and_master(populated_hub, e={"email": "e", "phone": "0123", "floors": ["1", "02"], **texts})
    populated_hub.write_golden(tmp_path / f"golden.{kind}")
    expected = {"age": 7, "it's": 19.99, "height": 1.5, "member": True, "phone": "0123", "id": None}
    if kind == "json":
        expected |= {"born": "2014-01-06Z", "floors": [1, "02"]}
    else:
        expected |= {"born": datetime(2014, 1, 6), "floors": '[1,"02"]'}
    for path in (tmp_path / f"golden.{kind}", export(f"all.{kind}")[0]):
        rows = index_by_email(read_rows(path))
        assert {name: rows["e"][name] for name in expected} == expected
        assert {name: str(value) for name, value in select_case_columns(rows["b"]).items()} == {
            name: str(value) for name, value in INVALID_VALUES.items()
        }


@pytest.mark.parametrize(
    ("datatype", "typed", "texts"),
    [
        ("long", {"-5": -5, "9" * 15: 10**15 - 1}, ["007", "9" * 16, "1.5", "=1+1", 'a,"5', '["5"]', "5\n"]),
        (
            "decimal",
            {"0.50": 0.5, "12345678901234.5": 12345678901234.5},
            ["01.5", "0.1234567890123456", "1."],
        ),
        ("double", {"1.5": 1.5}, ["NaN", "INF", "1e999", "9" * 20]),
        ("boolean", {"false": False}, ["yes", "True"]),
        ("string", {}, ["5", "true", "2014-01-06"]),
        ("date", {}, ["1899-12-31", "2014-02-30", "2014-01-06+02:00", "=TODAY()"]),
        ("dateTime", {}, ["2014-01-06T10:00:00.000001", "9999-12-31T23:00:00-05:00"]),
    ],
)
def test_a_value_that_typing_would_alter_stays_text(tmp_path, datatype, typed, texts):
    table = annotate_datatypes(pa.table({"v": [None, *typed, *texts]}), {"v": datatype})
    for name in ("a.json", "a.xlsx"):
        write_file(tmp_path / name, [table])
        assert [row["v"] for row in read_rows(tmp_path / name)] == [None, *typed.values(), *texts]


def test_a_sheets_times_are_in_utc(populated_hub, export):
    assert index_by_email(read_rows(export("all.xlsx")[0]))["a"]["seen"] == datetime(2014, 1, 6, 8)


def test_the_view_follows_the_model_and_keeps_grants_and_dependent_views(hub):
    def get_view_columns_after_adding(*names):
        write_project(hub.project.root, columns=(*names, *COLUMNS))
        load_and_master(hub, a={"email": "a"})
        return list(hub.sql("select * from golden_person").columns)[2:]

    get_view_columns_after_adding()
    hub.sql("grant select on golden_person to public", write=True)
    assert get_view_columns_after_adding("title") == ["title", *COLUMNS]
    assert hub.sql("select has_table_privilege('public', 'golden_person', 'select')").iloc[0, 0]
    hub.sql("create view mine as select email from golden_person", write=True)
    assert get_view_columns_after_adding("rank", "title") == ["title", *COLUMNS, "rank"]


def test_the_first_of_several_values_is_cast_only_if_it_is_entirely_valid():
    table = pa.table({"v": ['["1,234","5"]', '["12","5"]', "[12,5]", "[12 or so]"]})
    assert cast_columns(table, {"v": "integer"})["v"].to_pylist() == [None, 12, 12, None]


@pytest.mark.parametrize(
    ("datatype", "test", "passing", "failing"),
    [
        ("double", "greater_than 0", ["1e-20", "1e-300", " 5", "INF"], ["0", "NaN", "1_000", "-INF"]),
        ("double", "equal 0", ["0.0", "-0"], ["1e-20"]),
        ("long", f"greater_than {MAX_LONG - 1}", [str(MAX_LONG)], [str(MAX_LONG - 1)]),
        ("string", "less_than 50", ["9", "1_000"], ["100", "nan"]),
        ("date", "equal 2014-01-06+02:00", ["2014-01-06+02:00", "2014-01-06"], ["2014-01-05"]),
        ("date", "less_than 2000-01-01", ["1999-12-31"], ["12-01-06", "epoch", "-infinity"]),
        ("string", "has_value", ["x"], ["", " ", "\t\r\n", "\xa0"]),
        ("string", "fuzzy 山田太郎", ["山本太郎"], ["山本次郎"]),
    ],
)
def test_a_condition_reads_a_value_as_its_datatype_does(datatype, test, passing, failing):
    where = [Expression(**parse_predicate(f"v {test}"))]
    values = [*passing, *failing]
    rows = pa.table({"value": values, "content": [json.dumps({"v": value}) for value in values]})
    matching_rows = RowFilter("record", "T", [LeafProperty("v", ("v",), datatype, False)], where).filter_rows(rows)
    assert matching_rows["value"].to_pylist() == passing
