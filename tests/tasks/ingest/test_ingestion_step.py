"""The ingestion step, with Data Hub's options and Goldhub's extensions."""

import json
import os
import pickle
import re
from functools import partial

import pytest
from support.hub_fixtures import run_flow, write_files

from goldhub.common.errors import AmbiguousInputError, NeedsConfirmation
from goldhub.model.database import Database
from goldhub.store import document_reads, job_documents
from goldhub.store.selection import DocumentSelection


def map_with_pickling(function, items):
    for item in items:
        unpickled_call = pickle.loads(pickle.dumps(partial(function, item)))
        yield pickle.loads(pickle.dumps(unpickled_call()))


class IngestionRunner:
    def __init__(self, hub):
        self.hub, self.root = hub, hub.project.root

    def define_step(self, **settings):
        step = {"name": "load", "stepDefinitionName": "default-ingestion", "stepDefinitionType": "ingestion"}
        flow = {"name": "f", "steps": {"1": {"stepId": "load-ingestion"}}}
        step |= {"inputFilePath": "input"} | settings
        write_files(self.root, {"steps/ingestion/load.step.json": step, "flows/f.flow.json": flow})

    def __call__(self, files=None, options=None, **settings):
        write_files(self.root / "input", files or {})
        self.job = run_flow(self.hub, "f", options=options, map=map_with_pickling, **settings)
        self.response = self.job["stepResponses"]["1"]
        return {name: count for name, count in self.response["summary"]["documents"].items() if count}

    @property
    def documents(self):
        with self.hub.store.open_snapshot() as tx:
            chunks = list(DocumentSelection(Database.STAGING).iter_chunks(tx))
            documents = (document for chunk in chunks for document in document_reads.render_documents(tx, chunk))
            return {
                stored_document.uri: stored_document.value
                for stored_document in documents
                if "load" in stored_document.collections
            }

    @property
    def instances(self):
        return {uri: json.loads(value)["envelope"]["instance"] for uri, value in self.documents.items()}

    @property
    def failures(self):
        with self.hub.store.open_snapshot() as tx:
            return list(job_documents.list_failed_items(tx, self.job["jobId"]))


@pytest.fixture
def ingest(hub):
    return IngestionRunner(hub)


def test_json_files_become_documents_and_only_the_invalid_one_fails(ingest):
    ingest.define_step(sourceFormat="json", outputURIPrefix="/p/", sourceName="crm")
    files = {
        "a b.json": '\ufeff{"n": 1.10}',
        "x/c.json": "[1]",
        "y/c.json": "[2]",
        "bad.json": "{",
        "no.xml": "<a/>",
    }
    ingest(files, status="finished_with_errors")
    assert ingest.instances == {"/p/a%20b.json": {"n": 1.1}, "/p/x/c.json": [1], "/p/y/c.json": [2]}
    headers = json.loads(ingest.documents["/p/a%20b.json"])["envelope"]["headers"]
    assert (headers["sources"], headers["createdBy"]) == (
        [{"name": "load"}, {"datahubSourceName": "crm"}],
        "ann",
    )
    assert [failure.item for failure in ingest.failures] == ["/p/bad.json"]


@pytest.mark.parametrize(
    ("source", "target", "name", "content", "expected"),
    [
        ("xml", "xml", "a.xml", '<p n="1">é</p>', '<instance><p xmlns="" n="1">é</p></instance>'),
        ("xml", "json", "a.xml", '<p n="1">é</p>', '"instance":{"p":{"@n":"1","$text":"é"}}'),
        ("json", "xml", "a.json", '{"n": [1, 2]}', "<n>1</n><n>2</n>"),
        ("csv", "xml", "a.csv", "n,m\nx,y\n", '<instance><root xmlns=""><n>x</n><m>y</m></root></instance>'),
        ("text", "json", "a.txt", "hello", '"instance":"hello"'),
        ("text", "text", "a.txt", "hello", "hello"),
        ("binary", "json", "a.zip", "PK\0", "PK\0"),
    ],
)
def test_formats_convert(ingest, source, target, name, content, expected):
    ingest.define_step(sourceFormat=source, targetFormat=target, outputURIReplacement=".*/(in)put,'/$1'")
    ingest({name: content})
    ((uri, value),) = ingest.documents.items()
    assert re.fullmatch(r"/in/[0-9a-f-]{36}\.xml" if source == "csv" else f"/in/{name}", uri)
    assert expected == value.decode() if expected == content else expected in value.decode()


def test_loading_a_csv_twice_writes_nothing_and_keeps_equal_rows(ingest):
    ingest.define_step(sourceFormat="csv", separator="\\t", outputURIPrefix="/r/")
    assert ingest({"a.tsv": "a\tb\nx,1\t01\nx,1\t01\n"}) == {"new": 2}
    assert ingest() == {"unchanged": 2}
    assert list(ingest.instances.values()) == [{"a": "x,1", "b": "01"}] * 2
    headers = json.loads(ingest.documents.popitem()[1])["envelope"]["headers"]
    assert headers["createdUsingFile"] == str(ingest.root / "input/a.tsv")


RECORD_SETTINGS = {"sourceFormat": "auto", "source": "crm", "idColumn": "id", "targetEntityType": "P"}


