"""Any sequence of loads, edits, deletes and decisions gives the same result as one full run."""

import random
from contextlib import suppress

import pytest
from faker import Faker
from support.hub_fixtures import run_flow
from support.people import COLUMNS, get_entity_groups, load_and_master, write_project, write_records

from goldhub.api import listings
from goldhub.common.errors import Conflict, UsageError


def generate_simple_person(rng):
    cardinalities = dict(zip(COLUMNS, (3, 2, 25, 25, 4), strict=True))
    return {
        column: f"{column}{rng.randrange(cardinality)}"
        for column, cardinality in cardinalities.items()
        if rng.random() < 0.8
    }


def create_noisy_person_generator(seed, count):
    fake = Faker()
    fake.seed_instance(seed)
    generators = (fake.first_name, fake.last_name, fake.email, fake.phone_number, fake.city)
    people = [dict(zip(COLUMNS, (generate() for generate in generators), strict=True)) for _ in range(count)]

    def generate_person(rng):
        record = (
            rng.choice(people) | {"phone": rng.choice(people)["phone"]} if rng.random() < 0.2 else rng.choice(people)
        )
        return {key: text[:-1] if rng.random() < 0.15 else text for key, text in record.items() if rng.random() < 0.8}

    return generate_person


def get_hub_state(hub):
    pairs = sorted((pair["left_entity"], pair["right_entity"], pair["score"]) for pair in hub.review())
    tables = (hub.crosswalk(), hub.golden())
    return (
        [sorted(map(repr, table.to_numpy().tolist())) for table in tables],
        pairs,
        listings.get_entity_type_counts(hub.session),
    )


def check_random_operations(hub, rng, generate_person, record_count, options=None):
    live_records = {f"r{n}": generate_person(rng) for n in range(record_count)}
    load_and_master(hub, **live_records)
    for iteration in range(14):
        first_id, second_id = rng.sample(sorted(live_records), 2)
        action = rng.choice(["load"] * 4 + ["delete", "merge", "unmerge", "remove", "not_same", "allow", "pin"])
        if action == "load":
            live_records |= (
                changed := {
                    name: generate_person(rng)
                    for name in (first_id, f"n{iteration}", f"r{rng.randrange(record_count)}")
                }
            )
            write_records(hub, changed)
            run_flow(hub, "people", options=options)
        elif action == "delete":
            hub.delete(first_id)
            del live_records[first_id]
        else:
            arguments = {
                "unmerge": [first_id],
                "remove": [first_id, first_id],
                "pin": [first_id, "city", "Pinned"],
            }.get(action, [first_id, second_id])
            with suppress(Conflict, UsageError):  # nothing to unmerge or lift
                getattr(hub, action.replace("remove", "unmerge"))(*arguments)
    before = get_hub_state(hub)
    assert sorted(hub.crosswalk()["id"]) == sorted(live_records)
    job = run_flow(hub, "people", options=options, full=True)
    assert job["stepResponses"]["1"]["summary"]["matched"] == len(live_records)
    assert get_hub_state(hub) == before


@pytest.mark.parametrize("seed", range(4))
def test_incremental_equals_full_run_with_rules(hub, seed):
    check_random_operations(hub, random.Random(seed), generate_simple_person, 25)


@pytest.mark.parametrize("seed", range(2))
def test_incremental_equals_full_run_with_one_trained_model(hub, seed):
    write_project(hub.project.root, {"matcher": "auto"})
    check_random_operations(hub, random.Random(seed), create_noisy_person_generator(seed, 50), 150, {"retrain": False})
    assert 30 < len(get_entity_groups(hub)) < 110


def test_stale_model_is_retrained_and_entity_ids_are_preserved(hub):
    write_project(hub.project.root, {"matcher": "auto"})
    rng, generate_person = random.Random(1), create_noisy_person_generator(1, 200)
    load_and_master(hub, **{f"r{n}": generate_person(rng) for n in range(100)})
    load_and_master(hub, one=generate_person(rng))
    first_training, ids = hub.model()["training"], set(hub.golden()["entity_id"])
    hub.not_same("r1", "r2")
    load_and_master(hub, **{f"n{n}": generate_person(rng) for n in range(300)})
    second_training = hub.model()["training"]
    assert (
        first_training["records"],
        first_training["labels"],
        second_training["records"],
        second_training["labels"] > 0,
    ) == (100, 0, 401, True)
    assert {hub.entity_of(entity_id) for entity_id in ids} <= ids
