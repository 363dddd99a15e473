"""Households: their rules, their ids, and stewards' moves."""

import random
from datetime import UTC, datetime

import pytest
from support.accounts import TEXT, load_records, write_type
from support.hub_fixtures import run_flow
from support.people import SINGLE_VALUE_MERGE, count_revisions

from goldhub.common.errors import NotFound, UsageError

PROPERTIES = ("surname", "street", "postcode", "city", "phone")
OPTIONS = {"street": "street", "postcode": "postcode", "city": "city", "surname": "surname", "phones": ["phone"]}


def write_people(hub, options=OPTIONS, **definition):
    merge = SINGLE_VALUE_MERGE | {"households": options}
    write_type(hub, "Person", dict.fromkeys(PROPERTIES, TEXT), merge=merge, **definition)


@pytest.fixture
def hub(hub):
    write_people(hub)
    return hub


def load_people(hub, **people):
    """Load each of `people`, given as "surname|street|postcode|city|phone"."""
    records = {name: dict(zip(PROPERTIES, text.split("|"), strict=False)) for name, text in people.items()}
    load_records(hub, "Person", records)


def read_household_ids(hub, as_of=None):
    people = hub.crosswalk(as_of=as_of).merge(hub.golden(as_of=as_of), on="entity_id")
    return dict(people[["id", "household_id"]].to_numpy())


def read_households(hub, as_of=None):
    """Return each household of several people as their sorted record ids joined by spaces."""
    members = {}
    for name, household_id in sorted(read_household_ids(hub, as_of).items()):
        members.setdefault(household_id, []).append(name)
    return sorted(" ".join(names) for names in members.values() if names[1:])


def test_a_household_has_one_address_and_a_shared_surname_or_phone(hub):
    surnames = ["Adams", "Baker", "Clark", "Davis", "Evans", "Frost", "Green", "Green"]
    load_people(
        hub,
        mother="Smith|14 High Street|AB1 2CD|Leeds|0113 496 0000",
        son="SMITH-JONES|14 HIGH ST.|ab12cd|",
        partner="Khan|14 High Street|AB1 9ZZ|Leeds|+44 113 4960000",
        lodger="Lee|14 High Street|AB1 2CD|Leeds|n/a",
        neighbor="Smith|16 High Street|AB1 2CD|Leeds",
        flat1="Novák|Flat A, 3 Mill Road|AB1 2CD|Leeds",
        flat2="Nováková|3 Mill Rd, Apt A|AB1 2CD|Leeds",
        flat3="Novák|Flat B, 3 Mill Road|AB1 2CD|Leeds",
        homeless1="Brown|unknown|AB1 2CD|Leeds",
        homeless2="Brown|unknown|AB1 2CD|Leeds",
        german1="Müller|Hauptstraße 5|10497|Berlin",
        german2="MULLER|Hauptstr. 5|10497|Berlin",
        **{f"office{index}": f"{name}|1 Bank St|E1 1AA|London|020 7946 0000" for index, name in enumerate(surnames)},
        **{f"tower{index}": f"{name}|9 Sky Way|E2 2BB|London" for index, name in enumerate(surnames)},
        couple1="Wood|9 Sky Way|E2 2BB|London|020 7946 0123",
        couple2="Wood|9 Sky Way|E2 2BB|London|020 7946 0123",
    )
    assert read_households(hub) == ["couple1 couple2", "flat1 flat2", "german1 german2", "mother partner son"]
    view = hub.sql("select id, household_id from golden_person join crosswalk using (entity_id)")
    assert dict(view.to_numpy()) == read_household_ids(hub)
    assert hub.related("erp/son")["household"]["total"] == 3


