import csv
import gzip
import io
import json
import tarfile
import zipfile

import openpyxl
import pyarrow.parquet as pq
import pytest
from support.hub_fixtures import write_files
from support.people import PERSON_MODEL_INFO, load_and_master, write_project, write_records

from goldhub import Hub
from goldhub.common.errors import Forbidden, UsageError
from goldhub.model.export_request import parse_predicate

MODEL = {
    "Person": {
        "pii": ["ssn"],
        "properties": {
            **{name: {"datatype": "string"} for name in ("fullName", "ssn", "zip", "isActive")},
            "age": {"datatype": "integer"},
            "born": {"datatype": "date"},
            "tags": {"datatype": "array", "items": {"datatype": "string"}},
            "homes": {"datatype": "array", "items": {"$ref": "#/definitions/Home"}},
        },
    },
    "Home": {"properties": {"city": {"datatype": "string"}, "floor": {"datatype": "integer"}}},
}
PEOPLE = {
    "a": {
        "fullName": "Zoë O'Neil",
        "ssn": "123-45",
        "zip": "01234",
        "age": 9,
        "born": "2017-03-01",
        "tags": ["new", "vip"],
        "homes": [{"Home": {"city": "Leeds"}}, {"Home": {"city": "York", "floor": 2}}],
    },
    "b": {"fullName": 'Bob "B", Smith\n', "zip": "1234", "age": 40, "born": "1986-01-01Z", "tags": "old"},
    "c": {"fullName": ["=1+1", "Cy"], "age": "unknown", "isActive": "yes"},
}


@pytest.fixture
def populated_hub(hub):
    write_files(hub.project.root, {"entities/Person.entity.json": {"info": PERSON_MODEL_INFO, "definitions": MODEL}})
    write_records(hub, PEOPLE)
    return hub


def index_by_id(rows):
    return {row["recordSourceId"]: row for row in rows}


def test_every_condition(populated_hub):
    cases = {
        "full_name equal ZOË O'NEIL": "a",
        "zip equal 1234": "b",
        "age equal 9.0": "a",
        "tags not_equal vip": "bc",
        "age greater_than 9": "b",
        "age greater_than_equal 9": "ab",
        "born less_than 2000-01-01": "b",
        "born equal 2017-03-01Z": "a",
        "homes.floor less_than_equal 2": "a",
        "fullName starts_with c": "c",
        "homes ends_with ork": "a",
        "fullName contains %": "",
        "fullName not_contains o": "c",
        "fullName fuzzy smiht": "b",
        "fullName fuzzy zoe": "a",
        "homes.city has_value": "a",
        "zip has_no_value": "c",
        "* equal york VIP": "a",
        "* equal yor": "",
        "* contains nkno": "c",
        "record_id equal b": "b",
        "record_source equal CRM": "abc",
        "record_last_updated less_than 1000000000000": "",
    }

    def find_matching_ids(*where):
        return "".join(sorted(populated_hub.export_frame("record", where=where)["recordSourceId"]))

    assert {text: find_matching_ids(parse_predicate(text)) for text in cases} == cases
    conjunction = {"expressions": [parse_predicate("age less_than 50"), parse_predicate("tags equal old")]}
    assert (
        find_matching_ids({"operation": "OR", "expressions": [conjunction, parse_predicate("zip has_no_value")]})
        == "bc"
    )
    for text, message in {"ful_name equal x": 'mean "fullName"', "age equal x": "is a number"}.items():
        with pytest.raises(UsageError, match=message):
            find_matching_ids(parse_predicate(text))


def test_json_parquet_and_sheets_are_exact(populated_hub, export):
    lines = index_by_id(map(json.loads, export("out.jsonl", "record")[0].read_text().splitlines()))
    assert list(lines["a"])[:5] == [
        "recordId",
        "recordType",
        "recordLastUpdated",
        "recordSource",
        "recordSourceId",
    ]
    assert (lines["a"]["age"], lines["a"]["homes.city"], lines["a"]["homes.floor"]) == (
        9,
        ["Leeds", "York"],
        [None, 2],
    )
    assert (lines["c"]["fullName"], lines["c"]["age"], lines["c"]["homes.city"]) == (
        ["=1+1", "Cy"],
        "unknown",
        None,
    )
    assert lines["c"]["attributes.isActive"] == "yes"
    table = index_by_id(pq.read_table(export("out.parquet", "record")[0]).to_pylist())
    assert [table[name]["tags"] for name in "abc"] == [["new", "vip"], ["old"], None]
    assert (table["a"]["zip"], table["a"]["homes.floor"]) == ("01234", [None, 2])
    header, *cells = openpyxl.load_workbook(export("out.xlsx", "record")[0]).active.values
    sheet = index_by_id(dict(zip(header, row, strict=True)) for row in cells)
    assert (sheet["a"]["age"], sheet["a"]["zip"], sheet["a"]["tags"]) == (9, "01234", '["new","vip"]')
    decompressed = io.BytesIO(gzip.decompress(export("out.xlsx.gz", "record")[0].read_bytes()))
    assert list(openpyxl.load_workbook(decompressed).active.values) == [header, *cells]


