"""A hub whose match model another release trained stays usable until its next match step retrains."""

import json

import pytest
from support.hub_fixtures import run_flow, write_files
from support.release_backup import FIXTURE_DIRECTORY

from goldhub import Conflict
from goldhub.store import mastering

BACKUP = FIXTURE_DIRECTORY / "hub-0.1.0.zip"


@pytest.fixture
def hub(hub):
    write_files(hub.project.root, json.loads(BACKUP.with_suffix(".json").read_text())["project"])
    hub.restore(BACKUP)
    return hub


def get_entities(hub):
    return {entity_id: set(rows["id"]) for entity_id, rows in hub.crosswalk("Customer").groupby("entity_id")}


def test_erasure_keeps_the_other_records_in_their_entities_and_drops_the_model(hub):
    expected = get_entities(hub)
    entity_id = max(expected, key=lambda name: len(expected[name]))
    erased_id = min(expected[entity_id])
    expected[entity_id].remove(erased_id)
    hub.erase(erased_id)
    assert get_entities(hub) == expected
    with hub.store.open_snapshot() as tx:
        assert mastering.read_blob(tx, "Customer", "model") == b""
    run_flow(hub, "customers")
    assert erased_id not in set(hub.crosswalk("Customer")["id"])


def test_the_next_match_step_retrains_and_records_how_many_entities_changed(hub):
    before = get_entities(hub)
    assert hub.overview("Customer")["entities"] == len(before)
    assert hub.score_distribution("Customer") is None
    *_, match_step, merge_step = run_flow(hub, "customers", options={"retrain": False})["stepResponses"].values()
    assert "trained by another release" in match_step["messages"][0]
    after, changes = get_entities(hub), hub.model("Customer")["training"]["entityChanges"]
    changed_count = sum(after.get(entity_id) != records for entity_id, records in before.items())
    assert sum(changes.values()) == changed_count < len(before) / 10
    assert f"{changes['split']} split" in merge_step["messages"][0]


def test_actions_work_or_name_the_flow_to_run(hub):
    entities = get_entities(hub)
    first, second = sorted(entities, key=lambda name: -len(entities[name]))[:2]
    assert len(hub.show(first)["members"]) == len(entities[first])
    hub.pin(first, "city", "Oslo")
    merge = hub.merge(first, second)
    assert get_entities(hub)[merge.entities[0]] == entities[first] | entities[second]
    for action in (
        lambda: hub.undo(merge.decision),
        lambda: hub.unmerge(merge.entities[0], min(entities[first])),
        lambda: hub.explain(min(entities[first]), min(entities[second])),
        lambda: hub.model("Customer"),
    ):
        with pytest.raises(Conflict, match="goldhub run customers"):
            action()
    run_flow(hub, "customers")
    assert hub.entity_of(min(entities[first])) == hub.entity_of(min(entities[second]))
    assert hub.show(first)["golden"]["city"] == "Oslo"
