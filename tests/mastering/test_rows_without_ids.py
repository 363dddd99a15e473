"""An edited row of a source without ids stays the same record."""

from support.people_files import build_people, find_entity, master_people


def get_record_ids(hub, entity_id):
    return [member["id"] for member in hub.show(entity_id, why=False)["members"]]


def test_snapshot_with_new_timestamps_keeps_pins_unmerges_and_ids(empty_hub):
    hub, people = empty_hub, build_people()
    master_people(hub, people, has_ids=False)
    hub.pin(find_entity(hub, first_name="Tom"), "email", "pinned@example.org")
    hub.unmerge(find_entity(hub, first_name="Maria"))
    crosswalk = hub.crosswalk().sort_values("id", ignore_index=True)
    for day, city in (("2027-02-01", "Ripon"), ("2027-03-01", "Derby")):
        people = {number: row | {"updated_at": day} for number, row in people.items()}
        people[6]["city"] = city
        loaded = master_people(hub, people, has_ids=False, snapshot=True).loaded
        assert (loaded["new"], loaded["changed"], loaded["deleted"]) == (0, 9, 0)
        assert hub.crosswalk().sort_values("id", ignore_index=True).equals(crosswalk)
        assert find_entity(hub, city=city, email="pinned@example.org", updated_at=day)
    assert master_people(hub, {6: people[6]}, has_ids=False, append=True).loaded["unchanged"] == 1


def test_another_person_at_the_same_address_is_a_new_record(empty_hub):
    hub, people = empty_hub, build_people()
    master_people(hub, people, has_ids=False)
    hub.pin(tom := find_entity(hub, first_name="Tom"), "email", "pinned@example.org")
    people[6] |= {"first_name": "Sue", "dob": "1969-01-02", "email": "sue@example.org"}
    loaded = master_people(hub, people, has_ids=False, snapshot=True).loaded
    assert (loaded["new"], loaded["changed"], loaded["deleted"]) == (1, 0, 1)
    assert find_entity(hub, email="sue@example.org") != tom


def test_earlier_version_returning_beside_its_successor_overwrites_nothing(empty_hub):
    hub, people = empty_hub, build_people()
    master_people(hub, people, has_ids=False)
    [tom_id] = get_record_ids(hub, find_entity(hub, first_name="Tom"))
    edited = people | {6: people[6] | {"city": "Ripon"}}
    master_people(hub, edited, has_ids=False, snapshot=True)
    for expected_new_count in (1, 0):
        result = master_people(hub, {0: people[6]} | edited, has_ids=False, snapshot=True)
        assert (result.loaded["new"], result.loaded["changed"], result.records) == (expected_new_count, 0, 10)
        edited = dict(reversed(edited.items()))
    assert b"Ripon" in hub.document(f"/Person/crm/{tom_id}.json").value
