import json

import pytest
from support.hub_fixtures import run_flow
from support.people import (
    RULES,
    build_exact_ruleset,
    count_revisions,
    get_entity_groups,
    load_and_master,
    write_project,
    write_records,
)

from goldhub.common.errors import NotFound, ServiceError
from goldhub.mastering import merge_operation
from goldhub.model.document import Document


def test_an_empty_value_matches_nothing(hub):
    load_and_master(
        hub, a={"first": "Ann", "last": "Smith", "email": ""}, b={"first": "Bo", "last": "Smith", "email": ""}
    )
    load_and_master(hub, c={"first": "Cy", "last": "Smith"})
    assert get_entity_groups(hub) == ["a", "b", "c"]


def test_300_records_with_one_key_are_one_entity(hub):
    assert load_and_master(hub, **{f"r{n}": {"email": "x@example.org"} for n in range(300)})["entities"] == 1


def test_a_second_run_writes_nothing_and_read_notifications_stay_read(hub):
    load_and_master(
        hub,
        a={"first": "Ann", "last": "Lee"},
        b={"first": "Ann", "last": "Lee"},
        c={"email": "e"},
        d={"email": "e"},
    )
    [pair] = hub.review()
    hub.mark([pair["id"]], "read")
    before = count_revisions(hub)
    assert run_flow(hub, "people")["stepResponses"]["1"]["totalEvents"] == 0
    assert run_flow(hub, "people", full=True)["stepResponses"]["1"]["totalEvents"] == 4
    assert count_revisions(hub) == before
    assert hub.review() == [pair | {"status": "read"}]


def test_a_record_that_matches_both_of_an_entity_joins_it_under_the_same_id(hub):
    load_and_master(hub, a={"email": "e"}, b={"email": "e"})
    entity = hub.entity_of("a")
    load_and_master(hub, c={"email": "e"})
    assert (get_entity_groups(hub), hub.entity_of("c")) == (["a b c"], entity)


def test_a_record_that_matches_nothing_has_its_own_golden_record(hub):
    load_and_master(hub, a={"first": "Ann"})
    assert hub.golden()[["entity_id", "first"]].to_numpy().tolist() == [[hub.entity_of("crm/a"), "Ann"]]


def test_match_step_reports_an_empty_source_query(hub):
    write_records(hub, {"a": {"first": "Ann"}})
    job = run_flow(hub, "people", options={"sourceQuery": "cts.collectionQuery('Persons')"})
    assert "selects no Person record" in job["stepResponses"]["1"]["messages"][0]


def test_the_oldest_id_survives_a_merge_and_the_largest_part_keeps_it_in_a_split(hub):
    load_and_master(hub, old={"phone": "1"})
    load_and_master(hub, a={"email": "e"}, b={"email": "e"})
    oldest, newer = hub.entity_of("old"), hub.entity_of("a")
    load_and_master(hub, bridge={"email": "e", "phone": "1"})
    assert hub.entity_of("a") == hub.entity_of(newer) == oldest
    assert hub.show(newer)["redirected_from"] == newer
    load_and_master(hub, bridge={"email": "e"})
    assert (get_entity_groups(hub), hub.entity_of("a")) == (["a b bridge", "old"], oldest)
    assert hub.entity_of("old") != oldest


def test_a_deleted_record_leaves_its_entity_and_its_golden_record(hub):
    load_and_master(hub, a={"email": "e", "city": "Oslo"}, b={"email": "e"})
    entity = hub.entity_of("a")
    hub.delete("a")
    assert hub.show(entity)["golden"] == {"email": "e"}
    hub.delete(entity)
    assert (hub.show(entity)["active"], get_entity_groups(hub)) == (False, [])
    with pytest.raises(NotFound, match="deleted"):
        hub.entity_of("a")


def test_changed_rules_reprocess_all_records(hub):
    load_and_master(hub, a={"city": "Oslo", "first": "Al"}, b={"city": "Oslo", "first": "Alan"})
    write_project(hub.project.root, RULES | {"matchRulesets": [build_exact_ruleset(20, "city")]})
    load_and_master(hub)
    assert get_entity_groups(hub) == ["a b"]
    write_project(hub.project.root, RULES | {"matchRulesets": [build_exact_ruleset(20, "city")]}, merge={})
    load_and_master(hub)
    assert sorted(hub.show("a")["golden"]["first"]) == ["Al", "Alan"]


