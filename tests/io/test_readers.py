"""Each file variant yields the same records as the clean file, or an error that names the cause."""

import csv
import datetime as dt
import gzip
import io
import json
import random
import zipfile

import openpyxl
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from goldhub.common.errors import AmbiguousInputError, InputError, UsageError
from goldhub.io import csv_reader, json_reader, limits, xml_reader
from goldhub.io.data_sources import create_data_source
from goldhub.io.row_batches import ReadOptions
from goldhub.profiling.record_loading import InputOptions, load_records

PEOPLE = [
    {"id": "007", "name": "Zoë Müller", "zip": "01234", "account": "12345678901234567890123"},
    {"id": "008", "name": 'Li, "王"', "zip": "00501", "account": "1.10"},
]
CSV = 'id,name,zip,account\n007,Zoë Müller,01234,12345678901234567890123\n008,"Li, ""王""",00501,1.10\n'
JSON_LINES = "".join(json.dumps(person) + "\n" for person in PEOPLE)
XML = "".join("<p>" + "".join(f"<{k}>{v}</{k}>" for k, v in person.items()) + "</p>" for person in PEOPLE)


def build_delimited_text(separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([PEOPLE[0], *(person.values() for person in PEOPLE)])
    return text.getvalue()


def build_workbook(*sheets):
    workbook_object, data = openpyxl.Workbook(), io.BytesIO()
    workbook_object.remove(workbook_object.active)
    for number, rows in enumerate(sheets):
        sheet = workbook_object.create_sheet(f"s{number}")
        for row in rows:
            sheet.append(list(row))
    workbook_object.save(data)
    return data.getvalue()


def build_zip(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name.replace("_", "."), text)
    return data.getvalue()


@pytest.fixture
def load_file(tmp_path):
    def load(name, content, ids=(), **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_records([tmp_path / name], InputOptions(ids, read_options=ReadOptions(**options)))

    return load


def to_records(loaded):
    return [{"id": key} | row for key, row in zip(loaded.ids.to_pylist(), loaded.table.to_pylist(), strict=True)]


FILE_VARIANTS = {
    "plain.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "utf16.csv": CSV.encode("utf-16"),
    "utf16be.json": ("\ufeff" + json.dumps(PEOPLE)).encode("utf-16-be"),
    "utf16.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "bom.xml": f"\ufeff<people>{XML}</people>",
    "mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": build_delimited_text(";"),
    "hint.csv": "sep=|\r\n" + build_delimited_text("|"),
    "section sign.csv": "sep=§\r\n" + build_delimited_text("§"),
    "tabs.txt": build_delimited_text("\t"),
    "title.csv": "Customers\nExported:,3 May\n\n" + CSV,
    "empty rows.csv": CSV.replace("\n", "\n,,,\n\n"),
    "trailing separator.csv": CSV.replace("\n", ",\n"),
    "joined.csv": CSV.replace("\n008", "\nid,name,zip,account\n008"),
    "total.csv": CSV + "Total,,,12.5\n",
    "units.csv": CSV.replace("account\n", "account\n,,,[EUR]\n"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "packed.zip": build_zip(people_csv=CSV, readme_pdf="x"),
    "array.json": json.dumps(PEOPLE, indent=2),
    "wrapped.json": json.dumps({"count": 2, "result": {}, "data": PEOPLE}),
    "numbers.json": json.dumps(PEOPLE)
    .replace('"1.10"', "1.10")
    .replace('"12345678901234567890123"', "12345678901234567890123"),
    "lines.json": JSON_LINES,
    "lines.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "array.jsonl": json.dumps(PEOPLE, indent=2),
    "plain.xml": f"<people>{XML}</people>",
    "wrapped.xml": f'<export xmlns="urn:x"><when>now</when><people>{XML}</people></export>',
    "utf16.xml": f'<?xml version="1.0" encoding="UTF-16"?><people>{XML}</people>'.encode("utf-16"),
    "low.xlsx": build_workbook([*[[]] * 70, PEOPLE[0], *(person.values() for person in PEOPLE)]),
    "book.xlsx": build_workbook([["Read me"]], [["Customers"], [], PEOPLE[0], *(person.values() for person in PEOPLE)]),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_every_file_variant_yields_the_same_records(load_file, name):
    loaded = load_file(name, FILE_VARIANTS[name])
    assert (to_records(loaded), loaded.failed) == (PEOPLE, [])


def test_other_encodings_need_the_flag(load_file):
    with pytest.raises(InputError, match="`encoding=`"):
        load_file("a.csv", CSV.encode("utf-16-le"))
    with pytest.raises(InputError, match="`encoding=`"):
        load_file("a.json", '[{"name": "Zoë"}]'.encode("cp1252"))
    assert to_records(load_file("a.csv", CSV.encode("utf-16"), encoding="utf-16")) == PEOPLE
    for encoding in ("utf-8-sig", "utf_16_le", "utf-16"):
        text = f'<?xml version="1.0" encoding="UTF-16"?><people>{XML}</people>'
        assert to_records(load_file("a.xml", text.encode(encoding), encoding=encoding)) == PEOPLE
    for encoding in ("klingon", "hex"):
        with pytest.raises(UsageError, match="no encoding"):
            load_file("a.csv", CSV, encoding=encoding)


def test_typed_values_are_converted_to_text(load_file, tmp_path):
    row = {"id": 7, "born": dt.datetime(1980, 2, 13), "phone": 4915112345678.0, "ok": True}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    expected = [{"id": "7", "born": "1980-02-13", "phone": "4915112345678", "ok": "true"}]
    assert to_records(load_file("a.xlsx", build_workbook([row, row.values()]))) == expected
    assert to_records(load_records([tmp_path / "a.parquet"], InputOptions())) == expected
    assert to_records(load_records([pd.DataFrame([row]).set_index("id")], InputOptions())) == expected


def test_a_table_or_a_query_is_read_and_never_written(empty_database_url):
    with psycopg.connect(empty_database_url) as connection:
        connection.execute("""create table "My People" as select 1 id, '50%' "a b", date '1980-02-13' born""")
        connection.execute("create sequence s")

    def read_records(**options):
        return to_records(load_records([empty_database_url], InputOptions(read_options=ReadOptions(**options))))

    expected = [{"id": "1", "a_b": "50%", "born": "1980-02-13"}]
    assert read_records(table="My People") == expected
    assert read_records(query="""select * from "My People" where "a b" like '5%';""") == expected
    with pytest.raises(InputError, match="read-only"):
        read_records(query="select nextval('s') as n")
    with pytest.raises(InputError, match="does not exist"):
        read_records(table="nobody")


def test_the_label_omits_the_password():
    data_source = create_data_source(
        "postgresql://ann:s3cret@db/crm?password=s3cret&sslmode=require", ReadOptions(table="t")
    )
    assert data_source.label == "postgresql://ann@db/crm?sslmode=require"


def test_nested_values_are_columns_and_repeats_are_lists(load_file):
    ann = {"id": 1, "name": {"first": "Ann"}, "phones": [{"n": "1"}, {"n": "2"}]}
    text = json.dumps([ann, {"id": 2, "phones": [{"n": "3"}]}])
    assert to_records(load_file("a.json", text)) == [
        {"id": "1", "name_first": "Ann", "phones_n": ["1", "2"]},
        {"id": "2", "name_first": None, "phones_n": ["3"]},
    ]


def test_repeated_and_blank_headers_keep_their_columns(load_file):
    assert to_records(load_file("a.csv", "id,tel,tel,\n1,a,b,c\n")) == [
        {"id": "1", "tel": "a", "tel_2": "b", "column_4": "c"}
    ]


def test_invalid_rows_fail_individually_with_line_numbers(load_file):
    text = 'id,a,b\n1,"two\nlines",x\n2,short\n3,"open,x\n4,y,z\n1,again,x\n,none,x\n5,too,many,cells\n'
    loaded = load_file("a.csv", text, ["id"])
    assert loaded.ids.to_pylist() == ["1", "4"]
    assert [row.line for row in loaded.failed] == [4, 5, 7, 8, 9]
    assert "line 2 has it already" in loaded.failed[2].cause
    assert "again" in loaded.failed[2].text
    loaded = load_file("a.jsonl", '{"id": 1, "a": 1}\n{"id": \n{"id": 2, "a": 1}\n')
    assert (loaded.ids.to_pylist(), [row.line for row in loaded.failed]) == (["1", "2"], [2])


def test_an_unclosed_quote_on_the_last_line_fails_despite_an_even_quote_count(load_file):
    loaded = load_file("a.csv", 'id,a,b\n1,x,y\n2,5" disk,"open\n')
    assert (loaded.ids.to_pylist(), [row.line for row in loaded.failed]) == (["1"], [3])


def test_a_cell_loses_its_nul_characters(load_file):
    assert to_records(load_file("a.xlsx", build_workbook([["id", "a"], ["1", "x_x0000_"]]))) == [{"id": "1", "a": "x"}]


def test_rows_without_a_unique_id_get_content_hash_ids(load_file):
    loaded = load_file("a.csv", "id,a\n1,x\n1,x\n2,y\n")
    first, second, third = loaded.ids.to_pylist()
    assert second == f"{first}-2"
    assert "line 3" in loaded.notes[0]
    assert load_file("b.csv", "a,id,new\ny,2,\n2,y,\ny,2,\n").ids[0].as_py() == third


def test_a_global_identifier_remains_an_attribute(load_file):
    assert load_file("a.csv", "tax_id,name\n1,a\n2,b\n").table.column_names == ["tax_id", "name"]
    assert load_file("a.csv", "email,name\na@b.c,a\n", ["Email"]).table.column_names == ["email", "name"]


@pytest.mark.parametrize("seed", range(8))
def test_block_boundaries_do_not_affect_the_result(load_file, monkeypatch, seed):
    rng = random.Random(seed)
    values = ["a", "é", "x,y", 'q"q', "two\nlines", "b" * 40][: 2 + seed]
    rows = [{"id": str(n), "a": rng.choice(values), "b": rng.choice(values)} for n in range(120)]
    text = io.StringIO()
    csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"])).writerows(
        [rows[0], *(record.values() for record in rows)]
    )
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", rng.randrange(300, 500))
    monkeypatch.setattr(json_reader, "_BUFFER_CHARACTERS", rng.randrange(20, 200))
    monkeypatch.setattr(xml_reader, "_BLOCK_BYTES", rng.randrange(300, 500))
    loaded = load_file("a.csv", text.getvalue() + "3,last,row\n", ["id"])
    assert to_records(loaded) == rows
    assert [row.line for row in loaded.failed] == [text.getvalue().count("\n") + 1]
    assert to_records(load_file("a.json", json.dumps({"data": rows}))) == rows
    xml = "".join("<r>" + "".join(f"<{k}>{v}</{k}>" for k, v in row.items()) + "</r>" for row in rows)
    assert to_records(load_file("a.xml", f"<all>{xml}</all>")) == rows


def test_a_directory_is_one_source_unless_its_file_stems_differ(tmp_path):
    for number, name in enumerate(("parts/part-1.csv", "parts/part-2.csv", "all/crm.csv", "all/web.csv", "crm.csv")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"id,a\n{number},x\n")

    def load_sources(*names):
        return load_records([tmp_path / name for name in names], InputOptions()).sources.to_pylist()

    assert load_sources("parts") == ["parts", "parts"]
    assert load_sources("parts/part-*.csv") == ["part", "part"]
    assert load_sources("all") == load_sources("all/*.csv") == ["crm", "web"]
    with pytest.raises(AmbiguousInputError, match="`source=`"):
        load_sources("all", "crm.csv")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "1,ann@example.org\n2,bob@example.org\n", "Add a header row"),
        ("a.csv", FILE_VARIANTS["book.xlsx"], "is not text"),
        ("a.xlsx", CSV, "as a spreadsheet"),
        ("a.parquet", CSV, "as Parquet"),
        ("a.csv.gz", FILE_VARIANTS["packed.csv.gz"][:-20], "damaged"),
        ("a.json", '[{"a": 1},\n{"a": ', "line 2"),
        ("a.json", '[{"a":' + "[" * 5000 + "]" * 5000 + "}]", "nested deeper"),
        ("a.xml", "<a>" * 5000 + "</a>" * 5000, "limits"),
        ("a.csv.gz", gzip.compress(b"id,a\n" + b"1,x\n" * 400_000), "expands"),
        ("a.zip", build_zip(a_csv="id,a\n" + "1,x\n" * 400_000), "expands"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_an_unreadable_file_is_rejected_with_its_cause(load_file, monkeypatch, name, content, cause):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", limits.MIB)
    with pytest.raises(InputError, match=cause):
        load_file(name, content)


def test_xml_loads_no_external_entity(load_file, tmp_path):
    (tmp_path / "other.txt").write_text("from elsewhere")
    entity = f'<!DOCTYPE r [<!ENTITY e SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'
    with pytest.raises(InputError, match="Entity 'e'"):
        load_file("a.xml", f"{entity}<r><p><id>1</id><a>&e;</a></p></r>")


def test_a_zip_with_a_corrupt_central_directory_is_rejected(tmp_path):
    with zipfile.ZipFile(file := tmp_path / "a.zip", "w") as archive:
        for name in "abc":
            archive.writestr(f"{name}.csv", "id,name\n1,Ann\n")
    data = bytearray(file.read_bytes())
    data[data.index(b"PK\1\2") + 32] = 200  # the length of the first entry's comment
    file.write_bytes(data)
    with pytest.raises(InputError, match="list of entries is broken"):
        list(create_data_source(file, ReadOptions(), "a").read_batches())


@pytest.mark.parametrize("url", ["postgresql://me:se/cret@host/crm", "postgresql://me:secret@[::1/crm"])
def test_the_label_of_a_malformed_url_omits_the_password(url):
    data_source = create_data_source(url, ReadOptions(query="select 1"), "a")
    assert (data_source.name, "cret" in data_source.label) == ("crm", False)
