"""The test archives of Flux, its Spark connector and MLCP, with what those projects expect of them."""

import gzip
import json

import pytest
from lxml import etree

from goldhub.common.errors import NotFound


@pytest.fixture
def flux_directory(shared_data_directory):
    return shared_data_directory / "archives/flux"


@pytest.fixture
def mlcp_directory(shared_data_directory):
    return shared_data_directory / "archives/mlcp"


def parse_properties(document):
    return {element.tag: element.text for element in etree.fromstring(document.properties)}


def assert_hello_with_full_metadata(hub, *uris):
    assert list(hub.uris()) == list(uris)
    for document in map(hub.document, uris):
        assert (document.format, etree.fromstring(document.value).text) == ("xml", "world")
        assert document.collections == ["collection1", "collection2"]
        permissions = {role: sorted(capabilities) for role, capabilities in document.permissions.items()}
        assert permissions == {"spark-user-role": ["read", "update"], "qconsole-user": ["read"]}
        assert (document.quality, document.metadata) == (10, {"meta1": "value1", "meta2": "value2"})
        assert parse_properties(document) == {"{org:example}key1": "value1", "key2": "value2"}
        assert "xs" in etree.fromstring(document.properties).nsmap


def test_flux_1_0(hub, import_archives, flux_directory):
    assert import_archives(flux_directory / "archive.zip").state == "finished"
    assert_hello_with_full_metadata(hub, "/test/1.xml", "/test/2.xml")
    import_archives(flux_directory / "archive.zip", categories="collections,permissions")
    actual = hub.document("/test/1.xml")
    assert (len(actual.collections), len(actual.permissions)) == (2, 2)
    assert (actual.quality, actual.properties, actual.metadata) == (0, None, {})


def test_flux_1_1(hub, import_archives, flux_directory):
    import_archives(flux_directory / "new-format-archive.zip")
    assert_hello_with_full_metadata(hub, "test/1.xml", "test/2.xml")
    import_archives(flux_directory / "new-format-archive.zip", categories="PERMISSIONS")
    assert (hub.document("test/1.xml").collections, len(hub.document("test/1.xml").permissions)) == ([], 2)


def test_document_type_and_encoding(hub, import_archives, flux_directory):
    import_archives(flux_directory / "json-docs-no-extension.zip", document_type="json")
    assert (hub.document("test/doc2").format, json.loads(hub.document("test/doc2").value)) == (
        "json",
        {"doc": 2},
    )
    assert "`encoding=`" in import_archives(flux_directory / "medline.iso-8859-1.archive.zip").errors[0]
    import_archives(flux_directory / "medline.iso-8859-1.archive.zip", encoding="iso-8859-1")
    assert "Università di Ferrara" in hub.document("test/medline.iso-8859-1.xml").value.decode()


def test_invalid_flux_archives(hub, import_archives, flux_directory):
    files = (flux_directory / "invalid-archive.zip", flux_directory / "archive.zip")
    aborted = import_archives(*files, abort_on_read_failure=True)
    assert "Could not find metadata entry for entry test/1.xml in file" in aborted.errors[0]
    assert (aborted.state, list(hub.uris())) == ("failed", [])
    assert import_archives(*files).state == "finished_with_errors"
    assert list(hub.uris()) == ["/test/1.xml", "/test/2.xml"]
    import_archives(flux_directory / "secondEntryInvalid.zip")
    assert list(hub.uris()) == ["/test/1.xml", "/test/2.xml", "test/1.xml"]


def test_mlcp_metadata(hub, import_archives, mlcp_directory):
    import_archives(mlcp_directory / "files-with-all-metadata.mlcp.zip", mlcp=True)
    assert_hello_with_full_metadata(hub, "/test/1.xml", "/test/2.xml")


def test_mlcp_document_types(hub, import_archives, mlcp_directory):
    job = import_archives(mlcp_directory / "all-four-document-types", mlcp_directory / "2012*.zip", mlcp=True)
    assert (job.state, job.successfulEvents) == ("finished", 9)
    names = ("hello.json", "hello.txt", "hello.xml", "hello2.txt.gz")
    actual = [hub.document(f"/mixed-files/{name}") for name in names]
    assert [document.format for document in actual] == ["json", "text", "xml", "binary"]
    assert gzip.decompress(actual[3].value)
    assert hub.document("george").format == "xml"


def test_mlcp_naked_properties(hub, import_archives, mlcp_directory):
    import_archives(mlcp_directory / "two-naked-entries.zip", mlcp_directory / "normal-and-naked-entry.zip", mlcp=True)
    assert list(hub.uris()) == list(hub.uris("bug18908")) == ["xml/1.xml"]
    for uri, priority in {"example.xml": "1", "example2.xml": "2", "naked/example.xml": "1"}.items():
        assert parse_properties(hub.document(f"{uri}.naked")) == {"priority": priority}


def test_mlcp_missing_content(hub, import_archives, mlcp_directory):
    job = import_archives(mlcp_directory / "missing-content-entry.mlcp.zip", mlcp=True)
    assert "No content entry found for metadata entry: test/2.xml.metadata" in job.errors[0]
    assert etree.fromstring(hub.document("test/1.xml").value).text == "world"
    with pytest.raises(NotFound):
        hub.document("test/2.xml")
