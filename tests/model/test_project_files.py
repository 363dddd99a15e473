"""Reading a project's files, and `goldhub check`."""

import json

import pytest
from support.hub_fixtures import write_files
from support.project_builders import build_entity_model, build_property_mappings, write_flow, write_modules

from goldhub.common.errors import Forbidden, InputError, ProjectError, UsageError
from goldhub.flows.schedules import validate_schedule
from goldhub.model.database import Database
from goldhub.model.document import Document, Stamp
from goldhub.model.entity import Entity
from goldhub.model.envelope import build_envelope
from goldhub.model.match_settings import MatchRule
from goldhub.model.pii import PiiFilter
from goldhub.model.project import DATA_DIRECTORY, MODULES_DIRECTORY, Project
from goldhub.model.query import And, Collections, Not, PropertyValue, Uris, parse_query
from goldhub.model.request_options import check_request_options
from goldhub.model.xml import json_to_xml, parse_xml, serialize_xml, xml_to_json
from goldhub.scaffold.project_check import check_project


def test_options_are_merged_as_in_data_hub(tmp_path):
    layers = ["definition", "flow", "step", "run", "own"]
    options_by_layer = {
        layer: dict.fromkeys(layers[index:], layer) | {"collections": [layer]} for index, layer in enumerate(layers)
    }
    step = {"name": "S", "stepDefinitionName": "d", "stepDefinitionType": "CUSTOM", "batchSize": 0}
    step |= {
        "additionalCollections": ["more", ""],
        "threadCount": "2",
        "customHook": {"module": ""},
        "x": None,
    }
    definition = {"name": "d", "modulePath": "/d.sjs", "batchSize": 7, "options": options_by_layer["definition"]}
    flow = {"name": "f", "batchSize": "9", "options": options_by_layer["flow"], "steps": {"1": {"stepId": "s-custom"}}}
    files = {"step-definitions/custom/d.step.json": definition, "flows/f.flow.json": flow}
    write_files(tmp_path, files | {"steps/custom/S.step.json": step | options_by_layer["step"]})
    (loaded_step,) = Project(tmp_path).load_steps(
        "f", options=options_by_layer["run"] | {"stepOptions": {"1": {"own": "own"}}}
    )
    assert [loaded_step.options[layer] for layer in layers] == layers
    assert loaded_step.collections == ("run", "step", "more", "flow")
    assert (loaded_step.batch_size, loaded_step.thread_count, loaded_step.hook, "x" in loaded_step.options) == (
        9,
        2,
        None,
        False,
    )
    assert (loaded_step.source_database, loaded_step.target_database) == (Database.STAGING, Database.FINAL)


def test_an_inline_step_names_a_mapping_file(tmp_path):
    def build_inline_step(mapping):
        return {
            "stepDefinitionName": "entity-services-mapping",
            "stepDefinitionType": "MAPPING",
            "options": {"mapping": mapping},
        }

    steps = {"10": build_inline_step({"name": "m"}), "2": build_inline_step({"name": "m", "version": "9"})}
    files = {f"mappings/m/m-{n}.mapping.json": {"name": "m", "version": n, "properties": {"v": n}} for n in (9, 10)}
    write_files(tmp_path, files | {"flows/f.flow.json": {"name": "f", "steps": steps}})
    assert [step.options["properties"]["v"] for step in Project(tmp_path).load_steps("f")] == [9, 10]


def test_a_model_lists_its_leaves_even_when_it_is_recursive():
    model = build_entity_model("Pet", {"id": "int", "homes": ["Place"]}, {"Place": {"city": "string", "in": "Place"}})
    model["definitions"]["Place"]["pii"] = ["city"]
    entity = Entity.parse(model)
    assert [(leaf.path, leaf.steps) for leaf in entity.get_leaves()] == [
        ("id", ("id",)),
        ("homes.city", ("homes", "*", "Place", "city")),
    ]
    assert (entity.pii, entity.iri) == (("homes.city", "homes.in"), "http://example.org/Pet-1.0/Pet")


def test_queries_are_parsed_and_never_evaluated():
    text = """cts.uris(null, null, cts.andNotQuery(cts.collectionQuery(['a', "b'"]),
        cts.andQuery([cts.jsonPropertyValueQuery('p', [1, 'x']), cts.documentQuery('/\\u00e9')])));"""
    negated = And((PropertyValue("p", (1, "x")), Uris(("/é",))))
    assert parse_query(text) == And((Collections(("a", "b'")), Not(negated)))
    for invalid_query in (
        "cts.colectionQuery('a')",
        "cts.collectionQuery('a' + b)",
        "'a'",
        "cts.andQuery(1)",
        "[" * 99,
    ):
        with pytest.raises(ProjectError):
            parse_query(invalid_query)


