"""Erasure of values that are stored outside a record's own documents."""

import json

import pytest
from support.hub_fixtures import run_flow, write_files
from support.people import get_entity_groups, load_and_master
from support.people_files import build_people, dump_stored_text, find_entity, master_people

from goldhub.common.errors import NotFound
from goldhub.model.document import Document
from goldhub.model.identifiers import MERGED_URI_PREFIX


def test_erasing_an_entity_erases_deleted_members_but_not_unmerged_ones(hub):
    load_and_master(
        hub, a={"email": "e"}, deleted={"email": "e", "city": "Xanadu"}, other={"email": "e", "city": "Oslo"}
    )
    hub.unmerge("a", "other")
    hub.delete("deleted", "other")
    hub.erase(hub.entity_of("a"))
    assert "Xanadu" not in dump_stored_text(hub) and "Oslo" in dump_stored_text(hub)


def test_output_derived_from_a_merged_document_is_erased_and_regenerated(hub):
    load_and_master(hub, a={"email": "e", "city": "Xanadu"}, b={"email": "e"}, c={"email": "e"})
    step = {"name": "publish", "stepDefinitionType": "custom", "modulePath": "/publish.py"}
    step["options"] = {"sourceQuery": "cts.collectionQuery('sm-Person-merged')", "sourceDatabase": "final"}
    code = """
def main(content, options, context):
    return {"uri": "/out.json", "value": content["value"]["envelope"]["instance"]["Person"]}
"""
    write_files(
        hub.project.root,
        {"flows/out.flow.json": {"steps": {"1": step}}, "src/main/ml-modules/root/publish.py": code},
    )
    run_flow(hub, "out", options={"note": "/Person/crm/a.json"})
    assert b"Xanadu" in hub.document("/out.json").value
    hub.erase("a")
    assert "Xanadu" not in dump_stored_text(hub) and "crm/a.json" not in dump_stored_text(hub)
    run_flow(hub, "out")
    assert json.loads(hub.document("/out.json").value) == {"email": "e"}


def test_an_imported_merged_document_is_erased_with_its_record(hub):
    load_and_master(hub, a={"city": "Xanadu"})
    parts = {"headers": {"merges": [{"document-uri": "/Person/crm/a.json"}]}, "instance": {"city": "Xanadu"}}
    merged = Document(f"{MERGED_URI_PREFIX}{'0' * 32}.json", json.dumps({"envelope": parts}).encode())
    hub.put([merged], "final")
    hub.erase("a")
    assert hub.put([merged], "final").erased == 1
    assert "Xanadu" not in dump_stored_text(hub)


def test_pin_with_an_erased_value_is_removed_from_the_split_entity(hub):
    load_and_master(hub, a={"email": "e", "city": "Xanadu"}, b={"email": "e", "city": "Oslo"}, c={"email": "e"})
    hub.pin("a", "city", "Xanadu")
    hub.unmerge("a", "a")
    since = hub.export_frame().attrs["nextSince"]
    hub.erase("a")
    assert "Xanadu" not in dump_stored_text(hub)
    assert list(hub.export_frame(since=since)["city"]) == ["Oslo"]


def test_record_id_in_entity_id_format_erases_only_that_record(hub):
    load_and_master(hub, e0123456789abcdef={"email": "e", "city": "Xanadu"}, b={"email": "e", "city": "Oslo"})
    hub.erase("e0123456789abcdef")
    assert "Xanadu" not in dump_stored_text(hub) and hub.show("b")["golden"]["city"] == "Oslo"


@pytest.mark.parametrize("has_new_id", [False, True])
def test_erasure_reaches_every_version_of_a_row_without_id(empty_hub, monkeypatch, has_new_id):
    hub, people = empty_hub, build_people()
    master_people(hub, people, has_ids=False)
    with monkeypatch.context() as patch:
        if has_new_id:  # as release 0.1.0 loaded it
            patch.setattr("goldhub.tasks.ingest.id_carryover.plan_carried_ids", lambda *_: None)
        people[6]["city"] = "Ripon"
        master_people(hub, people, has_ids=False, snapshot=True)
    hub.erase(find_entity(hub, first_name="Tom"))
    assert "Hardy" not in dump_stored_text(hub)
    people[6]["updated_at"] = "2027-05-05"
    people[10] = people[6] | {"first_name": "Sue", "surname": "Moss", "dob": "1969-01-02", "email": "sue@example.org"}
    for mode, email in (("snapshot", "new@example.org"), ("append", "newer@example.org")):
        people[6]["email"] = email
        result = master_people(hub, people, has_ids=False, **{mode: True})
        assert (result.loaded["erased"], result.records) == (1, 9) and "Hardy" not in dump_stored_text(hub)


