"""Random sequences of loads without ids, pins, erasures, rollbacks and restores, followed by a change export."""

import copy
import json
import random
from dataclasses import dataclass, field
from itertools import count

import pytest
from faker import Faker
from support.people_files import dump_stored_text, master_people

from goldhub.common.errors import Conflict


@dataclass
class ExpectedState:
    """What a restore rewinds. A row is identified by its postcode, which is unique and never edited."""

    rows: dict[str, dict[str, str]]
    pin_owners: dict[str, set[str]] = field(default_factory=dict)  # by pinned value: the rows that it may follow


class HubStateMachine:
    def __init__(self, hub, seed):
        self.hub, self.rng, self.counter = hub, random.Random(seed), count()
        self.erased_values = set()
        self.copy, self.since = {}, None  # the downstream copy, by entity id
        self.expected = ExpectedState(self.generate_rows(seed))
        self.load(self.expected.rows)
        [step_path] = (hub.project.root / "steps/matching").glob("*.json")
        step_path.write_text(json.dumps(json.loads(step_path.read_text()) | {"retrain": False}))

    def generate_rows(self, seed):
        fake = Faker()
        fake.seed_instance(seed)
        generators = {
            "first_name": fake.first_name,
            "surname": fake.last_name,
            "dob": fake.date,
            "email": fake.email,
            "city": fake.city,
        }
        people = [{name: generate() for name, generate in generators.items()} for _ in range(14)]
        rows = [person | {"postcode": f"ZZ{n} 9ZZ"} for n, person in enumerate(people + people[:6])]
        return {row["postcode"]: row | {"updated_at": "2000-01-01"} for row in rows}

    def load(self, rows):
        return master_people(self.hub, rows, has_ids=False, snapshot=True, confirmed=True).job["jobId"]

    def get_entities(self):
        """Return the rows of each entity, by entity id."""
        records = self.hub.export_frame("record").set_index("recordSourceId")["postcode"]
        return {entity_id: set(records[ids]) for entity_id, ids in self.hub.crosswalk().groupby("entity_id")["id"]}

    def get_golden_values(self, column):
        return dict(self.hub.golden()[["entity_id", column]].to_numpy())

    def edit_rows(self, rows, row_count):
        edited_keys = self.rng.sample(sorted(rows), row_count)
        return rows | {key: rows[key] | {"city": f"City{next(self.counter)}"} for key in edited_keys}

    def touch(self):
        def get_identities():
            return self.get_entities(), {value for value in self.get_golden_values("email").values() if "pin" in value}

        before, day = get_identities(), f"{2001 + next(self.counter)}-01-01"
        self.expected.rows = {key: row | {"updated_at": day} for key, row in self.expected.rows.items()}
        self.load(self.expected.rows)
        assert get_identities() == before

    def edit(self):
        self.expected.rows = self.edit_rows(self.expected.rows, 12)
        self.load(self.expected.rows)

    def merge_pin_and_unmerge(self):
        first_id, second_id = self.rng.sample(sorted(self.get_entities()), 2)
        [entity_id] = self.hub.merge(first_id, second_id).entities
        self.hub.pin(entity_id, "email", value := f"pin{next(self.counter)}@example.org")
        self.expected.pin_owners[value] = self.get_entities()[entity_id]
        self.hub.unmerge(entity_id)

    def erase(self):
        emails = self.get_golden_values("email")
        pinned_ids = [entity_id for entity_id, email in emails.items() if email in self.expected.pin_owners]
        entity_id = self.rng.choice(sorted(pinned_ids or emails))
        self.erased_values |= self.get_entities()[entity_id] | ({emails[entity_id]} if pinned_ids else set())
        self.hub.erase(entity_id)  # the rows stay in the file, and later loads edit them

    def roll_back_loads(self):
        before = self.get_entities(), self.get_golden_values("city")
        job_ids = [self.load(self.edit_rows(self.expected.rows, 14)) for _ in range(2)]
        for job_id in job_ids:
            self.hub.rollback(job_id)
        assert (self.get_entities(), self.get_golden_values("city")) == before

    def roll_back_threshold(self):
        before = self.get_entities()
        job = self.hub.run("person", ["3", "4"], options={"auto": {"mergeThreshold": 0.999999999}})
        self.hub.rollback(job["jobId"])
        assert self.get_entities() == before

    def restore(self):
        self.hub.backup(backup_path := self.hub.project.root.parent / "hub.zip")
        expected = copy.deepcopy(self.expected)
        for operation in (self.edit, self.erase):
            operation()
            self.check_invariants()
        self.hub.restore(backup_path, replace=True)
        self.expected = expected

    def replay_changes(self):
        try:
            changes = self.hub.export_frame(since=self.since, include_deletes=True)
        except Conflict:  # it asks for a full export
            self.copy, changes = {}, self.hub.export_frame(include_deletes=True)
        self.since = changes.attrs["nextSince"]
        for row in changes.to_dict("records"):
            self.copy[row["entityId"]] = (row["city"], row["email"]) if row["isActive"] else None

    def check_invariants(self):
        entities, stored_text = self.get_entities(), dump_stored_text(self.hub)
        assert set().union(*entities.values()) == self.expected.rows.keys() - self.erased_values
        assert [value for value in self.erased_values if value in stored_text] == []
        for entity_id, email in self.get_golden_values("email").items():
            if email in self.expected.pin_owners:
                self.expected.pin_owners[email] &= entities[entity_id]
                assert self.expected.pin_owners[email], f"{email} moved to records that it did not follow"
        self.replay_changes()
        full_export = {row.entityId: (row.city, row.email) for row in self.hub.export_frame().itertuples()}
        assert {entity_id: row for entity_id, row in self.copy.items() if row} == full_export


OPERATIONS = ("touch", "edit", "erase", "roll_back_loads", "roll_back_threshold", "restore", "merge_pin_and_unmerge")


@pytest.mark.parametrize("seed", range(1))
def test_random_operations_lose_leak_and_misstate_nothing(empty_hub, seed):
    machine = HubStateMachine(empty_hub, seed)
    for operation in ("merge_pin_and_unmerge", *machine.rng.sample(OPERATIONS, len(OPERATIONS)), "edit"):
        print(operation)  # shown on a failure
        getattr(machine, operation)()
        machine.check_invariants()
