import json
import random
import re

import pytest
from support.people import load_and_master, write_project

from goldhub.api.datahub.documents import DocumentService
from goldhub.api.maintenance import MaintenanceService
from goldhub.api.search import EntitySearch
from goldhub.common.errors import UsageError
from goldhub.documents.search import document_search, segments, word_index
from goldhub.model.document import Document
from goldhub.model.search_parser import parse_structured_query

VOCABULARY = ["red", "green", "blue", "fox", "dog", "7"]


def put_documents(hub, **contents):
    hub.put([Document(f"/{name}.json", json.dumps(value).encode()) for name, value in contents.items()])


def search_names(hub, query):
    page = DocumentService(hub).search_documents(query, "staging", limit=1000)
    assert page.total == len(page.items)
    return sorted(document.uri[1:-5] for document in page.items)


def count_postings(hub):
    with hub.store.open_snapshot() as tx:
        return tx.fetch_value(
            """select coalesce(sum(length(entries)), 0) / 10
            from word_bucket join word_segment on id = segment where shelf < 4"""
        )


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(segments, "MAX_UNINDEXED_VERSIONS", 1)
    monkeypatch.setattr(segments, "MAX_SEGMENT_ROWS", 16)
    monkeypatch.setattr(word_index, "_ENTRIES_PER_BUCKET", 8)


def test_words_are_found_regardless_of_case_accents_and_escapes(hub):
    put_documents(
        hub,
        a={"name": "Zoë O'Brien-Straße", "mail": "zoe.b@example.org", "age": 41, "none": None},
        b={"name": ["東京都", "line\nbreak"], "nested": {"deep": 'say "hi" \\'}, "ok": True},
    )
    hub.put([Document("/c.json", ' { "name" :\n "Łukasz Ørn" } '.encode()), Document("/d.xml_", b"", "binary")])
    expected = {
        "a": [
            "ZOE",
            "zoë",
            "strasse",
            "o'brien",
            "zoe.b@example.org",
            "41",
            "zoe -break",
            "(zoe OR nope) 41",
        ],
        "b": ["東京", "break", '"say hi"', "true", '"line break'],
        "c": ["lukasz orn"],
        "": ["name", "null", "zo", '"brien o"', "京東", '"都 line"', "b@zoe", "***"],
    }
    assert {query: "".join(search_names(hub, query)) for queries in expected.values() for query in queries} == {
        query: name for name, queries in expected.items() for query in queries
    }


def test_the_index_agrees_with_a_full_scan(hub, small_segments, monkeypatch):
    rng, live = random.Random(7), {}

    def find_containing(text):
        return {name for name, value in live.items() if any(re.search(rf"\b{text}\b", v) for v in value.values())}

    def value():
        return " ".join(rng.choices(VOCABULARY, k=rng.randint(1, 3)))

    for iteration in range(10):
        written = {f"d{rng.randrange(60)}": {"p": value(), "q": value()} for _ in range(20)}
        put_documents(hub, **written)
        live |= written
        DocumentService(hub).remove_documents([f"/{(deleted_name := rng.choice(sorted(live)))}.json"])
        del live[deleted_name]
        monkeypatch.setattr(segments, "MAX_UNINDEXED_VERSIONS", 1000 if iteration % 3 == 1 else 1)
        if iteration % 4 == 3:
            MaintenanceService(hub).update_word_index()
        a, b, c = rng.sample(VOCABULARY, 3)
        assert search_names(hub, f"{a} {b}") == sorted(find_containing(a) & find_containing(b))
        assert search_names(hub, f'"{a} {b}" OR {c}') == sorted(find_containing(f"{a} {b}") | find_containing(c))
        assert search_names(hub, f"{a} -({b} OR {c})") == sorted(
            find_containing(a) - find_containing(b) - find_containing(c)
        )
        assert search_names(hub, f"-{a}") == sorted(live.keys() - find_containing(a))
        value_query = parse_structured_query(
            {"query": {"value-query": {"json-property": "q", "text": [a, f"{b} {c}"]}}}
        )
        assert search_names(hub, value_query) == sorted(
            name for name, document in live.items() if document["q"] in (a, f"{b} {c}")
        )