def test_json_and_xml_convert_both_ways():
    value = {"a": ["1", "2"], "b": {"@id": "x", "$text": "t"}, "c": {"d": ""}}
    assert xml_to_json(json_to_xml(value)) == {"root": value}
    assert serialize_xml(json_to_xml({"1 a": True})) == "<root><_1_20_a>true</_1_20_a></root>"


def test_xml_loads_no_external_entity(tmp_path):
    (tmp_path / "outside").write_text("outside")
    with pytest.raises(InputError):
        parse_xml(f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "outside").as_uri()}">]><a>&e;</a>')


def test_modules_share_code_and_an_edit_is_seen(tmp_path):
    project = Project(tmp_path)
    for number in (1, 22):
        write_modules(tmp_path, lib=f"N = {number}", **{"a/b": "from ..lib import N\ndef create_content(): return N"})
        assert project.load_function("/a/b.xqy", "create-content")() == number
    with pytest.raises(ProjectError, match="below"):
        project.load_module("/../../x.sjs")


def test_check_reports_every_error_at_once(tmp_path, cli):
    rules = build_property_mappings({"id": "concat(a,", "name": "tidy(b)", "nmae": "c"})
    match = {"matchRulesets": [{"weight": 1, "matchRules": [{"entityPropertyPath": "nam", "matchType": "exact"}]}]}
    write_files(
        tmp_path,
        {
            "entities/Pet.entity.json": build_entity_model("Pet", {"id": "int", "name": "string"}, pii=["Name"]),
            "flows/broken.flow.json": "{",
            "steps/custom/unused.step.json": "[]",
            f"{DATA_DIRECTORY}/lookup.json": "{,}",
            f"{MODULES_DIRECTORY}/custom-modules/mapping-functions/text.sjs": "module.exports = {tidy}",
        },
    )
    write_modules(tmp_path, good="def main(content): return content", bad="def main(:")
    write_flow(tmp_path, ("custom", "fine", {"modulePath": "/good.sjs"}), name="good")
    write_flow(
        tmp_path,
        ("ingestion", "load", {"inputFilePath": "nowhere", "batchSize": "many", "permissions": "a,b"}),
        ("mapping", "map", {"targetEntityType": "Pet", "properties": rules, "sourceQuery": "cts.near()"}),
        ("custom", "own", {"modulePath": "/bad.sjs", "customHook": {"module": "/hook.xqy"}}),
        ("matching", "match", {"targetEntityType": "Pet"} | match),
    )
    report = check_project(Project(tmp_path), validate_schedule)
    expected = [
        *("batchSize must be a whole number", "permissions must be one of", "no file or folder"),
        *("cts.near is not supported", "Invalid XPath expression", "Unable to find function: 'tidy'"),
        *("SyntaxError", "hook.py", 'Did you mean "name"?', "no thresholds"),
    ]
    assert [sum(part in error for error in report.flows["f"]) for part in expected] == [1] * len(expected)
    assert (len(report.flows["f"]), len(report.flows["broken"]), report.flows["good"]) == (
        len(expected),
        1,
        [],
    )
    assert [error.split(":")[0] for error in report.files] == [
        "steps/custom/unused.step.json",
        "entities/Pet.entity.json",
        f"{DATA_DIRECTORY}/lookup.json",
    ]
    assert list(report.to_port) == ["/custom-modules/mapping-functions/text.sjs", "/hook.xqy"]
    result = cli("check", code=1)
    assert "good: will run" in result.stdout and result.stderr == "1 of 3 flows will run.\n"


def test_check_notes_a_legacy_match_property_that_the_model_lacks(tmp_path):
    options = {
        "scoring": {"add": [{"propertyName": name, "weight": 1} for name in ("name", "nmae")]},
        "thresholds": {"threshold": [{"above": 1, "label": "Same", "action": "merge"}]},
    }
    write_files(tmp_path, {"entities/Pet.entity.json": build_entity_model("Pet", {"name": "string"})})
    write_flow(tmp_path, ("matching", "match", {"targetEntityType": "Pet", "matchOptions": options}))
    report = check_project(Project(tmp_path), validate_schedule)
    [note] = report.notes
    assert report.ok and 'no property "nmae"' in note and 'Did you mean "name"?' in note


