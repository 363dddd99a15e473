"""Ranked search of entities: typos, prefixes, source values and ids."""

import random

import pytest
from rapidfuzz.distance import OSA
from support.patient_project import SSNS, run_patient_flows
from support.people import load_and_master, write_project

from goldhub.api.search import EntitySearch
from goldhub.documents.search import entity_index, ranking, segments, term_segments
from goldhub.model.search_parser import parse_search_text


@pytest.fixture(params=["in memory", "stored"])
def segment_storage(request, monkeypatch):
    if request.param == "stored":
        monkeypatch.setattr(segments, "MAX_UNINDEXED_VERSIONS", 1)
        monkeypatch.setattr(segments, "MAX_SEGMENT_ROWS", 2)
        monkeypatch.setattr(term_segments, "_POSTINGS_PER_BLOCK", 2)


def search_first_names(hub, search_text):
    return [row["golden"].get("first") for row in EntitySearch(hub).search_entities(search_text).items]


def test_entities_are_found_and_ranked(hub, segment_storage):
    write_project(hub.project.root)
    melissa = {"first": "Melissa", "last": "Jones", "phone": "+44 7700 900123", "email": "mj@example.org"}
    load_and_master(
        hub,
        C0012=melissa,
        C0013=melissa,
        C0014=melissa | {"first": "Mel", "last": "Jines", "email": "tduke95@mail.example"},
        C0020={"first": "Melisande", "last": "Smith", "phone": "(555) 123-4567", "city": "LS1 4AB"},
        C0030={"first": "Jonas", "last": "Müller", "city": "東京都"},
        C0040={"first": "Tom", "last": "Lee", "city": "Jones Creek"},
    )
    load_and_master(hub, "web", C0012={"first": "Zoë", "last": "O'Brien"})
    expected = {
        "Melisa Jones": ["Melissa"],
        "Melisa": ["Melisande", "Melissa"],
        "Mel Jines": ["Melissa"],
        "tduke95@mail.example": ["Melissa"],
        "tduke96@mail.example": [],
        "07700 900123": ["Melissa"],
        "+1 555.123.4567 smith": ["Melisande"],
        "5551234567": ["Melisande"],
        "5551234568": [],
        "ls14ab": ["Melisande"],
        "CRM/c0012": ["Melissa"],
        "web:C0012": ["Zoë"],
        "c0030": ["Jonas"],
        "jones": ["Melissa", "Tom", "Jonas"],
        '"jones"': ["Melissa", "Tom"],
        '"creek jones"': [],
        "jones -lee -muller": ["Melissa"],
        "zoe obrien": ["Zoë"],
        "京都 OR nobody": ["Jonas"],
        "crm": [],
        "?!": [],
    }
    assert {search_text: search_first_names(hub, search_text) for search_text in expected} == expected
    [row] = EntitySearch(hub).search_entities("Melisa tduke c0013").items
    assert row["matches"] == [
        {"property": "first", "value": "Melissa", "record": None},
        {"property": "email", "value": "tduke95@mail.example", "record": "crm/C0014"},
        {"property": None, "value": "C0013", "record": "crm/C0013"},
    ]
    hub.pin("crm/C0040", "first", "Thomasina")
    hub.delete("crm/C0014")
    assert (search_first_names(hub, "thomasin"), search_first_names(hub, "tduke95")) == (["Thomasina"], [])


def test_hidden_and_erased_values_match_nothing(hub, segment_storage):
    run_patient_flows(hub)

    def count_results(search_text, *roles):
        return EntitySearch(hub.with_user("sam", roles)).search_entities(search_text).total

    hidden_texts = (SSNS["ann"], "ssn", "778", "ssn7781", "Zanzibar", "Zanzibr", "vip/x2")
    assert all(count_results(text, "admin") for text in hidden_texts)
    assert not any(count_results(text, "reader") for text in hidden_texts)
    assert count_results("ann -7781", "reader") == 1
    hub.erase("open/a2")
    assert (count_results("bergen", "admin"), count_results("oslo", "admin")) == (0, 1)
    assert hub.sql("select from word_bucket where position('bergen'::bytea in entries) > 0").shape[0] == 0


def test_pages_cover_each_result_once(hub, monkeypatch):
    monkeypatch.setattr(entity_index, "HIT_WINDOW_SIZE", 4)
    write_project(hub.project.root)
    load_and_master(hub, **{f"r{n}": {"last": "Lee" if n % 3 else "Leeson", "email": str(n)} for n in range(30)})
    pages = [EntitySearch(hub).search_entities("lee", start=start, limit=3) for start in range(0, 30, 3)]
    rows = [row for page in pages for row in page.items]
    assert [row["golden"]["last"] for row in rows] == ["Lee"] * 20 + ["Leeson"] * 10
    assert len({row["id"] for row in rows}) == 30
    assert [(page.total, page.exact) for page in (pages[0], pages[-1])] == [(30, False), (30, True)]


def test_the_index_agrees_with_a_scan(monkeypatch):
    monkeypatch.setattr(term_segments, "_POSTINGS_PER_BLOCK", 5)
    rng = random.Random(1)
    words = ["".join(rng.choices("abc", k=rng.randint(1, 9))) for _ in range(200)]
    rows = [rng.sample(words, 3) for _ in range(150)]
    segment = term_segments.build_segment([(("", "golden"), " ".join(row))] for row in rows)
    ranker = ranking.Ranker([segment], [len(rows)], [ranking.build_vocabulary([segment])], lambda _: 1)
    for term in words[:60]:
        max_distance = (len(term) >= 4) + (len(term) >= 8)
        expected = [
            any(word.startswith(term) or OSA.distance(word, term) <= max_distance for word in row) for row in rows
        ]
        assert (ranker.score_query(parse_search_text(term)) > 0).tolist() == expected, term
