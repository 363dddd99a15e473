"""Match and merge rules as a project's flow runs them."""

import json
import shutil
from pathlib import Path

import pytest
from lxml import etree
from support.hub_fixtures import run_flow, write_files
from support.people import RULES, SINGLE_VALUE_MERGE, get_entity_groups, load_and_master, write_project, write_records
from support.project_builders import build_entity_model, read_instance, write_flow, write_modules
from support.rule_builders import LEXICONS, build_rule, build_ruleset, build_thresholds

from goldhub.common.errors import TransientError
from goldhub.model.document import Document
from goldhub.model.envelope import infer_document_format
from goldhub.store import jobs

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples/nearby-places"
LEGACY_OPTIONS = {
    "matchOptions": {
        "propertyDefs": {"property": [{"name": "chip", "localname": "chip"}, {"name": "name", "localname": "name"}]},
        "scoring": {"add": [{"propertyName": "chip", "weight": "20"}, {"propertyName": "name", "weight": "10"}]},
        "thresholds": {
            "threshold": [
                {"above": "20", "label": "Same", "action": "merge"},
                {"above": "10", "label": "Maybe", "action": "notify"},
            ]
        },
    },
    "mergeOptions": {
        "propertyDefs": {"properties": [{"name": "name", "localname": "name"}]},
        "merging": [{"propertyName": "name", "maxValues": "1", "length": {"weight": "8"}}],
        "algorithms": {"collections": {"onMerge": {"add": {"collection": ["joined"]}}}},
    },
}
PETS = [
    {"name": "Rexford", "tag": {"Tag": {"chip": "X1"}}},
    {"name": "Rex", "tag": {"Tag": {"chip": "x1"}}},
    {"name": "Rex", "tag": {"Tag": {"chip": "Y2"}}},
    {"name": "Tom"},
]


def count_collection_documents(hub, prefix, *states):
    return [len(list(hub.uris(prefix + state))) for state in states]


def count_mastering_documents(hub, title):
    return count_collection_documents(hub, f"sm-{title}-", "merged", "archived", "mastered", "notification")


def put_documents(hub, values):
    documents = [
        Document(
            uri, (value if uri.endswith(".xml") else json.dumps(value)).encode(), infer_document_format(uri), ["in"]
        )
        for uri, value in values.items()
    ]
    hub.put(documents, database="final")


def build_pet_envelope(properties, **headers):
    return {"envelope": {"headers": headers, "instance": {"info": {"title": "Pet"}, "Pet": properties}}}


@pytest.fixture
def pet_hub(hub):
    model = build_entity_model("Pet", {"name": "string", "tag": "Tag"}, {"Tag": {"chip": "string"}})
    write_files(hub.project.root, {"entities/Pet.entity.json": model})
    return hub


def test_the_example_merges_by_distance(hub):
    shutil.copytree(EXAMPLE_DIRECTORY, hub.project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".goldhub*"))
    run_flow(hub, "places")
    assert get_entity_groups(hub) == ["1 2 3", "4", "5 6", "7", "8"]
    assert hub.show("maps:2")["golden"]["name"] == "The Blue Heron"
    assert len(hub.review()) == 1
    step = hub.project.root / "steps/matching/match-places.step.json"
    step.write_text(step.read_text().replace("Geographic", "Geografic"))
    assert 'Did you mean "Geographic"?' in hub.check().flows["places"][0]


def test_a_mastering_step_matches_and_merges_by_legacy_options(pet_hub):
    write_flow(pet_hub.project.root, ("mastering", "master", LEGACY_OPTIONS | {"targetEntity": "Pet"}))
    put_documents(pet_hub, {f"/{index}.json": build_pet_envelope(content) for index, content in enumerate(PETS)})
    run_flow(pet_hub, "f")
    assert count_mastering_documents(pet_hub, "Pet") == [1, 2, 3, 1]
    (merged,) = pet_hub.uris("joined")
    assert read_instance(pet_hub, merged) == {"name": "Rexford", "tag": [PETS[0]["tag"], PETS[1]["tag"]]}


