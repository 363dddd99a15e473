import json

import numpy as np
import pyarrow as pa
import pytest

from goldhub.common.errors import InputError, NotFound
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, Stamp
from goldhub.model.envelope import infer_document_format
from goldhub.model.identifiers import hash_uri, hash_uris
from goldhub.store import document_reads, documents
from goldhub.store.database import Author
from goldhub.store.documents import WriteCounts
from goldhub.store.row_cache import RowCache

ENVELOPE = b"""<envelope xmlns="http://marklogic.com/entity-services"><headers/><instance>
<info><title>Pet</title></info><Pet xmlns=""><tag datatype="array">old</tag></Pet></instance></envelope>"""
SAMPLES = [
    Document("/a.json", b'{ "n": 1.50, "s": "Zo\xc3\xab \\u0000" }', "json", ["x"], {"r": ["read"]}, {"k": "v"}),
    Document("/d/b.xml", ENVELOPE, "xml", ["x", "y"], quality=3),
    Document("/d/e/c.txt", b"text", "text"),
    Document("/d/d.bin", b"\0\xff", "binary", ["y"]),
]


def test_bulk_and_scalar_keys_are_equal():
    uris = ["/a.json", "/é/名.json", ""]
    assert hash_uris(pa.array(uris)).tolist() == [hash_uri(uri) for uri in uris]


def test_documents_round_trip(hub):
    assert hub.put(SAMPLES) == WriteCounts(new=4)
    assert [hub.document(sample.uri, "staging") for sample in SAMPLES] == SAMPLES
    with pytest.raises(NotFound):
        hub.document("/a.json", "final")


def test_an_identical_write_is_a_no_op_and_a_change_keeps_the_old_version(hub):
    hub.put(SAMPLES)
    assert hub.put(SAMPLES) == WriteCounts(unchanged=4)
    assert hub.put([Document("/a.json", b"1"), Document("/a.json", b"2")]) == WriteCounts(changed=1)
    assert hub.document("/a.json", "staging").value == b"2"
    with hub.store.open_snapshot() as tx:
        assert (tx.fetch_value("select count(*) from revision"), tx.fetch_value("select count(*) from document")) == (
            2,
            5,
        )


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("cts.collectionQuery(['x'])", ["/a.json", "/d/b.xml"]),
        ("cts.andNotQuery(cts.collectionQuery('y'), cts.collectionQuery('x'))", ["/d/d.bin"]),
        ("cts.directoryQuery('/d/')", ["/d/b.xml", "/d/d.bin"]),
        ("cts.documentQuery('/d/e/c.txt')", ["/d/e/c.txt"]),
        ("cts.jsonPropertyValueQuery('tag', ['old', 'new'])", ["/d/b.xml"]),
        ("cts.jsonPropertyValueQuery('n', 1.5)", ["/a.json"]),
        ("cts.wordQuery('zoë')", ["/a.json"]),
    ],
)
def test_queries_select_the_expected_uris(hub, query, found):
    hub.put(SAMPLES)
    assert list(hub.uris(database="staging", query=query)) == found


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("RED fox", ["/a.txt", "/b.json", "/latin.txt", "/long.json", "/long.txt", "/nul.txt"]),
        ("zoë", ["/a.txt"]),
        ("हिन्दी", ["/a.txt"]),
        ("lee", ["/b.json"]),
        ("42", ["/b.json"]),
        *((nothing, []) for nothing in ("fo", "fox red", "name", "hen cock", ".*")),
    ],
)
def test_a_word_query_reads_text_documents_and_values_of_any_length(hub, words, found):
    long_text = " ".join(f"red w{number}" for number in range(150_000)) + " red fox"
    texts = {
        "/a.txt": "Zoë's red\nFox. हिन्दी".encode(),
        "/latin.txt": "é red fox".encode("latin-1"),
        "/nul.txt": b"\0red fox",
        "/long.txt": long_text.encode(),
        "/long.json": json.dumps([long_text]).encode(),
        "/b.json": b'{"name": "a red fox", "mail": "lee@example.org", "n": 42, "birds": ["hen", "cock"]}',
        "/c.bin": b"red fox",
    }
    hub.put([Document(uri, value, infer_document_format(uri)) for uri, value in texts.items()])
    query = f"cts.wordQuery('{words}')"
    assert list(hub.uris(database="staging", query=query)) == found
    assert len(list(hub.uris(database="staging", query=f"cts.notQuery({query})"))) == len(texts) - len(found)


@pytest.mark.parametrize("bad", [Document("/a.json", b"{"), Document("/a.xml", b"<a>", "xml"), Document("", b"1")])
def test_invalid_documents_are_rejected(hub, bad):
    with pytest.raises(InputError):
        hub.put([bad])


def test_an_envelope_is_built_on_read(hub):
    stamp = Stamp(Database.STAGING, "ingested", headers={"createdBy": "currentUser"})
    chunk = Chunk.from_columns(stamp, uri=["/a.json", "/b.json"], content=['{"a":1}', "[]"])
    for expected in (WriteCounts(new=2), WriteCounts(unchanged=2)):
        assert (
            hub.store.run_transaction(Author("bo"), lambda tx: documents.write_documents(tx, chunk, likely_new=True))
            == expected
        )
    assert json.loads(hub.document("/a.json", "staging").value) == {
        "envelope": {"headers": {"createdBy": "bo"}, "triples": [], "instance": {"a": 1}, "attachments": None}
    }


def test_a_dropped_stream_frees_its_connection_and_a_failed_stream_raises_its_error(store):
    large_query = "select repeat('x', 1000000) from generate_series(1, 100)"
    with store.open_snapshot() as tx:
        assert 0 < len(next(tx.stream_tables(large_query, {"x": pa.string()}))) < 100
    with pytest.raises(InputError, match="division by zero"), store.open_snapshot() as tx:
        tx.fetch_ints("select 1::bigint / (3 - n) from generate_series(1, 5) n")
    with store.open_snapshot() as tx:
        assert tx.fetch_ints("select 1::bigint where false").tolist() == []


def test_cached_rows_are_returned_only_if_none_is_retired(store):
    row_cache = RowCache()
    row_cache.set_capacity_for_steps(["mapping"])
    for name in "ab":
        uris = [f"/{name}{n}.json" for n in range(100)]
        with store.begin_transaction(Author("bo")) as tx:
            documents.write_documents(tx, Chunk.from_columns(Stamp(Database.STAGING), uri=uris, content=["1"] * 100))
        row_cache.add_rows(tx.inserted_rows)
    with store.begin_transaction(Author("bo")) as tx:
        documents.delete_documents(tx, Database.STAGING, hash_uris(["/b7.json"]))
        cached_chunk, stale_chunk = (row_cache.pop_rows(tx, np.array([stamp])) for stamp in (1, 2))
        assert (cached_chunk, stale_chunk) == (
            document_reads.read_chunk(tx, "from document d where stamp = 1 order by key"),
            None,
        )
