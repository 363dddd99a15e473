"""Provenance at each level, from a file to a golden record."""

import json

import pytest
from support.hub_fixtures import run_flow, write_files
from support.project_builders import (
    build_entity_model,
    build_property_mappings,
    stage_documents,
    write_flow,
    write_modules,
)

LEVEL_OPTION = "provenanceGranularityLevel"
LOAD_OPTIONS = {
    "inputFilePath": "crm.csv",
    "sourceFormat": "csv",
    "collections": ["in"],
    "source": "crm",
    "idColumn": "id",
}
RULES = {"name": "concat(First, ' ', upper-case(Last))", "email": "Mail"}
PERSON_OPTIONS = {"targetEntityType": "Person"}
MATCH_OPTIONS = {
    "sourceQuery": "cts.collectionQuery('Person')",
    "matchRulesets": [{"weight": 1, "matchRules": [{"entityPropertyPath": "email", "matchType": "exact"}]}],
    "thresholds": [{"thresholdName": "Same", "action": "merge", "score": 1}],
}


@pytest.fixture
def people_hub(hub):
    model = build_entity_model("Person", {"name": "string", "email": "string"}, pii=["name"])
    rows = "id,First,Last,Mail\n1,Ann,Lee,a@x.org\n2,Anne,Lee,a@x.org\n"
    write_files(hub.project.root, {"entities/Person.entity.json": model, "crm.csv": rows})
    write_flow(
        hub.project.root,
        ("ingestion", "load", LOAD_OPTIONS),
        ("mapping", "map", PERSON_OPTIONS | {"properties": build_property_mappings(RULES)}),
        ("matching", "match", PERSON_OPTIONS | MATCH_OPTIONS),
        ("merging", "merge", PERSON_OPTIONS),
    )
    run_flow(hub, "f", job_id="one")
    return hub


def test_each_step_has_its_own_level(people_hub):
    (merged,) = people_hub.uris("sm-Person-merged")
    first, second = people_hub.uris("in", "staging")
    records = people_hub.provenance(merged)
    assert [(entry["influencedBy"], entry["level"]) for entry in records] == [
        ("merge", "coarse"),
        *[("map", "off"), ("load", "coarse")] * 2,
    ]
    assert records[0]["derivedFrom"] == [first, second] and "properties" not in records[0]
    assert "generatedBy" not in records[1]
    assert records[2] | {"time": ""} == {
        "location": first,
        "database": "data-hub-STAGING",
        "level": "coarse",
        "time": "",
        "generatedBy": "one",
        "attributedTo": "ann",
        "influencedBy": "load",
        "associatedWith": ["f", "load", "default-ingestion"],
        "types": ["dhf:IngestionStep", "dhf:DocCreated"],
        "derivedFrom": [],
        "source": "crm",
        "file": str(people_hub.project.root / "crm.csv"),
        "line": 2,
    }


def test_fine_follows_each_value_through_merging_and_mapping(people_hub, cli):
    run_flow(people_hub, "f", options={LEVEL_OPTION: "fine"})
    (merged,) = people_hub.uris("sm-Person-merged")
    first, second = people_hub.uris("in", "staging")
    merge, mapping = people_hub.provenance(merged)[:2]
    origins = {entry["value"]: [source["uri"] for source in entry["sources"]] for entry in merge["properties"]}
    assert origins == {"Ann LEE": [first], "Anne LEE": [second], "a@x.org": [first, second]}
    assert mapping["properties"][0] == {
        "property": "name",
        "value": "Ann LEE",
        "rule": RULES["name"],
        "sources": [
            {"uri": first, "path": "First", "values": ["Ann"]},
            {"uri": first, "path": "Last", "values": ["Lee"]},
        ],
    }
    assert f'<- {first} Last = "Lee"' in cli("provenance", first).stdout
    redacted_provenance = people_hub.with_user("bob", ["reader", "data-hub-common"]).provenance(first)
    assert redacted_provenance and "Lee" not in json.dumps(redacted_provenance)


def test_a_custom_step_states_its_own_and_erasure_reaches_it(hub):
    code = """
def main(content):
    content["context"]["metadata"]["name"] = content["value"].get("name")
    said = {content["uri"]: {"name": {"destination": "upper", "value": "REX"}}}
    return content | {"provenance": content["uri"] == "/a.json" and said}
"""
    write_modules(hub.project.root, step=code)
    write_flow(hub.project.root, ("custom", "own", {"modulePath": "/step.sjs", LEVEL_OPTION: "fine"}))
    stage_documents(hub, {"/a.json": {"name": "rex"}, "/b.json": {}})
    run_flow(hub, "f")
    assert hub.provenance("/a.json")[0]["properties"][0]["value"] == "REX"
    assert hub.provenance("/b.json")[0]["level"] == "off"
    hub.erase("/a.json")
    with hub.store.open_snapshot() as tx:
        assert tx.fetch_value("select array_agg(stated) from stated_provenance") == ["false"]
        assert "rex" not in tx.fetch_value("select string_agg(shared::text, '') from stamp")