def test_erasure_reaches_a_record_that_was_overwritten_and_survives_a_restore(empty_hub, tmp_path):
    hub, people = empty_hub, build_people()
    people[1]["postcode"] = "XA9 9DU"
    master_people(hub, people)
    hub.backup(tmp_path / "hub.zip")
    zed = dict(zip(people[1], ("1", "Zed", "Quix", "1950-01-01", "Oslo", "0150", "z@example.org", ""), strict=True))
    master_people(hub, people | {1: zed}, confirmed=True)
    hub.erase(hub.entity_of("crm/2"))
    assert not any(text in dump_stored_text(hub) for text in ("XA9", "ann.lee"))
    assert hub.show("crm/1")["golden"]["surname"] == "Quix"
    assert master_people(hub, {10: zed | {"id": "10"}}).records == 9 and "1 10" in get_entity_groups(hub)
    hub.restore(tmp_path / "hub.zip", replace=True)
    assert not any(text in dump_stored_text(hub) for text in ("XA9", "ann.lee"))


def test_erasure_reaches_matching_versions_that_never_shared_the_entity(hub):
    load_and_master(hub, reused={"email": "e", "city": "Xanadu"}, deleted={"phone": "p", "city": "Yonderby"})
    hub.pin("reused", "last", "Quixwarp")
    load_and_master(hub, reused={"email": "other", "city": "Oslo"})
    hub.delete("deleted")
    load_and_master(hub, a={"email": "e", "phone": "p"})
    hub.erase(hub.entity_of("a"))
    assert not any(text in dump_stored_text(hub) for text in ("Xanadu", "Yonderby", "Quixwarp"))
    assert hub.show("reused")["golden"] == {"email": "other", "city": "Oslo"}


def test_erasure_keeps_the_history_of_an_unmerged_record(hub):
    load_and_master(hub, a={"email": "e"}, other={"email": "e", "city": "Oslo"})
    hub.unmerge("a", "other")
    load_and_master(hub, other={"email": "other"}, a={"email": "e", "city": "Xanadu"})
    hub.erase(hub.entity_of("a"))
    assert "Oslo" in dump_stored_text(hub)


def test_failed_rows_with_an_erased_id_are_blanked_then_and_later(empty_hub):
    hub = empty_hub
    master_people(hub, build_people())
    path = hub.project.root.parent / "crm.csv"
    path.write_text(path.read_text() + "6,Xanadu,b,c,d,e,f,g,h,i\n66,Oslo,b,c,d,e,f,g,h,i\n")
    assert hub.master(path).failed == 2
    hub.erase(hub.entity_of("crm/6"))
    assert "Xanadu" not in dump_stored_text(hub) and "Oslo" in dump_stored_text(hub)
    assert hub.master(path).failed == 2 and "Xanadu" not in dump_stored_text(hub)


def test_erasure_forces_no_rematch(empty_hub):
    master_people(empty_hub, people := build_people())
    empty_hub.erase(empty_hub.entity_of("crm/7"))
    job = master_people(empty_hub, {9: people[9] | {"city": "Ripon"}}).job
    assert job["stepResponses"]["3"]["summary"]["matched"] == 1


def test_erasure_needs_permission_to_read_the_record(hub):
    load_and_master(hub, a={"city": "Xanadu"})
    hub.sql("""update stamp set permissions = '{"finance": ["read", "update"]}'""", write=True)
    with pytest.raises(NotFound):
        hub.with_user("bob", ["data-hub-operator"]).erase("a")
    assert "Xanadu" in dump_stored_text(hub)
