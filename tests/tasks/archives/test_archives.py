import json
import random
import zipfile
from dataclasses import replace
from datetime import UTC, datetime

import click
import pytest
from support.hub_fixtures import run_flow, run_job, write_files
from support.people import PERSON_MODEL_INFO, count_revisions, get_entity_groups, write_project

from goldhub import Hub
from goldhub.cli.archives import import_flux_archives
from goldhub.common.errors import InputError, ProjectError, UsageError
from goldhub.io import limits
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, Stamp
from goldhub.model.metadata_xml import Metadata, build_properties_xml, serialize_metadata
from goldhub.store import documents, job_documents
from goldhub.store.database import Author
from goldhub.tasks.archives import entry_reader
from goldhub.tasks.archives.archive_import import ArchiveImport
from goldhub.tasks.archives.options import ImportOptions

METADATA_XML = serialize_metadata(Metadata(["c"], {"r": ["read"]}, {"k": "v"}, build_properties_xml({"p": "1"}), 3))
MLCP_METADATA_TEMPLATE = """<com.marklogic.contentpump.DocumentMetadata><format><name>{}</name></format>
<collectionsList><string>c</string></collectionsList><permissionsList>
<com.marklogic.xcc.ContentPermission><capability><name>read</name></capability><role>a</role>
</com.marklogic.xcc.ContentPermission><com.marklogic.xcc.ContentPermission><role>b</role>
<capability reference="../../com.marklogic.xcc.ContentPermission/capability"/>
</com.marklogic.xcc.ContentPermission></permissionsList>
<properties>&lt;p:properties xmlns:p="http://marklogic.com/xdmp/property">&lt;n>1&lt;/n>&lt;/p:properties>
</properties></com.marklogic.contentpump.DocumentMetadata>"""


def build_flux_entries(documents):
    return {k: v for uri, data in documents.items() for k, v in ((f"{uri}.metadata", METADATA_XML), (uri, data))}


def read_all_documents(hub, database="final"):
    return [hub.document(uri, database) for uri in hub.uris(database=database)]


def test_export_then_import_gives_identical_documents(hub, import_archives, export_archives, tmp_path):
    template = Document("", b"", "json", ["a & b", "é\r\n"], {"r": ["update", "read"]}, {'k"\t': " <v> "}, None, -4)
    template.properties = build_properties_xml({"{org:example}key": "x", "other": "<&>"})
    contents = {
        "/a b/é.json": (b'{ "n": 1.10, "big": 123456789012345678 }\n', "json"),
        "../../up.xml": (b"<?xml version='1.0' encoding='latin1'?><a>\xe9</a>", "xml"),
        "no-extension": (b"[1]", "json"),
        "/binary.json": (bytes(range(256)), "binary"),
        "/a.XML": (b"text", "text"),
        "/b.metadata": (b"", "binary"),
        "/folder/": (b"", "text"),
        "back\\slash": (b"x", "text"),
    }
    hub.put(
        [
            replace(template, uri=uri, value=value, format=document_format)
            for uri, (value, document_format) in contents.items()
        ],
        "final",
    )
    assert len(export_archives(tmp_path / "out", file_count=3).summary["files"]) == 3
    assert import_archives(tmp_path / "out", database="staging").state == "finished"
    assert read_all_documents(hub, "staging") == read_all_documents(hub)
    assert import_archives(tmp_path / "out").summary["documents"]["unchanged"] == len(contents)
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".zip"}


def test_one_run_reads_every_layout(hub, import_archives, write_archive):
    write_archive({"/old.json": "{}", "/old.json.metadata": METADATA_XML}, "1.zip")
    write_archive({"/a.XML.metadata": METADATA_XML, "/a.XML": "<a/>"}, "2.zip")
    directory = write_archive({"/new.json.metadata": METADATA_XML, "/new": "{}"}, "sub/3.zip").parent.parent
    import_archives(directory, recursive_file_lookup=False, filter="1*")
    assert list(hub.uris()) == ["/old.json"]
    job = import_archives(directory, batch_size=2)
    actual = {(document.uri, document.format, document.quality) for document in read_all_documents(hub)}
    assert actual == {("/old.json", "json", 3), ("/a.XML", "xml", 3), ("/new", "json", 3)}
    with hub.store.open_snapshot() as tx:
        assert [len(batch["uris"]) for batch in job_documents.build_batch_documents(tx, job.id)] == [2, 1]