def test_pages_of_many_hits_have_no_gaps_or_duplicates(hub, small_segments, monkeypatch):
    monkeypatch.setattr(document_search, "HIT_WINDOW_SIZE", 8)
    put_documents(hub, **{f"d{n}": {"p": "same"} for n in range(50)})
    pages = [DocumentService(hub).search_documents("same", "staging", start, 7) for start in range(0, 56, 7)]
    assert len({document.uri for page in pages for document in page.items}) == 50
    assert [(page.total, page.exact) for page in (pages[0], pages[-1])] == [(50, False), (50, True)]


def test_entities_are_found_by_words_and_filters(hub, small_segments):
    write_project(hub.project.root)
    load_and_master(hub, a={"last": "Lee", "email": "a@x"}, b={"last": "Lee", "email": "b@x"}, c={"last": "Ray"})
    load_and_master(hub, "web", d={"last": "Lee", "email": "a@x"})

    def search_entity_sizes(words="", **filters):
        page = EntitySearch(hub).search_entities(words, **filters)
        assert page.total == len(page.items) == len(EntitySearch(hub).find_entity_numbers(words, **filters))
        return sorted(entity["size"] for entity in page.items)

    assert (
        search_entity_sizes(),
        search_entity_sizes("lee"),
        search_entity_sizes("lee", max_size=1),
        search_entity_sizes("-lee"),
    ) == ([1, 1, 2], [1, 2], [1], [1])
    assert (
        search_entity_sizes(source="web") == search_entity_sizes(min_size=2) == [2]
        and search_entity_sizes(type="Other") == []
    )
    merged = [
        document
        for document in DocumentService(hub).search_documents("lee").items
        if "sm-Person-merged" in document.collections
    ]
    assert (DocumentService(hub).search_documents("lee").total, len(merged)) == (4, 1)
    hub.unmerge("crm/a")
    assert search_entity_sizes("lee") == [1, 1, 1]


def test_a_restore_leaves_no_stale_segment_in_memory(hub, small_segments, tmp_path):
    hub.backup(tmp_path / "empty.zip")
    put_documents(hub, a="red")
    assert search_names(hub, "red") == ["a"]
    hub.restore(tmp_path / "empty.zip", replace=True)
    put_documents(hub, b="red")
    assert search_names(hub, "red") == ["b"]


def test_erasure_and_pruning_remove_postings(hub, small_segments):
    write_project(hub.project.root)
    load_and_master(hub, a={"last": "one two three", "email": "a"}, b={"last": "kept"})
    MaintenanceService(hub).update_word_index()
    before = count_postings(hub)
    hub.erase("crm/a")
    assert count_postings(hub) < before - 8 + 1
    assert (
        DocumentService(hub).search_documents("two").total,
        DocumentService(hub).search_documents("kept").total,
        EntitySearch(hub).search_entities("kept").total,
    ) == (0, 1, 1)
    assert count_postings(hub) == before - 8  # its four words, as a record and as a golden record
    with hub.store.open_snapshot() as tx:
        hub.prune(tx.get_latest_revision_time())
    assert count_postings(hub) == 0 and DocumentService(hub).search_documents("kept").total == 1


@pytest.mark.parametrize(
    "query", [{"range-query": {}}, {"value-query": {"text": "a"}}, {"term-query": {"text": ["a"] * 300}}]
)
def test_an_unsupported_query_is_rejected(query):
    with pytest.raises(UsageError):
        parse_structured_query({"query": query})


def test_rare_ideographs_and_half_width_kana_are_words(hub):
    put_documents(hub, escaped="𠮷田", narrow="ﾔﾏﾀﾞﾀﾛｳ", wide="ヤマダ")
    hub.put([Document("/plain.json", '"𠮷野"'.encode())])
    assert (search_names(hub, "𠮷"), search_names(hub, "𠮷田"), search_names(hub, "𠀋田")) == (
        ["escaped", "plain"],
        ["escaped"],
        [],
    )
    assert search_names(hub, "ヤマダ") == search_names(hub, "ﾔﾏﾀﾞ") == ["narrow", "wide"]


def test_a_value_query_finds_a_decimal_with_trailing_zeros(hub):
    hub.put([Document(f"/{text}.json", f'{{"price": {text}}}'.encode()) for text in ("1.5", "1.50", "1.55")])
    query = parse_structured_query({"query": {"value-query": {"json-property": "price", "text": [1.5]}}})
    assert search_names(hub, query) == ["1.5", "1.50"]