def test_ids_survive_moves_and_a_change_export_has_everyone_whose_household_changed(hub):
    load_people(hub, ann="Smith|1 Oak Rd|A1", bob="Smith|1 Oak Rd|A1", cy="Lee|1 Oak Rd|A1||5550123")
    original, before_moves = read_household_ids(hub), datetime.now(UTC)
    load_people(hub, ann="Smith|2 Elm Rd|B2", bob="Smith|2 Elm Rd|B2")
    assert read_household_ids(hub) == original
    load_people(hub, ann="Smith|3 Ash Rd|C3")
    assert read_household_ids(hub)["bob"] == original["bob"] != read_household_ids(hub)["ann"]
    assert read_households(hub, before_moves) == ["ann bob"]

    load_people(hub, cy="Lee|2 Elm Rd|B2||5550123")
    previous_ids, since = read_household_ids(hub), hub.export_frame().attrs["nextSince"]
    load_people(hub, dee="Smith|2 Elm Rd|B2||5550123")
    assert read_households(hub) == ["bob cy dee"]
    changed_names = [name for name, value in read_household_ids(hub).items() if value != previous_ids.get(name)]
    assert set(hub.export_frame(since=since)["entityId"]) == {hub.entity_of(f"erp/{name}") for name in changed_names}
    hub.erase("erp/dee")
    assert read_households(hub) == []
    assert hub.sql("select count(addresses) from household_member").iloc[0, 0] == 3


def test_a_stewards_move_outlives_reruns_until_it_is_undone(hub):
    load_people(hub, ann="Smith|1 Oak Rd|A1", bob="Smith|1 Oak Rd|A1", cy="Lee|7 Elm Rd|B2")
    original = read_household_ids(hub)
    move = hub.move_to_household("erp/bob", "erp/cy")
    run_flow(hub, "Person", full=True)
    load_people(hub, dee="Lee|7 Elm Rd|B2")
    assert read_households(hub) == ["bob cy dee"]
    assert [read_household_ids(hub)[name] for name in ("ann", "cy")] == [original["ann"], original["cy"]]
    hub.move_to_household("erp/bob")
    assert read_households(hub) == ["cy dee"]
    reset = hub.reset_household("erp/bob")
    assert read_households(hub) == ["ann bob", "cy dee"]
    hub.undo(reset.decision)
    assert read_households(hub) == ["cy dee"]
    assert move.decision in [decision["id"] for decision in hub.decisions()]
    with pytest.raises(NotFound, match="has not been moved"):
        hub.reset_household("erp/ann")
    with pytest.raises(UsageError, match="one entity"):
        hub.move_to_household("erp/ann", "erp/ann")


def test_any_order_of_changes_gives_the_households_of_a_full_run(hub):
    generator = random.Random(3)

    def generate_person():
        choices = ("BCDFGHJ", ["1 Oak Rd", "2 Oak Rd"], ["A1", "A2", ""], ["York", "Hull"], ["5550123", "5550124", ""])
        return "|".join(map(generator.choice, choices))

    for _ in range(6):
        load_people(hub, **{f"p{generator.randrange(25)}": generate_person() for _ in range(5)})
        hub.delete(f"erp/{generator.choice(sorted(read_household_ids(hub)))}")
        revision_count = count_revisions(hub)
        run_flow(hub, "Person", full=True)
        assert count_revisions(hub) == revision_count
    assert read_households(hub)


def test_households_are_hidden_with_their_properties_and_removed_with_the_option(hub):
    load_people(hub, ann="Smith|1 Oak Rd|A1")
    load_records(hub, "Person", {"bob": {"surname": "Smith", "street": "1 Oak Rd", "postcode": "A1"}}, reader="hr")
    reader = hub.with_user("eve", ["reader"])
    assert (hub.related("erp/ann")["household"]["total"], reader.related("erp/ann")["household"]["total"]) == (2, 1)
    write_people(hub, pii=["street"])
    assert reader.related("erp/ann")["household"] is None and "household_id" not in reader.golden()
    write_people(hub, None)
    run_flow(hub, "Person")
    assert "household_id" not in {*hub.golden(), *hub.sql("select * from golden_person")}
    assert hub.sql("select count(addresses) from household_member").iloc[0, 0] == 0