def test_mlcp_labels_references_and_naked_properties(hub, import_archives, write_archive):
    file = write_archive(
        {
            "/x.gz.metadata": MLCP_METADATA_TEMPLATE.format("json"),
            "/x.gz": b"\x1f\x8b",
            "/dir/.naked": MLCP_METADATA_TEMPLATE.format("xml"),
        }
        | {"/y.metadata": MLCP_METADATA_TEMPLATE.format("binary()"), "/y": b"{}"}
    )
    assert "Use import-mlcp-archive-files" in import_archives(file).errors[0]
    assert import_archives(file, mlcp=True).state == "finished"
    assert [(document.uri, document.format) for document in read_all_documents(hub)] == [
        ("/x.gz", "binary"),
        ("/y", "binary"),
    ]
    assert hub.document("/y").permissions == {"a": ["read"], "b": ["read"]}
    assert "<n>1</n>" in hub.document("/dir/.naked").properties


def test_flags_replace_the_archives_metadata(hub, import_archives, write_archive):
    flags = {"collections": "x,y", "permissions": "q,read,q,update", "doc_metadata": {"m": "1"}}
    import_archives(write_archive(build_flux_entries({"/a.json": "{}"})), doc_prop={"z": "2"}, **flags)
    expected = Metadata(["x", "y"], {"q": ["read", "update"]}, {"m": "1"}, build_properties_xml({"z": "2"}), 3)
    assert Metadata.from_document(hub.document("/a.json")) == expected


def test_uri_options(hub, import_archives, write_archive):
    file = write_archive(build_flux_entries({"/in/a 1.json": '{"id": 7, "n": {"a/b": ["x"]}}'}))
    cases = {
        "/p/1-a.json.v": {
            "uri_replace": r"/in,'',(?<w>a) (\d),'$2-${w}'",
            "uri_prefix": "/p",
            "uri_suffix": ".v",
        },
        "/7/x.json": {"uri_template": "/{id}/{/n/a~1b/0}.json", "uri_prefix": "/ignored"},
        "/in/a%201.json": {"streaming": True},
    }
    for flags in cases.values():
        import_archives(file, **flags)
    assert list(hub.uris()) == sorted(cases)
    assert "no value for {gone}" in import_archives(file, uri_template="/{gone}").errors[0]
    import_archives(file, uri_template="{gone}", uri_template_warn_on_missing_field=True)
    assert list(hub.uris())[-1].startswith("UNRESOLVED-")
    duplicate_job = import_archives(
        write_archive(build_flux_entries({"/a.json": "1", "/b.json": "2"})), uri_template="/same.json"
    )
    assert "URI of a later one" in duplicate_job.messages[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"encoding": "klingon"}, "Unsupported encoding value: klingon"),
        ({"encoding": "hex"}, "Unsupported encoding value"),
        ({"permissions": "r,fly"}, "Not a valid capability: fly"),
        ({"uri_replace": "a,b"}, "single quotes"),
        ({"uri_replace": "a,'$1'"}, "group"),
        ({"uri_template": "/{a"}, "needs a name"),
        ({"transform_params": "a"}, "even number"),
    ],
)
def test_invalid_flags_are_rejected_before_the_job_starts(flags, message):
    with pytest.raises(UsageError, match=message):
        ArchiveImport(ImportOptions(paths=["."], **flags), None)


def test_import_and_export_transcode_text_but_not_binaries(
    hub, import_archives, export_archives, write_archive, tmp_path
):
    xml = "<?xml version='1.0' encoding='ISO-8859-1'?><a>é</a>"
    import_archives(
        write_archive(build_flux_entries({"/a.xml": xml.encode("latin1"), "/b.bin": b"\xe9"})), encoding="latin1"
    )
    assert [document.value for document in read_all_documents(hub)] == [
        xml.replace("ISO-8859-1", "UTF-8").encode(),
        b"\xe9",
    ]
    export_archives(tmp_path / "out", encoding="utf-16")
    import_archives(tmp_path / "out", encoding="utf-16", database="staging")
    assert read_all_documents(hub, "staging") == read_all_documents(hub)
    assert "/a.xml: It cannot be written in ascii" in export_archives(tmp_path / "ascii", encoding="ascii").errors[0]


