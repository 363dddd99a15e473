from datetime import UTC, datetime

import pytest
from support.people import get_entity_groups, load_and_master

from goldhub.common.errors import Conflict, NotFound, UsageError


def get_current_time():
    return datetime.now(UTC)


def test_entity_can_be_read_as_of_a_past_time(hub):
    start = get_current_time()
    load_and_master(hub, a={"email": "e", "city": "Oslo"}, b={"email": "f"})
    as_of, old_entity_id = get_current_time(), hub.entity_of("b")
    load_and_master(hub, a={"email": "e", "city": "Bergen"}, b={"email": "e"})
    assert (get_entity_groups(hub, as_of), get_entity_groups(hub)) == (["a", "b"], ["a b"])
    assert hub.show("a", as_of)["golden"]["city"] == "Oslo"
    assert hub.entity_of("b", as_of) == hub.entity_of(old_entity_id, as_of.isoformat()) == old_entity_id
    assert set(hub.golden(as_of=as_of)["email"]) == {"e", "f"}
    with pytest.raises(NotFound, match="did not exist"):
        hub.show(old_entity_id, start)
    with pytest.raises(UsageError, match="not a time"):
        hub.golden(as_of="yesterday")


def test_history_reports_users_and_changes(hub):
    load_and_master(hub, a={"email": "e", "city": "Oslo"})
    load_and_master(hub, b={"email": "e"})
    load_and_master(hub, a={"email": "e", "city": "Bergen"})
    hub.with_user("bo").delete("b")
    events = hub.history("a")
    assert [(event["what"], event["user"]) for event in events] == [
        ("created", "ann"),
        ("merged", "ann"),
        ("changed", "ann"),
        ("split", "bo"),
    ]
    assert (events[1]["joined"], events[2]["edited"]) == (["/Person/crm/b.json"], ["/Person/crm/a.json"])
    assert [event["changes"] for event in hub.history("a", "city")] == [
        {"city": (None, "Oslo")},
        {"city": ("Oslo", "Bergen")},
    ]


def test_pruning_drops_old_values_but_keeps_redirects_markers_and_unmerging(hub):
    load_and_master(
        hub,
        a={"email": "a", "city": "Oldtown"},
        a2={"email": "a"},
        b={"email": "b"},
        gone={"city": "Ghosttown"},
    )
    as_of, ids = get_current_time(), [hub.entity_of(name) for name in ("a", "b", "gone")]
    load_and_master(hub, a={"email": "a", "city": "Newtown"})
    hub.merge("a", "b")
    hub.delete("gone")
    entity_details = hub.show("a")
    assert hub.prune(get_current_time())["documentVersions"] == 2
    with hub.store.open_snapshot() as tx:
        stored_text = str(tx.fetch_rows("select content from document union all select golden from entity"))
        assert tx.fetch_value("select count(*) from document where record_id = 'gone' and retired_in is not null") == 1
    assert "Oldtown" not in stored_text and "Ghosttown" not in stored_text
    assert hub.show("a") == entity_details
    assert (hub.entity_of(ids[0]), hub.show(ids[2])["active"]) == (hub.entity_of(ids[1]), False)
    assert hub.history("a")[-1]["changes"]["city"] == (None, "Newtown")
    with pytest.raises(Conflict, match="pruned"):
        hub.golden(as_of=as_of)
    assert sorted(hub.unmerge("a").entities) == sorted(ids[:2])


def test_deleted_record_error_names_its_former_entity(hub):
    load_and_master(hub, a={"email": "e"}, b={"email": "f"})
    load_and_master(hub, b={"email": "e"})
    hub.delete("b")
    with pytest.raises(NotFound, match=f"deleted. For its past, see `goldhub history {hub.entity_of('a')}`"):
        hub.history("b")
