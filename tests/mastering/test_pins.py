"""Which entity a pin and an id belong to after merges, splits, deletions and undos."""

import pytest
from support.people import get_entity_groups, load_and_master
from support.people_files import dump_stored_text


def get_city(hub, name):
    return hub.show(name, why=False)["golden"].get("city")


def get_states(hub):
    return {decision["id"]: decision["state"] for decision in hub.decisions() if decision["kind"] == "pin"}


@pytest.mark.parametrize("action", ["erase", "delete"])
def test_pin_goes_with_the_records_that_it_followed(hub, action):
    load_and_master(hub, a={"email": "a"}, a2={"email": "a"}, b={"email": "b", "city": "Oslo"})
    hub.merge("a", "b")
    hub.pin("a", "city", "Yonderby")
    hub.pin("a", "city", "Xanadu")
    hub.unmerge("a")
    assert not [decision for decision in hub.show("b")["decisions"] if decision["kind"] == "pin"]
    getattr(hub, action)(hub.entity_of("a"))
    assert get_city(hub, "b") == "Oslo"
    assert [city in dump_stored_text(hub) for city in ("Xanadu", "Yonderby")] == [action == "delete"] * 2


def test_pinning_the_other_part_of_a_split_leaves_the_first_pin(hub):
    load_and_master(hub, a={"email": "e"}, a2={"email": "e"}, b={"email": "e"})
    hub.pin("a", "city", "Xanadu")
    hub.unmerge("a", "b")
    hub.pin("b", "city", "Oslo")
    assert (get_city(hub, "a"), get_city(hub, "b")) == ("Xanadu", "Oslo")


@pytest.mark.parametrize(("staying", "leaving"), ["ab", "ba"])
@pytest.mark.parametrize("cause", ["unmerge", "edit"])
def test_id_and_pin_stay_with_the_record_that_stays(hub, staying, leaving, cause):
    load_and_master(hub, a={"email": "e"}, b={"email": "e"})
    [entity_id] = hub.pin("a", "city", "Xanadu").entities
    if cause == "unmerge":
        hub.unmerge(entity_id, leaving)
    else:
        load_and_master(hub, **{leaving: {"email": "other"}})
    assert (hub.entity_of(staying), get_city(hub, staying), get_city(hub, leaving)) == (entity_id, "Xanadu", None)


def test_merge_reports_the_overridden_pin_and_unmerge_restores_it(hub):
    load_and_master(hub, a={"email": "a"}, b={"email": "b"})
    older, newer = (hub.pin(name, "city", city).decision for name, city in (("a", "Oslo"), ("b", "Bergen")))
    [note] = hub.merge("a", "b").notes
    assert f"(decision {newer}) overrides decision {older}" in note
    assert get_states(hub) == {older: "overridden", newer: "in force"}
    assert [decision["id"] for decision in hub.show("a")["decisions"] if decision["kind"] == "pin"] == [newer]
    hub.unmerge("a")
    assert (get_city(hub, "a"), get_city(hub, "b"), set(get_states(hub).values())) == ("Oslo", "Bergen", {"in force"})


def test_undo_that_restores_nothing_says_why(hub):
    load_and_master(hub, a={"email": "a"}, b={"email": "b"}, c={"email": "c"})
    first, second = hub.merge("a", "b").decision, hub.merge("a", "c").decision
    [note] = hub.undo(first).notes
    assert "nothing was restored" in note and note.endswith(f"still apply: {second}.")
    assert hub.undo(second).notes == [] and get_entity_groups(hub) == ["a", "b", "c"]


def test_undoing_a_lifted_pin_does_not_revive_its_predecessor(hub):
    load_and_master(hub, a={"city": "Oslo"})
    hub.pin("a", "city", "Bergen")
    second = hub.pin("a", "city", "Xanadu").decision
    hub.unpin("a", "city")
    hub.undo(second)
    assert get_city(hub, "a") == "Oslo"
