import csv
import random
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from support.hub_fixtures import run_flow
from support.people import PERSON_MODEL_INFO, load_and_master, write_project, write_records

from goldhub.common.errors import Conflict, NotFound, UsageError
from goldhub.model.database import Database
from goldhub.model.document import Chunk, Document, Stamp
from goldhub.store import documents
from goldhub.store.database import Author


@pytest.fixture(autouse=True)
def project(hub):
    write_project(hub.project.root)


def to_rows(frame):
    return [{k: v for k, v in row.items() if v is not None} for row in frame.to_dict("records")]


class Consumer:
    """Maintains a replica by applying successive change exports."""

    def __init__(self, hub, export_type, **selection):
        self.hub, self.export_type, self.selection = hub, export_type, selection
        self.replica, self.since = {}, None

    def sync_replica(self):
        changes = self.hub.export_frame(self.export_type, since=self.since, include_deletes=True, **self.selection)
        self.since = changes.attrs["nextSince"]
        assert changes[f"{self.export_type}Id"].is_unique
        for row in to_rows(changes):
            if row.pop("isActive"):
                self.replica[row[f"{self.export_type}Id"]] = row
            else:
                assert list(row) == [f"{self.export_type}{name}" for name in ("Id", "Type", "LastUpdated")]
                self.replica.pop(row[f"{self.export_type}Id"], None)
        full_export = to_rows(self.hub.export_frame(self.export_type, **self.selection))
        assert self.replica == {row[f"{self.export_type}Id"]: row for row in full_export}


def build_record_chunk(name, email, source="crm", role="data-hub-common"):
    stamp = Stamp(Database.FINAL, "mapped", "json", ["Person"], {role: ["read"]}, info=PERSON_MODEL_INFO, source=source)
    return Chunk.from_columns(stamp, uri=[f"/Person/crm/{name}.json"], content=[f'{{"email": "{email}"}}'])


@pytest.mark.parametrize("seed", range(2))
def test_successive_exports_add_up_to_the_full_export(hub, seed):
    rng, names = random.Random(seed), [f"p{n}" for n in range(12)]
    reader = hub.with_user("bob", ["reader"])
    consumers = [Consumer(hub, "entity"), Consumer(hub, "record"), Consumer(hub, "record", sources=["crm"])]
    consumers += [Consumer(reader, "entity"), Consumer(reader, "record")]

    def choose_uri():
        return f"/Person/crm/{rng.choice(names)}.json"

    def generate_people():
        return {n: {k: f"{k}{rng.randrange(5)}" for k in ("email", "phone")} for n in rng.sample(names, 3)}

    def rewrite_record(**stamp):
        chunk = build_record_chunk(rng.choice(names), "email0", **stamp)
        hub.store.run_transaction(Author("ann"), lambda tx: documents.write_documents(tx, chunk))

    def load_and_roll_back():
        write_records(hub, generate_people(), job_id=(job := run_flow(hub, "people")["jobId"]))
        load_and_master(hub)
        rng.choice(consumers).sync_replica()
        hub.rollback(job)

    def commit_after_export():
        with hub.store.begin_transaction(Author("slow")) as tx:
            documents.write_documents(tx, build_record_chunk(f"slow{rng.random()}", "email1"))
            load_and_master(hub, **generate_people())
            for consumer in consumers[:2]:
                consumer.sync_replica()

    actions = [
        lambda: load_and_master(hub, **generate_people()),
        lambda: load_and_master(hub, **generate_people()),
        lambda: hub.delete(choose_uri()),
        lambda: hub.erase(choose_uri()),
        lambda: hub.merge(choose_uri(), choose_uri()),
        lambda: hub.unmerge(choose_uri()),
        lambda: rewrite_record(source="web"),
        lambda: rewrite_record(role="secret"),
        lambda: hub.put([Document(choose_uri(), b"{}")], "final"),
        load_and_roll_back,
        commit_after_export,
    ]
    load_and_master(hub, **generate_people())
    completed_actions = set()
    for action in rng.sample(actions * 2, 2 * len(actions)):
        for _ in range(20):  # retry until the random records permit the action
            with suppress(NotFound, Conflict, UsageError):
                action()
                completed_actions.add(action)
                break
        rng.choice(consumers).sync_replica()
    load_and_master(hub)
    for consumer in consumers:
        consumer.sync_replica()
    assert consumers[0].replica
    assert completed_actions == set(actions)


def test_an_entity_timestamp_advances_when_its_members_change(hub):
    load_and_master(hub, a={"email": "x", "city": "Leeds"}, b={"email": "x"}, c={"email": "y"})
    since = hub.export_frame().attrs["nextSince"]
    assert hub.export_frame(since=since).empty
    for change in (
        lambda: load_and_master(hub, b={"email": "x", "unmodelled": 1}),
        lambda: load_and_master(hub, d={"email": "x"}),
        lambda: hub.delete("crm/b"),
    ):
        change()
        changed = hub.export_frame(since=since, include_deletes=True)
        assert list(changed["entityId"]) == [hub.entity_of("crm/a")]
        since = changed.attrs["nextSince"]


def test_joins_name_the_survivor_and_the_origin(hub):
    for name in "abc":
        load_and_master(hub, **{name: {"email": name}})
    a, b, c = (hub.entity_of(f"crm/{name}") for name in "abc")
    since = hub.export_frame().attrs["nextSince"]
    hub.merge(b, c)
    hub.merge(a, b)
    merged = hub.export_frame(since=since, joins=True)
    actual = {row["entityId"]: (row["isActive"], row.get("mergedInto")) for row in to_rows(merged)}
    assert actual == {a: (True, None), b: (False, a), c: (False, a)}
    hub.unmerge(a)
    load_and_master(hub, b={"email": "b", "city": "York"})
    split = hub.export_frame(since=merged.attrs["nextSince"], joins=True)
    assert {row["entityId"]: row.get("splitFrom") for row in to_rows(split)} == {a: None, b: a}


def test_a_pruned_since_time_is_rejected_and_a_full_export_gives_a_valid_one(hub):
    load_and_master(hub, a={"email": "x"}, b={"email": "y"})
    since = hub.export_frame().attrs["nextSince"]
    hub.delete("crm/b")
    hub.prune(datetime.now(UTC))
    with pytest.raises(Conflict, match="Start again from a full export"):
        hub.export_frame(since=since, include_deletes=True)
    assert hub.export_frame(since=hub.export_frame().attrs["nextSince"], include_deletes=True).empty
    assert hub.export_frame(limit=0).attrs["nextSince"] is None


def test_a_remembered_export_resumes_from_the_previous_one(hub, export):
    def export_emails():
        file, _ = export("changes-{time}.csv", remember="nightly")
        return [(row["email"], row["isActive"]) for row in csv.DictReader(file.read_text().splitlines())]

    load_and_master(hub, a={"email": "x"}, early={"email": "z"})
    hub.delete("crm/early")
    assert export_emails() == [("x", "true")]
    assert export_emails() == []
    load_and_master(hub, b={"email": "y"})
    hub.delete("crm/a")
    file, _ = export()
    assert export_emails() == [("y", "true"), ("", "false")]
    with pytest.raises(UsageError, match="no one has read yet"):
        export(file.name, remember="nightly")
