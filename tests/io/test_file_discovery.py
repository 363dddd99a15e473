"""Expansion of a path, directory or glob into input files."""

import zipfile
from pathlib import Path

import psutil

from goldhub.io.file_discovery import contains_path, find_input_files
from goldhub.profiling.record_loading import InputOptions, load_records

CSV = "id,a\n1,x\n"


def test_brackets_in_a_directory_name_are_not_glob_syntax(tmp_path):
    directory = tmp_path / "Data [2024]"
    directory.mkdir()
    (directory / "crm_1.csv").write_text(CSV)
    assert load_records([directory / "crm_*.csv"], InputOptions()).sources.to_pylist() == ["crm"]
    for pattern in ("crm_*.csv", "**/crm_*.csv"):
        assert contains_path(directory / pattern, directory / "crm_2.csv")
        assert not contains_path(directory / pattern, directory / "web.csv")


def test_brackets_in_a_zip_member_name_are_not_glob_syntax(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("crm [eu].csv", CSV)
        archive.writestr("web.csv", CSV)
    assert load_records([tmp_path / "all.zip"], InputOptions()).sources.to_pylist() == ["crm [eu]", "web"]


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~crm.csv").write_text(CSV)
    assert load_records(["~crm.csv"], InputOptions()).ids.to_pylist() == ["1"]


def test_a_corrupt_zip_file_does_not_fail_other_files(tmp_path):
    (tmp_path / "day1.csv").write_text(CSV)
    (tmp_path / "day2.zip").write_text("PK")
    for input_path in (tmp_path, tmp_path / "day*"):
        loaded = load_records([input_path], InputOptions())
        assert loaded.ids.to_pylist() == ["1"]
        assert ["day2.zip is damaged" in row.cause for row in loaded.failed] == [True]


def test_reading_a_directory_of_zip_files_leaves_none_open(tmp_path):
    for day in range(3):
        with zipfile.ZipFile(tmp_path / f"{day}.zip", "w") as archive:
            archive.writestr("a.csv", str(day))
    input_files = find_input_files(tmp_path)
    for day, file in enumerate(input_files):
        with file.open() as stream:
            assert stream.read().decode() == str(day)
    assert len(input_files) == 3
    assert [file for file in psutil.Process().open_files() if Path(file.path).parent == tmp_path] == []