def test_without_an_entity_type_properties_are_found_at_any_depth(hub):
    write_flow(hub.project.root, ("mastering", "master", LEGACY_OPTIONS))
    envelopes = [{"envelope": {"headers": {"chip": "Z"}, "instance": content}} for content in PETS]
    put_documents(hub, {f"/{index}.json": content for index, content in enumerate(envelopes)})
    run_flow(hub, "f")
    assert count_collection_documents(hub, "mdm-", "merged", "archived", "content", "notification", "auditing") == [
        1,
        2,
        3,
        1,
        1,
    ]
    (merged,) = hub.uris("mdm-merged")
    assert json.loads(hub.document(merged).value)["envelope"]["instance"]["name"] == "Rexford"
    put_documents(hub, {"/4.json": {"envelope": {"instance": {"chip": "y2"}}}})
    run_flow(hub, "f")
    assert count_collection_documents(hub, "mdm-", "merged", "archived", "content") == [2, 4, 3]


def test_xml_records_match_by_xpath_and_merge_by_a_time_in_their_headers(pet_hub):
    def build_xml(name, seen):
        return f"""<envelope xmlns="http://marklogic.com/entity-services">
          <headers><ref xmlns="urn:x">7</ref><seen xmlns="">{seen}</seen></headers>
          <instance><info><title>Pet</title></info><Pet xmlns=""><name>{name}</name></Pet></instance>
        </envelope>"""

    namespace_options = {"namespaces": {"es": "http://marklogic.com/entity-services", "x": "urn:x"}}
    options = SINGLE_VALUE_MERGE | {
        "targetEntityType": "Pet",
        "matchRulesets": [build_ruleset(1, {"documentXPath": "/es:envelope/es:headers/x:ref"} | namespace_options)],
        "thresholds": build_thresholds(merge=1),
        "lastUpdatedLocation": {"documentXPath": "/es:envelope/es:headers/seen"} | namespace_options,
    }
    write_flow(pet_hub.project.root, ("mastering", "master", options))
    put_documents(
        pet_hub,
        {"/a.xml": build_xml("Old", "2001-01-01T00:00:00Z"), "/b.xml": build_xml("New", "2002-01-01T00:00:00Z")},
    )
    run_flow(pet_hub, "f")
    (merged,) = pet_hub.uris("sm-Pet-merged")
    root = etree.fromstring(pet_hub.document(merged).value)
    assert [name.text for name in root.iterfind("{*}instance/Pet/name")] == ["New"]
    merges_header = root.find("{*}headers/{http://marklogic.com/smart-mastering}merges")
    assert [(uri.text, "last-merge" in uri.attrib) for uri in merges_header] == [("/a.xml", True), ("/b.xml", True)]


def test_filter_query_restricts_match_candidates(hub):
    write_project(hub.project.root, RULES | {"filterQuery": "cts.jsonPropertyValueQuery('city', 'Oslo')"})
    load_and_master(hub, a={"email": "x"}, b={"email": "x"}, c={"email": "y", "city": "Oslo"}, d={"email": "y"})
    assert get_entity_groups(hub) == ["a", "b", "c d"]
    load_and_master(hub, b={"email": "x", "city": "Oslo"}, c={"email": "y"})
    assert get_entity_groups(hub) == ["a b", "c", "d"]


def test_an_edited_thesaurus_or_exclusion_list_rematches_old_records(hub):
    names = build_ruleset(1, build_rule("first", "synonym", thesaurusURI="/t.xml") | {"exclusionLists": ["junk"]})
    write_project(hub.project.root, {"matchRulesets": [names], "thresholds": build_thresholds(merge=1)})
    exclusion_list_path = "exclusionLists/junk.exclusionList.json"
    write_files(hub.project.root, {exclusion_list_path: {"name": "junk", "values": []}})
    put_documents(hub, {"/t.xml": LEXICONS["/thesaurus.xml"].decode()})
    load_and_master(hub, a={"first": "Bob"}, b={"first": "Bert"}, c={"first": "Robert"})
    assert get_entity_groups(hub) == ["a c", "b"]
    put_documents(hub, {"/t.xml": LEXICONS["/thesaurus.xml"].decode().replace("bob", "bert")})
    load_and_master(hub)
    assert get_entity_groups(hub) == ["a", "b c"]
    write_files(hub.project.root, {exclusion_list_path: {"name": "junk", "values": ["Bert"]}})
    load_and_master(hub)
    assert get_entity_groups(hub) == ["a", "b", "c"]