def test_pii_is_redacted_in_a_recursive_type():
    properties = {"ssn": "string", "spouse": "P", "part": "Part"}
    model = build_entity_model("P", properties, {"P": properties, "Part": {"n": "int", "in": "Part"}}, pii=["ssn"])
    part = {"Part": {"n": 1, "in": {"Part": {"n": 2}}}}
    assert PiiFilter.from_artifacts([model]).redact("P", {"ssn": 1, "spouse": {"P": {"ssn": 2}}, "part": part}) == {
        "part": part
    }


def test_a_nested_pii_property_may_have_a_dot_in_its_name():
    model = build_entity_model("P", {"home": "Place"}, {"Place": {"st.no": "string", "city": "string"}})
    model["definitions"]["Place"]["pii"] = ["st.no"]
    redacted = PiiFilter.from_artifacts([model]).redact("P", {"home": {"Place": {"st.no": "1", "city": "Oslo"}}})
    assert redacted == {"home": {"Place": {"city": "Oslo"}}}


def test_hiding_pii_rounds_no_number():
    pii = PiiFilter.from_artifacts([build_entity_model("P", {"ssn": "string"}, pii=["ssn"])])
    redacted = pii.redact_document(Document("/a.json", b'{"ssn":"1","n":123456789012345678901234567890}'))
    assert redacted.value == b'{"n":123456789012345678901234567890}'


def test_an_xml_envelope_holds_any_key_and_every_digit():
    content = '{"@xmlns": "urn:x", "n": 123456789012345678901234567890, "x": 0.00001}'
    parsed = xml_to_json(parse_xml(build_envelope(Stamp(Database.STAGING, "ingested", "xml"), {}, content)))
    expected = {"@_xmlns": "urn:x", "n": "123456789012345678901234567890", "x": "0.00001"}
    assert parsed["envelope"]["instance"] == {"root": expected}


def test_a_requests_options_are_checked_inside_json_text():
    hook = {"customHook": {"module": "/hook.py"}}
    for options_by_step in (json.dumps({"1": hook}), {"1": json.dumps(hook)}, json.dumps({"1": json.dumps(hook)})):
        with pytest.raises(UsageError, match="cannot set"):
            check_request_options({"stepOptions": options_by_step}, lambda: True)
    check_request_options({"note": "{not JSON", "headers": json.dumps(hook), "deep": "[" * 5000}, lambda: False)


def test_file_read_options_require_full_read_access():
    check_request_options({"sourceFormat": "text"}, lambda: False)
    with pytest.raises(Forbidden):
        check_request_options({"sourceFormat": "text"}, lambda: False, reads_files=True)


@pytest.mark.parametrize("key", ["uriExpression", "idColumn", "sourceColumn", "lastUpdatedLocation"])
def test_an_option_that_could_reveal_pii_requires_full_read_access(key):
    check_request_options({key: "ssn"}, lambda: True)
    with pytest.raises(Forbidden):
        check_request_options({key: "ssn"}, lambda: False)


def test_output_printed_during_module_import_goes_to_stderr(tmp_path, capsys):
    write_modules(tmp_path, noisy="print('loading')")
    Project(tmp_path).load_module("/noisy.py")
    assert capsys.readouterr() == ("", "loading\n")


@pytest.mark.parametrize("value", ["NaN", r'"\ud800"'])
def test_check_refuses_json_that_a_job_could_not_store(tmp_path, value):
    write_files(tmp_path, {"flows/f.flow.json": '{"name": "f", "x": ' + value + "}"})
    [error] = check_project(Project(tmp_path), validate_schedule).flows["f"]
    assert "not valid UTF-8 JSON" in error


def test_a_blank_setting_is_unset(tmp_path):
    rule = {"matchType": "recordLinkage", "entityPropertyPath": "a", "feature": "String"}
    assert [MatchRule.from_options(rule | {"minimum": minimum}, "rule").limit for minimum in (None, "", 0, "0.5")] == [
        1,
        1,
        0,
        0.5,
    ]
    write_files(tmp_path, {"flows/f.flow.json": {"schedule": {"interval": "0"}}})
    assert "needs one of cron" in check_project(Project(tmp_path), validate_schedule).flows["f"][0]


@pytest.mark.parametrize("schedule", ["every night", {"cron": "0 2 * * *", "timezone": "Mars/Olympus"}])
def test_check_finds_a_schedule_that_prefect_would_refuse(tmp_path, schedule):
    write_files(tmp_path, {"flows/f.flow.json": {"steps": {}, "schedule": schedule}})
    [error] = check_project(Project(tmp_path), validate_schedule).flows["f"]
    assert error.startswith("flows/f.flow.json: schedule")