def test_failed_documents_are_written_to_a_separate_archive(hub, import_archives, write_archive, tmp_path):
    file = write_archive(build_flux_entries({"/1.json": "{}", "/bad.json": "{", "/3.json": "{}"}))
    assert import_archives(file, abort_on_write_failure=True, batch_size=1).state == "stop-on-error"
    assert list(hub.uris()) == ["/1.json"]
    job = import_archives(file, failed_documents_path=tmp_path / "failed")
    assert (job.successfulEvents, job.failedEvents) == (2, 1)
    assert f"Entry /bad.json in file {file}" in job.errors[0]
    with zipfile.ZipFile(next((tmp_path / "failed").iterdir())) as failed:
        assert {name: failed.read(name) for name in failed.namelist()} == build_flux_entries({"/bad.json": b"{"})


def test_corrupt_archives_are_reported_and_the_others_load(hub, import_archives, write_archive):
    random_bytes = random.Random(1).randbytes(500)
    corrupt_archive = write_archive(
        build_flux_entries({"/kept.json": "{}", "/broken.bin": random_bytes, "/lost.json": "{}"}), "1.zip"
    )
    corrupt_archive.write_bytes(corrupt_archive.read_bytes().replace(random_bytes[100:108], bytes(8)))
    truncated_archive = write_archive(build_flux_entries({"/cut.json": "{}"}), "2.zip")
    truncated_archive.write_bytes(truncated_archive.read_bytes()[:-30])
    job = import_archives(write_archive(build_flux_entries({"/other.json": "{}"}), "3.zip").parent)
    assert list(hub.uris()) == ["/kept.json", "/other.json"]
    assert f"Entry /broken.bin in file {corrupt_archive}" in job.errors[0]
    assert str(truncated_archive) in job.errors[1]
    with pytest.raises(InputError, match="Path does not exist"):
        import_archives(truncated_archive.with_name("absent.zip"))