def test_match_and_merge_can_be_separate_jobs_and_readers_see_nothing_between(hub):
    load_and_master(hub, a={"email": "e"})
    write_records(hub, {"b": {"email": "e"}})
    run_flow(hub, "people", ["1"])
    assert get_entity_groups(hub) == ["a"]
    run_flow(hub, "people", ["2"])
    assert get_entity_groups(hub) == ["a b"]


def test_records_outside_the_query_are_mastered_only_when_matched(hub):
    write_records(hub, {"a": {"email": "e"}, "b": {"email": "e"}, "c": {"email": "f"}, "d": {"email": "f"}})
    run_flow(hub, "people", options={"sourceQuery": "cts.documentQuery('/Person/crm/a.json')"})
    assert get_entity_groups(hub) == ["a b"]
    run_flow(hub, "people", options={"sourceQuery": "cts.documentQuery('/Person/crm/c.json')"})
    assert get_entity_groups(hub) == ["a b", "c d"]


def test_mastering_populates_data_hub_collections(hub):
    load_and_master(hub, a={"email": "e", "first": "A", "last": "B"}, b={"email": "e"}, c={"first": "A", "last": "B"})
    uris_by_collection = {
        name: list(hub.uris(f"sm-Person-{name}"))
        for name in ("merged", "archived", "mastered", "notification", "auditing")
    }
    [merged] = uris_by_collection["merged"]
    assert uris_by_collection["archived"] == ["/Person/crm/a.json", "/Person/crm/b.json"]
    assert uris_by_collection["mastered"] == list(hub.uris("Person")) == ["/Person/crm/c.json", merged]
    assert hub.document("/Person/crm/a.json").collections == ["sm-Person-archived"]
    envelope = json.loads(hub.document(merged).value)["envelope"]
    assert envelope["instance"]["Person"] == {"first": "A", "last": "B", "email": "e"}
    assert [entry["document-uri"] for entry in envelope["headers"]["merges"]] == uris_by_collection["archived"]
    for name in ("notification", "auditing"):
        [uri] = uris_by_collection[name]
        assert merged.encode() in hub.document(uri).value


def test_a_whole_envelope_is_a_record(hub):
    load_and_master(hub, a={"email": "e"})
    envelope = {
        "headers": {"sources": [{"name": "old"}]},
        "instance": {"info": {"title": "Person"}, "Person": {"email": "e"}},
    }
    hub.put([Document("/x.json", json.dumps({"envelope": envelope}).encode(), collections=["Person"])], "final")
    load_and_master(hub)
    assert get_entity_groups(hub) == ["/x.json a"]
    assert "merges" in json.loads(hub.document(next(hub.uris("sm-Person-merged"))).value)["envelope"]["headers"]


def test_the_sql_views_have_typed_columns(hub):
    model = json.loads((file := hub.project.root / "entities/Person.entity.json").read_text())
    extra_properties = {"born": {"datatype": "date"}, "n": {"datatype": "array", "items": {"datatype": "integer"}}}
    model["definitions"]["Person"]["properties"] |= extra_properties
    file.write_text(json.dumps(model))
    load_and_master(hub, a={"born": "2000-02-29", "n": [1, 2]}, b={"born": "2001-02-29", "n": "x"})
    with hub.store.open_snapshot() as tx:
        query = "select born + 1, n from golden_person join crosswalk using (entity_id) order by id"
        assert [(str(born), n) for born, n in tx.execute(query)] == [("2000-03-01", [1, 2]), ("None", [None])]


def test_a_merge_writes_nothing_after_a_failed_write(hub, monkeypatch):
    write_project(hub.project.root)
    write_records(hub, {str(number): {"email": str(number)} for number in range(3)})
    write_attempts = []

    def fail_write(*_):
        write_attempts.append(True)
        raise ServiceError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(merge_operation, "_PARTITION_RECORD_COUNT", 1)
        patch.setattr(merge_operation.entities, "add_versions", fail_write)
        job = run_flow(hub, "people", status=None)
    assert "The disk is full" in job["stepResponses"]["2"]["stepOutput"][0] and len(write_attempts) == 1
    assert load_and_master(hub)["written"] == 3
