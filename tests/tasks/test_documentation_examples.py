"""Runs the examples of the documentation pages on projects, mapping, rules and custom steps verbatim."""

import json
import re
from pathlib import Path

from support.hub_fixtures import run_flow, write_files
from support.people import get_entity_groups, load_and_master, write_project
from support.project_builders import (
    build_entity_model,
    read_instance,
    read_json_content,
    stage_documents,
    write_flow,
    write_modules,
)

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_code_blocks(page, language):
    code_blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS_DIRECTORY / page).read_text(), re.DOTALL)
    return list(map(json.loads, code_blocks)) if language == "json" else code_blocks


def test_the_mapping_page(hub):
    root, (step,) = hub.project.root, read_code_blocks("mapping.md", "json")
    function, parameters = read_code_blocks("mapping.md", "python")
    write_files(root, {"entities/Pet.entity.json": read_code_blocks("projects.md", "json")[1]})
    write_files(root, {"src/main/ml-data/regions.json": '\ufeff{"Oslo": "so-uth"}'})
    write_modules(root, **{"custom-modules/mapping-functions/own": function, "params": parameters})
    stage_documents(hub, {"/a.json": {"PetNo": "7", "Colour": "tan", "Breed": "pug", "Addr": {"Town": "Oslo"}}}, "load")
    write_flow(root, ("mapping", "toPet", step))
    write_files(root, {"flows/people.flow.json": read_code_blocks("projects.md", "json")[0]})
    run_flow(hub, "people", ["2"])
    assert f"`{json.dumps(read_instance(hub, '/a.json'))}`" in (DOCS_DIRECTORY / "mapping.md").read_text()
    rule = {"tags": {"sourcedFrom": "remove-hyphens(lookup(Addr/Town, $REGIONS))"}}
    run_flow(hub, "f", options={"mappingParametersModulePath": "/params.py", "properties": rule})
    assert read_instance(hub, "/a.json") == {"tags": ["south"]}


def test_the_custom_steps_page(hub):
    step, extensions = read_code_blocks("custom-steps.md", "json")
    module_names = ("grade", "frame", "stamp", "audit", "tenants")
    modules = zip(module_names, read_code_blocks("custom-steps.md", "python"), strict=True)
    write_modules(hub.project.root, **dict(modules))
    write_flow(hub.project.root, ("custom", "grade", step | extensions))
    stage_documents(hub, {"/a.json": {"total": 101, "email": "A@B.ORG"}, "/b.json": {"total": 1}}, "load")
    run_flow(hub, "f")
    assert (list(hub.uris("large")), hub.document("/b.json").metadata["team"]) == (["/a.json"], "sales")
    assert read_json_content(hub, "/audit.json") == {"uris": ["/a.json", "/b.json"]}
    write_flow(hub.project.root, ("custom", "grade", step | {"modulePath": "/frame.py", "acceptsFrame": True}))
    run_flow(hub, "f")
    assert read_json_content(hub, "/a.json")["envelope"]["instance"] == {"total": 101, "email": "a@b.org"}


def test_the_rules_page(hub):
    root, (match, *_) = (
        hub.project.root,
        re.findall(r"```json\n(.*?)```", (DOCS_DIRECTORY / "rules.md").read_text(), re.DOTALL),
    )
    text = dict.fromkeys(("first", "last", "email", "dob"), "string")
    model = build_entity_model("Person", text | {"address": "Place"}, {"Place": {"zip": "string"}})
    write_project(root, json.loads(match))
    write_files(root, {"entities/Person.entity.json": model})
    ann = {"first": "Ann", "last": "Smith", "dob": "1980-01-02", "address": {"Place": {"zip": "12345"}}}
    anne = {
        "first": "Anne",
        "last": "Smyth",
        "dob": "1981-01-02",
        "address": {"Place": {"zip": "12345-1111"}},
    }
    load_and_master(hub, a=ann, b=anne, c=ann | {"dob": "1950-01-01", "address": None})
    assert get_entity_groups(hub) == ["a b", "c"]
    write_modules(root, **{"custom/dob": read_code_blocks("rules.md", "python")[0]})
    code = {"algorithmModulePath": "/custom/dob.xqy", "algorithmFunction": "next_year"}
    rule = {"entityPropertyPath": "dob", "matchType": "custom", **code}
    run_flow(hub, "people", options={"matchRulesets": [{"weight": 20, "matchRules": [rule]}]})
    assert [evidence["finding"] for evidence in hub.explain("crm/a", "crm/b")["evidence"]] == ["match"]
