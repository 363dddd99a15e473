import pickle

import pytest
from support.hub_fixtures import run_flow, write_files
from support.people import COLUMNS, count_revisions, get_entity_groups, load_and_master, write_records
from support.project_builders import build_entity_model

from goldhub.common.errors import Conflict, NotFound, UsageError


def run_full_flow(hub):
    run_flow(hub, "people", full=True)
    return get_entity_groups(hub)


def test_unmerged_records_stay_separate_when_a_third_matches_both(hub):
    load_and_master(hub, a={"email": "e"}, b={"email": "e"})
    hub.unmerge("a")
    load_and_master(hub, c={"email": "e"})
    assert hub.entity_of("a") != hub.entity_of("b")
    assert get_entity_groups(hub) == run_full_flow(hub)
    hub.allow("a", "b")
    assert get_entity_groups(hub) == run_full_flow(hub) == ["a b c"]


def test_unmerge_restores_the_ids_of_two_merged_entities(hub):
    load_and_master(hub, a1={"email": "a"})
    load_and_master(hub, b1={"email": "b"})
    load_and_master(hub, **{f"{side}{n}": {"email": side} for side in "ab" for n in (2, 3)})
    before = hub.entity_of("a1"), hub.entity_of("b1")
    hub.merge(*before)
    assert run_full_flow(hub) == ["a1 a2 a3 b1 b2 b3"]
    assert sorted(hub.unmerge(before[1]).entities) == sorted(before)
    assert run_full_flow(hub) == ["a1 a2 a3", "b1 b2 b3"]
    assert (hub.entity_of("a2"), hub.entity_of("b2")) == before


def test_removing_a_bridge_record_keeps_the_others_merged(hub):
    load_and_master(hub, a={"email": "e"}, bridge={"email": "e", "phone": "1"}, b={"phone": "1"})
    assert hub.unmerge("a", "bridge").records == ["/Person/crm/bridge.json"]
    assert run_full_flow(hub) == ["a b", "bridge"]
    hub.unmerge("a", each=True)
    assert run_full_flow(hub) == ["a", "b", "bridge"]
    with pytest.raises(Conflict, match="single record"):
        hub.unmerge("a")


def test_an_unmerge_without_a_block_lasts_until_the_next_flow(hub):
    load_and_master(hub, a={"email": "e"}, b={"email": "e"})
    hub.unmerge("a", block=False)
    assert get_entity_groups(hub) == ["a", "b"]
    assert len(list(hub.uris("sm-Person-archived"))) == 1  # the merged document
    load_and_master(hub)
    assert get_entity_groups(hub) == ["a b"]


def test_preview_equals_the_merge_and_writes_nothing(hub):
    load_and_master(hub, a={"first": "Ann"}, b={"last": "Lee"})
    before, preview = count_revisions(hub), hub.preview_merge("a", "b")
    assert (count_revisions(hub), get_entity_groups(hub)) == (before, ["a", "b"])
    assert hub.merge("a", "b").entities == [preview["id"]]
    assert hub.show("a")["golden"] == preview["golden"] == {"first": "Ann", "last": "Lee"}


def test_pin_persists_across_loads_and_is_reported_as_the_origin(hub):
    load_and_master(hub, a={"email": "e", "city": "Oslo"})
    hub.with_user("bo").pin("a", "city", "Bergen")
    load_and_master(hub, b={"email": "e", "city": "Oslo"})
    entity_details = hub.show("b")
    assert [(o["value"], o["rule"]) for o in entity_details["origins"] if o["path"] == "city"] == [("Bergen", "pinned")]
    assert [(item["user"], item["path"]) for item in entity_details["decisions"]] == [("bo", "city")]
    hub.unpin("a", "city")
    assert hub.show("a")["golden"]["city"] == "Oslo"
    with pytest.raises(UsageError, match='Did you mean "city"'):
        hub.pin("a", "citty", "x")


@pytest.mark.parametrize(("verdict", "result"), [("accept", ["a b"]), ("reject", ["a", "b"])])
def test_resolved_notification_stays_resolved_until_undone(hub, verdict, result):
    load_and_master(hub, a={"first": "Ann", "last": "Lee"}, b={"first": "Ann", "last": "Lee"})
    [pair] = hub.review()
    change = getattr(hub, verdict)(pair["id"])
    assert (run_full_flow(hub), hub.review()) == (result, [])
    with pytest.raises(NotFound, match="settled"):
        hub.accept(pair["id"])
    hub.undo(change.decision)
    assert (get_entity_groups(hub), [item["id"] for item in hub.review()]) == (["a", "b"], [pair["id"]])


def test_newer_decision_overrides_older_decision(hub):
    load_and_master(hub, a={"first": "A"}, b={"first": "B"}, c={"first": "C"})
    hub.not_same("a", "b")
    hub.merge("a", "b", "c")
    assert run_full_flow(hub) == ["a b c"]
    hub.unmerge("a", "c")
    assert run_full_flow(hub) == ["a b", "c"]


def test_show_and_explain_return_match_evidence(hub):
    load_and_master(hub, a={"email": "e", "first": "Ann"}, b={"email": "E"})
    [link] = hub.show("a")["links"]
    assert link["explanation"]["score"] == hub.explain("a", "b")["score"] == 20
    load_and_master(hub, "web", a={"first": "Ann"})
    with pytest.raises(UsageError, match="crm/a, web/a"):
        hub.show("a")
    assert hub.explain("crm/a", "web/a")["action"] is None


def test_explain_names_only_the_decisions_on_its_pair(hub):
    load_and_master(hub, a={"email": "e"}, b={"email": "e"}, c={"email": "f"})
    hub.not_same("a", "c")
    assert [len(hub.explain("b", other)["decisions"]) for other in "ac"] == [0, 1]


def test_undoing_a_pin_restores_the_previous_value(hub):
    load_and_master(hub, a={"city": "Oslo"})
    first, second = (hub.pin("a", "city", city).decision for city in ("Bergen", "Bodø"))
    for decision, city in ((second, "Bergen"), (first, "Oslo")):
        hub.undo(decision)
        assert hub.show("a")["golden"] == {"city": city}


def test_pinned_and_added_numbers_keep_all_their_digits(hub):
    datatypes = dict.fromkeys(COLUMNS, "string") | {"share": "decimal", "codes": ["integer"]}
    write_files(hub.project.root, {"entities/Person.entity.json": build_entity_model("Person", datatypes)})
    load_and_master(hub, a={"email": "e"})
    share, code = "0.12345678901234567890123", "9" * 25
    hub.pin("a", "share", share)
    hub.pin("a", "codes", [code, ""])
    hub.add_record("crm", "b", {"email": "f", "share": 1e-7, "codes": code})
    write_records(hub, {"c": {"email": "e"}})
    # pickles the function, as a cluster does
    run_flow(hub, "people", map=lambda function, partitions: map(pickle.loads(pickle.dumps(function)), partitions))
    with hub.store.open_snapshot() as tx:
        goldens = tx.fetch_rows("select golden from entity where retired_in is null order by golden")
    assert [row["golden"] for row in goldens] == [
        f'{{"email":"e","codes":[{code}],"share":{share}}}',
        f'{{"email":"f","share":0.0000001,"codes":[{code}]}}',
    ]
    assert {item["path"] for item in hub.show("a")["origins"] if item["rule"] == "pinned"} == {
        "share",
        "codes",
    }