def test_delimited_and_compressed_files(populated_hub, export):
    csv_path = export(
        "out.csv", "record", attributes=["tags", "full_name", "homes"], exclude_attributes=["homes.floor"]
    )[0]
    with csv_path.open(newline="") as file:
        rows = index_by_id(csv.DictReader(file))
    assert list(rows["b"].items())[5:] == [
        ("tags", "old"),
        ("fullName", PEOPLE["b"]["fullName"]),
        ("homes.city", ""),
    ]
    data = export("out.psv", "record")[0].read_bytes()
    assert data.startswith(b"recordId|recordType|")
    assert gzip.decompress(export("out.psv.gz", "record")[0].read_bytes()) == data
    with zipfile.ZipFile(export("out.psv.zip", "record")[0]) as archive:
        assert archive.read("out.psv") == data
    for name in ("out.psv.tar", "out.psv.tgz"):
        with tarfile.open(export(name, "record")[0]) as archive:
            assert archive.extractfile("out.psv").read() == data


def test_formulas_are_escaped_and_a_failed_export_leaves_no_file(hub, export, tmp_path):
    write_records(hub, {"1": {"a": "=cmd()", "b": "+44 20 7946 0000", "c": -5}})  # a type without a model
    assert export("ok.csv", "record")[0].read_text().endswith(",crm,1,'=cmd(),+44 20 7946 0000,-5\n")
    write_records(hub, {"=2": {}})
    assert "`raw=True`" in export("refused.csv", "record")[1]["errors"][0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hub", "ok.csv"]
    assert ",=2," in export("raw.csv", "record", raw=True)[0].read_text()


def test_pii_is_neither_exported_nor_filterable(populated_hub):
    reader = populated_hub.with_user("bob", ["reader"])
    assert "ssn" not in reader.export_frame("record", attributes=["ssn", "age"]).columns
    assert reader.export_frame("record", where=[{"condition": "contains", "value": "123-"}]).empty
    with pytest.raises(Forbidden):
        reader.export_frame("record", where=[parse_predicate("ssn has_value")])
    assert "123-45" in set(populated_hub.with_user("eve", ["reader", "pii-reader"]).export_frame("record")["ssn"])


def test_the_command_prints_the_next_since_time(hub, cli, tmp_path):
    write_project(hub.project.root)
    load_and_master(hub, a={"email": "x", "city": "Leeds"}, b={"email": "y"})
    result = cli("export", "-o", "out.tsv", "--where", "city equal leeds", "--attributes", "email")
    header, row = (line.split("\t") for line in (tmp_path / "out.tsv").read_text().splitlines())
    assert header == ["entityId", "entityType", "entityLastUpdated", "email"]
    assert (row[0], row[1], row[3]) == (hub.entity_of("crm/a"), "Person", "x")
    assert hub.export_frame(since=result.stdout.strip()).empty
    assert [len(batch["uris"]) for batch in hub.batches(hub.jobs("export")[0]["jobId"])] == [1]


def test_a_hub_without_a_project_directory_exports_the_same_columns(populated_hub, export, database_url, monkeypatch):
    export(kind="record")  # any job stores the models
    monkeypatch.chdir(populated_hub.project.root / "flows")
    with Hub(url=database_url) as projectless_hub:
        assert projectless_hub.export_frame("record").equals(populated_hub.export_frame("record"))


def test_a_truncated_export_leaves_its_connection_usable(hub, export, monkeypatch):
    monkeypatch.setattr("goldhub.store.binary_copy._BYTES_PER_READ", 10_000)
    write_files(hub.project.root, {"entities/Person.entity.json": {"info": PERSON_MODEL_INFO, "definitions": MODEL}})
    write_records(hub, {f"={number}": {"zip": "x" * 200} for number in range(5000)})
    assert len(hub.export_frame("record", limit=100)) == 100
    assert "`raw=True`" in export(kind="record")[1]["errors"][0]
    assert len(hub.export_frame("record")) == 5000