def test_expansion_past_the_limit_is_rejected(hub, import_archives, write_archive, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", 1000)
    file = write_archive(build_flux_entries({"/zeros.bin": bytes(2_000_000)}))
    assert "`max_expansion=`" in import_archives(file).errors[0]
    assert list(hub.uris()) == []
    for name in ("zip_max_entry_count", "zip_max_uncompressed_entry_bytes"):
        assert f"`{name}=`" in import_archives(file, max_expansion=2000, **{name: 1}).errors[0]
    assert import_archives(file, max_expansion=2000).state == "finished"


def test_a_large_binary_is_imported_and_exported_in_parts(
    hub, import_archives, export_archives, write_archive, tmp_path
):
    data = random.Random(2).randbytes(entry_reader.LARGE_DOCUMENT_BYTES + 5)
    file = write_archive(build_flux_entries({"/big.bin": data, "/small.json": "{}"}))
    import_archives(file, streaming=True)
    assert hub.document("/big.bin").value == data
    with hub.stream_document("/big.bin") as (document, parts):
        assert (document.collections, max(map(len, parts))) == (["c"], limits.MIB)
    assert import_archives(file).summary["documents"]["unchanged"] == 2
    with zipfile.ZipFile(export_archives(tmp_path / "out", streaming=True).summary["files"][0]) as written:
        assert written.namelist()[:2] == ["/big.bin.BINARY.metadata", "/big.bin"]
        assert written.read("/big.bin") == data


TRANSFORM_SOURCE = """
def transform(context, params, content):
    context["collections"].append(params["mark"])
    return content if isinstance(content, bytes) else {"n": 1 / content["n"]}
"""


def test_transforms(hub, import_archives, write_archive):
    write_files(hub.project.root, {"src/main/ml-modules/transforms/mark.py": TRANSFORM_SOURCE})
    flags = {"transform": "mark", "transform_params": "mark;a,b", "transform_params_delimiter": ";"}
    job = import_archives(write_archive(build_flux_entries({"/a.json": '{"n": 2}', "/zero.json": '{"n": 0}'})), **flags)
    assert json.loads(hub.document("/a.json").value) == {"n": 0.5}
    assert "ZeroDivisionError" in job.errors[0]
    assert "mark.py, line 4" in job.errors[0]
    formats = {"/1.JSON": "BINARY", "/2.json": "JSON", "/3.png": "BINARY"}
    file = write_archive(
        {k: v for u, f in formats.items() for k, v in ((f"{u}.{f}.metadata", METADATA_XML), (u, "{}"))}
    )
    import_archives(file, streaming=True, streaming_transform_binary_with_extension="json,xml", **flags)
    assert list(hub.uris("a,b")) == ["/1.JSON", "/a.json"]
    with pytest.raises(ProjectError, match=r"Write src/main/ml-modules/transforms/other\.py"):
        import_archives(file, transform="other")


def test_export_selects_and_keeps_chosen_categories(hub, export_archives, tmp_path):
    words = {"/d/e/1.json": "red fox", "/d/2.json": "red hen", "/3.json": "fox"}
    hub.put(
        [Document(u, json.dumps({"w": w}).encode(), "json", [w[-3:]], quality=1) for u, w in words.items()],
        "final",
    )

    def list_exported_uris(**flags):
        return [document.uri for document in hub.preview_export_archives(tmp_path, **flags)]

    assert list_exported_uris(collections="fox,none", directory="/d/") == ["/d/e/1.json"]
    assert list_exported_uris(string_query="red -fox") == ["/d/2.json"]
    assert list_exported_uris(string_query='"fox red" OR (red -"red hen")') == ["/d/e/1.json"]
    assert list_exported_uris(query="cts.wordQuery(['hen red', 'Red Fox'])") == ["/d/e/1.json"]
    assert list_exported_uris(uris="/3.json\n/absent", query="cts.falseQuery()") == ["/3.json"]
    with zipfile.ZipFile(export_archives(tmp_path, categories="content,quality", limit=1).summary["files"][0]) as file:
        metadata = file.read(file.namelist()[0]).decode()
    assert "quality" in metadata
    assert "collections" not in metadata


def test_the_commands_take_fluxs_flags(hub, cli, write_archive, tmp_path):
    valid_archive = write_archive(build_flux_entries({"/a.json": "{}", "/bad.json": "{"}))
    corrupt_archive = write_archive({"/lone.json": "{}"}, "b.zip")
    write_files(tmp_path, {"options.txt": "--thread-count 8\n--doc-metadata a=1 'b=2 3'"})
    result = cli("import-archive-files", "--path", corrupt_archive, valid_archive, "@options.txt", code=1)
    assert result.stdout == "Success count: 1\nFailure count: 1\n"
    assert f"Could not find metadata entry for entry /lone.json in file {corrupt_archive}" in result.stderr
    assert hub.document("/a.json").metadata == {"a": "1", "b": "2 3"}


def test_imported_envelopes_are_records_and_erasure_and_prune_reach_large_documents(
    hub, import_archives, write_archive
):
    write_project(hub.project.root)
    person = {
        "envelope": {
            "headers": {"sources": [{"name": "crm"}]},
            "instance": {"info": PERSON_MODEL_INFO, "Person": {"email": "x"}},
        }
    }
    large_content = random.Random(3).randbytes(entry_reader.LARGE_DOCUMENT_BYTES + 1)
    import_archives(
        write_archive(
            build_flux_entries(
                {"/a.json": json.dumps(person), "/b.json": json.dumps(person), "/big.bin": large_content}
            )
        ),
        collections="Person",
    )
    run_flow(hub, "people")
    assert get_entity_groups(hub) == ["/a.json /b.json"]

    def count_stored_parts():
        with hub.store.open_snapshot() as tx:
            return tx.fetch_value("select count(*) from document_part")

    import_archives(write_archive(build_flux_entries({"/big.bin": large_content[::-1]})))
    assert count_stored_parts() == 10
    hub.prune(datetime.now(UTC))
    assert (count_stored_parts(), hub.document("/big.bin").value) == (5, large_content[::-1])
    hub.erase("/big.bin")
    assert (
        "had been erased" in import_archives(write_archive(build_flux_entries({"/big.bin": large_content}))).messages[0]
    )
    assert count_stored_parts() == 0


def test_reimporting_an_export_changes_nothing_and_another_hub_masters_it_identically(
    hub, import_archives, export_archives, databases, tmp_path
):
    write_project(hub.project.root)
    stamp = Stamp(Database.FINAL, "mapped", collections=["Person"], info=PERSON_MODEL_INFO, source="crm", steps=["map"])
    stamp = replace(stamp, headers={"sources": [{"name": "crm"}]})
    uris = ["/Person/crm/a%20b.json", "/Person/crm/c.json"]
    records = Chunk.from_columns(stamp, uri=uris, record_id=["a b", "c"], content=['{"email":"x"}'] * 2)
    hub.store.run_transaction(Author("ann"), lambda tx: documents.write_documents(tx, records))
    run_flow(hub, "people")
    export_archives(tmp_path / "out")
    before = count_revisions(hub)
    assert (import_archives(tmp_path / "out").state, count_revisions(hub)) == ("finished", before)
    with databases.create_temporary_database() as url, Hub(hub.project.root, url=url) as other_hub:
        options = ImportOptions(paths=[tmp_path / "out"])
        run_job(other_hub.session.create_job_context(), "import", [options.step], ArchiveImport(options, None))
        run_flow(other_hub, "people")
        assert other_hub.crosswalk().equals(hub.crosswalk())
        merged = [uri for uri in other_hub.uris() if "/merged/" in uri]
        assert merged == [uri for uri in hub.uris() if "/merged/" in uri]
        other_hub.pin("crm/c", "city", "Leeds")
        assert b"Leeds" in other_hub.document(merged[0]).value


def test_long_ids_give_distinct_uris_and_patterns_are_ascii_as_in_java(hub, import_archives, write_archive):
    ids = [10**20 + 1, 10**20 + 2]
    import_archives(
        write_archive(build_flux_entries({f"/{id}": f'{{"id": {id}}}' for id in ids})),
        document_type="json",
        uri_template="/{id}",
    )
    import_archives(write_archive(build_flux_entries({"zoë": "x"})), uri_replace=r"\W,'_'")
    assert list(hub.uris()) == [*(f"/{id}" for id in ids), "zo_"]


def test_an_invalid_uri_fails_only_its_document(hub, import_archives, export_archives, write_archive, tmp_path):
    file = write_archive(
        build_flux_entries({f"/{n}.json": json.dumps({"id": id}) for n, id in enumerate(["x" * 70_000, "a\0", "ok"])})
    )
    job = import_archives(file, uri_template="/{id}.json", failed_documents_path=tmp_path / "failed")
    assert (job.failedEvents, list(hub.uris())) == (2, ["/ok.json"])
    with zipfile.ZipFile(next((tmp_path / "failed").iterdir())) as failed:
        assert failed.namelist()[1::2] == ["/0.json", "/1.json"]
    code = "def transform(context, params, content):\n    context['uri'] += '\\0'\n    return content"
    write_files(hub.project.root, {"src/main/ml-modules/transforms/nul.py": code})
    assert "none of them NUL" in export_archives(tmp_path / "out", transform="nul").errors[0]


def test_the_last_of_two_entries_of_one_uri_wins_though_the_first_is_stored_already(
    hub, import_archives, write_archive
):
    generated_metadata = serialize_metadata(Metadata(metadata={"datahubCreatedOn": "2020-01-01T00:00:00Z"}))
    first = write_archive({"/a.json.metadata": generated_metadata, "/a.json": "1"}, "1.zip")
    import_archives(first)
    import_archives(first, write_archive(build_flux_entries({"/a.json": "2"}), "2.zip"))
    assert hub.document("/a.json").value == b"2"


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--host", "does not connect to MarkLogic"),
        ("--splitter-json-pointer", "does not extract, split"),
        ("--incremental-write-json-exclusion", "compares whole documents"),
    ],
)
def test_unsupported_flux_flags_are_rejected_with_a_reason(flag, reason):
    accepted_flags = ["--path", "a", "b", "-Mk=v", "--incremental-write", "--log-skipped", "5", "-Cspark.x=1"]
    parameters = import_flux_archives.make_context("import", list(accepted_flags)).params
    assert (parameters["paths"], parameters["doc_metadata"]) == (("a", "b"), {"k": "v"})
    with pytest.raises(click.UsageError, match=reason):
        import_flux_archives.make_context("import", [*accepted_flags, flag, "x"])
