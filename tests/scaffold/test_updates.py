"""A later file never silently overwrites, blanks or duplicates the stored records of its source."""

import gzip
import io
import json

import fsspec
import openpyxl
import pytest
from support.hub_fixtures import write_files

from goldhub.common.errors import AmbiguousInputError, NeedsConfirmation, UsageError

CRM = """No,name,city,email,country
1,Ann Lee,Leeds,ann@example.org,GB
2,Bob Ray,York,bob@example.org,GB
3,Cy Fox,Bath,cy@example.org,GB
"""


@pytest.fixture
def master(hub, tmp_path, no_prefect):
    def master(text, name="crm.csv", **options):
        write_files(tmp_path, {name: text})
        return hub.master(tmp_path / name, source="crm", **options)

    return master


def get_golden(hub, *columns):
    return sorted(map(tuple, hub.golden()[list(columns)].fillna("").to_numpy()))


def test_row_numbers_do_not_overwrite_other_people(hub, master):
    master(CRM)
    next_month = "No,name,city,email,country\n1,Di Ross,Hull,di@example.org,GB\n2,Ed Orr,York,ed@example.org,GB\n"
    with pytest.raises(NeedsConfirmation, match="do not resemble"):
        master(next_month + "3,Flo May,Ely,flo@example.org,GB\n")
    assert get_golden(hub, "name") == [("Ann Lee",), ("Bob Ray",), ("Cy Fox",)]
    assert master(CRM.upper().replace("NO,NAME,CITY,EMAIL,COUNTRY", "No,name,city,email,country")).complete
    assert master(next_month, confirmed=True).loaded["changed"] == 2


def test_an_absent_column_keeps_its_value_and_an_empty_cell_clears_it(hub, master):
    master(CRM)
    fix = "No,email\n1,lee@example.org\n2,\n"
    assert master(fix, "fix.csv").loaded["changed"] == 2
    expected = [("Ann Lee", "lee@example.org"), ("Bob Ray", ""), ("Cy Fox", "cy@example.org")]
    assert get_golden(hub, "name", "email") == expected
    assert master(fix + "3,cy@example.org\n", "fix.csv").loaded["unchanged"] == 3
    # A renamed column replaces the stored one.
    master("No,E-Mail Address\n3,fox@example.org\n", "fix.csv")
    assert get_golden(hub, "name", "city", "email")[2] == ("Cy Fox", "Bath", "fox@example.org")


def test_an_absent_nested_key_keeps_its_value(hub, master):
    ann = {"id": 1, "name": "Ann", "home": {"city": "Leeds", "zip": "LS1"}, "pets": [{"age": 3}], "note": "x"}
    master(json.dumps([ann]), "crm.json")
    master(json.dumps([{"id": 1, "home": {"zip": "LS2"}, "note": None}]), "fix.json")
    [golden] = hub.golden().fillna("").to_dict("records")
    assert [golden[name] for name in ("name", "home_city", "home_zip", "note")] == ["Ann", "Leeds", "LS2", ""]
    assert list(golden["pets_age"]) == ["3"]


def test_a_snapshot_that_lacks_known_columns_asks_once(hub, master):
    master(CRM)
    snapshot = "No,name,country\n1,Ann Lee,GB\n2,Bob Ray,GB\n3,Cy Fox,GB\n"
    with pytest.raises(NeedsConfirmation, match="city, email"):
        master(snapshot, snapshot=True)
    assert get_golden(hub, "city")[0] == ("Bath",)
    master(snapshot, snapshot=True, confirmed=True)
    assert get_golden(hub, "city") == [("",)] * 3
    assert master(snapshot + "4,Di Ross,GB\n", snapshot=True).loaded["new"] == 1


def test_formatted_ids_do_not_duplicate_records_that_were_loaded_unformatted(hub, tmp_path, no_prefect):
    workbook = openpyxl.Workbook()
    for row in (["id", "name"], [41, "Ann Lee"], [42, "Bob Ray"]):
        workbook.active.append(row)
    workbook.save(path := tmp_path / "crm.xlsx")
    hub.master(path)
    workbook.active["A2"].number_format = workbook.active["A3"].number_format = "0000"
    workbook.save(path)
    with pytest.raises(NeedsConfirmation, match="raw_numbers=True"):
        hub.master(path)
    assert hub.master(path, raw_numbers=True).records == 2
    assert json.loads((hub.project.root / "steps/ingestion/load-crm.step.json").read_text())["rawNumbers"] is True


def test_files_of_one_source_need_the_same_read_options(hub, tmp_path):
    write_files(tmp_path, {"a.csv": CRM, "b.csv": CRM})
    with pytest.raises(AmbiguousInputError, match="different read options"):
        hub.master(tmp_path / "a.csv", tmp_path / "b.csv", source="crm", encoding=["utf-8", "cp1252"])


def test_an_unreadable_file_fails_alone_in_each_run(hub, tmp_path, no_prefect):
    write_files(tmp_path, {"in/part1.csv": CRM})
    hub.master(tmp_path / "in")
    write_files(tmp_path, {"in/part2.csv": "No,name,city,email,country\n4,Di Ross,Hull,di@example.org,GB\n"})
    (tmp_path / "in/part3.csv").symlink_to("absent")
    for _ in range(2):
        job = hub.run("record")
        assert [item["item"] for item in hub.failed_items(job["jobId"])] == [str(tmp_path / "in/part3.csv")]
        assert len(hub.golden()) == 4


def test_an_in_memory_file_is_mastered_with_its_column_overrides(hub, master):
    master(CRM)
    upload = io.BytesIO(gzip.compress(b"id,name,AREA,email\n1,Di Ross,Hull,di@example.org\nbad row\n"))
    upload.name = "shop.csv.gz"
    with pytest.raises(UsageError, match='no input has a new column "AREAS"'):
        hub.master(upload, columns={"AREAS": "city"})
    result = hub.master(upload, columns={"AREA": "city", "email": ""})
    assert result.failed == 1
    assert get_golden(hub, "name", "city", "email", "email_2")[3] == ("Di Ross", "Hull", "", "di@example.org")
    assert hub.run("record")["jobStatus"] == "finished"
    assert not fsspec.filesystem("memory").glob("/goldhub-*/*")


def test_an_opt_out_that_an_earlier_release_lost_returns_in_the_next_run(hub, master, monkeypatch):
    rows = "".join(f"{number},Ann Lee,ann@example.org,1980-02-13,{flag}\n" for number, flag in enumerate("NYY"))
    with monkeypatch.context() as patch:
        patch.setattr("goldhub.mastering.stored_rules._SURVIVORSHIP_VERSION", 1)
        patch.setattr("goldhub.survivorship.golden_records.find_property_gradings", lambda *_: {})
        master(f"id,name,email,born,email_opt_in\n{rows}")
    assert get_golden(hub, "email_opt_in") == [("Y",)]
    hub.run("person")
    assert get_golden(hub, "email_opt_in") == [("N",)]
