"""The documented mastering results of Data Hub's example projects."""

import re
import shutil

import pytest
from support.hub_fixtures import run_flow
from support.project_builders import read_instance, write_modules

from goldhub.model.project import DATA_DIRECTORY

EXPECTED_SCORES = {
    "ssn-match": (20, "merge"),
    "first-name-synonym": (20, "merge"),
    "first-name-double-metaphone": (20, "merge"),
    "last-name-plus-zip-boost": (20, "merge"),
    "last-name-dob-custom": (20, "merge"),
    "last-name-address-reduce": (15, "notify"),
    "last-name-slight-match": (5, "custom"),
}


def count_by_state(hub, title):
    states = ("merged", "archived", "mastered", "notification")
    return [len(list(hub.uris(f"sm-{title}-{state}"))) for state in states]


@pytest.fixture
def persons_hub(open_example):
    hub = open_example("smart-mastering-complete")
    shutil.copytree(hub.project.root / "data/thesaurus", hub.project.root / DATA_DIRECTORY / "thesaurus")
    return hub


def test_smart_mastering_gives_each_pair_its_stated_score(persons_hub):
    run_flow(persons_hub, "persons")
    for pair, expected in EXPECTED_SCORES.items():
        explanation = persons_hub.explain(f"/persons/{pair}1.json", f"/persons/{pair}2.json")
        assert (explanation["score"], explanation["action"]) == expected, pair
    assert count_by_state(persons_hub, "Person") == [5, 10, 9, 1]
    assert len(list(persons_hub.uris("likely-match"))) == 1
    assert len(list(persons_hub.uris("no-match"))) == 4
    calls = persons_hub.project.load_module("/custom-modules/custom/custom-match-action.sjs").calls
    assert calls == [{f"/persons/last-name-slight-match{n}.json" for n in (1, 2)}]
    merged = [read_instance(persons_hub, uri) for uri in persons_hub.uris("sm-Person-merged")]
    (jones,) = (person for person in merged if person["LastName"] == "Jones")
    assert sorted(jones["FirstName"]) == ["Jason", "Jonathan"]
    assert jones["PrimaryAddress"]["Address"]["ZipCode"] == "22222-0000"


def test_smart_mastering_without_the_birthday_rule(persons_hub):
    rulesets = persons_hub.project.load_steps("persons")[3].options["matchRulesets"]
    other_rulesets = [ruleset for ruleset in rulesets if ruleset["name"] != "DateOfBirth - Custom"]
    run_flow(persons_hub, "persons", options={"matchRulesets": other_rulesets})
    assert count_by_state(persons_hub, "Person") == [4, 8, 10, 2]


def test_dh_5_orders_merge_by_legacy_options(open_example):
    hub = open_example("dh-5-example")
    run_flow(hub, "ingestion_mapping_mastering-flow")
    assert count_by_state(hub, "Order") == [1, 3, 3, 1]
    mapped = list(hub.uris("mastering-flow-mapping-json"))
    orders = {number: uri for uri in mapped for number in re.findall(r"(102\d\d)\.json", uri)}
    assert set(hub.uris("sm-Order-archived")) == {orders[number] for number in ("10248", "10249", "10252")}
    pairs = [("10248", "10249"), ("10248", "10252"), ("10249", "10252"), ("10251", "10248")]
    scores = [hub.explain(orders[a], orders[b])["score"] for a, b in pairs]
    assert (sorted(scores[:3]), scores[3]) == ([25, 25, 35], 20)
    assert list(hub.uris("test")) == list(hub.uris("sm-Order-merged"))


def test_reference_customers_with_one_id_merge(open_example):
    hub = open_example("reference-entity-model")
    run_flow(hub, "CurateCustomerJSON")
    assert count_by_state(hub, "Customer") == [1, 2, 5, 0]
    (merged,) = hub.uris("sm-Customer-merged")
    assert read_instance(hub, merged)["customerId"] == 105


def test_the_legacy_form_of_the_persons_flow(persons_hub):
    root = persons_hub.project.root
    shutil.copytree(root / "converted-flows", root, dirs_exist_ok=True)
    merge_module_source = "def merge_dob(name, items, rule): return max(item['values'] for item in items)"
    write_modules(root, **{"custom-modules/custom/dob-merge": merge_module_source})
    run_flow(persons_hub, "persons")
    merged = [read_instance(persons_hub, uri) for uri in persons_hub.uris("sm-Person-merged")]
    assert [person["DateOfBirth"] for person in merged if person["LastName"] == "Taylor"] == ["1991-01-01"]
