"""Every key in a project file is an option, is listed as ignored, reaches the project's code, or is an error."""

from pathlib import Path

import pytest
from support.hub_fixtures import write_files
from support.project_builders import build_entity_model, write_flow, write_modules

from goldhub.common.errors import Forbidden, ProjectError, UsageError
from goldhub.model.match_settings import MatchSettings
from goldhub.model.option_keys import get_ignored_keys
from goldhub.model.option_types import Options
from goldhub.model.project import Project
from goldhub.model.request_options import check_request_options
from goldhub.scaffold.project_check import check_project

RULESETS = [{"weight": 1, "matchRules": [{"entityPropertyPath": "name"}]}]
THRESHOLDS = [{"action": "merge", "score": 1}]
PET_MODEL = {"entities/Pet.entity.json": build_entity_model("Pet", {"name": "string"})}


@pytest.mark.parametrize(
    ("step_type", "options", "expected_error"),
    [
        ("ingestion", {"idColum": "id"}, 'step "s" has no option "idColum". Did you mean "idColumn"?'),
        ("ingestion", {"id_column": "id"}, 'has no option "id_column"'),
        ("ingestion", {"matchRulesets": RULESETS}, 'has no option "matchRulesets"'),
        ("mapping", {"properties": {"a": {"properties": {"b": {"sourceFrom": "x"}}}}}, ': a: b has no option "sourceF'),
        ("matching", {"matchRulesets": [{"wieght": 1}]}, 'ruleset 1 has no option "wieght". Did you mean "weight"?'),
        ("matching", {"matchRulesets": [{"matchRules": {"options": {"distance": 1}}}]}, "rule 1: options has no"),
        ("matching", {"matchOptions": '{"scoring": {"add": [{"wait": 1}]}}'}, 'scoring: add has no option "wait"'),
        ("merging", {"useLoadTim": False}, 'Did you mean "useLoadTime"?'),
        ("merging", {"mergeRules": [{"priorityOrder": {"timeWieght": 1}}]}, "merge rule 1: priorityOrder has no"),
        ("merging", {"targetCollections": {"onMerged": {"add": ["a"]}}}, 'Did you mean "onMerge"?'),
    ],
)
def test_unknown_step_option_is_an_error(tmp_path, step_type, options, expected_error):
    write_flow(tmp_path, (step_type, "s", options))
    with pytest.raises(ProjectError) as raised:
        Project(tmp_path).load_steps("f")
    assert expected_error in str(raised.value)


def test_unknown_keys_in_other_project_files_are_errors(tmp_path):
    model = build_entity_model("Pet", {"name": "string"})
    model["definitions"]["Pet"]["PII"] = ["name"]
    write_flow(tmp_path, ("merging", "s", {"targetEntityType": "Pet"}))
    flow = {"stopOnErrors": True, "options": {"batchSze": 1}, "steps": {"1": {"stepId": "s-merging", "batchSize": 5}}}
    write_files(tmp_path, {"entities/Pet.entity.json": model, "flows/f.flow.json": flow})
    with pytest.raises(ProjectError) as raised:
        Project(tmp_path).load_steps("f")
    assert str(raised.value).splitlines() == [
        'flows/f.flow.json has no key "stopOnErrors". Did you mean "stopOnError"?',
        'flows/f.flow.json: step 1 has no key "batchSize".',
        'entities/Pet.entity.json: Pet has no key "PII". Did you mean "pii"?',
        'Flow "f" has no option "batchSze". Did you mean "batchSize"?',
    ]


def test_undeclared_options_reach_project_code(tmp_path):
    write_modules(tmp_path, main="def main(content): return content")
    custom_options = {"modulePath": "/main.py", "limit": 5, "batchSze": 1}
    write_flow(tmp_path, ("merging", "merge", {"selectedSource": "query"}), ("custom", "own", custom_options))
    project = Project(tmp_path)
    # A runtime option is valid if another step type declares it, or another step of the flow runs code.
    assert project.load_steps("f", ["1"], {"idColumn": "id", "region": "EU"})[0].options["region"] == "EU"
    report = check_project(project, lambda schedule: None)
    [note] = report.notes
    assert report.ok and 'no option "batchSze"' in note


def test_stored_options_may_hold_unknown_keys():
    assert MatchSettings.from_options({"matchRulesets": RULESETS, "thresholds": THRESHOLDS, "team": "a"}).rulesets


@pytest.mark.parametrize(
    "options",
    [
        {"matcher": "auto", "matchRulesets": RULESETS},
        {"matchOptions": {"matcher": "auto", "scoring": {"add": [{"propertyName": "name", "weight": 1}]}}},
    ],
)
def test_rulesets_with_the_auto_matcher_are_an_error(tmp_path, options):
    write_files(tmp_path, PET_MODEL)
    write_flow(tmp_path, ("matching", "s", {"targetEntityType": "Pet"} | options))
    [error] = check_project(Project(tmp_path), lambda schedule: None).flows["f"]
    assert 'The matcher is "auto", which does not use "matchRulesets"' in error


def test_request_options_are_an_allowlist():
    check_request_options({"batchSize": 1, "targetFormat": "xml", "limit": 5}, lambda: False)
    for options in ({"interceptors": []}, {"processors": [{}]}, {"table": "t"}, {"matchOptions": {"indexers": []}}):
        with pytest.raises(UsageError, match="cannot set"):
            check_request_options(options, lambda: True)
    with pytest.raises(Forbidden):
        check_request_options({"stepOptions": {"1": {"auto": {"mergeThreshold": 0.1}}}}, lambda: False)


def test_migration_page_lists_every_ignored_key():
    page = (Path(__file__).parents[2] / "docs/migration.md").read_text()
    section = page.partition("## Keys without effect")[2].partition("\n## ")[0]
    models = [Options]
    for model in models:  # the list grows during iteration
        models += model.__subclasses__()
    assert {key for model in models for key in get_ignored_keys(model) if f"`{key}`" not in section} == set()
