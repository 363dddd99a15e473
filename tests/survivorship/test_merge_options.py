"""Merge rules that select properties by XPath, and events that replace all collections."""

import pytest
from support.people import SINGLE_VALUE_MERGE, load_and_master, write_project
from support.project_builders import build_entity_model

from goldhub.model.entity import Entity
from goldhub.model.merge_settings import MergeSettings

PET = Entity.parse(build_entity_model("Pet", {"name": "string", "home": "Place"}, {"Place": {"name": "string"}}))
NAME, HOME_NAME = ("name",), ("home", "Place", "name")
HEADERS = [{"by": "ann"}, {"sources": [{"name": "crm"}]}]


def build_xpath_settings(xpath):
    return MergeSettings.from_options({"mergeRules": [{"documentXPath": xpath, "maxValues": 1}]})


@pytest.mark.parametrize(
    ("xpath", "properties", "headers"),
    [
        ("/(es:envelope|envelope)/(es:instance|instance)/Pet/name", {NAME}, set()),
        ("/*:envelope/*:instance/*/home/*/name", {HOME_NAME}, set()),
        ("/envelope/instance/Pet/undeclared", {("undeclared",)}, set()),
        ("/envelope/instance/Pet/node('name') | /envelope/headers/by", {NAME}, {("by",)}),
        ("//name", {NAME, HOME_NAME}, {("sources", "name")}),
        ("//home//name", {HOME_NAME}, set()),
        ("/envelope/headers/*", set(), {("by",), ("sources",)}),
    ],
)
def test_xpath_rule_applies_to_every_selected_property(xpath, properties, headers):
    settings = build_xpath_settings(xpath)
    assert settings.find_errors(PET) == []
    assert (set(settings.get_instance_strategies(PET)), set(settings.get_header_strategies(HEADERS))) == (
        properties,
        headers,
    )


@pytest.mark.parametrize(
    ("xpath", "fault"),
    [
        ("//nmae", "selects no property"),
        ("/envelope/instance/Cat/name", "selects no property"),
        ("//home[name = 'x']", "without predicates"),
        ("upper-case(//name)", "without predicates"),
        ("/envelope/(", "must be a path"),
    ],
)
def test_xpath_rule_that_cannot_apply_is_an_error(xpath, fault):
    [error] = build_xpath_settings(xpath).find_errors(PET)
    assert fault in error


def test_set_replaces_all_collections(hub):
    events = {"onMerge": {"set": {"collection": ["gold"]}}, "onArchive": {"set": {"collection": ["old"]}}}
    write_project(
        hub.project.root, merge={"mergeOptions": SINGLE_VALUE_MERGE | {"algorithms": {"collections": events}}}
    )
    load_and_master(hub, a={"email": "a@x.org"}, b={"email": "a@x.org"}, c={"email": "c@x.org"})
    load_and_master(hub, d={"email": "a@x.org"})
    [merged] = hub.uris("gold")
    assert hub.document(merged).collections == ["gold"]
    assert hub.document("/Person/crm/a.json").collections == ["old"]
    assert list(hub.uris("old")) == [f"/Person/crm/{name}.json" for name in "abd"]
    assert list(hub.uris("Person")) == ["/Person/crm/c.json"]