def test_a_custom_action_runs_once_for_a_pair(hub):
    write_project(
        hub.project.root,
        {"matchRulesets": [build_ruleset(1, build_rule("last"))], "thresholds": build_thresholds(custom=1)},
    )
    write_modules(hub.project.root, m="calls = []\ndef act(uri, matches, options): calls.append(uri)")
    load_and_master(hub, a={"last": "Ng"}, b={"last": "Ng"})
    load_and_master(hub, c={"last": "Li"})
    assert len(hub.project.load_module("/m.sjs").calls) == 1
    assert (get_entity_groups(hub), hub.review()) == (["a", "b", "c"], [])


def test_job_reports_when_it_lists_only_the_strongest_pairs(hub):
    write_project(hub.project.root)
    load_and_master(hub, **{f"r{index}": {"first": "Ann", "last": "Ng"} for index in range(30)})
    assert "30 entities have 10 or more possible matches" in json.dumps(run_flow(hub, "people", full=True))


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        (RULES | {"matcher": "auto"}, 'does not use "matchRulesets" and "thresholds". Remove'),
        ({"matchOptions": LEGACY_OPTIONS["matchOptions"], "matcher": "auto"}, 'or set "matcher": "rules"'),
        ({"thresholds": RULES["thresholds"]}, "or add matchRulesets"),
        (RULES | {"auto": {"uniqueSources": True}}, 'The matcher is "rules", which does not use "auto"'),
        ({"matcher": "rules"}, "There are no matchRulesets"),
    ],
)
def test_settings_that_the_matcher_would_ignore_are_an_error(hub, match, expected):
    write_project(hub.project.root, match)
    [check_error] = hub.check().flows["people"]
    [error] = run_flow(hub, "people", ["1"], status="failed")["stepResponses"]["1"]["stepOutput"]
    assert expected in check_error and expected in json.loads(error)["message"]


ACTION_MODULE = """
calls, errors = [], []
def act(uri, matches, options):
    if errors:
        raise errors.pop()
    calls.append(sorted([uri, *(match["uri"] for match in matches)]))
"""


@pytest.fixture
def action_module(hub):
    rules = {"matchRulesets": [build_ruleset(1, build_rule("last"))], "thresholds": build_thresholds(custom=1)}
    write_project(hub.project.root, rules)
    write_modules(hub.project.root, m=ACTION_MODULE)
    return hub.project.load_module("/m.sjs")


def test_a_custom_action_runs_once_when_the_transaction_is_retried(hub, action_module, monkeypatch):
    add_batches, errors = jobs.add_batches, [None, TransientError("deadlock")]

    def fail_first_merge(*arguments):
        if errors and (error := errors.pop(0)):
            raise error
        add_batches(*arguments)

    monkeypatch.setattr(jobs, "add_batches", fail_first_merge)
    load_and_master(hub, a={"last": "Ng"}, b={"last": "Ng"})
    assert (errors, len(action_module.calls)) == ([], 1)


def test_a_custom_action_runs_for_a_steward_merge_but_not_for_its_preview(hub, action_module):
    load_and_master(hub, a={"last": "Li"})
    load_and_master(hub, b={"last": "Ng"}, c={"last": "Ng"})
    action_module.calls.clear()
    hub.preview_merge("crm/a", "crm/b")  # the older entity survives, so its pair with crm/c is new
    assert action_module.calls == []
    hub.merge("crm/a", "crm/b")
    assert [[uri.rpartition("/")[2] for uri in call] for call in action_module.calls] == [["b.json", "c.json"]]


def test_a_failed_custom_action_fails_the_step_and_is_retried_by_the_next(hub, action_module):
    action_module.errors.append(ConnectionError("the ticket system is down"))
    write_records(hub, {"a": {"last": "Ng"}, "b": {"last": "Ng"}})
    job = run_flow(hub, "people", status="finished_with_errors")
    assert "the ticket system is down" in job["stepResponses"]["2"]["stepOutput"][0]
    load_and_master(hub)
    load_and_master(hub)
    assert len(action_module.calls) == 1