def test_numbers_of_json_records_keep_their_digits_in_xml(ingest):
    ingest.define_step(sourceFormat="jsonl", targetFormat="xml")
    ingest({"a.jsonl": '{"a": 12345678901234567890123, "b": 1.10, "c": 1e999}'})
    [value] = ingest.documents.values()
    assert b"<a>12345678901234567890123</a><b>1.10</b><c>1e999</c>" in value


def test_only_the_json_file_that_cannot_convert_to_xml_fails(ingest):
    ingest.define_step(sourceFormat="json", targetFormat="xml")
    ingest({"a.json": '{"a": 1e999}', "b.json": '{"a": 1}'}, status="finished_with_errors")
    assert (list(ingest.documents), [failure.item for failure in ingest.failures]) == (["b.json"], ["a.json"])


def test_failed_rows_are_recorded_and_valid_rows_load(ingest):
    ingest.define_step(**RECORD_SETTINGS)
    ingest({"a.csv": "id,a\n1,x\n1,again\n,none\na/b,y\n", "b.xlsx": "no"}, status="finished_with_errors")
    assert list(ingest.instances) == ["/P/crm/1.json", "/P/crm/a%2Fb.json"]
    repeated, empty, broken = ingest.failures
    assert (repeated.item[-13:], json.loads(repeated.content)["a"]) == ("a.csv, line 3", "again")
    assert "is empty" in empty.message
    assert "spreadsheet" in broken.message


def test_a_snapshot_retires_only_what_its_sources_lack(ingest):
    ingest.define_step(**RECORD_SETTINGS, sourceColumn="from", mode="snapshot")
    ingest({"a.csv": "id,from\n1,crm\n2,crm\n3,crm\n1,web\n"})
    assert ingest({"a.csv": "id,from\n1,crm\n2,crm\n,crm\n"}, status="finished_with_errors") == {"unchanged": 2}
    assert ingest({"a.csv": "id,from\n1,crm\n2,crm\n"}) == {"unchanged": 2, "deleted": 1}
    with pytest.raises(NeedsConfirmation, match=r"2 of the 2 records.*confirmed=True"):
        ingest({"a.csv": "id,from\n9,crm\n"})
    assert set(ingest.instances) == {"/P/crm/1.json", "/P/crm/2.json", "/P/web/1.json"}
    ingest(confirmed=True)
    assert set(ingest.instances) == {"/P/crm/9.json", "/P/web/1.json"}


def test_a_snapshot_keeps_what_an_interceptor_renamed(ingest):
    code = "def main(contents):\n    for each in contents:\n        each['uri'] += '.x'\n"
    write_files(ingest.root, {"src/main/ml-modules/root/rename.py": code})
    ingest.define_step(
        **RECORD_SETTINGS, mode="snapshot", interceptors=[{"path": "/rename.sjs", "when": "beforeContentPersisted"}]
    )
    ingest({"a.csv": "id,a\n1,x\n2,y\n3,z\n"})
    ingest({"a.csv": "id,a\n1,x\n2,y\n"})
    assert sorted(ingest.instances) == ["/P/crm/1.json.x", "/P/crm/2.json.x"]


def test_an_older_file_never_overwrites_newer_data(ingest):
    ingest.define_step(**RECORD_SETTINGS, skipLoadedFiles=True, inputFilePath="input/day*.csv")
    write_files(ingest.root / "input", {"day1.csv": "id,a\n1,first\n2,x\n", "day2.csv": "id,a\n1,second\n"})
    os.utime(ingest.root / "input/day1.csv", (1e9, 1e9))
    assert ingest() == {"new": 2}
    assert ingest.instances["/P/crm/1.json"]["a"] == "second"
    ingest({"fix.csv": "id,a\n1,fixed\n"}, {"inputFilePath": "input/fix.csv", "reload": True})
    (ingest.root / "input/day2.csv").touch()
    write_files(ingest.root / "input", {"day0.csv": "id,a\n1,late\n"})
    os.utime(ingest.root / "input/day0.csv", (1e9, 1e9))
    assert ingest() == ingest(full=True) == {}
    assert "day0.csv is older" in ingest.response["messages"][0]
    assert ingest({"day3.csv": "id,a\n1,third\n"}) == {"changed": 1}


def test_a_reloaded_file_is_skipped_only_if_its_stored_records_are_unchanged(ingest):
    ingest.define_step(**RECORD_SETTINGS, skipLoadedFiles=True, reload=True)
    ingest({"a.csv": "id,a\n1,x\n2,y\n"})
    assert (ingest(), ingest.response["summary"]["unchangedRows"]) == ({}, 2)
    ingest({"../fix.csv": "id,a\n1,fixed\n"}, {"inputFilePath": "fix.csv", "skipLoadedFiles": False})
    assert ingest() == {"changed": 1, "unchanged": 1}


def test_a_changed_file_without_ids_requires_a_mode(ingest):
    ingest.define_step(sourceFormat="auto", source="crm", skipLoadedFiles=True)
    ingest({"a.csv": "a,b\nx,1\ny,2\n"})
    with pytest.raises(AmbiguousInputError, match=r"snapshot=True.*append=True"):
        ingest({"a.csv": "a,b\nx,1\ny,3\n"})
    assert ingest(options={"mode": "snapshot"}) == {"new": 1, "unchanged": 1, "deleted": 1}
